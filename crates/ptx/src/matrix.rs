//! Tensor cores, from `sm_80` on. A warp holds each matrix as fragments, a few words in each thread.

use crate::instruction::Operand;
use crate::{Builder, Ptr, Scalar, Shared, Type, Val, Var};

fn fragment<T: Scalar>(words: &[Val<'_, T>]) -> Operand {
    Operand::Vector(words.iter().map(|word| word.in_register().atom).collect())
}

impl Builder {
    /// `a · b + c` for bytes of the given types: a 16x32 and a 32x8 matrix in four and two words, or half as deep in
    /// half the words.
    ///
    /// Lane `4g + t` holds, in each word, the depths `4t..4t + 4` of a half: for rows `g` and `g + 8` of `a`, and
    /// column `g` of `b`. Of the result it holds columns `2t` and `2t + 1`, of row `g` and then of row `g + 8`.
    pub fn multiply_bytes<'k>(
        &'k self,
        (a, a_type): (&[Val<'k, u32>], Type),
        (b, b_type): (&[Val<'k, u32>], Type),
        c: [Val<'k, i32>; 4],
    ) -> [Val<'k, i32>; 4] {
        let result = [(); 4].map(|()| self.register());
        let shape = if b.len() == 2 { "m16n8k32" } else { "m16n8k16" };
        let operands = vec![fragment(&result), fragment(a), fragment(b), fragment(&c)];
        self.emit(
            &["mma", "sync", "aligned", shape, "row", "col"],
            &[Type::S32, a_type, b_type, Type::S32],
            operands,
        );
        result
    }
}

impl<'k> Ptr<'k, Shared> {
    /// Loads four matrices of 8 rows of 16 bytes. Lane `8m + r` gives the address of row `r` of matrix `m`, and lane
    /// `4g + t` gets word `t` of row `g` of each.
    pub fn load_matrices(self) -> [Val<'k, u32>; 4] {
        let words = [(); 4].map(|()| self.builder.register());
        let opcode = ["ldmatrix", "sync", "aligned", "m8n8", "x4", "shared", "b16"];
        self.builder.emit(&opcode, &[], vec![fragment(&words), self.operand()]);
        words
    }

    /// On `sm_90a`, the reverse for 16-bit values, but each matrix is transposed on the way.
    pub fn store_transposed(self, words: [Val<'k, u32>; 4]) {
        let opcode = ["stmatrix", "sync", "aligned", "m8n8", "x4", "trans", "shared", "b16"];
        self.builder.emit(&opcode, &[], vec![self.operand(), fragment(&words)]);
    }
}

/// The floating-point types that tensor cores multiply. A product is 32 bytes deep, and sums in `f32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Factor {
    F16,
    Bf16,
    Tf32,
}

impl Factor {
    const fn types(self) -> [Type; 3] {
        let own = match self {
            Self::F16 => Type::F16,
            Self::Bf16 => Type::Bf16,
            Self::Tf32 => Type::Tf32,
        };
        [Type::F32, own, own]
    }
}

/// A factor in shared memory: lines of 32 bytes, in groups of eight.
#[derive(Debug, Clone, Copy)]
pub struct SharedMatrix<'k> {
    /// The first line, the same in all four warps.
    pub start: Ptr<'k, Shared>,
    /// The bytes from a line's first half to its second.
    pub half: usize,
    /// The bytes from eight lines to the next eight.
    pub eight: usize,
    /// The bytes from a line to the next: 16, or up to 128 for lines that lie whole and are [`swizzled`](Val::swizzled).
    pub line: usize,
}

impl Val<'_, i32> {
    /// Where this byte of shared memory lies if the 16-byte chunks of each line trade places, so that the same chunk
    /// of eight lines takes up all banks. A line has 32, 64 or 128 bytes, and the pattern repeats after eight.
    pub fn swizzled(self, line: usize) -> Self {
        self ^ ((self >> 3) & (line as i32 - 16))
    }
}

impl SharedMatrix<'_> {
    fn descriptor(self) -> Operand {
        let [half, eight] = [self.half, self.eight].map(|bytes| bytes as u32 / 16);
        let swizzle = (8 - self.line.ilog2()) % 4;
        let upper = self.start.builder.constant(eight | swizzle << 30);
        let words = [self.start.in_chunks() + (half << 16), upper];
        Val::<u64>::from_words(&words).atom.into()
    }
}

/// The left factor of [`Builder::start_product`].
#[derive(Debug, Clone, Copy)]
pub enum Left<'k> {
    /// This warp's 16 rows.
    Registers([Val<'k, u32>; 4]),
    /// All 64 rows.
    Shared(SharedMatrix<'k>),
}

fn sums_fragment(sums: &[Var<'_, f32>]) -> Operand {
    Operand::Vector(sums.iter().map(|sum| sum.0.atom).collect())
}

impl Builder {
    /// Adds the product of 16 rows and 8 columns to four sums, all laid out as for
    /// [`multiply_bytes`](Self::multiply_bytes).
    pub fn multiply<'k>(
        &'k self,
        factor: Factor,
        a: &[Val<'k, u32>],
        b: &[Val<'k, u32>],
        sums: &[Var<'k, f32>],
    ) {
        let shape = if factor == Factor::Tf32 { "m16n8k8" } else { "m16n8k16" };
        let operands = vec![sums_fragment(sums), fragment(a), fragment(b), sums_fragment(sums)];
        let types = [&factor.types()[..], &[Type::F32]].concat();
        self.emit(&["mma", "sync", "aligned", shape, "row", "col"], &types, operands);
    }

    /// On `sm_90a`, starts [`multiply`](Self::multiply) for four warps at once, and for 8 or 16 columns or a
    /// multiple of 32 up to 256. Unless `add` holds, the product replaces the sums.
    pub fn start_product<'k>(
        &'k self,
        factor: Factor,
        a: Left<'k>,
        b: SharedMatrix<'k>,
        sums: &[Var<'k, f32>],
        add: Val<'k, bool>,
    ) {
        macro_rules! shapes {
            ($($n:literal)+) => { [$([concat!("m64n", $n, "k8"), concat!("m64n", $n, "k16")]),+] };
        }
        let (narrow, columns) = (factor != Factor::Tf32, 2 * sums.len());
        let nth = columns / 32 + usize::from(columns > 8);
        let shape = shapes!(8 16 32 64 96 128 160 192 224 256)[nth][usize::from(narrow)];
        let (a, transposable) = match a {
            Left::Registers(words) => (fragment(&words), 1),
            Left::Shared(matrix) => (matrix.descriptor(), 2),
        };
        let mut operands = vec![sums_fragment(sums), a, b.descriptor(), add.atom.into()];
        // Neither factor is negated or transposed.
        let flags = &[1, 1, 0, 0][..2 + if narrow { transposable } else { 0 }];
        operands.extend(flags.iter().map(|&flag| Operand::from(self.constant(flag).atom)));
        self.emit(&["wgmma", "mma_async", "sync", "aligned", shape], &factor.types(), operands);
    }

    /// Orders earlier uses of registers before the products that are started next.
    pub fn product_fence(&self) {
        self.emit(&["wgmma", "fence", "sync", "aligned"], &[], Vec::new());
    }

    /// Lets products that start after the next barrier see what this thread has put in shared memory.
    pub fn publish_to_products(&self) {
        self.emit(&["fence", "proxy", "async", "shared::cta"], &[], Vec::new());
    }

    /// Ends a batch of started products.
    pub fn end_products(&self) {
        self.emit(&["wgmma", "commit_group", "sync", "aligned"], &[], Vec::new());
    }

    /// Waits until at most `pending` batches of products are unfinished.
    pub fn wait_for_products(&self, pending: u32) {
        self.emit(
            &["wgmma", "wait_group", "sync", "aligned"],
            &[],
            vec![self.constant(pending).atom.into()],
        );
    }
}

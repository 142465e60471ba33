//! Tensor cores, from `sm_80` on. A warp holds each matrix as fragments, a few words in each thread.

use crate::instruction::Operand;
use crate::{Builder, Ptr, Scalar, Shared, Type, Val};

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
}

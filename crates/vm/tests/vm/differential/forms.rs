//! Turns the lines of `forms.txt` into kernels and operands.

use fastrand::Rng;

pub const THREADS: usize = 2048;
pub const BLOCK: usize = 128;
pub const INPUT_WORDS: usize = 24;
/// y0 to y7, the two predicates, and the cell.
pub const OUTPUT_WORDS: usize = 12;

pub struct Family {
    pub section: &'static str,
    pub name: &'static str,
    tolerance: &'static str,
    pub forms: Vec<String>,
}

pub fn families() -> Vec<Family> {
    let lines =
        include_str!("forms.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut section = "";
    let family = |line: &'static str| {
        let Some((head, pattern)) = line.split_once(": ") else {
            section = line.trim_matches(['[', ']']);
            return None;
        };
        let (name, tolerance) = head.split_once(' ').unwrap();
        Some(Family { section, name, tolerance, forms: alternatives(pattern) })
    };
    lines.filter_map(family).collect()
}

fn alternatives(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('<') else { return vec![pattern.into()] };
    let (choices, after) = rest.split_once('>').unwrap();
    choices
        .split('|')
        .flat_map(|choice| alternatives(&format!("{before}{choice}{after}")))
        .collect()
}

/// An element's width, and its exponent's if it is a float.
#[derive(Clone, Copy)]
pub struct Type {
    pub bits: u32,
    exponent: u32,
    register_bits: u32,
}

impl Type {
    fn parse(name: &str) -> Option<Self> {
        let scalar = name.strip_suffix("x2").unwrap_or(name);
        let (bits, exponent) = match scalar {
            "e4m3" => (8, 4),
            "e5m2" => (8, 5),
            "f16" => (16, 5),
            "bf16" => (16, 8),
            "f32" | "tf32" => (32, 8),
            "f64" => (64, 11),
            _ => (scalar.strip_prefix(['b', 'u', 's'])?.parse().ok().filter(|&bits| bits >= 8)?, 0),
        };
        Some(Self { bits, exponent, register_bits: (bits << u32::from(scalar != name)).max(16) })
    }

    fn fraction(self) -> u32 {
        self.bits - 1 - self.exponent
    }

    fn bias(self) -> i32 {
        (1 << self.exponent) / 2 - 1
    }

    fn value(self, bits: u64) -> f64 {
        if self.bits == 64 {
            return f64::from_bits(bits);
        }
        let (field, fraction) = (
            (bits >> self.fraction()) as i32 % (1 << self.exponent),
            bits % (1 << self.fraction()),
        );
        let magnitude = match fraction {
            _ if field <= 2 * self.bias() => {
                let digits = fraction + (u64::from(field > 0) << self.fraction());
                digits as f64 * 2f64.powi(field.max(1) - self.bias() - self.fraction() as i32)
            }
            0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits >> (self.bits - 1) == 0 { magnitude } else { -magnitude }
    }

    /// A random element: often an edge, or close to `previous`, so that sums cancel and comparisons tie.
    fn random(self, rng: &mut Rng, previous: u64, range: Option<f64>) -> u64 {
        let (mask, any) = (u64::MAX >> (64 - self.bits), rng.u64(..));
        let sign = u64::from(rng.bool()) << (self.bits - 1);
        let float = |field: i32, fraction: u64| {
            sign | (field.clamp(0, 2 * self.bias() + 1) as u64) << self.fraction()
                | fraction & ((1 << self.fraction()) - 1)
        };
        if let Some(range) = range {
            return float(self.bias() + (range as u32).ilog2() as i32 - 1 - rng.i32(0..4), any);
        }
        let sparse = any << rng.u32(0..self.fraction());
        let edge = [0, 0, 1, u64::MAX][rng.usize(0..4)];
        mask & match (rng.u32(0..8), self.exponent) {
            (0, _) => any,
            (1, _) => (previous ^ sign).wrapping_add_signed(rng.i64(-1..=1)),
            (2, 0) => sign.wrapping_add_signed(rng.i64(-2..=2)),
            (3 | 4, 0) => (1u64 << rng.u32(0..self.bits))
                .wrapping_add_signed(rng.i64(-1..=1))
                .wrapping_mul(rng.i64(-1..=1) as u64),
            (_, 0) => (any as i64 >> rng.u32(64 - self.bits..64)) as u64,
            (2, _) => float(
                [0, 1, self.bias() - 1, self.bias(), 2 * self.bias(), i32::MAX][rng.usize(0..6)],
                edge,
            ),
            (3, _) => float(rng.i32(0..3), sparse),
            (4, _) => float(self.bias() + rng.i32(-30..66), sparse),
            _ => float(self.bias() + rng.i32(-3..9), sparse),
        }
    }
}

/// The types that the instructions with a `$` name, or else that the last one names.
fn types(form: &str) -> Vec<Type> {
    let main =
        form.split("; ").find(|part| part.contains('$')).or(form.split("; ").last()).unwrap();
    let found: Vec<_> =
        main.split(' ').next().unwrap().split('.').skip(1).filter_map(Type::parse).collect();
    if found.is_empty() { vec![Type::parse("b32").unwrap()] } else { found }
}

impl Family {
    fn setting(&self, key: &str) -> Option<f64> {
        self.tolerance
            .split(',')
            .find_map(|setting| setting.strip_prefix(key)?.strip_prefix('=')?.parse().ok())
    }

    /// Whether its results, once [`Self::canonical`], are the same bits everywhere.
    pub fn is_exact(&self) -> bool {
        matches!(self.tolerance, "exact" | "nan")
    }

    pub fn operands(&self, form: &str) -> Vec<u32> {
        let types = types(form);
        let last = if form.starts_with("wgmma") { types[0] } else { types[types.len() - 1] };
        // The factors of a matrix product come first, and have a type of their own.
        let factor = if form.starts_with("wmma") {
            Type::parse("f16").unwrap()
        } else {
            types[types.len().saturating_sub(2)]
        };
        let (mut rng, mut previous, range) = (Rng::with_seed(1), 0, self.setting("range"));
        let pair = |index: usize| {
            let ty =
                if form.contains("mma") && index % (INPUT_WORDS / 2) < 8 { factor } else { last };
            let before = previous;
            previous = (0..64 / ty.bits).fold(0, |pair, part| {
                pair | ty.random(&mut rng, before >> (part * ty.bits), range) << (part * ty.bits)
            });
            [previous as u32, (previous >> 32) as u32]
        };
        (0..THREADS * INPUT_WORDS / 2).flat_map(pair).collect()
    }

    /// One thread's results as elements, with every NaN made the same unless the family is `exact`.
    pub fn canonical(&self, form: &str, words: &[u32]) -> Vec<u64> {
        let ty = types(form)[0];
        let pairs = words.chunks(2).map(|pair| u64::from(pair[1]) << 32 | u64::from(pair[0]));
        let elements = pairs.flat_map(|pair| {
            (0..64 / ty.bits).map(move |part| pair >> (part * ty.bits) & u64::MAX >> (64 - ty.bits))
        });
        elements
            .map(|bits| {
                if self.tolerance != "exact" && ty.value(bits).is_nan() {
                    u64::MAX >> (64 - ty.bits)
                } else {
                    bits
                }
            })
            .collect()
    }

    pub fn agree(&self, form: &str, ours: &[u32], theirs: &[u32]) -> bool {
        let ty = types(form)[0];
        let bound = |key| self.setting(key).map_or(0.0, |exponent| (-exponent).exp2());
        let close = |a: f64, b: f64| {
            b.is_finite() && (a - b).abs() <= bound("abs").max(bound("rel") * b.abs())
        };
        let mut pairs = self.canonical(form, ours).into_iter().zip(self.canonical(form, theirs));
        pairs.all(|(a, b)| a == b || (!self.is_exact() && close(ty.value(a), ty.value(b))))
    }

    /// A module with kernel `k{i}` for form `i`.
    pub fn module(&self) -> String {
        let kernels = self.forms.iter().enumerate().map(|(index, form)| kernel(index, form));
        kernels.fold(".version 8.4\n.target sm_90a\n.address_size 64\n".into(), |module, kernel| {
            module + &kernel
        })
    }
}

/// Spells out `x4..7`.
fn expand_ranges(text: &str) -> String {
    let Some((before, after)) = text.split_once("..") else { return text.into() };
    let (start, digits) = (before.rfind(['x', 'y']).unwrap(), after.find('}').unwrap());
    let numbers = before[start + 1..].parse::<u32>().unwrap()..=after[..digits].parse().unwrap();
    let names: Vec<_> =
        numbers.map(|number| format!("{}{number}", &before[start..=start])).collect();
    format!("{}{}{}", &before[..start], names.join(","), expand_ranges(&after[digits..]))
}

/// Fills 8 KiB of shared memory with factors, describes them in each layout, and awaits the product.
fn warpgroup_product(form: &str) -> String {
    let stores: String = (0..4)
        .map(|i| format!("st.shared.v4.b32 [n+{}], {{x{}..{}}};", 2048 * i, 4 * i, 4 * i + 3))
        .collect();
    let layout = |mode: u64| {
        let (leading, stride) = [(128, 512), (2048, 1024), (1024, 512), (512, 256)][mode as usize];
        format!(
            "or.b64 layout{mode}, a64, {:#x};",
            mode << 62 | (stride / 16) << 32 | (leading / 16) << 16
        )
    };
    let sums: String = (0..8).map(|i| format!("mov.b32 y{i}, x{};", 16 + i)).collect();
    format!(
        ".shared .align 1024 .b8 factors[8192]; .reg .b64 layout<4>;
        mov.u32 tile, factors; mov.u32 m, %tid.x; mad.lo.u32 n, m, 16, tile; {stores} fence.proxy.async; bar.sync 0;
        bfe.u32 tile, tile, 4, 14; cvt.u64.u32 a64, tile; {} {sums}
        wgmma.fence.sync.aligned; {form}; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0",
        (0..4).map(layout).collect::<String>()
    )
}

fn kernel(index: usize, form: &str) -> String {
    let types = types(form);
    let (result, operand) = (types[0].register_bits, types[types.len() - 1].register_bits);
    let names = [
        ("$d", 'd', result),
        ("$D", 'd', 2 * result),
        ("$a", 'a', operand),
        ("$b", 'b', operand),
        ("$c", 'c', operand),
        ("$C", 'c', 2 * operand),
    ];
    let body = names.iter().fold(form.to_owned(), |body, (mark, name, bits)| {
        body.replace(mark, &format!("{name}{bits}"))
    });
    let body = if form.starts_with("wgmma") { warpgroup_product(&body) } else { body };
    let loads: String = (0..INPUT_WORDS)
        .step_by(4)
        .map(|i| format!("ld.global.v4.b32 {{x{i}..{}}}, [in+{}];", i + 3, 4 * i))
        .collect();
    let operand = |(i, name)| {
        format!(
            "mov.b64 {name}64, {{x{i}..{}}}; mov.b32 {name}32, x{i}; cvt.u16.u32 {name}16, x{i};",
            i + 1
        )
    };
    let operands = [(0, 'a'), (2, 'b'), (4, 'c')].map(operand).concat();
    let zeros: String = (0..8).map(|i| format!("mov.b32 y{i}, 0;")).collect();
    let collect = [
        ("d16", "cvt.u32.u16 y0, d16;"),
        ("d32", "mov.b32 y0, d32;"),
        ("d64", "mov.b64 {y0,y1}, d64;"),
        ("e64", "mov.b64 {y2,y3}, e64;"),
    ];
    let collect: String =
        collect.iter().filter(|(name, _)| body.contains(name)).map(|(_, code)| *code).collect();
    expand_ranges(&format!(
        ".visible .entry k{index}(.param .u64 inputs, .param .u64 outputs) {{
            .reg .pred p, q, r; .reg .b16 a16, b16, c16, d16; .reg .b64 a64, b64, c64, d64, e64, in, out, cell;
            .reg .b32 a32, b32, c32, d32, x<24>, y<8>, n, m, i, row, tile;
            .shared .align 32 .b8 tiles[{BLOCK_BYTES}];
            mov.u32 n, %ctaid.x; mov.u32 m, %tid.x; mad.lo.u32 i, n, {BLOCK}, m;
            ld.param.u64 in, [inputs]; mad.wide.u32 in, i, {INPUT_BYTES}, in;
            ld.param.u64 out, [outputs]; mad.wide.u32 out, i, {OUTPUT_BYTES}, out;
            {loads} {operands} {zeros}
            add.u64 cell, out, 40; st.global.b64 [cell], c64;
            mov.u32 tile, tiles; mad.lo.u32 row, m, 16, tile; and.b32 m, m, -32; mad.lo.u32 tile, m, 16, tile;
            st.shared.v4.b32 [row], {{x0..3}}; bar.sync 0;
            mul.lo.u32 i, i, 0x9e3779b1; mul.hi.u32 n, i, 70; mul.lo.u32 i, i, i; mul.hi.u32 m, i, 70;
            setp.lt.s32 p, i, 0; setp.gt.u32 q, n, 70; mov.pred r, q;
            {body};
            {collect}
            selp.b32 n, 1, 0, q; selp.b32 m, 1, 0, r;
            st.global.v4.b32 [out], {{y0..3}}; st.global.v4.b32 [out+16], {{y4..7}}; st.global.v2.b32 [out+32], {{n,m}};
        }}\n",
        BLOCK_BYTES = 16 * BLOCK,
        INPUT_BYTES = 4 * INPUT_WORDS,
        OUTPUT_BYTES = 4 * OUTPUT_WORDS,
    ))
}

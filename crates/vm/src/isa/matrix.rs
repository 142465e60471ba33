//! Tensor-core instructions: `mma`, `wmma`, `ldmatrix`, `stmatrix` and `movmatrix`.

use super::convert::concatenate;
use super::memory::{load_from, store_to};
use super::warp::{collective, synchronise};
use crate::decode::{Address, Decoded, Decoder, Value};
use crate::lanes::{WARP, Word, vectorised};
use crate::program::{Input, WarpRow, fixed};
use crate::softfloat::{Format, Round};
use crate::types::{Class, Type};

pub const WHOLE_WARP: Value = Value { low: Input::Constant(u32::MAX), high: Input::Constant(0) };
/// The most elements in a matrix of any shape.
const ELEMENTS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    A,
    B,
    Accumulator,
}

/// How a matrix is spread over a warp. B counts as its transpose, so that k runs along the rows of both
/// factors. The matrix is cut into tiles of 8 rows, and each lane holds a `run` of one row of every tile.
#[derive(Clone, Copy)]
pub struct Fragment {
    role: Role,
    ty: Type,
    rows: usize,
    columns: usize,
    run: usize,
    /// Those of `wmma` can have more than the matrix needs; the rest repeat the first.
    pub registers: usize,
}

impl Fragment {
    pub fn new(d: &Decoder, role: Role, [m, n, k]: [usize; 3], ty: Type) -> Decoded<Self> {
        let in_register = (32 / ty.bits as usize).max(1);
        let (rows, columns, run) = match role {
            Role::A => (m, k, in_register),
            Role::B => (n, k, in_register),
            Role::Accumulator => (m, n, 2),
        };
        let needed = rows * columns / WARP / in_register;
        let fits = role != Role::Accumulator
            || ty == Type::S32
            || matches!(ty.format(), Some(Format::F16 | Format::F32 | Format::F64));
        if !fits
            || ![m, n, k].iter().all(|extent| extent.is_power_of_two())
            || ty.packed
            || ty.bits < 4
            || needed == 0
            || columns % (4 * run) != 0
            || rows * columns > ELEMENTS
        {
            return d.unsupported();
        }
        let padded =
            d.opcode == "wmma" && role != Role::Accumulator && ty.format() == Some(Format::F16);
        Ok(Self { role, ty, rows, columns, run, registers: if padded { 8 } else { needed } })
    }

    fn register_type(self) -> Type {
        if self.ty.is_wide() { self.ty } else { Type::U32 }
    }

    /// The distinct elements in a lane.
    fn elements(self) -> usize {
        self.rows * self.columns / WARP
    }

    /// The row and column of lane 0's element.
    pub fn origin(self, element: usize) -> [usize; 2] {
        let (tile, down, across) =
            (element / self.run, self.rows / 8, self.columns / (4 * self.run));
        let [row, column] = if self.role == Role::B {
            [tile / across, tile % across]
        } else {
            [tile % down, tile / down]
        };
        [8 * row, 4 * self.run * column + element % self.run]
    }

    #[inline(always)]
    pub fn position(self, [row, column]: [usize; 2], lane: usize) -> [usize; 2] {
        [row + lane / 4, column + lane % 4 * self.run]
    }

    /// The row of registers in which an element starts, and its bit there.
    fn slot(self, element: usize) -> (usize, usize) {
        (element * self.ty.bits as usize / 32, element * self.ty.bits as usize % 32)
    }

    fn register_rows(self) -> usize {
        self.registers << usize::from(self.ty.is_wide())
    }

    /// The matrix, with elements `strides` apart along rows and columns.
    #[inline(always)]
    fn unpack(self, registers: &[WarpRow], strides: [usize; 2]) -> Vec<f64> {
        let mut matrix = vec![0.0; self.rows * self.columns];
        let spare = 32 - self.ty.bits.min(32);
        for element in 0..self.elements() {
            let (row, shift) = self.slot(element);
            let bits = registers[row].map(|word| word >> shift);
            let values = match self.ty.class {
                Class::Float(Format::F64) => {
                    std::array::from_fn(|lane| f64::join(bits[lane], registers[row + 1][lane]))
                }
                Class::Float(Format::F32) => bits.map(|x| f32::from_bits(x).into()),
                Class::Float(Format::TF32) => bits.map(|x| f32::from_bits(x >> 13 << 13).into()),
                Class::Float(format) => bits.map(|x| format.widen(x.into())),
                Class::Signed => bits.map(|x| ((x << spare) as i32 >> spare).into()),
                _ => bits.map(|x| (x << spare >> spare).into()),
            };
            let origin = self.origin(element);
            for (lane, value) in values.into_iter().enumerate() {
                let [row, column] = self.position(origin, lane);
                matrix[row * strides[0] + column * strides[1]] = value;
            }
        }
        matrix
    }

    fn pack(self, matrix: &[f64], saturate: bool, registers: &mut [WarpRow]) {
        registers.fill([0; WARP]);
        for element in 0..self.elements() {
            let ((target, shift), origin) = (self.slot(element), self.origin(element));
            for lane in 0..WARP {
                let [row, column] = self.position(origin, lane);
                let value = matrix[row * self.columns + column];
                let bits = match self.ty.class {
                    Class::Float(Format::F32) => super::float::canonical(value as f32).into(),
                    Class::Float(format) => format.narrow(value, Round::Nearest),
                    _ if saturate => value as i32 as u64,
                    _ => value as i64 as u64,
                };
                let rows = registers[target..].iter_mut().take(1 + usize::from(self.ty.is_wide()));
                rows.zip(bits.split()).for_each(|(row, half)| row[lane] |= half << shift);
            }
        }
    }
}

pub fn shape(d: &mut Decoder) -> Decoded<[usize; 3]> {
    let parse = |name: &str| {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        let extent = |digits: &str, unit| {
            digits.parse().ok().filter(|extent| (1..=256).contains(extent) && extent % unit == 0)
        };
        Some([extent(m, 8)?, extent(n, 8)?, extent(k, 4)?])
    };
    Ok(d.take(parse).ok_or("expected a shape such as `.m16n8k16`")?)
}

fn element_type(name: &str) -> Option<Type> {
    match name {
        "s4" => Some(Type::new(Class::Signed, 4)),
        "u4" => Some(Type::new(Class::Unsigned, 4)),
        _ => Type::parse(name),
    }
}

pub fn instruction(d: &mut Decoder) -> Decoded {
    d.one_of(&["sync"])?;
    d.has("aligned");
    if d.opcode.ends_with("matrix") {
        return transfer_tiles(d);
    }
    let shape = shape(d)?;
    match if d.opcode == "mma" { "mma" } else { d.one_of(&["load", "store", "mma"])? } {
        "mma" => multiply(d, shape),
        direction => transfer_fragment(d, shape, direction == "load"),
    }
}

fn multiply(d: &mut Decoder, shape: [usize; 3]) -> Decoded {
    let layouts = [d.one_of(&["row", "col"])?, d.one_of(&["row", "col"])?];
    let types: Vec<_> = std::iter::from_fn(|| d.take(element_type)).collect();
    let half = Type::new(Class::Float(Format::F16), 16);
    let (result, a, b, c) = match types[..] {
        [result, a, b, c] if d.opcode == "wmma" || layouts == ["row", "col"] => (result, a, b, c),
        [result, c] if d.opcode == "wmma" => (result, half, half, c),
        _ => return d.unsupported(),
    };
    let saturate = result.is_integer() && d.has("satfinite");
    d.has("rn");
    let [result, a, b, c] =
        [(Role::Accumulator, result), (Role::A, a), (Role::B, b), (Role::Accumulator, c)]
            .map(|(role, ty)| Fragment::new(d, role, shape, ty));
    let (result, a, b, c) = (result?, a?, b?, c?);
    let mut operands = Vec::new();
    for (index, fragment) in [(1, a), (2, b), (3, c)] {
        operands.extend(d.input_vector(index, fragment.registers, fragment.register_type())?);
    }
    let sums = product(d, [result, a, b, c], &operands, saturate);
    d.output_vector(result.register_type(), &sums)
}

/// `a · b + c`, from the registers of the three in turn. Sums are taken in `f64` and rounded once, where the hardware
/// keeps fewer bits and truncates.
pub fn product(
    d: &mut Decoder,
    [result, a, b, c]: [Fragment; 4],
    operands: &[Value],
    saturate: bool,
) -> Vec<Value> {
    let (m, n, k) = (a.rows, b.rows, a.columns);
    let widths =
        [a, b, c].into_iter().flat_map(|fragment| vec![fragment.ty.is_wide(); fragment.registers]);
    let inputs: Vec<_> =
        operands.iter().zip(widths).flat_map(|(value, wide)| value.inputs(wide)).collect();
    let rows = collective(
        d,
        "mma",
        WHOLE_WARP,
        &inputs,
        result.register_rows(),
        move |_, inputs, outputs| {
            let (left, rest) = inputs[1..].split_at(a.register_rows());
            let (right, addend) = rest.split_at(b.register_rows());
            let sums = vectorised(
                #[inline(always)]
                || {
                    let (left, right, mut sums) =
                        (a.unpack(left, [k, 1]), b.unpack(right, [1, n]), c.unpack(addend, [n, 1]));
                    for (row, column) in
                        (0..m).flat_map(|row| (0..n).step_by(8).map(move |column| (row, column)))
                    {
                        let sums = &mut sums[row * n + column..][..8];
                        for (step, factor) in left[row * k..][..k].iter().enumerate() {
                            let others = &right[step * n + column..][..8];
                            sums.iter_mut()
                                .zip(others)
                                .for_each(|(sum, &other)| *sum = factor.mul_add(other, *sum));
                        }
                    }
                    sums
                },
            );
            result.pack(&sums, saturate, outputs);
        },
    );
    Value::gather(rows, result.ty)
}

/// `wmma.load` and `wmma.store`, as one plain access for each element.
fn transfer_fragment(d: &mut Decoder, shape: [usize; 3], load: bool) -> Decoded {
    let role = match d.one_of(&["a", "b", "c", "d"])? {
        "a" => Role::A,
        "b" => Role::B,
        _ => Role::Accumulator,
    };
    let along_rows = (d.one_of(&["row", "col"])? == "row") != (role == Role::B);
    let (space, ty) = (d.space(), d.ty()?);
    let fragment = Fragment::new(d, role, shape, ty)?;
    let address = d.address(usize::from(load), space)?;
    let packed_stride =
        Value::constant(if along_rows { fragment.columns } else { fragment.rows } as u32);
    let stride = if d.operands.len() > 2 { d.input(2, Type::U32)? } else { packed_stride };
    let stored = if load {
        Vec::new()
    } else {
        d.input_vector(1, fragment.registers, fragment.register_type())?
    };
    let in_register = (fragment.register_type().bits / ty.bits) as usize;
    let bits = Type::new(Class::Bits, ty.bits);
    let mut loaded: Vec<Value> = Vec::new();
    synchronise(d, WHOLE_WARP);
    for element in 0..fragment.elements() {
        let origin = fragment.origin(element);
        let base = d.slow(
            [address.base, stride, Value::row(fixed::THREAD)],
            move |base: u64, stride: u32, thread: u32| {
                let [row, column] =
                    fragment.position(origin, thread as usize % WARP).map(|index| index as u64);
                let (major, minor) = if along_rows { (row, column) } else { (column, row) };
                base.wrapping_add((major * u64::from(stride) + minor) * u64::from(ty.bytes()))
            },
        );
        let (address, shift) = (Address { base, ..address }, fragment.slot(element).1 as u32);
        if load {
            let value = load_from(d, address, bits, 1, false)[0];
            let earlier = loaded.pop_if(|_| shift > 0);
            loaded.push(earlier.map_or(value, |earlier| concatenate(d, earlier, value, shift)));
        } else {
            let register = stored[element / in_register];
            let value =
                if shift > 0 { d.fast([register], move |x: u32| x >> shift) } else { register };
            store_to(d, address, bits, &[value], false);
        }
    }
    synchronise(d, WHOLE_WARP);
    if !load {
        return Ok(());
    }
    // The repeats are read back from the registers, since each temporary may be assigned only once.
    let (targets, register) = (d.elements(0, fragment.registers)?, fragment.register_type());
    for (index, target) in targets.iter().enumerate() {
        let value = loaded
            .get(index)
            .map_or_else(|| d.read(&targets[index % loaded.len()], register), |&value| Ok(value))?;
        d.write(target, register, value)?;
    }
    Ok(())
}

/// Transposes an 8x8 tile of 16-bit elements, of which each lane holds two.
fn transpose(tile: &WarpRow) -> WarpRow {
    let element =
        |row: usize, column: usize| tile[4 * row + column / 2] >> (column % 2 * 16) & 0xffff;
    std::array::from_fn(|lane| {
        element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16
    })
}

/// `ldmatrix` and `stmatrix`: lane `8t + r` accesses row `r` of tile `t`, and the warp trades the pieces.
fn transfer_tiles(d: &mut Decoder) -> Decoded {
    d.one_of(&["m8n8"])?;
    d.one_of(&["b16"])?;
    let transposed = d.has("trans");
    let orient = move |tile: &WarpRow| if transposed { transpose(tile) } else { *tile };
    if d.opcode == "movmatrix" {
        let [tile] = d.inputs(Type::U32)?;
        let moved =
            collective(d, "movmatrix", WHOLE_WARP, &[tile.low], 1, move |_, inputs, outputs| {
                outputs[0] = orient(&inputs[1])
            });
        return d.output(Type::U32, moved[0]);
    }
    let tiles = usize::from(d.one_of(&["x1", "x2", "x4"])?.as_bytes()[1] - b'0');
    let (load, space) = (d.opcode == "ldmatrix", d.space());
    let address = d.address(usize::from(load), space)?;
    let rows = |values: Vec<Value>| values.iter().map(|value| value.low).collect::<Vec<_>>();
    synchronise(d, WHOLE_WARP);
    let addresses_a_row =
        d.fast([Value::row(fixed::THREAD)], move |thread: u32| thread % 32 < 8 * tiles as u32);
    let result = if load {
        let words =
            rows(d.only_where(addresses_a_row, |d| load_from(d, address, Type::U32, 4, false)));
        let tiles =
            collective(d, "ldmatrix", WHOLE_WARP, &words, tiles, move |_, inputs, outputs| {
                for (tile, output) in outputs.iter_mut().enumerate() {
                    *output = orient(&std::array::from_fn(|lane| {
                        inputs[1 + lane % 4][8 * tile + lane / 4]
                    }));
                }
            });
        d.output_vector(Type::U32, &tiles)
    } else {
        let tiles = rows(d.input_vector(1, tiles, Type::U32)?);
        let words = collective(d, "stmatrix", WHOLE_WARP, &tiles, 4, move |_, inputs, outputs| {
            for (tile, input) in inputs[1..].iter().enumerate() {
                orient(input)
                    .into_iter()
                    .enumerate()
                    .for_each(|(lane, word)| outputs[lane % 4][8 * tile + lane / 4] = word);
            }
        });
        d.only_where(addresses_a_row, |d| store_to(d, address, Type::U32, &words, false));
        Ok(())
    };
    synchronise(d, WHOLE_WARP);
    result
}

//! `wgmma`. Each of the four warps loads its 16 rows of A and all of B, and multiplies them as `mma` does. The
//! product is complete as soon as it is issued.

use super::convert::concatenate;
use super::matrix::{Fragment, Role, WHOLE_WARP, product, shape};
use super::memory::load_from;
use super::warp::synchronise;
use crate::decode::{Address, Decoded, Decoder, Value};
use crate::lanes::WARP;
use crate::memory::{ALL_SHARED, shared_address};
use crate::program::fixed;
use crate::syntax::{Number, Operand};
use crate::types::{Class, Space, Type};

/// The offset in shared memory of an element of `bytes` bytes in the matrix that a descriptor describes.
fn locate(descriptor: u64, [row, depth]: [u32; 2], bytes: u32, transposed: bool) -> u32 {
    let [start, leading, stride] =
        [0, 16, 32].map(|shift| ((descriptor >> shift) as u32 & 0x3fff) << 4);
    // The matrix is cut into tiles of 8 lines of this many bytes.
    let width = [16, 128, 64, 32][(descriptor >> 62) as usize];
    let (line, byte) = if transposed { (depth, row * bytes) } else { (row, depth * bytes) };
    let (down, across) =
        if transposed && width == 16 { (leading, stride) } else { (stride, leading) };
    let offset = start + line / 8 * down + line % 8 * width + byte / width * across + byte % width;
    let phase = (offset >> 7).wrapping_sub((descriptor >> 49) as u32 & 7);
    offset ^ (phase % (width / 16)) << 4
}

/// A factor in shared memory.
#[derive(Clone, Copy)]
struct Factor {
    descriptor: Value,
    fragment: Fragment,
    ty: Type,
    transposed: bool,
}

impl Factor {
    /// The registers of the fragment that starts at row `first + step * warp`.
    fn load(self, d: &mut Decoder, first: usize, step: usize) -> Vec<Value> {
        let Self { descriptor, fragment, ty, transposed } = self;
        let load = |d: &mut Decoder, element: usize, bits: u32| {
            let origin = fragment.origin(element);
            let base = d.slow(
                [descriptor, Value::row(fixed::THREAD)],
                move |descriptor: u64, thread: u32| {
                    let [row, depth] = fragment.position(origin, thread as usize % WARP);
                    let row = first + step * (thread as usize / WARP % 4) + row;
                    shared_address(
                        ALL_SHARED,
                        locate(descriptor, [row as u32, depth as u32], ty.bytes(), transposed),
                    ) as u32
                },
            );
            load_from(
                d,
                Address { space: Space::Shared, base, offset: 0 },
                Type::new(Class::Bits, bits),
                1,
                false,
            )[0]
        };
        let register = |index: usize| {
            let element = index * 4 / ty.bytes() as usize;
            if !transposed {
                return load(d, element, 32);
            }
            let [low, high] = [element, element + 1].map(|element| load(d, element, 16));
            concatenate(d, low, high, 16)
        };
        (0..fragment.registers).map(register).collect()
    }
}

/// Applies the scale of 1 or -1 in operand `index`.
fn scale(d: &mut Decoder, registers: Vec<Value>, ty: Type, index: usize) -> Decoded<Vec<Value>> {
    if ty.is_integer() {
        return Ok(registers);
    }
    let signs = (u32::MAX / (u32::MAX >> (32 - ty.bits))) << (ty.bits - 1);
    match d.operand(index)? {
        Operand::Number(Number::Integer(1)) => Ok(registers),
        Operand::Number(Number::Integer(-1)) => Ok(registers
            .into_iter()
            .map(|register| d.slow([register], move |x: u32| x ^ signs))
            .collect()),
        _ => Err(format!("operand {} must be 1 or -1", index + 1)),
    }
}

pub fn instruction(d: &mut Decoder) -> Decoded {
    d.one_of(&["sync"])?;
    d.one_of(&["aligned"])?;
    match d.one_of(&["fence", "commit_group", "wait_group", "mma_async"])? {
        "mma_async" => multiply(d)?,
        "wait_group" => drop(d.immediate(0)?),
        _ => {}
    }
    synchronise(d, WHOLE_WARP);
    Ok(())
}

fn multiply(d: &mut Decoder) -> Decoded {
    let ([m, n, k], [sum_type, a_type, b_type]) = (shape(d)?, [d.ty()?, d.ty()?, d.ty()?]);
    if m != 64
        || sum_type.is_wide()
        || [a_type, b_type].iter().any(|ty| ty.bits > 32 || ty.bits as usize * k != 256)
    {
        return d.unsupported();
    }
    let saturate = sum_type.is_integer() && d.has("satfinite");
    let [sums, a, b] = [(Role::Accumulator, sum_type), (Role::A, a_type), (Role::B, b_type)]
        .map(|(role, ty)| Fragment::new(d, role, [16, 8, k], ty));
    let (sums, a, b) = (sums?, a?, b?);
    let a_in_registers = matches!(d.operand(1)?, Operand::Vector(_));
    let factor = |d: &mut Decoder, index, fragment, ty: Type, flag| {
        let transposed = ty.bits == 16 && d.immediate(flag)? != 0;
        Decoded::Ok(Factor { descriptor: d.input(index, Type::U64)?, fragment, ty, transposed })
    };
    let left = if a_in_registers {
        d.input_vector(1, a.registers, Type::U32)?
    } else {
        factor(d, 1, a, a_type, 6)?.load(d, 0, 16)
    };
    let left = scale(d, left, a_type, 4)?;
    let right = factor(d, 2, b, b_type, 7 - usize::from(a_in_registers))?;
    let (keep, targets) = (d.input(3, Type::PRED)?, d.elements(0, n / 8 * sums.registers)?);
    for (tile, targets) in targets.chunks(sums.registers).enumerate() {
        let columns = right.load(d, 8 * tile, 0);
        let mut operands = [left.clone(), scale(d, columns, b_type, 5)?].concat();
        for target in targets {
            let old = d.read(target, Type::U32)?;
            operands.push(super::compare::choose(d, keep, [old, Value::constant(0)]));
        }
        for (target, value) in
            targets.iter().zip(product(d, [sums, a, b, sums], &operands, saturate))
        {
            d.write(target, Type::U32, value)?;
        }
    }
    Ok(())
}

//! The instruction set: each opcode becomes a few operations on rows.
//!
//! To add an instruction, name it in [`decode`] and write a function that takes its modifiers and operands
//! from the [`Decoder`]. Arithmetic is a closure over scalars, given to `fast` or `slow`; an exchange
//! within a warp is a closure given to `warp::collective`. Only a new kind of effect needs a new `Action`.
//! A modifier or operand that is left over makes the instruction unsupported, so none is ever ignored.

mod bits;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod video;
mod warp;
mod warpgroup;

pub use control::{enter, leave};
pub use integer::displace;

use crate::decode::{Decoded, Decoder};

/// Evaluates `$body` with `$T` as the Rust type that holds an extended integer of type `$ty`.
macro_rules! with_integer {
    ($ty:expr, $T:ident => $body:expr) => {
        match ($ty.is_signed(), $ty.is_wide()) {
            (false, false) => {
                type $T = u32;
                $body
            }
            (true, false) => {
                type $T = i32;
                $body
            }
            (false, true) => {
                type $T = u64;
                $body
            }
            (true, true) => {
                type $T = i64;
                $body
            }
        }
    };
}
use with_integer;

pub fn decode(d: &mut Decoder) -> Decoded {
    let opcode = d.opcode;
    match opcode {
        "add" | "sub" | "mul" | "mad" | "div" | "min" | "max" | "neg" | "abs" => match d.ty()? {
            ty if ty.is_integer() => integer::arithmetic(d, ty),
            ty => float::arithmetic(d, ty),
        },
        "rem" | "addc" | "subc" | "madc" | "mul24" | "mad24" | "sad" => {
            d.ty().and_then(|ty| integer::arithmetic(d, ty))
        }
        "dp4a" | "dp2a" => integer::dot_product(d),
        "fma" | "sqrt" | "rcp" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => {
            d.ty().and_then(|ty| float::arithmetic(d, ty))
        }
        "vadd2" | "vsub2" | "vavrg2" | "vabsdiff2" | "vmin2" | "vmax2" | "vset2" | "vadd4"
        | "vsub4" | "vavrg4" | "vabsdiff4" | "vmin4" | "vmax4" | "vset4" => video::instruction(d),
        "testp" => float::classify(d),

        "and" | "or" | "xor" | "not" | "cnot" => bits::logic(d),
        "lop3" => bits::lookup(d),
        "shl" | "shr" => bits::shift(d),
        "shf" => bits::funnel_shift(d),
        "popc" | "clz" | "brev" | "bfind" => bits::count(d),
        "bfe" | "bfi" | "bmsk" | "szext" => bits::field(d),
        "fns" => bits::find_nth(d),
        "prmt" => bits::permute(d),

        "setp" | "set" => compare::compare(d),
        "selp" | "slct" => compare::select(d),
        "mov" => convert::mov(d),
        "cvt" => convert::convert(d),

        "ld" | "ldu" => memory::load(d),
        "st" => memory::store(d),
        "atom" | "red" => memory::atomic(d),
        "cp" if d.has("bulk") => mbarrier::bulk_copy(d),
        "cp" if d.has("mbarrier") => mbarrier::arrive_after_copies(d),
        "cp" => memory::copy(d),
        "alloca" | "stacksave" | "stackrestore" => memory::stack(d),
        "cvta" => memory::convert_address(d),
        "isspacep" => memory::is_space(d),
        "membar" | "fence" => memory::fence(d),
        "prefetch" | "prefetchu" | "createpolicy" | "nanosleep" | "griddepcontrol" | "pmevent"
        | "applypriority" | "discard" | "setmaxnreg" => memory::hint(d),

        "bra" | "brx" => control::branch(d),
        "call" => control::call(d),
        "ret" | "exit" | "trap" | "brkpt" => control::stop(d),
        "bar" | "barrier" => control::barrier(d),
        "mbarrier" => mbarrier::instruction(d),

        "shfl" => warp::shuffle(d),
        "vote" => warp::vote(d),
        "match" => warp::matching(d),
        "redux" => warp::reduce(d),
        "elect" => warp::elect(d),
        "activemask" => warp::active_mask(d),
        "mma" | "wmma" | "ldmatrix" | "stmatrix" | "movmatrix" => matrix::instruction(d),
        "wgmma" => warpgroup::instruction(d),

        unknown => Err(format!("the instruction `{unknown}` is not supported")),
    }
}

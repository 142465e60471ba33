//! Overlap-save by Fourier transforms.
//!
//! A *job* is two tiles, each of one channel of one plane and one phase of any dilation, which ride as the real and the imaginary part of one complex
//! tile. Where a tile fits in shared memory a block does a whole job (`fused`); a larger one goes through global
//! memory in three passes (`passes`). Both work in the rounds of [`faltung_core::spectral`].

mod butterflies;
mod fused;
mod network;
mod passes;
mod pixels;
mod rounds;
mod tasks;

use bytemuck::{Pod, Zeroable};
use faltung_core::{DType, Pair};
use faltung_ptx::{Builder, Float, Global, Parameter, Ptr, Shared, Val};

use super::arguments::Context;
use super::divisor::{Divisor, divide};
use super::{AxisArgs, CHUNK, Types};
pub(crate) use network::Network;
pub(crate) use tasks::STATE_WORDS;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Fft {
    pub types: Types,
    /// A block's share: the tile, or with `passes` some lines of a square one.
    pub network: Network,
    pub passes: bool,
    /// The type of the image whose ordinary level decides on further rounds; `None` if one round is always enough.
    pub sampled: Option<DType>,
    /// Whether either border is the constant.
    pub constant: bool,
    /// Whether a tile's samples are a dilation apart along either axis.
    pub dilated: bool,
    /// Whether the weights are positive and a tile's values may not be, so that only these tell the results' sign.
    pub watches_signs: bool,
    /// Whether sums are rounded to whole numbers.
    pub exact: bool,
    /// Whether sums are the weights that missing pixels leave, by which the kept array is renormalised.
    pub renormalizes: bool,
}

/// The second parameter. Real numbers are in the transform's type.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FftArgs {
    /// The sum of the weights' magnitudes, and the number of them that are not zero. Spectra are scaled to 1.
    pub magnitude: u64,
    pub taps: u64,
    /// The least result from input that is not negative: 0 or minus infinity.
    pub floor: u64,
    /// As in [`Guard`](faltung_core::spectral::Guard).
    pub leak: u64,
    pub limit_per_noise: u64,
    /// How much larger this pass's input is than the sampled image, by an earlier pass.
    pub earlier_gain: u64,
    /// Where in the constants the spectra of the weights, of their pattern and of their signs start. The twiddle
    /// factors come first.
    pub spectra: [i64; 3],
    /// The planes, rows and columns of the sampled image.
    pub sampled: [u32; 3],
    /// The samples from a tile to the next of its phase, down and across.
    pub advance: [i32; 2],
    /// The channels, the tiles across and down one channel of one plane, and the tiles in all.
    pub counts: [Divisor; 3],
    pub tiles: i32,
    /// For `passes`: the jobs in all, and how many are in global memory at a time.
    pub jobs: i32,
    pub slots: Divisor,
    /// For `passes`: the slots that the last jobs take, and the tasks in a sweep.
    pub last_slots: Divisor,
    pub sweep: Divisor,
    /// For `passes`: the number of the first block's task where each block has one, and -1 where they draw them.
    pub first_task: i32,
    /// Down and across: the phases in use, among which tiles take turns, and the strides.
    pub phases: [Divisor; 2],
    pub strides: [Divisor; 2],
}

impl Fft {
    /// The words of shared memory after the points and the list of rows, for what a block's threads tell each other.
    const NOTES: usize = 16;

    /// The binary logarithm of a tile's sides.
    pub(crate) const fn tile_bits(&self) -> Pair<usize> {
        if self.passes {
            Pair { y: self.network.bits.x, x: self.network.bits.x }
        } else {
            self.network.bits
        }
    }

    /// Whether the output itself can hold a round's result for the next.
    pub(crate) fn keeps_in_output(&self) -> bool {
        self.types.output == self.types.sums && !self.types.scaled
    }

    const fn row_list_bytes(&self) -> usize {
        (8_usize << self.network.bits.y).next_multiple_of(16)
    }

    pub(crate) fn shared_bytes(&self) -> usize {
        self.network.shared_bytes()
            + self.row_list_bytes()
            + 4 * Self::NOTES
            + if self.shares_twiddles() { self.network.twiddle_bytes() } else { 0 }
    }

    /// Whether the twiddle factors are copied to shared memory. Waiting for a task empties the first-level cache,
    /// and a block that has a multiprocessor to itself would wait for each stage's.
    const fn shares_twiddles(&self) -> bool {
        self.passes || !self.network.fills_registers()
    }

    pub(super) fn generate<'k, T: Float>(&'k self, k: &'k Builder) {
        // Registers for 512 threads on a multiprocessor.
        k.resident_blocks(512 / self.network.threads());
        let context = Context::early(k);
        let kernel = Kernel { spec: self, k, context, args: k.parameter() };
        if !self.shares_twiddles() {
            return kernel.fused::<T, _>(kernel.constants());
        }
        let twiddles = kernel.notes().offset(4 * Self::NOTES);
        let (bytes, step) = (self.network.twiddle_bytes() as i32, (k.threads() * CHUNK) as i32);
        k.repeat(k.thread() * CHUNK as i32, bytes, step, |byte| {
            (twiddles + byte).copy_from(kernel.constants() + byte, CHUNK)
        });
        if self.passes {
            kernel.for_tasks::<T>(|task| kernel.work::<T>(task, twiddles));
        } else {
            kernel.fused::<T, _>(twiddles);
        }
    }
}

/// A kernel under construction.
#[derive(Clone, Copy)]
struct Kernel<'k> {
    spec: &'k Fft,
    k: &'k Builder,
    context: Context<'k>,
    args: Parameter<'k, FftArgs>,
}

/// Where a job's tiles lie.
#[derive(Clone, Copy)]
struct Job<'k> {
    planes: [Val<'k, i32>; 2],
    channels: [Val<'k, i32>; 2],
    /// Each tile's first output, before any stride.
    origins: [Pair<Val<'k, i32>>; 2],
    /// A job that lacks a second tile reads the first twice.
    paired: Val<'k, bool>,
}

impl<'k> Kernel<'k> {
    fn real<T: Float>(self, select: impl Fn(&FftArgs) -> &u64) -> Val<'k, T> {
        self.args.field(select).read_as()
    }

    fn constant<T: Float>(self, value: f64) -> Val<'k, T> {
        self.k.constant(T::nearest(value))
    }

    fn constants(self) -> Ptr<'k, Global> {
        self.context.args.get(|a| &a.constants).pointer()
    }

    fn row_list(self) -> Ptr<'k, Shared> {
        self.k.shared_memory().offset(self.spec.network.shared_bytes())
    }

    fn notes(self) -> Ptr<'k, Shared> {
        self.row_list().offset(self.spec.row_list_bytes())
    }

    /// The position of a tile's `nth` sample along an axis, from the first output's first.
    fn position(
        self,
        axis: Parameter<'k, AxisArgs>,
        origin: Val<'k, i32>,
        nth: Val<'k, i32>,
    ) -> Val<'k, i32> {
        if self.spec.dilated {
            nth.mul_add(axis.get(|a| &a.dilation), origin)
        } else {
            origin + nth
        }
    }

    /// Tiles are counted by plane, row, column and channel, so that blocks in flight share their sectors.
    fn job(self, nth: Val<'k, i32>) -> Job<'k> {
        let paired = (nth * 2 + 1).lt(self.args.get(|a| &a.tiles));
        let (mut higher, mut carry) = (nth * 2, paired.select(1, 0));
        let [channels, columns, rows] = [0, 1, 2].map(|i| {
            let count = self.args.field(|a| &a.counts[i]);
            let first;
            (higher, first) = divide(higher, count);
            let (second, wraps) = (first + carry, (first + carry).eq(count.get(|d| &d.by)));
            carry = wraps.select(1, 0);
            [first, wraps.select(0, second)]
        });
        let origin = |nth: Val<'k, i32>, i: usize| {
            let (axis, advance) =
                ([self.context.y, self.context.x][i], self.args.get(|a| &a.advance[i]));
            if !self.spec.dilated {
                return nth * advance;
            }
            let (nth, phase) = divide(nth, self.args.field(|a| &a.phases[i]));
            (nth * advance).mul_add(axis.get(|a| &a.dilation), phase * axis.get(|a| &a.stride))
        };
        let origins = [0, 1].map(|i| Pair { y: origin(rows[i], 0), x: origin(columns[i], 1) });
        Job { planes: [higher, higher + carry], channels, origins, paired }
    }
}

//! What the host passes to every kernel, and how a kernel reads it.

use bytemuck::{Pod, Zeroable};
use faltung_core::{Axis, Layout};
use faltung_ptx::{Arch, Builder, Global, Parameter, Ptr, Val};

use super::CHUNK;

/// Before their turn, up to so many blocks ask for the input.
pub(crate) const FETCHING_BLOCKS: usize = 128;

/// An array in device memory. Strides are in bytes.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ArrayArgs {
    pub address: u64,
    pub plane: i64,
    pub row: i64,
    pub column: i64,
    pub channel: i64,
    pub row_len: i32,
    /// Whether rows can be accessed in whole vectors.
    pub aligned: i32,
}

impl ArrayArgs {
    /// `aligned` says whether every row starts at a multiple of `vector` bytes.
    pub(crate) fn new(address: u64, layout: &Layout, vector: usize) -> Self {
        let (shape, size) = (layout.shape(), layout.dtype().size() as i64);
        let [plane, row, column, channel] = layout.strides().to_array().map(|s| s as i64 * size);
        let taken = |side: usize, stride: i64| if side > 1 { stride.cast_unsigned() } else { 0 };
        let starts = address | taken(shape.planes, plane) | taken(shape.height, row);
        let aligned = starts.is_multiple_of(vector as u64).into();
        Self { address, plane, row, column, channel, row_len: layout.row_len() as i32, aligned }
    }
}

/// An [`Axis`] and its border's [`Fold`](faltung_core::Fold).
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct AxisArgs {
    pub len: i32,
    pub outputs: i32,
    pub taps: i32,
    pub stride: i32,
    pub dilation: i32,
    pub before: i32,
    /// No output reads this position or a later one, so it may hold anything.
    pub end: i32,
    pub constant: i32,
    pub clamp: i32,
    pub period: i32,
    pub mirror: i32,
}

impl From<Axis> for AxisArgs {
    fn from(axis: Axis) -> Self {
        let fold = axis.fold();
        Self {
            len: axis.input as i32,
            outputs: axis.output as i32,
            taps: axis.taps as i32,
            stride: axis.stride as i32,
            dilation: axis.dilation as i32,
            before: axis.before as i32,
            end: axis.footprint(0..axis.output).end as i32,
            constant: fold.constant.into(),
            clamp: fold.clamp.into(),
            period: fold.period as i32,
            mirror: fold.mirror as i32,
        }
    }
}

/// The first parameter of every kernel. Each 64 bytes that a block reads cost it a wait, so what all kernels read
/// comes first.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Args {
    pub input: ArrayArgs,
    pub output: ArrayArgs,
    pub y: AxisArgs,
    pub x: AxisArgs,
    /// The constant border in the type of the sums.
    pub cval: u64,
    /// The constant border in the input's type, repeated to fill the field.
    pub cval_elements: [u32; 2],
    /// A factor on each result.
    pub scale: u64,
    pub channels: i32,
    /// How much one block takes on; each kernel says of what.
    pub span: i32,
    /// Added to the block's y and z, where a grid is too large for one launch.
    pub first_block: [i32; 2],
    /// Whether an indexed kernel has so few blocks, with so little to do, that many can wait for their turns at once.
    pub is_light: i32,
    /// What each of the first [`FETCHING_BLOCKS`] has brought into the cache, from the start of the input.
    pub fetched_bytes: i32,
    /// The address of taps, or of twiddle factors and spectra.
    pub constants: u64,
    /// A factor on each input of a floating-point box sum, which keeps it from overflowing.
    pub gain: u64,
    /// The least weight that missing pixels may leave.
    pub least: u64,
    /// Scratch whose meaning each kernel gives, such as taps too many for a parameter.
    pub table: ArrayArgs,
    /// For transforms: the image whose level counts, the result of the last round, and the state of the jobs.
    pub original: ArrayArgs,
    pub kept: ArrayArgs,
    pub state: ArrayArgs,
}

/// A block's view of [`Args`].
#[derive(Clone, Copy)]
pub(super) struct Context<'k> {
    pub k: &'k Builder,
    pub args: Parameter<'k, Args>,
    pub y: Parameter<'k, AxisArgs>,
    pub x: Parameter<'k, AxisArgs>,
    pub block_x: Val<'k, i32>,
    pub block_y: Val<'k, i32>,
    pub plane: Val<'k, i32>,
}

impl<'k> Context<'k> {
    pub fn new(k: &'k Builder) -> Self {
        let context = Self::early(k);
        k.take_turn();
        context
    }

    /// For a kernel that has work to do before it calls [`Builder::take_turn`].
    pub fn early(k: &'k Builder) -> Self {
        let args = k.parameter::<Args>();
        let [block_x, block_y, plane] = k.block();
        if k.arch() >= Arch::Sm90a {
            k.when((k.thread() + 1).eq(k.launched_threads()), || {
                let ([across, down], bytes) = (k.grid(), args.get(|a| &a.fetched_bytes));
                let nth = plane.mul_add(down, block_y).mul_add(across, block_x);
                let start = args.get(|a| &a.input.address) & !(CHUNK as u64 - 1);
                let is_fetching = nth.reinterpret::<u32>().lt(FETCHING_BLOCKS as u32) & bytes.ne(0);
                k.when(is_fetching, || (start.pointer() + nth * bytes).prefetch(bytes));
            });
        }
        Self {
            k,
            args,
            y: args.field(|a| &a.y),
            x: args.field(|a| &a.x),
            block_x,
            block_y: block_y + args.get(|a| &a.first_block[0]),
            plane: plane + args.get(|a| &a.first_block[1]),
        }
    }

    pub const fn on_plane(self, plane: Val<'k, i32>) -> Self {
        Self { plane, ..self }
    }

    /// This block's plane of an array.
    pub fn plane_of(self, select: impl Fn(&Args) -> &ArrayArgs) -> Plane<'k> {
        let array = self.args.field(select);
        let offset = self.plane.convert::<i64>() * array.get(|a| &a.plane);
        Plane { array, origin: array.get(|a| &a.address).pointer() + offset }
    }
}

/// One plane of an array.
#[derive(Clone, Copy)]
pub(super) struct Plane<'k> {
    array: Parameter<'k, ArrayArgs>,
    pub origin: Ptr<'k, Global>,
}

impl<'k> Plane<'k> {
    pub fn pitch(self) -> Val<'k, i64> {
        self.array.get(|a| &a.row)
    }

    pub fn row_len(self) -> Val<'k, i32> {
        self.array.get(|a| &a.row_len)
    }

    pub fn aligned(self) -> Val<'k, bool> {
        self.array.get(|a| &a.aligned).ne(0)
    }

    pub fn row(self, row: Val<'k, i32>) -> Ptr<'k, Global> {
        self.origin + row.convert::<i64>() * self.pitch()
    }

    /// The bytes from the start of a row to a channel of a pixel.
    pub fn across(self, pixel: Val<'k, i32>, channel: Val<'k, i32>) -> Val<'k, i64> {
        let to_pixel = pixel.convert::<i64>() * self.array.get(|a| &a.column);
        channel.convert::<i64>().mul_add(self.array.get(|a| &a.channel), to_pixel)
    }
}

/// [`Fold::source`](faltung_core::Fold::source) on the device; -1 stands for the constant.
pub(super) fn source<'k>(axis: Parameter<'k, AxisArgs>, position: Val<'k, i32>) -> Val<'k, i32> {
    let (k, len) = (position.builder(), axis.get(|a| &a.len));
    let source = k.var(position);
    k.when(position.reinterpret::<u32>().ge(len.reinterpret()), || {
        let period = axis.get(|a| &a.period);
        let near = k.var(position);
        // Only a kernel larger than the image needs the division.
        k.when((position + period).reinterpret::<u32>().ge((period * 3).reinterpret()), || {
            near.set(position % period)
        });
        let near = near.get();
        let place = near.lt(0).select(near + period, near.lt(period).select(near, near - period));
        let folded = place.lt(len).select(place, axis.get(|a| &a.mirror) - place);
        let inside = axis.get(|a| &a.clamp).ne(0).select(position.min(len - 1).max(0), folded);
        source.set(axis.get(|a| &a.constant).ne(0).select(-1, inside));
    });
    source.get()
}

/// [`source`] for a tile that may reach past the last position that any output reads. That one then repeats.
pub(super) fn source_up_to_end<'k>(
    axis: Parameter<'k, AxisArgs>,
    position: Val<'k, i32>,
) -> Val<'k, i32> {
    source(axis, position.min(axis.get(|a| &a.end) - 1))
}

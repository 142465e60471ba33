//! Schedules for 8-bit images on tensor cores.

use faltung_core::{DType, Pair};
use faltung_ptx::Arch;

use super::fixed_point::FixedPoint;
use super::{Pass, Schedule, Scheduler, Step};
use crate::constants::Contents;
use crate::kernels::{CHUNK, Column, Patch, Spec, Tensor, Types, WARP};

/// Fitted on an H100: the instructions that could be issued in the time of a product, for each of its 128 outputs,
/// and in the time of all else for one output. Separable kernels fetch more weights for each product.
const DENSE_PRODUCT: f64 = 1.7;
const SEPARABLE_PRODUCT: f64 = 2.3;
const OUTPUT: f64 = 21.0;
/// What the first blocks wait for their banded matrices.
const BANDS_SECONDS: f64 = 4.5e-6;
/// Past these, transforms are faster.
const MAX_CHUNKS: usize = 32;
const MAX_STEPS: usize = 6;
const BYTE: (f64, f64) = (0.0, 255.0);

/// The tap at a distance from the first, where taps are `step` apart.
fn at_distance(taps: &[i32], step: usize) -> impl Fn(isize) -> i32 {
    move |distance| {
        let tap = usize::try_from(distance).ok().filter(|distance| distance % step == 0);
        tap.and_then(|distance| taps.get(distance / step)).copied().unwrap_or(0)
    }
}

impl Scheduler<'_> {
    /// The error that may be added to a sum before its scale, or `None` if tensor cores cannot serve the pass.
    fn tensor_allowance(self, pass: &Pass) -> Option<f64> {
        let serves = self.target.arch >= Arch::Sm80
            && (pass.input.layout.dtype(), pass.output.layout.dtype().size()) == (DType::U8, 1)
            && (pass.y.stride, pass.x.stride) == (1, 1)
            && pass.x.reach() * pass.channels() <= MAX_CHUNKS * CHUNK
            && pass.y.reach() < MAX_STEPS * WARP;
        let taps = pass.y.taps as f64 * pass.x.taps as f64;
        serves.then(|| self.recipe.byte_tolerance(taps) / pass.scale.abs())
    }

    pub(super) fn tensor_dense(self, pass: Pass, taps: &[f64]) -> Option<Schedule> {
        let allowance = self.tensor_allowance(&pass)?;
        let weights = FixedPoint::new(taps, BYTE.1);
        (weights.error(BYTE) <= allowance).then_some(())?;
        self.tensor_step(Pass { scale: pass.scale * weights.unit, ..pass }, &weights, None, 0)
    }

    pub(super) fn tensor_separable(
        self,
        pass: Pass,
        column: &[f64],
        row: &[f64],
    ) -> Option<Schedule> {
        let allowance = self.tensor_allowance(&pass)?;
        // With two-byte weights, the second pass gives a 256th of its sums over 16-bit values.
        let (across, down) = (FixedPoint::new(row, 2.0 * BYTE.1), FixedPoint::new(column, 257.0));
        let (least, most) = across.range(BYTE);
        let signed = least < 0.0;
        let room = if signed { 32767.0 } else { 65535.0 };
        let shift = (most.max(-least) / room).log2().ceil().max(0.0);
        let unit = across.unit * shift.exp2();

        let spec = Column { reach: pass.y.reach(), bytes: down.bytes(), signed };
        let low_bytes = down.taps.iter().map(|&tap| f64::from(tap as i8).abs()).sum::<f64>();
        let (left_out, factor) =
            if spec.bytes == 2 { (BYTE.1 * low_bytes, 256.0) } else { (0.0, 1.0) };
        let between = across.error(BYTE) + if shift > 0.0 { unit / 2.0 } else { 0.0 };
        let gain = column.iter().map(|tap| tap.abs()).sum::<f64>();
        let error = between * gain
            + down.error((least * across.unit, most * across.unit))
            + left_out * unit * down.unit;
        let fits = down.range((-room, room)).1 / factor <= f64::from(i32::MAX);
        (error <= allowance && fits && spec.steps() <= MAX_STEPS).then_some(())?;

        let scale = pass.scale * unit * down.unit * factor;
        self.tensor_step(Pass { scale, ..pass }, &across, Some((spec, &down.taps)), shift as u32)
    }

    fn tensor_step(
        self,
        pass: Pass,
        rows: &FixedPoint,
        column: Option<(Column, &[i32])>,
        shift: u32,
    ) -> Option<Schedule> {
        (pass.scale as f32).is_normal().then_some(())?;
        let pass = Pass { sums: DType::I32, ..pass };
        let types = Types { scaled: true, ..pass.types() };
        // The sums of earlier steps leave registers for one run only.
        let runs = if column.is_some_and(|(column, _)| column.steps() > 2) { 1 } else { 2 };
        let warps = 8 / runs;
        let patch = Patch { rows: WARP / warps, columns: warps * runs * CHUNK / WARP, warps };
        let stencil = Pair { y: rows.taps.len() / pass.x.taps, x: pass.x.taps };
        let mut tile = pass.tile(WARP, patch.strip(), stencil);
        let chunks = (tile.skew_bytes() + pass.x.reach() * pass.channels()).div_ceil(CHUNK) + 1;
        tile.halo.right =
            (chunks.next_multiple_of(2) - 1) * CHUNK - tile.skew_bytes() - tile.halo.left;
        let spec = Tensor {
            types,
            tile,
            patch,
            chunks,
            row_bytes: rows.bytes(),
            column: column.map(|(column, _)| column),
        };

        let across = (stencil.y * chunks * spec.row_bytes) as f64 / 2.0;
        let product = if spec.column.is_some() { SEPARABLE_PRODUCT } else { DENSE_PRODUCT };
        // The column pass also runs on the rows that give no output.
        let work = (product * (across + spec.column.map_or(0.0, Column::products)), OUTPUT);
        let step =
            self.walk(pass, Spec::Tensor(spec.clone()), spec.shared_bytes(), spec.lag(), work)?;
        let step_across = pass.x.dilation * pass.channels();
        let bands =
            rows.taps.chunks(stencil.x).flat_map(|row| spec.band(at_distance(row, step_across)));
        let column_bands = column
            .into_iter()
            .flat_map(|(column, taps)| column.bands(at_distance(taps, pass.y.dilation)));
        let constants =
            Some(Contents::Bytes(bands.chain(column_bands).map(i8::cast_unsigned).collect()));
        let taps = [shift, 1 << shift >> 1].map(u32::to_le_bytes).concat();
        Some(Step { constants, taps, seconds: step.seconds + BANDS_SECONDS, ..step }.into())
    }
}

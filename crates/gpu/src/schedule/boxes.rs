//! Schedules for box sums.

use faltung_core::{Axis, Border, DType, Pair, Result, Shape};

use super::separable::MAX_FUSED_TAPS;
use super::{Buffer, Operand, Pass, Schedule, Scheduler, Step};
use crate::kernels::{BoxSums, GROUP, LineTaps, Spec};

/// The input columns that a block sums into groups of rows.
const ROW_GROUP_SPAN: usize = 1024;

impl Pass {
    /// The power of two that keeps a float sum along an axis from overflowing.
    fn damping(&self, axis: Axis) -> f64 {
        let is_float = !self.input.layout.dtype().is_integer();
        if is_float { 1.0 / axis.taps.next_power_of_two() as f64 } else { 1.0 }
    }

    /// The pass with the damping of both axes made up for in the scale, and that gain.
    fn damped(self) -> (Self, f64) {
        let gain = self.damping(self.y) * self.damping(self.x);
        (Self { scale: self.scale / gain, ..self }, gain)
    }
}

impl Scheduler<'_> {
    pub(super) fn box_sums(self, mut pass: Pass) -> Result<Schedule> {
        if self.recipe.exact && pass.sums == DType::F32 && pass.input.layout.dtype().is_integer() {
            // Integer sums spare the conversion of every input, unless it was widened on its way from the host.
            pass.sums = DType::I32;
        }
        let (rows, columns) = (pass.y.taps, pass.x.taps);
        let fused = self.tiled(pass, |pass| {
            let (pass, gain) = pass.damped();
            (rows.max(columns) <= MAX_FUSED_TAPS).then_some(())?;
            let step = self.fused(
                pass,
                pass.types(),
                Pair { y: LineTaps::Ones(rows), x: LineTaps::Ones(columns) },
            )?;
            Some(Step { gain, taps: pass.encode_taps(vec![1.0; rows + columns]), ..step }.into())
        });
        let (damped, gain) = pass.damped();
        // A box too wide for shared memory is summed across by summing the transposed image down.
        let grouped = self.grouped(pass).or_else(|| {
            let (down, across) = damped.split(&vec![gain; rows]).ok()?;
            Some(
                self.grouped(Pass { scale: gain, ..down })?
                    .then(self.grouped(across.transposed())?),
            )
        });
        let tensor = self
            .tiled(pass, |pass| self.tensor_separable(pass, &vec![1.0; rows], &vec![1.0; columns]));
        let [column, row] = [pass.y, pass.x].map(|axis| vec![pass.damping(axis); axis.taps]);
        Ok(self.by_factors(damped, &column, &row)?.or_faster([fused, grouped, tensor]))
    }

    fn grouped(self, pass: Pass) -> Option<Schedule> {
        let (pass @ Pass { y, x, .. }, gain) = pass.damped();
        let (input, channels) = (pass.input.layout, pass.channels());
        let usable = pass.input.pitch_fits_32_bits() && !input.shape().is_empty();
        (usable && [y.stride, y.dilation, x.stride, x.dilation] == [1; 4]).then_some(())?;
        let short = |axis: Axis| Some(axis.taps).filter(|&taps| taps < GROUP);
        let mut sums = BoxSums {
            types: pass.types(),
            channels,
            threads: 2048 / pass.sums.size(),
            short: Pair { y: short(y), x: short(x) },
            constant_rows: y.border == Border::Constant,
        };

        // Two blocks on a multiprocessor overlap their phases; one has room for a wider box.
        let widest = |bytes: usize| {
            let spans = (1..).map(|groups| groups * GROUP);
            spans.take_while(|&span| sums.shared_bytes(span, x.taps) <= bytes).last()
        };
        let shared = self.target.shared_bytes;
        let most = match widest(shared / 2 - 1024).filter(|&span| span >= 2 * x.taps) {
            Some(span) => span,
            None => {
                let span = widest(shared).filter(|&span| 2 * span >= x.taps)?;
                sums.threads *= 2;
                span
            }
        };
        let across = x.output.div_ceil(most);
        let span = x.output.div_ceil(across).next_multiple_of(GROUP);
        let down = y.output.div_ceil(GROUP);

        let (mut schedule, mut table) = (Schedule::default(), None);
        if sums.short.y.is_none() {
            let groups = down + (y.taps + 1 - GROUP) / GROUP;
            let shape = Shape { height: 2 * groups, ..input.shape() };
            table = Some(Operand::scratch(Buffer::Table, pass.sums, shape).ok()?);
            let pass = Pass { output: table?, ..pass };
            let step = Step::new(
                Spec::RowGroups(sums.clone()),
                pass,
                input.row_len().div_ceil(ROW_GROUP_SPAN),
                groups,
            );
            let step = Step {
                table,
                gain,
                span: ROW_GROUP_SPAN,
                shared_bytes: BoxSums::ROW_LIST_BYTES,
                ..step
            };
            schedule = step.costing(self.target, (GROUP * ROW_GROUP_SPAN * 6) as f64).into();
        }
        let shared_bytes = sums.shared_bytes(span, x.taps);
        let instructions = (GROUP * channels * ((span + x.taps) * 56 + span * 46)) as f64;
        let step = Step {
            table,
            gain,
            span,
            shared_bytes,
            ..Step::new(Spec::Box(sums), pass, across, down)
        };
        Some(schedule.then(step.costing(self.target, instructions).into()))
    }
}

use faltung_core::{DType, Layout};

use super::{Buffer, Operand, Pass};
use crate::Target;
use crate::constants::Contents;
use crate::driver::Launch;
use crate::kernels::{Args, ArrayArgs, CHUNK, FETCHING_BLOCKS, Spec, Types, encode};

/// One kernel with all that it is launched with, but for the addresses.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub spec: Spec,
    pub pass: Pass,
    pub table: Option<Operand>,
    pub original: Option<Operand>,
    pub kept: Option<Operand>,
    pub state: Option<Operand>,
    pub constants: Option<Contents>,
    /// The second parameter, if the kernel has one.
    pub taps: Vec<u8>,
    /// Blocks across and down each plane, and planes.
    pub grid: [usize; 3],
    pub threads: usize,
    pub shared_bytes: usize,
    /// See [`Args::is_light`].
    pub is_light: bool,
    pub span: usize,
    pub gain: f64,
    pub least: f64,
    pub seconds: f64,
}

/// The limit of a grid's y and z.
const MAX_BLOCKS: usize = 65535;
/// So much of the input is asked for before a kernel's turn. More would crowd the cache.
const FETCHED_BYTES: usize = 8 << 20;
const LAUNCH_SECONDS: f64 = 2e-6;
const EDGE_ELEMENT: f64 = 120.0;
/// The instructions a second that a multiprocessor sustains over all its lanes.
pub(super) const INSTRUCTION_RATE: f64 = 128.0 * 1.85e9;

impl Step {
    pub(super) fn new(spec: Spec, pass: Pass, across: usize, down: usize) -> Self {
        Self {
            threads: spec.threads(),
            spec,
            pass,
            table: None,
            original: None,
            kept: None,
            state: None,
            constants: None,
            taps: Vec::new(),
            grid: [across, down, pass.output.layout.shape().planes],
            shared_bytes: 0,
            is_light: false,
            span: 0,
            gain: 1.0,
            least: 0.0,
            seconds: LAUNCH_SECONDS,
        }
    }

    /// Sets the expected time from the instructions that all the threads of one block issue.
    pub(super) fn costing(self, target: &Target, block_instructions: f64) -> Self {
        let blocks = self.grid.iter().product::<usize>().max(target.multiprocessors);
        Self { seconds: self.pass.seconds(target, 1.0, blocks as f64 * block_instructions), ..self }
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = Operand> + use<> {
        [self.pass.input, self.pass.output]
            .into_iter()
            .chain([self.table, self.kept, self.state].into_iter().flatten())
    }

    /// The launches that make up this step: one, unless the grid is too large.
    pub(crate) fn launches(
        &self,
        address: impl Fn(Buffer) -> u64,
        constants: u64,
    ) -> impl Iterator<Item = (Launch, Args)> {
        let Pass { y, x, input, output, cval, sums, scale } = self.pass;
        let array = |operand: Operand, vector| {
            ArrayArgs::new(address(operand.buffer), &operand.layout, vector)
        };
        let optional = |operand: Option<Operand>| {
            operand.map_or_else(ArrayArgs::default, |operand| array(operand, CHUNK))
        };
        let number = |dtype, value| u64::from_le_bytes(encode(dtype, value));
        let fetching_blocks = self.grid.iter().product::<usize>().clamp(1, FETCHING_BLOCKS);
        let fetched_bytes = self.pass.bytes_worth_fetching() / fetching_blocks / CHUNK * CHUNK;
        let mut args = Args {
            input: array(input, CHUNK),
            output: array(output, CHUNK),
            table: optional(self.table),
            original: optional(self.original),
            kept: optional(self.kept),
            state: optional(self.state),
            constants,
            y: y.into(),
            x: x.into(),
            cval_elements: bytemuck::cast(encode(input.layout.dtype(), cval)),
            cval: number(sums, cval),
            gain: number(sums, self.gain),
            least: number(sums, self.least),
            scale: number(if sums == DType::F64 { sums } else { DType::F32 }, scale),
            channels: self.pass.channels() as i32,
            span: self.span as i32,
            first_block: [0; 2],
            is_light: self.is_light.into(),
            fetched_bytes: fetched_bytes as i32,
        };
        let mut shared_bytes = self.shared_bytes;
        if let Some(patch) = self.spec.patch() {
            let dtype = output.layout.dtype();
            args.output = array(output, CHUNK.min(patch.columns * dtype.size()));
            if args.output.aligned == 0 || !output.layout.row_len().is_multiple_of(patch.columns) {
                args.output.aligned = 0;
                shared_bytes += patch.staging_bytes(dtype);
            }
        }

        let (threads, [across, down, planes]) = (self.threads, self.grid);
        let parts = |blocks: usize| {
            (0..blocks).step_by(MAX_BLOCKS).map(move |at| (at, MAX_BLOCKS.min(blocks - at)))
        };
        parts(planes).flat_map(move |(first_plane, planes)| {
            parts(down).map(move |(first_row, down)| {
                let grid = [across, down, planes].map(|blocks| blocks as u32);
                let first_block = [first_row as i32, first_plane as i32];
                (
                    Launch { grid, threads: threads as u32, shared_bytes: shared_bytes as u32 },
                    Args { first_block, ..args },
                )
            })
        })
    }
}

impl Pass {
    /// The bytes from the input's address on that are all but sure to be read, and not already in the cache.
    fn bytes_worth_fetching(&self) -> usize {
        let Operand { buffer, layout } = self.input;
        let (extent, bytes) = (self.input.bytes(), layout.bytes());
        let is_compact = layout.extent().start == 0 && extent / 2 <= bytes;
        let is_read = [self.y, self.x]
            .iter()
            .all(|axis| axis.footprint(0..axis.output).count() >= axis.input / 2);
        if buffer == Buffer::Input && is_compact && is_read { extent.min(FETCHED_BYTES) } else { 0 }
    }

    /// The time for `instructions` in all, and for moving the arrays `slowdown` times slower than a copy would.
    pub(super) fn seconds(&self, target: &Target, slowdown: f64, instructions: f64) -> f64 {
        // Scattered elements waste most of each sector.
        let bytes = |layout: Layout| {
            layout.bytes() as f64 * if layout.has_packed_rows() { 1.0 } else { 4.0 }
        };
        let moving =
            slowdown * (bytes(self.input.layout) + bytes(self.output.layout)) / target.bandwidth;
        let penalty = if self.sums == DType::F64 { target.f64_penalty } else { 1.0 };
        let computing = instructions * penalty / (INSTRUCTION_RATE * target.multiprocessors as f64);
        LAUNCH_SECONDS + moving.max(computing) + 0.2 * moving.min(computing)
    }

    /// The instructions that a tile loader spends on the ends of rows, which it resolves element by element.
    pub(super) fn edge_instructions(&self) -> f64 {
        let (input, (left, right)) = (self.input.layout, self.x.overhang());
        let elements = (left + right) * self.channels() + CHUNK / input.dtype().size();
        EDGE_ELEMENT * elements as f64 * (input.shape().planes * input.shape().height) as f64
    }

    pub(super) fn types(&self) -> Types {
        let (input, output) = (self.input.layout.dtype(), self.output.layout.dtype());
        let scaled = self.scale != 1.0 || self.sums == DType::I32 && output != DType::I32;
        Types { input, sums: self.sums, output, scaled, subnormal: false }
    }

    /// The pass and the types for weighted tiles, and the factor that the (first) taps then need.
    pub(super) fn weighted(self, taps: &[f64]) -> (Self, Types, f64) {
        let unsigned = matches!(self.input.layout.dtype(), DType::U8 | DType::U16);
        if !unsigned || self.sums != DType::F32 {
            return (self, self.types(), 1.0);
        }
        // Taps that total 2^100 bring subnormal inputs back into the normal range, with room on both sides.
        let magnitude = taps.iter().map(|tap| tap.abs()).sum::<f64>().max(1e-18).log2().ceil();
        let pass = Self { scale: self.scale * (49.0 + magnitude).exp2(), ..self };
        (pass, Types { subnormal: true, scaled: true, ..pass.types() }, (100.0 - magnitude).exp2())
    }

    pub(super) fn encode_taps(&self, taps: impl IntoIterator<Item = f64>) -> Vec<u8> {
        taps.into_iter()
            .flat_map(|tap| encode(self.sums, tap).into_iter().take(self.sums.size()))
            .collect()
    }
}

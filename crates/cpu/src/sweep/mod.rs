//! The direct, the separable and the low-rank method. All sweep down a strip with a ring of lines: the
//! input's own rows for the first, rows that have been filtered across for the others.

mod bytes;
mod dot;
mod drain;
mod fixed;
mod float;
mod fold;
mod impulse;
mod joined;
mod mirror;
mod ring;
mod source;
mod stencil;
mod terms;

use faltung_core::{Arithmetic, DType, Recipe};

use self::dot::Target;
pub(crate) use self::float::{Float, one_nan};
use self::impulse::Impulse;
use self::joined::Joined;
use self::ring::Sweep;
use self::source::Source;
use crate::SimdLevel;
use crate::cost::Pace;
use crate::grid::Grid;
use crate::plan::{Built, Setup};
use crate::rows::Spans;
use crate::tiling::{Tiling, Wishes};

/// The fastest passes that keep the contract for a direct, separable or low-rank recipe.
pub(crate) fn build(setup: &mut Setup, recipe: &Recipe) -> Built {
    let parts = match recipe.arithmetic {
        Arithmetic::F64 => choose::<f64>(setup, recipe),
        Arithmetic::F32 | Arithmetic::I32 => choose::<f32>(setup, recipe),
    };
    let tiling = parts.tiling.clone();
    match setup.joint {
        Some(joint) => (tiling, Box::new(Joined::new(setup, joint, parts))),
        None => (tiling, Box::new(Sweep::new(setup, parts))),
    }
}

/// Passes whose floating-point sums, if they have any, are of `F`.
fn choose<F: Float>(setup: &mut Setup, recipe: &Recipe) -> Parts {
    if let Some((rest, impulse)) = Impulse::split(recipe) {
        let parts =
            mirror::build(setup, &rest, None).unwrap_or_else(|| terms::build::<F>(setup, &rest));
        return impulse.add_to::<F>(setup, parts);
    }
    let tolerance = fixed::tolerance(&setup.grid, recipe);
    let special = bytes::build(setup, recipe).or_else(|| mirror::build(setup, recipe, tolerance));
    special.unwrap_or_else(|| terms::build::<F>(setup, recipe))
}

/// What a strip's lines may take of the second-level cache.
const RING_BYTES: usize = 256 << 10;
/// Long pieces of rows stream best from memory; longer ones than this gain nothing.
const MAX_LINE_BYTES: usize = 32 << 10;

/// The pace of the passes that [`build`] chooses.
pub(crate) fn pace(level: SimdLevel, grid: &Grid, recipe: &Recipe) -> Pace {
    if let Some((rest, _)) = Impulse::split(recipe) {
        let Pace { read, written } =
            mirror::pace(level, grid, &rest, None).unwrap_or_else(|| terms::pace(grid, &rest));
        let added = Pace { read: 0.5, written: 0.4 }.in_floats(grid, recipe);
        return Pace { read, written: written + added.read + added.written };
    }
    let tolerance = fixed::tolerance(grid, recipe);
    let special =
        bytes::pace(grid, recipe).or_else(|| mirror::pace(level, grid, recipe, tolerance));
    special.unwrap_or_else(|| terms::pace(grid, recipe))
}

/// Consecutive lines of the ring.
type Window<'a> = &'a [*mut u8];

/// The steps in which a sweep moves down.
#[derive(Debug, Clone, Copy)]
struct Rhythm {
    /// The input rows that are read at a time,
    rows_in: usize,
    /// and the lines of the ring that they become.
    lines_in: usize,
    /// The output rows in a block,
    rows_out: usize,
    /// and the lines that they read.
    window: usize,
    /// Whether a window must lie at a constant pitch. Then it does not wrap around the ring's end, but is
    /// moved back to its start.
    slides: bool,
}

impl Rhythm {
    /// The tiles, and the pixels of their lines. A strip's ring, of elements of `size`, stays in the
    /// second-level cache.
    fn tiling(
        &self,
        setup: &Setup,
        size: usize,
        most_bytes: usize,
        separable: bool,
    ) -> (Tiling, usize) {
        if let Some(joint) = setup.joint {
            return (setup.bands(self.rows_out), joined::width(&setup.grid, joint, self.rows_out));
        }
        let Grid { y, x, channels, input, output, .. } = setup.grid;
        // What is gathered or scattered uses a part of each cache line, and the next rows must find the rest.
        let most_bytes =
            if input.packed && output.packed { most_bytes } else { most_bytes.min(512 * size) };
        let bytes = (RING_BYTES / (self.window + 2 * self.rows_out)).clamp(512, MAX_LINE_BYTES);
        let tiling = setup.tiling(Wishes {
            columns: Some(bytes.min(most_bytes) / size / channels),
            block_rows: self.rows_out,
            extra_rows: y.taps as f64 * if separable { 0.6 } else { 0.1 },
            extra_columns: x.taps as f64 * 0.1,
        });
        let strip = tiling.strip;
        (tiling, strip)
    }
}

/// Passes, and what they take in and give out.
struct Parts {
    tiling: Tiling,
    passes: Box<dyn Passes>,
    rhythm: Rhythm,
    /// The pixels that they compute in a line.
    width: usize,
    spans: Spans,
    input: DType,
    /// The bytes of a line of the ring.
    ring_bytes: usize,
    /// The type of the sums, and the factor that they still lack.
    sums: (DType, f64),
}

/// What goes into the ring and what is made of it.
trait Passes: Send + Sync + 'static {
    /// The fewest elements that [`combine`](Self::combine) takes.
    fn block_width(&self) -> usize;

    /// The bytes between elements that lie `len` apart in a line of the ring.
    fn distance(&self, len: usize) -> usize;

    /// Whether `combine` writes each element once and takes any length from a block on.
    fn finishes_at_once(&self) -> bool {
        true
    }

    /// The elements in a block of the loop that reads the input, and how many more each element reads,
    /// if that loop can take them from the input's own rows.
    fn borrows(&self) -> Option<(usize, usize)>;

    /// Makes the next lines from the next rows.
    ///
    /// # Safety
    /// The source's reader is prepared, and `lines` are the ring's.
    unsafe fn fill(&self, source: &Source, lines: Window);

    /// Copies a line of a strip of `len` elements, for a rhythm that slides.
    ///
    /// # Safety
    /// Both are lines of the ring.
    unsafe fn move_line(&self, _from: *const u8, _to: *mut u8, _len: usize) {}

    /// Makes a block of rows.
    ///
    /// # Safety
    /// The window's lines are filled, and the target's rows are writable.
    unsafe fn combine(&self, source: &Source, window: Window, target: &Target);
}

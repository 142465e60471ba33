//! Where the vectors of a row of sums find their inputs. It is worked out once, with the plan.

use std::array;
use std::ops::Range;

use faltung_core::{Axis, DType, Element};

use crate::SimdLevel;
use crate::grid::Grid;
use crate::scratch::LINE;

/// The most lanes in a vector of sums.
const LANES: usize = LINE / size_of::<u16>();
/// The most taps in a stack.
pub(super) const DEPTH: usize = 3;

/// A row that a pass reads, whose elements fill its memory in some order.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub dtype: DType,
    pub x: Axis,
    channels: usize,
    /// The offset of the first element of the first pixel, and the bytes to the next pixel and to the next channel.
    start: isize,
    column: isize,
    channel: isize,
    /// The offset of the first element in memory.
    pub lowest: isize,
}

impl Row {
    pub fn of(&Grid { x, channels, input, .. }: &Grid) -> Self {
        let (dtype, column, channel) = (input.dtype, input.column, input.channel);
        let lowest =
            ((x.input - 1) as isize * column).min(0) + ((channels - 1) as isize * channel).min(0);
        Self { dtype, x, channels, start: 0, column, channel, lowest }
    }

    /// The same order of other elements.
    pub fn with_type(self, dtype: DType) -> Self {
        let [column, channel, lowest] = [self.column, self.channel, self.lowest]
            .map(|bytes| bytes / self.dtype.size() as isize * dtype.size() as isize);
        Self { dtype, column, channel, lowest, ..self }
    }

    /// The same memory, with each element as a pixel and a tap of its own.
    pub fn flat(self) -> Self {
        let (x, size) = (Axis::identity(self.len()), self.dtype.size() as isize);
        Self { x, channels: 1, start: self.lowest, column: size, channel: size, ..self }
    }

    pub const fn len(&self) -> usize {
        self.x.input * self.channels
    }

    /// The bytes from one term's row to the next one's.
    pub const fn pitch(&self) -> usize {
        (self.len() * self.dtype.size()).next_multiple_of(LINE)
    }

    const fn offset(&self, position: i64, channel: usize) -> isize {
        self.start + position as isize * self.column + channel as isize * self.channel
    }
}

/// Taps that lie one below the other, as far apart as neighbouring rows of sums do, so that they share their loads.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stack {
    /// The first one's place in the kernel.
    pub row: usize,
    pub tap: usize,
    /// Which of the rows that lie side by side they read, and what its constant border holds.
    pub term: usize,
    pub constant: f64,
    /// Zeros are left out.
    pub weights: [f64; DEPTH],
}

impl Stack {
    /// Adds stacks like this one for those in a `column` of taps that are not zero.
    pub fn list(self, column: &[f64], advance: usize, stacks: &mut Vec<Self>) {
        for phase in 0..advance.min(column.len()) {
            for top in (phase..column.len()).step_by(DEPTH * advance) {
                let taps = |row: usize| {
                    array::from_fn(|tap| *column.get(row + tap * advance).unwrap_or(&0.0))
                };
                // Stacks that start in the same row share its address. Only a few patterns of zeros have code, though.
                let (row, weights) = match taps(top) {
                    [0.0, 0.0, 0.0] => continue,
                    [0.0, 0.0, last] => (top + 2 * advance, [last, 0.0, 0.0]),
                    [0.0, middle, last] if last != 0.0 => (top + advance, [middle, last, 0.0]),
                    weights => (top, weights),
                };
                stacks.push(Self { row, weights, ..self });
            }
        }
    }

    /// The weights that are not zero.
    pub fn taps(&self) -> impl Iterator<Item = f64> {
        self.weights.into_iter().filter(|&weight| weight != 0.0)
    }
}

/// A vector that is loaded from each row, and that holds some or all of the inputs of a stack.
#[derive(Debug, Clone, Copy)]
pub(super) struct Piece<F> {
    /// For each byte of the sums, where it lies in the converted vector. Lanes that take nothing have all bits set.
    pub order: [u8; LINE],
    /// Whether every lane is in its place already.
    pub is_plain: bool,
    /// The bytes from the vector's [input](Run::input).
    pub offset: isize,
    pub row: usize,
    /// A bit for each weight that is not zero.
    pub used: u8,
    pub weights: [F; DEPTH],
}

/// What makes a vector of sums.
#[derive(Debug)]
pub(super) struct Sum<F> {
    /// The share of the constant border in each lane.
    pub initial: [F; LANES],
    pub pieces: Vec<Piece<F>>,
}

/// Vectors of a row of sums that are made alike, and lie at equal distances.
#[derive(Debug)]
pub(super) struct Run<F> {
    pub sum: Sum<F>,
    /// The offset in a row of the first element that the first one reads, or would but for the border.
    pub input: isize,
    /// Its first element.
    pub output: usize,
    /// What both grow by, from one to the next.
    pub steps: (isize, usize),
    pub count: usize,
}

#[derive(Debug)]
pub(super) struct Cover<F> {
    /// Only vectors that read no border share a run. The last one overlaps the one before it.
    pub runs: Vec<Run<F>>,
    /// The lanes of a vector that are in use: all, unless a row is shorter.
    pub lanes: usize,
}

impl<F: Element> Cover<F> {
    /// For rows from which a vector of sums can be loaded.
    pub fn new(level: SimdLevel, row: &Row, stacks: &[Stack]) -> Self {
        let &Row { x, channels, .. } = row;
        let (lanes, len) = (level.bytes() / size_of::<F>(), x.output * channels);
        let (mut runs, mut open) = (Vec::<Run<F>>::new(), vec![None; channels]);
        // Where a tap reads consecutive elements, it does not matter in which channel a vector starts.
        let is_flat =
            x.stride == 1 && (channels == 1 || row.column == row.channel * channels as isize);
        // A piece may reach up to a vector past the elements that it is loaded for.
        let margin = if is_flat { 0 } else { lanes.div_ceil(channels) as i64 };
        for output in (0..len).step_by(lanes).map(|first| first.min(len.saturating_sub(lanes))) {
            let elements = output..len.min(output + lanes);
            let read = x.footprint(output / channels..elements.end.div_ceil(channels));
            let input = row.offset(read.start, output % channels);
            let is_inside = read.start >= margin && read.end + margin <= x.input as i64;
            let open = &mut open[if is_flat { 0 } else { output % channels }];
            if let Some(run) = open.filter(|_| is_inside).map(|run: usize| &mut runs[run]) {
                if run.count == 1 {
                    run.steps = (input - run.input, output - run.output);
                }
                if output == run.output + run.count * run.steps.1 {
                    run.count += 1;
                    continue;
                }
            }
            *open = is_inside.then_some(runs.len());
            let sum = Sum::new(row, stacks, (elements, lanes), input);
            runs.push(Run { sum, input, output, steps: (0, 0), count: 1 });
        }
        Self { runs, lanes: lanes.min(len) }
    }
}

impl<F: Element> Sum<F> {
    /// For some `elements` of a row of sums, with offsets from `input`.
    fn new(
        row: &Row,
        stacks: &[Stack],
        (elements, lanes): (Range<usize>, usize),
        input: isize,
    ) -> Self {
        let &Row { x, channels, dtype, lowest, .. } = row;
        let (size, fold) = (dtype.size() as isize, x.fold());
        let last = lowest + row.len().saturating_sub(lanes) as isize * size;
        let (mut initial, mut pieces) = ([0.0; LANES], Vec::with_capacity(stacks.len()));
        for stack @ &Stack { row: top, tap, term, constant, weights } in stacks {
            let mut sources = [None; LANES];
            for (lane, element) in elements.clone().enumerate() {
                match fold.source(x.position(element / channels, tap)) {
                    Some(pixel) => {
                        sources[lane] = Some(row.offset(pixel as i64, element % channels))
                    }
                    None => stack.taps().for_each(|tap| initial[lane] += tap * constant),
                }
            }
            while let Some(first) = sources.iter().flatten().min().map(|&low| low.min(last)) {
                let (mut order, mut in_place) = ([u8::MAX; LINE], 0);
                let within = |source: &mut isize| *source < first + lanes as isize * size;
                let each = order.chunks_mut(size_of::<F>()).zip(&mut sources).enumerate();
                for (lane, (bytes, source)) in each {
                    let Some(source) = source.take_if(within) else { continue };
                    let place = ((source - first) >> size.ilog2()) as usize;
                    let places = (place * size_of::<F>()) as u8..;
                    bytes.iter_mut().zip(places).for_each(|(byte, place)| *byte = place);
                    in_place += usize::from(place == lane);
                }
                pieces.push(Piece {
                    order,
                    is_plain: in_place == elements.len(),
                    offset: first - input + (term * row.pitch()) as isize,
                    row: top,
                    used: (0..DEPTH).map(|tap| u8::from(weights[tap] != 0.0) << tap).sum(),
                    weights: weights.map(F::from_f64),
                });
            }
        }
        Self { initial: initial.map(F::from_f64), pieces }
    }
}

//! Computes one tile, in the rounds that [`faltung_core::spectral`] describes.

use std::slice;

use faltung_core::spectral::{Guard, WORST_ROUNDINGS};

use super::footprint::Masks;
use super::lines::{Extent, Lines, Pattern, Restore, Sieve};
use super::ordinary::Ordinary;
use super::pipeline::Pipeline;
use super::shape::Cut;
use super::spectrum::Spectrum;
use super::team::{Shared, Team};
use super::transform::Work;
use super::{MAX_CHANNELS, PerChannel, Real};
use crate::grid::{Arrays, Grid, Tile};
use crate::scratch::{Buffer, Scratch};
use crate::vector::{Ahead, prefetch_bytes};

/// The most real rows in a group.
const GROUP_ROWS: usize = 16;
/// The start of a row that is fetched early. The hardware takes over from there.
const BYTES_AHEAD: usize = 4096;

/// What the job for one group of rows has found. These are added up in order, so that no sum depends on the team.
#[derive(Debug, Clone, Copy)]
pub(super) struct Findings {
    extents: PerChannel<Extent>,
    /// The smallest magnitude among the results.
    least: PerChannel<f64>,
    /// Whether any input was not finite.
    marked: bool,
}

impl Findings {
    const NONE: Self = Self {
        extents: [Extent::EMPTY; MAX_CHANNELS],
        least: [f64::INFINITY; MAX_CHANNELS],
        marked: false,
    };

    fn join(mut self, other: &Self) -> Self {
        for channel in 0..MAX_CHANNELS {
            self.extents[channel] = self.extents[channel].join(other.extents[channel]);
            self.least[channel] = self.least[channel].min(other.least[channel]);
        }
        Self { marked: self.marked | other.marked, ..self }
    }
}

/// The state of one channel of the tile.
#[derive(Debug, Clone, Copy)]
struct Channel {
    /// The round reads magnitudes from here up as zero,
    ceiling: f64,
    /// and multiplies the others by this power of two.
    scale: f64,
    /// The statistics of what it has read, scaled.
    input: Extent,
    /// The noise of the last round.
    noise: f64,
    done: bool,
}

impl Channel {
    const FIRST: Self = Self {
        ceiling: f64::INFINITY,
        scale: 1.0,
        input: Extent::EMPTY,
        noise: f64::INFINITY,
        done: false,
    };
}

/// A tile of the output, and the threads and memory that compute it.
pub(super) struct Place<'a> {
    pub grid: &'a Grid,
    pub y: Cut,
    pub x: Cut,
    /// The arrays, moved to the tile's first channel, and the output to its phase of columns.
    pub arrays: Arrays,
    /// Its columns, too, are counted within their phase.
    pub tile: Tile,
    pub channel: usize,
    /// Where in a row its first tap reads.
    pub position: i64,
    pub team: Team,
    pub seats: (Scratch, Buffer),
    pub slot: Scratch,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Outcome {
    Written,
    /// One round in the wider type is enough, and one in this type is not.
    Declined,
}

pub(super) struct Task<'a, T> {
    pub place: &'a Place<'a>,
    pub pipeline: &'a Pipeline<T>,
    pub spectrum: &'a Spectrum,
}

impl<T: Real> Task<'_, T> {
    /// Computes the tile, or leaves it to a `wider` type.
    ///
    /// # Safety
    /// The slot and the team's seats are used by nothing else, the seats' writers are prepared, the arrays have the
    /// plan's layouts, and no other thread writes this tile.
    pub unsafe fn compute(&self, ordinary: &mut Ordinary, wider: Option<&Guard>) -> Outcome {
        let (Pipeline { transform, guard, reader, .. }, spectrum) = (self.pipeline, self.spectrum);
        let count = transform.shape.channels;
        let (mut channels, mut spoiled) = ([Channel::FIRST; MAX_CHANNELS], false);
        let (channels, mut first) = (&mut channels[..count], true);
        // SAFETY: the caller's promise, and the reader was made for the widest tile.
        unsafe {
            let Place { grid, slot, tile, position, .. } = self.place;
            reader.prepare(grid, *slot, &tile.strip, *position, self.used().pixels);
            loop {
                spoiled |= self.read_moderated(channels, first);
                for (index, channel) in channels.iter_mut().enumerate() {
                    // No result is larger than the input, at its peak or on the whole.
                    let (_, limit) = self.judge(guard, channel, channel.input);
                    channel.done =
                        channel.done || guard.tame || self.affords(ordinary, index, channel, limit);
                }
                let last = channels.iter().all(|channel| channel.done);
                if first
                    && !last
                    && wider.is_some_and(|wider| self.declines(ordinary, channels, wider))
                {
                    return Outcome::Declined;
                }
                if first && spoiled {
                    let rows = self.place.y.wanted(self.place.tile.rows.len());
                    spectrum.footprint.spread(self.place.team, self.masks(), rows, self.wanted());
                }
                if channels.iter().any(|channel| channel.input.peak() > 0.0) {
                    // Judging a round by its results takes the margin too.
                    let wanted = if last { self.wanted().pixels } else { transform.shape.columns };
                    let (tile, used) = (self.points(), self.used().pixels);
                    let work =
                        Work { tile, spectrum: spectrum.bins(), records: false, used, wanted };
                    transform.inner(self.place.team, work);
                }
                let restore = Restore {
                    scale: Pattern::new(count, |index| channels[index].scale.recip()),
                    floor: Pattern::new(count, |index| match channels[index].input.low {
                        0.0.. if spectrum.non_negative => 0.0,
                        _ => -T::MAX.to_f64(),
                    }),
                };
                if first && last {
                    self.write_at_once(&restore, spoiled);
                    return Outcome::Written;
                }
                // This round's noise is at most that of a tile at the last one's limit.
                let both = 1.0 + guard.limit(WORST_ROUNDINGS * guard.rounding);
                let tolerance = Pattern::new(count, |index| both * channels[index].noise);
                let found = self.keep(&restore, &tolerance, last, spoiled);
                if last {
                    return Outcome::Written;
                }
                for (index, channel) in channels.iter_mut().enumerate() {
                    let (noise, limit) = self.judge(guard, channel, found.extents[index]);
                    let done = channel.done
                        || found.least[index] >= limit
                        || self.affords(ordinary, index, channel, limit);
                    // A channel that is done repeats its round, which changes nothing.
                    let ceiling = if done { channel.ceiling } else { limit };
                    *channel = Channel { ceiling, noise, done, ..*channel };
                }
                if channels.iter().all(|channel| channel.done) {
                    self.write_kept(spoiled);
                    return Outcome::Written;
                }
                first = false;
            }
        }
    }

    /// The noise of a channel's round and its limit, if its results have the statistics `output`.
    fn judge(&self, guard: &Guard, channel: &Channel, output: Extent) -> (f64, f64) {
        // Rounding errors stay within one transform, which may hold all that there is in the tile.
        let (down, across) = self.pipeline.transform.shape.period;
        let mean = |extent: Extent| (extent.sum / (2 * down * across) as f64).min(extent.peak());
        let noise =
            guard.noise((channel.input.peak(), mean(channel.input)), (output.peak(), mean(output)));
        (noise / channel.scale, guard.limit(noise) / channel.scale)
    }

    /// Whether every output can afford a round's noise, by what it reads or by the ordinary level.
    fn affords(
        &self,
        ordinary: &mut Ordinary,
        index: usize,
        channel: &Channel,
        limit: f64,
    ) -> bool {
        let (Extent { low, high, .. }, peak) =
            (channel.input, channel.input.peak() / channel.scale);
        // The border's constant is no part of the image.
        let seen =
            if peak == T::from_f64(self.place.grid.cval.abs()).to_f64() { 0.0 } else { peak };
        // Where missing pixels are interpolated, every other channel holds only 0 and 1.
        let (index, is_presence) =
            (index / self.place.grid.parts, !index.is_multiple_of(self.place.grid.parts));
        is_presence
            || limit <= low.max(-high).max(0.0) / channel.scale
            || ordinary.reaches([self.place.tile.plane, self.place.channel + index], limit, seen)
    }

    /// Whether the first round's noise is too much even if its results are small, while the `wider` type's is not
    /// even if they are large.
    fn declines(&self, ordinary: &mut Ordinary, channels: &[Channel], wider: &Guard) -> bool {
        let mut serves = |guard: &Guard, output: fn(&Channel) -> Extent| {
            channels.iter().enumerate().all(|(index, channel)| {
                self.affords(
                    ordinary,
                    index,
                    channel,
                    self.judge(guard, channel, output(channel)).1,
                )
            })
        };
        !serves(&self.pipeline.guard, |_| Extent::EMPTY) && serves(wider, |channel| channel.input)
    }

    /// Reads the tile for a round, again with a scale if the transform could overflow or vanish. Returns whether
    /// the masks have anything in them.
    unsafe fn read_moderated(&self, channels: &mut [Channel], first: bool) -> bool {
        let sieve = |channels: &[Channel]| Sieve {
            ceiling: Pattern::new(channels.len(), |index| channels[index].ceiling),
            scale: Pattern::new(channels.len(), |index| channels[index].scale),
        };
        channels.iter_mut().for_each(|channel| channel.scale = 1.0);
        // SAFETY: the promise of `compute`.
        let mut found = unsafe { self.read(&sieve(channels), first) };
        let marked = found.marked;
        for (channel, extent) in channels.iter_mut().zip(found.extents) {
            let peak = extent.peak();
            if peak != 0.0 && !(T::MODERATE.recip()..T::MODERATE).contains(&peak) {
                channel.scale = if peak > 1.0 { T::MODERATE.powi(-2) } else { T::MODERATE.powi(2) };
            }
        }
        if channels.iter().any(|channel| channel.scale != 1.0) {
            // SAFETY: as above.
            found = unsafe { self.read(&sieve(channels), false) };
        }
        channels.iter_mut().zip(found.extents).for_each(|(channel, extent)| channel.input = extent);
        marked
    }

    /// Fills the tile and runs the outermost stage. An `untried` input is sieved only where it has to be marked.
    unsafe fn read(&self, sieve: &Sieve<T>, untried: bool) -> Findings {
        let (Pipeline { transform, reader, .. }, Place { grid, y, .. }) =
            (self.pipeline, self.place);
        let (lines, rows, masks) = (self.used(), y.used(self.place.tile.rows.len()), self.masks());
        let bytes = |pixels: usize| pixels * lines.channels * size_of::<T>();
        let (filled, whole) = (bytes(lines.pixels), bytes(transform.shape.columns));
        // SAFETY: the promise of `compute`; each job has its own rows.
        let job = |_, group| unsafe {
            for row in transform.group(group) {
                let (line, mut filled) = (self.row(row), filled);
                if row < rows {
                    let number = self.place.tile.rows.start * y.advance + row;
                    let [input, next] = [number, number + 1]
                        .map(|number| grid.input_row(self.place.arrays, &self.place.tile, number));
                    reader.read(self.place.slot, input, line);
                    // That row belongs to the next group.
                    let Ahead { rows: [next], size } = reader.ahead(self.place.slot, next);
                    prefetch_bytes(next, (lines.pixels * lines.channels * size).min(BYTES_AHEAD));
                } else {
                    filled = 0;
                }
                line.add(filled).write_bytes(0, whole - filled);
            }
            let mut found = Findings::NONE;
            found.extents = match self.pipeline.assumed {
                Some(extent) => [extent; MAX_CHANNELS],
                None => self.scan(lines, group, Some(sieve).filter(|_| !untried)),
            };
            if untried && self.pipeline.assumed.is_none() {
                found.marked = found.extents.iter().any(|extent| !extent.sum.is_finite());
                for row in transform.group(group) {
                    let [up, down] = masks.inputs.map(|string| masks.row(string, row));
                    if found.marked {
                        lines.mark::<T>(self.row(row), up, down);
                    } else {
                        [up, down].into_iter().for_each(|bits| bits.fill(0));
                    }
                }
                if found.marked {
                    found.extents = self.scan(lines, group, Some(sieve));
                }
            }
            transform.outermost::<false>(self.points(), group, lines.pixels);
            found
        };
        // SAFETY: as above.
        unsafe { self.survey(&job) }
    }

    /// Ends a round that is the only one.
    unsafe fn write_at_once(&self, restore: &Restore<T>, spoiled: bool) {
        let transform = &self.pipeline.transform;
        // SAFETY: the promise of `compute`; each job has its own rows.
        self.place.team.each(transform.groups(), &|seat, group| unsafe {
            if self.outputs(group).next().is_some() {
                transform.outermost::<true>(self.points(), group, self.wanted().pixels);
            }
            for (row, output) in self.outputs(group) {
                self.write(seat, self.row(row), output, restore, spoiled);
            }
        });
    }

    /// Ends a round by merging its results into those of the earlier ones. The `last` writes them too.
    unsafe fn keep(
        &self,
        restore: &Restore<T>,
        tolerance: &Pattern<T>,
        last: bool,
        spoiled: bool,
    ) -> Findings {
        let (transform, lines, as_it_is) =
            (&self.pipeline.transform, self.wanted(), &Restore::nothing());
        let all = Lines { pixels: transform.shape.columns, ..lines };
        // SAFETY: the promise of `compute`; each job has its own rows.
        let job = |seat, group| unsafe {
            let (mut found, mut least) = (Findings::NONE, Pattern::new(1, |_| f64::INFINITY));
            transform.outermost::<true>(
                self.points(),
                group,
                if last { lines } else { all }.pixels,
            );
            if !last {
                found.extents = self.scan(all, group, None);
            }
            for (row, output) in self.outputs(group) {
                let kept = self.place.slot.row(self.pipeline.kept, output);
                lines.merge((self.row(row), kept), restore, tolerance, &mut least);
                if last {
                    self.write(seat, kept, output, as_it_is, spoiled);
                }
            }
            Findings { least: lines.least(&least), ..found }
        };
        // SAFETY: as above.
        unsafe { self.survey(&job) }
    }

    unsafe fn write_kept(&self, spoiled: bool) {
        let as_it_is = &Restore::nothing();
        // SAFETY: the promise of `compute`; each job has its own row.
        self.place.team.each(self.place.tile.rows.len(), &|seat, output| unsafe {
            self.write(
                seat,
                self.place.slot.row(self.pipeline.kept, output),
                output,
                as_it_is,
                spoiled,
            );
        });
    }

    /// Turns a line of results into one of the tile's rows of output.
    unsafe fn write(
        &self,
        seat: usize,
        line: *mut u8,
        output: usize,
        restore: &Restore<T>,
        spoiled: bool,
    ) {
        let (Place { grid, x, y, seats, .. }, writer) = (self.place, &self.pipeline.writer);
        let (lines, pixels) = (self.wanted(), self.place.tile.strip.columns.len());
        // SAFETY: the caller's promise; the line holds the wanted pixels.
        unsafe {
            if let Some(gain) = self.pipeline.gain {
                lines.finish(line, restore, gain, self.pipeline.exact);
            }
            if spoiled {
                let masks = self.masks();
                let [up, down] = masks.outputs.map(|string| masks.row(string, output * y.advance));
                lines.spoil::<T>(line, up, down);
            }
            if x.advance > 1 {
                let line =
                    slice::from_raw_parts_mut(line.cast::<T>(), lines.pixels * lines.channels);
                for pixel in 1..pixels {
                    for channel in 0..lines.channels {
                        line[pixel * lines.channels + channel] =
                            line[pixel * x.advance * lines.channels + channel];
                    }
                }
            }
            let row = grid.output_row(
                self.place.arrays,
                &self.place.tile,
                self.place.tile.rows.start + output,
            );
            writer.write(seats.0.nested(seats.1, seat), line, row, pixels * lines.channels);
        }
    }

    /// Runs `job(seat, group)` for each group, and adds up what they find.
    unsafe fn survey(&self, job: &(dyn Fn(usize, usize) -> Findings + Sync)) -> Findings {
        let groups = self.pipeline.transform.groups();
        let table = || self.place.slot.table::<Findings>(self.pipeline.findings);
        // SAFETY: the promise of `compute`; the table has an entry for each group, and all are written before any is read.
        unsafe {
            self.place.team.each(groups, &|seat, group| table().add(group).write(job(seat, group)));
            slice::from_raw_parts(table(), groups).iter().fold(Findings::NONE, Findings::join)
        }
    }

    unsafe fn scan(
        &self,
        lines: Lines,
        group: usize,
        sieve: Option<&Sieve<T>>,
    ) -> PerChannel<Extent> {
        let (mut rows, group) =
            ([std::ptr::null_mut(); GROUP_ROWS], self.pipeline.transform.group(group));
        let rows = &mut rows[..group.len()];
        rows.iter_mut().zip(group).for_each(|(address, row)| *address = self.row(row));
        // SAFETY: the caller's promise.
        unsafe { lines.scan(rows, sieve) }
    }

    /// The rows of a group that hold outputs, with their places among the tile's rows of output.
    fn outputs(&self, group: usize) -> impl Iterator<Item = (usize, usize)> {
        let (advance, count) = (self.place.y.advance, self.place.tile.rows.len());
        let rows = self
            .pipeline
            .transform
            .group(group)
            .filter(move |row| advance == 1 || row % advance == 0);
        let numbered = rows.map(move |row| (row, if advance == 1 { row } else { row / advance }));
        numbered.take_while(move |&(_, output)| output < count)
    }

    fn points(&self) -> Shared {
        Shared(self.place.slot.row(self.pipeline.points, 0))
    }

    fn row(&self, row: usize) -> *mut u8 {
        self.points().at(self.pipeline.transform.row(row))
    }

    fn used(&self) -> Lines {
        self.lines(self.place.x.used(self.place.tile.strip.columns.len()))
    }

    fn wanted(&self) -> Lines {
        self.lines(self.place.x.wanted(self.place.tile.strip.columns.len()))
    }

    fn lines(&self, pixels: usize) -> Lines {
        Lines {
            level: self.pipeline.level,
            pixels,
            channels: self.pipeline.transform.shape.channels,
        }
    }

    fn masks(&self) -> Masks {
        let shape = self.pipeline.transform.shape;
        Masks::new(shape, |string| Shared(self.place.slot.row(self.pipeline.masks, string)))
    }
}

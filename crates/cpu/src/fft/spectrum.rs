//! A kernel as the tiles use it, and the cache that keeps it for later plans.

use std::sync::Arc;

use faltung_core::{Cache, DType, Kernel, Result};

use super::Real;
use super::footprint::Footprint;
use super::shape::Shape;
use super::team::{Shared, Team};
use super::transform::{Transform, Work};
use crate::SimdLevel;
use crate::scratch::{LINE, allocate};

const CACHED_BYTES: usize = 64 << 20;
/// A smaller share of the kernel's magnitude changes no result, and its products could be slow subnormals.
const NEGLIGIBLE: f64 = 1e-24;

#[derive(Debug)]
pub(super) struct Spectrum {
    memory: Vec<u8>,
    pub footprint: Footprint,
    pub non_negative: bool,
}

/// The bytes from `memory` to its first whole line.
fn misalignment(memory: &[u8]) -> usize {
    memory.as_ptr().addr().wrapping_neg() % LINE
}

fn aligned(memory: &mut [u8]) -> Shared {
    let skipped = misalignment(memory);
    Shared(memory.as_mut_ptr().wrapping_add(skipped))
}

impl Spectrum {
    /// The spectrum of `kernel` over its magnitude, for tiles of `shape`. It is worked out in `tile`, or else in
    /// memory of its own.
    ///
    /// # Safety
    /// The tile is large enough for this shape, and is the team's to change.
    pub unsafe fn of<T: Real>(
        kernel: &Kernel,
        level: SimdLevel,
        shape: Shape,
        team: Team,
        tile: Option<Shared>,
    ) -> Result<Arc<Self>> {
        static CACHE: Cache<(Shape, DType, SimdLevel, Kernel), Arc<Spectrum>> =
            Cache::new(CACHED_BYTES);
        let shape = Shape { channels: 1, ..shape };
        CACHE.get_or_make((shape, T::DTYPE, level, kernel.clone()), || {
            let transform = Transform::<T>::new(level, shape);
            let mut own = allocate(tile.map_or(transform.bytes + LINE, |_| 0))?;
            // SAFETY: the caller's promise; a tile of one channel is no larger than one of several.
            let spectrum = unsafe {
                tile.inspect(|tile| tile.0.write_bytes(0, transform.bytes));
                Self::new(kernel, &transform, team, tile.unwrap_or_else(|| aligned(&mut own)))?
            };
            let bytes = spectrum.memory.len() + kernel.rows() * kernel.columns() * size_of::<f64>();
            Ok((Arc::new(spectrum), bytes))
        })
    }

    /// The tile starts out as zeros.
    unsafe fn new<T: Real>(
        kernel: &Kernel,
        transform: &Transform<T>,
        team: Team,
        tile: Shared,
    ) -> Result<Self> {
        let Shape { rows, columns, period, .. } = transform.shape;
        let mut memory = allocate(rows * columns * size_of::<T>() + LINE)?;
        let spectrum = aligned(&mut memory);

        // The inverse transform leaves a factor of its length.
        let (magnitude, length) = (kernel.magnitude(), (period.0 * period.1) as f64);
        let mut non_negative = true;
        // Each independent transform along an axis gets a copy of the kernel.
        for top in (0..rows / 2).step_by(period.0) {
            let mut weights = kernel.weights();
            for row in top..top + kernel.rows() {
                // SAFETY: the kernel is no taller than the tile, and the row is used nowhere else.
                let row: &mut [T] = unsafe {
                    std::slice::from_raw_parts_mut(tile.at(transform.row(row)).cast(), columns)
                };
                for (point, weight) in row[..kernel.columns()].iter_mut().zip(&mut weights) {
                    non_negative &= weight >= 0.0;
                    let share = weight / magnitude;
                    *point =
                        T::from_f64(if share.abs() < NEGLIGIBLE { 0.0 } else { share / length });
                }
                (period.1..columns)
                    .step_by(period.1)
                    .for_each(|at| row.copy_within(..period.1, at));
            }
        }
        let used = columns - period.1 + kernel.columns();
        // SAFETY: both buffers have the transform's sizes, and the jobs have different groups.
        unsafe {
            team.each(transform.groups(), &|_, group| {
                transform.outermost::<false>(tile, group, used)
            });
            transform.inner(team, Work { tile, spectrum, records: true, used, wanted: 0 });
        }
        Ok(Self { memory, footprint: Footprint::new(kernel), non_negative })
    }

    /// The first bin, which is only to be read.
    pub fn bins(&self) -> Shared {
        Shared(self.memory[misalignment(&self.memory)..].as_ptr().cast_mut())
    }
}

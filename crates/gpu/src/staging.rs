//! Moves host arrays through pinned memory, a piece at a time, so that the CPU's copies, the transfers in both
//! directions and the kernels all overlap.

use std::ops::Range;
use std::sync::mpsc;

use faltung_core::{Error, Filter, Layout, Pair, Problem, Result, View, ViewMut};

use crate::driver::Slot;
use crate::gpu::lock;
use crate::{DeviceView, Gpu};

/// A piece is large enough to hide the cost of queueing it, and small enough to fill the pipeline early.
const PIECE_BYTES: usize = 8 << 20;
/// The pieces on their way in one direction.
const IN_FLIGHT: usize = 3;

/// Whole planes, or rows of one plane: a contiguous part of an interleaved array.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Piece {
    pub planes: Range<usize>,
    pub rows: Range<usize>,
}

impl Piece {
    pub(crate) fn cut(layout: Layout) -> Vec<Self> {
        let shape = layout.shape();
        if shape.is_empty() {
            return Vec::new();
        }
        let rows = (PIECE_BYTES / (layout.row_len() * layout.dtype().size())).max(1);
        let ranges =
            |len: usize, step: usize| (0..len).step_by(step).map(move |at| at..len.min(at + step));
        let pieces = ranges(shape.planes, (rows / shape.height).max(1)).flat_map(|planes| {
            ranges(shape.height, rows).map(move |rows| Self { planes: planes.clone(), rows })
        });
        pieces.collect()
    }

    pub(crate) fn of<'a>(&self, mut array: DeviceView<'a>) -> Result<DeviceView<'a>> {
        let (planes, first) = array.layout.crop_planes(self.planes.clone())?;
        let (layout, offset) = planes.crop(self.rows.clone(), 0..planes.shape().width)?;
        array.address += ((first + offset) as usize * layout.dtype().size()) as u64;
        array.layout = layout;
        Ok(array)
    }
}

/// The unbroken stretches of `count` positions from `start` on, around an axis of `len`: their indices there, and
/// among the positions.
fn stretches(
    start: i64,
    count: usize,
    len: usize,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let first =
            (done < count).then(|| (start + done as i64).rem_euclid(len as i64) as usize)?;
        let taken = (count - done).min(len - first);
        done += taken;
        Some((first..first + taken, done - taken..done))
    })
}

/// A slot on loan from the device.
struct Lease<'a> {
    gpu: &'a Gpu,
    slot: Option<Slot>,
}

impl<'a> Lease<'a> {
    const fn new(gpu: &'a Gpu) -> Self {
        Self { gpu, slot: None }
    }

    /// Waits until the slot is free, and makes sure that it has room for `array`.
    fn ready(&mut self, array: Layout) -> Result<&Slot> {
        let (device, bytes) = (&self.gpu.device, array.bytes());
        if self.slot.as_ref().is_none_or(|slot| slot.bytes < bytes) {
            *self = Self::new(self.gpu);
            let idle = {
                let mut slots = lock(&device.idle_slots);
                slots.iter().position(|slot| slot.bytes >= bytes).map(|nth| slots.remove(nth))
            };
            let roomy = bytes.next_power_of_two().min(PIECE_BYTES).max(bytes);
            self.slot = Some(idle.map_or_else(|| device.driver.new_slot(roomy), Ok)?);
        }
        let slot = self.slot.as_ref().expect("it was just filled");
        // SAFETY: the slot is alive.
        unsafe { device.driver.synchronize(slot.stream) }.map(|()| slot)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let (device, Some(slot)) = (&self.gpu.device, self.slot.take()) else { return };
        // SAFETY: the slot is alive, and once its stream is done, or dead, nothing refers to it.
        unsafe {
            if device.driver.synchronize(slot.stream).is_err() || slot.bytes > PIECE_BYTES {
                return device.driver.delete_slot(&slot);
            }
            let mut slots = lock(&device.idle_slots);
            let place = slots.partition_point(|other| other.bytes < slot.bytes);
            slots.insert(place, slot);
            if slots.len() > 4 * IN_FLIGHT {
                device.driver.delete_slot(&slots.remove(0));
            }
        }
    }
}

impl Gpu {
    fn copy_on_host(&self, from: View<'_>, to: ViewMut<'_>) -> Result<()> {
        self.cpu.plan(Problem::new(&Filter::copy(), from.layout(), to.layout())?)?.run(from, to)
    }

    /// Fills `to` with the pixels of `from` that start at `origin`, wrapping around its edges.
    fn copy_window(&self, from: View<'_>, origin: Pair<i64>, mut to: ViewMut<'_>) -> Result<()> {
        let (whole, window) = (from.layout().shape(), to.layout().shape());
        for (rows, to_rows) in stretches(origin.y, window.height, whole.height) {
            for (columns, to_columns) in stretches(origin.x, window.width, whole.width) {
                let to = to.reborrow().crop(to_rows.clone(), to_columns)?;
                self.copy_on_host(from.crop(rows.clone(), columns)?, to)?;
            }
        }
        Ok(())
    }

    /// Starts a piece on its way to the host, behind the work queued so far.
    fn fetch(&self, lease: &mut Lease<'_>, piece: &Piece, from: DeviceView<'_>) -> Result<()> {
        let (from, driver) = (piece.of(from)?, &self.device.driver);
        let slot = lease.ready(from.layout)?;
        // SAFETY: the slot is free and holds the piece, which is contiguous. The lease waits for the transfer
        // before the borrow of the device memory ends.
        unsafe {
            driver.order(self.stream, slot.stream)?;
            driver.download(from.address, slot, from.layout.bytes())
        }
    }

    /// Completes a [`fetch`](Self::fetch).
    fn land(
        &self,
        lease: &mut Lease<'_>,
        piece: &Piece,
        from: DeviceView<'_>,
        to: ViewMut<'_>,
    ) -> Result<()> {
        let layout = piece.of(from)?.layout;
        let to = to
            .crop_planes(piece.planes.clone())?
            .crop(piece.rows.clone(), 0..layout.shape().width)?;
        // SAFETY: the transfer has filled the slot and is over.
        self.copy_on_host(unsafe { View::from_raw(lease.ready(layout)?.memory, layout) }, to)
    }

    /// Brings `pieces` of an interleaved device array to the host, calling `prepare` just before each.
    pub(crate) fn receive(
        &self,
        from: DeviceView<'_>,
        mut to: ViewMut<'_>,
        pieces: &[Piece],
        mut prepare: impl FnMut(&Piece) -> Result<()>,
    ) -> Result<()> {
        let mut start = |lease: &mut Lease<'_>, piece| {
            prepare(piece).and_then(|()| self.fetch(lease, piece, from))
        };
        if pieces.len() <= 1 {
            let mut lease = Lease::new(self);
            return pieces.iter().try_for_each(|piece| {
                start(&mut lease, piece)
                    .and_then(|()| self.land(&mut lease, piece, from, to.reborrow()))
            });
        }
        std::thread::scope(|scope| {
            let ((give_back, free), (hand_over, fetched)) = (mpsc::channel(), mpsc::channel());
            (0..IN_FLIGHT).for_each(|_| _ = give_back.send(Lease::new(self)));
            let landing = std::thread::Builder::new().spawn_scoped(scope, move || {
                fetched.into_iter().try_for_each(|(mut lease, piece)| {
                    self.land(&mut lease, piece, from, to.reborrow())
                        .map(|()| _ = give_back.send(lease))
                })
            });
            let landing = landing
                .map_err(|error| Error::Device(format!("cannot start a thread: {error}")))?;
            let started = pieces.iter().zip(&free).try_for_each(|(piece, mut lease)| {
                start(&mut lease, piece).map(|()| _ = hand_over.send((lease, piece)))
            });
            drop(hand_over);
            started.and(landing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

/// A host array on its way into an interleaved device array.
pub(crate) struct Upload<'a> {
    gpu: &'a Gpu,
    from: View<'a>,
    /// The position in `from` of the first pixel. Positions outside it wrap around.
    origin: Pair<i64>,
    to: DeviceView<'a>,
    pieces: Vec<Piece>,
    sent: usize,
    leases: [Lease<'a>; IN_FLIGHT],
}

impl<'a> Upload<'a> {
    pub(crate) fn new(gpu: &'a Gpu, from: View<'a>, to: DeviceView<'a>) -> Self {
        let leases = std::array::from_fn(|_| Lease::new(gpu));
        Self { gpu, from, origin: 0.into(), to, pieces: Piece::cut(to.layout), sent: 0, leases }
    }

    /// Sends a window of the host array, of the device array's size.
    pub(crate) fn starting_at(self, origin: Pair<i64>) -> Self {
        Self { origin, ..self }
    }

    /// Sends all that comes before a row of a plane. Work queued from now on sees it.
    pub(crate) fn send_before(&mut self, (plane, row): (usize, usize)) -> Result<()> {
        let Self { gpu, from, origin, to, .. } = *self;
        while let Some(piece) = self.pieces.get(self.sent)
            && (piece.planes.start, piece.rows.start) < (plane, row)
        {
            let from = from.crop_planes(piece.planes.clone())?;
            let origin = Pair { y: origin.y + piece.rows.start as i64, ..origin };
            let (to, driver) = (piece.of(to)?, &gpu.device.driver);
            let slot = self.leases[self.sent % IN_FLIGHT].ready(to.layout)?;
            // SAFETY: the slot is free and holds the piece, which is contiguous. The device memory exists in the
            // order of the GPU's stream, so the transfer is ordered within that.
            unsafe {
                gpu.copy_window(from, origin, ViewMut::from_raw(slot.memory, to.layout)?)?;
                if self.sent < IN_FLIGHT {
                    driver.order(gpu.stream, slot.stream)?;
                }
                driver.upload(slot, to.address, to.layout.bytes())?;
                driver.order(slot.stream, gpu.stream)?;
            }
            self.sent += 1;
        }
        Ok(())
    }
}

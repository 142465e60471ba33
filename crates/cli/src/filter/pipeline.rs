//! Overlapping the three steps of a file: reading in order, work in any order, and writing in order.

use std::sync::Mutex;
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Context, Result};

/// Each worker takes its turn at `items` and then works on what it got, while that is still in its cache.
/// `consume` gets the results in order. Workers stay only a little ahead of it, and stop when it returns.
pub fn run<T, U: Send>(
    items: impl Iterator<Item = Result<T>> + Send,
    workers: usize,
    work: impl Fn(T) -> Result<U> + Sync,
    consume: impl FnOnce(&mut dyn Iterator<Item = Result<U>>) -> Result<()>,
) -> Result<()> {
    let (queue, results) = sync_channel(workers);
    let supply = Mutex::new(Some((items, queue)));
    let next = || {
        // Taken out, so that the end, a failure and a panic all close the queue.
        let mut supply = supply.lock().ok()?;
        let (mut items, queue) = supply.take()?;
        let (item, (slot, result)) = (items.next()?, sync_channel(1));
        queue.send(result).ok()?;
        *supply = item.is_ok().then_some((items, queue));
        Some((item, slot))
    };
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                while let Some((item, slot)) = next() {
                    // Nobody listens after a failure.
                    let _ = slot.send(item.and_then(&work));
                }
            });
        }
        let mut results = results.into_iter().map(|slot| slot.recv().context("a worker failed")?);
        consume(&mut results)
    })
}

//! Sharing a few of nvJPEG's states among many threads.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use faltung::Result;

/// No state here can be left half-changed, so a panic elsewhere need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A limited number of states, each made when it is first needed.
pub struct Pool<S> {
    /// Those that exist are last.
    idle: Mutex<Vec<Option<S>>>,
    returned: Condvar,
    make: Box<dyn Fn() -> Result<S> + Send + Sync>,
}

impl<S> Pool<S> {
    pub fn new(limit: usize, make: impl Fn() -> Result<S> + Send + Sync + 'static) -> Self {
        let idle = Mutex::new((0..limit).map(|_| None).collect());
        Self { idle, returned: Condvar::new(), make: Box::new(make) }
    }

    /// Waits for a state. One whose work has failed is not used again.
    pub fn with<T>(&self, work: impl FnOnce(&mut S) -> Result<T>) -> Result<T> {
        let idle = self.returned.wait_while(lock(&self.idle), |idle| idle.is_empty());
        let state = idle.unwrap_or_else(PoisonError::into_inner).pop().flatten();
        let state = state.map_or_else(&self.make, Ok);
        let outcome = state.and_then(|mut state| Ok((work(&mut state)?, state)));
        let mut idle = lock(&self.idle);
        self.returned.notify_one();
        match outcome {
            Ok((result, state)) => {
                idle.push(Some(state));
                Ok(result)
            }
            Err(error) => {
                idle.insert(0, None);
                Err(error)
            }
        }
    }
}

/// Gathers the requests of many threads into batches. Nobody waits for a batch to fill: the first in line takes
/// along all that have arrived by the time that it gets a state.
pub struct Line<R>(Mutex<Vec<(R, SyncSender<bool>)>>);

impl<R> Default for Line<R> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<R: Copy> Line<R> {
    /// Whether `request` was served. No thread uses it once this has returned.
    pub fn join<S>(
        &self,
        request: R,
        pool: &Pool<S>,
        serve: impl Fn(&mut S, &[R]) -> Result<()>,
    ) -> bool {
        let (reply, answer) = sync_channel(1);
        let mut waiting = lock(&self.0);
        waiting.push((request, reply));
        let is_first = waiting.len() == 1;
        drop(waiting);
        if is_first {
            let take = || std::mem::take(&mut *lock(&self.0)).into_iter().unzip();
            let mut batch: Option<(Vec<R>, Vec<_>)> = None;
            let served = pool.with(|state| serve(state, &batch.insert(take()).0)).is_ok();
            let (requests, replies) = batch.unwrap_or_else(take);
            for (request, reply) in requests.into_iter().zip(replies) {
                // One bad request fails its whole batch, so each gets another chance alone.
                _ = reply.send(served || pool.with(|state| serve(state, &[request])).is_ok());
            }
        }
        answer.recv().unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use faltung::Error;

    use super::*;

    #[test]
    fn those_who_wait_form_one_batch_which_a_bad_request_does_not_spoil() {
        let (pool, line) = (Pool::new(1, || Ok(())), Line::default());
        let largest = AtomicUsize::new(0);
        let serve = |(): &mut (), batch: &[usize]| {
            largest.fetch_max(batch.len(), Ordering::Relaxed);
            if batch.contains(&3) { Err(Error::Interrupted) } else { Ok(()) }
        };
        let served = thread::scope(|scope| {
            let (pool, line) = (&pool, &line);
            let threads = pool.with(|()| {
                let threads =
                    [0, 1, 2, 3, 4].map(|n| scope.spawn(move || line.join(n, pool, serve)));
                while lock(&line.0).len() < threads.len() {
                    thread::yield_now();
                }
                Ok(threads)
            });
            threads.unwrap().map(|thread| thread.join().unwrap())
        });
        assert_eq!((served, largest.into_inner()), ([true, true, true, false, true], 5));
    }

    #[test]
    fn without_a_state_every_request_is_declined() {
        let (pool, line) = (Pool::<()>::new(1, || Err(Error::Interrupted)), Line::default());
        assert!([1, 2].iter().all(|&n| !line.join(n, &pool, |(), _| Ok(()))));
    }
}

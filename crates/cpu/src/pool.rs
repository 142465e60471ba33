//! Helper threads. Unlike rayon's, this pool survives `fork`, lets the caller work too and allocates
//! nothing for a job.

use std::cell::Cell;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{process, ptr, thread};

use crate::cores;

pub(crate) const MAX_THREADS: usize = 1024;
/// How long a thread polls before it sleeps: about what waking it again would cost.
const POLL: Duration = Duration::from_micros(100);

/// The cores that this process may use. Asking reads files, so it is done once.
pub(crate) fn cores() -> usize {
    // Not a `OnceLock`: a child forked while that is being set would wait for ever.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        CORES.store(cores.min(MAX_THREADS), Relaxed);
    }
    CORES.load(Relaxed)
}

/// Like [`share`], with more seats if this thread's last such call ended so recently that its helpers are still
/// polling. A loop over small images then pays for waking them only once.
pub(crate) fn share_in_series(woken: usize, awake: usize, work: &(dyn Fn(usize) + Sync)) {
    thread_local!(static LAST_END: Cell<Option<Instant>> = const { Cell::new(None) });
    if awake <= woken {
        return share(awake, work);
    }
    if LAST_END.get().is_some_and(|end| end.elapsed() < POLL) {
        share(awake, work);
    } else {
        // Only a first run may allocate.
        drop(Pool::of_this_process().hire(awake - 1));
        share(woken, work);
    }
    LAST_END.set(Some(Instant::now()));
}

/// Calls `work(0)` on this thread and offers the other seats below `seats` to helpers, each at most once.
/// Seats that are still free when `work(0)` returns are withdrawn, so the calls must share a queue.
pub(crate) fn share(seats: usize, work: &(dyn Fn(usize) + Sync)) {
    if seats <= 1 {
        return work(0);
    }
    let job = Job { work, seated: AtomicUsize::new(0), panicked: AtomicBool::new(false) };
    let pool = Pool::of_this_process();
    pool.offer(&job, seats - 1);
    job.take_seat(0);
    pool.withdraw(&job);
    assert!(!job.panicked.into_inner(), "a thread of the CPU back end panicked");
}

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    /// The helpers that are inside `work`.
    seated: AtomicUsize,
    panicked: AtomicBool,
}

impl Job<'_> {
    fn take_seat(&self, seat: usize) {
        if catch_unwind(AssertUnwindSafe(|| (self.work)(seat))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

struct Offer {
    job: *const Job<'static>,
    free_seats: usize,
}

// SAFETY: a job is `Sync`, and `withdraw` keeps it alive while it is offered or a helper is seated.
unsafe impl Send for Offer {}

#[derive(Default)]
struct State {
    offers: Vec<Offer>,
    helpers: usize,
    asleep: usize,
    callers_asleep: usize,
}

#[derive(Default)]
struct Pool {
    process: u32,
    state: Mutex<State>,
    /// Whether `offers` has any, for polling without the lock.
    has_offers: AtomicBool,
    /// The core of the latest caller.
    busy_core: AtomicUsize,
    offered: Condvar,
    finished: Condvar,
}

impl Pool {
    /// A forked child has none of its parent's threads and may find their lock held, so it starts anew.
    fn of_this_process() -> &'static Self {
        static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());
        let process = process::id();
        loop {
            let current = POOL.load(Acquire);
            // SAFETY: pools are never freed.
            if let Some(pool) = unsafe { current.as_ref() }.filter(|pool| pool.process == process) {
                return pool;
            }
            let fresh = Box::leak(Box::new(Self { process, ..Self::default() }));
            // The loser of a race leaks a few empty fields and uses the winner's pool.
            let _ = POOL.compare_exchange(current, fresh, AcqRel, Acquire);
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes ready for an offer of so many seats.
    fn hire(&'static self, seats: usize) -> MutexGuard<'static, State> {
        let mut state = self.lock();
        // A thread that cannot be started leaves its share to the others.
        while state.helpers < seats
            && thread::Builder::new().name("faltung".into()).spawn(|| self.help()).is_ok()
        {
            state.helpers += 1;
        }
        state.offers.reserve(1);
        state
    }

    fn offer(&'static self, job: &Job, seats: usize) {
        self.busy_core.store(cores::current().unwrap_or(usize::MAX), Relaxed);
        let mut state = self.hire(seats);
        state.offers.push(Offer { job: ptr::from_ref(job).cast(), free_seats: seats });
        self.wake_for_offers(state);
    }

    /// Wakes two sleepers at most. Each passes the call on, so that no thread pays for all the wake-ups.
    fn wake_for_offers(&self, state: MutexGuard<State>) {
        let free_seats: usize = state.offers.iter().map(|offer| offer.free_seats).sum();
        let wanted = free_seats.min(state.asleep).min(2);
        self.has_offers.store(free_seats > 0, Relaxed);
        drop(state);
        (0..wanted).for_each(|_| self.offered.notify_one());
    }

    fn withdraw(&self, job: &Job) {
        let mut state = self.lock();
        state.offers.retain(|offer| !ptr::addr_eq(offer.job, job));
        self.has_offers.store(!state.offers.is_empty(), Relaxed);
        drop(state);
        let done = || job.seated.load(Acquire) == 0;
        if !poll(done, std::hint::spin_loop) {
            let mut state = self.lock();
            state.callers_asleep += 1;
            let woken = self.finished.wait_while(state, |_| !done());
            woken.unwrap_or_else(PoisonError::into_inner).callers_asleep -= 1;
        }
    }

    fn help(&self) {
        loop {
            cores::leave(self.busy_core.load(Relaxed));
            // Another thread on this core may need it back.
            let offered = poll(|| self.has_offers.load(Relaxed), thread::yield_now);
            let mut state = self.lock();
            if !offered {
                state.asleep += 1;
                let woken = self.offered.wait_while(state, |state| state.offers.is_empty());
                woken.unwrap_or_else(PoisonError::into_inner).asleep -= 1;
                continue;
            }
            let Some(offer) = state.offers.first_mut() else { continue };
            // SAFETY: the job is on offer, and from here on `seated` keeps it alive.
            let (job, seat) = (unsafe { &*offer.job }, offer.free_seats);
            job.seated.fetch_add(1, Relaxed);
            offer.free_seats -= 1;
            state.offers.retain(|offer| offer.free_seats > 0);
            self.wake_for_offers(state);
            job.take_seat(seat);
            if job.seated.fetch_sub(1, Release) == 1 && self.lock().callers_asleep > 0 {
                self.finished.notify_all();
            }
        }
    }
}

/// Whether `condition` came true within [`POLL`].
fn poll(condition: impl Fn() -> bool, pause: fn()) -> bool {
    if condition() {
        return true;
    }
    let start = Instant::now();
    while start.elapsed() < POLL {
        for _ in 0..32 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        pause();
    }
    false
}

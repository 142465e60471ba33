//! Helper threads. Unlike rayon's, this pool survives `fork`, lets the caller work too and allocates
//! nothing for a job.

use std::cell::{Cell, UnsafeCell};
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{process, ptr, thread};

use crate::cores;

pub(crate) const MAX_THREADS: usize = 1024;
/// How long a thread polls before it sleeps: about what waking it again would cost.
const POLL: Duration = Duration::from_micros(100);
/// So many callers at once can have help.
const BOARDS: usize = 16;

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
        Pool::of_this_process().hire(awake - 1);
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
    let pool = Pool::of_this_process();
    pool.note_caller();
    pool.hire(seats - 1);
    let Some(board) = pool.boards.iter().find(|board| board.take()) else { return work(0) };
    // SAFETY: this thread has taken the board, and it waits for the helpers before `work` goes.
    unsafe { board.offer(work, seats - 1) };
    pool.wake(seats - 1);
    board.take_seat(work, 0);
    pool.withdraw(board);
    assert!(!board.give_up(), "a thread of the CPU back end panicked");
}

type Work<'a> = dyn Fn(usize) + Sync + 'a;

/// Where one caller offers its job. A cache line can take 250 ns to reach another core, so all that a job's threads
/// tell each other is in this one.
#[derive(Default)]
#[repr(align(128))]
struct Board {
    /// [`TAKEN`](Self::TAKEN), and counts of the free seats and of the helpers that are inside the work.
    state: AtomicU32,
    panicked: AtomicBool,
    work: UnsafeCell<Option<&'static Work<'static>>>,
}

// SAFETY: `work` is written only by the thread that has taken the board, before it offers seats, and read only by
// those that are seated.
unsafe impl Sync for Board {}

impl Board {
    const FREE_SEATS: u32 = Self::SEATED - 1;
    const SEATED: u32 = 1 << 15;
    const TAKEN: u32 = 1 << 31;

    fn take(&self) -> bool {
        self.state.load(Relaxed) == 0
            && self.state.compare_exchange(0, Self::TAKEN, Acquire, Relaxed).is_ok()
    }

    /// # Safety
    /// This thread has just taken the board, and `work` lives until the board [`is_done`](Self::is_done).
    unsafe fn offer(&self, work: &Work, seats: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            *self.work.get() = Some(std::mem::transmute::<&Work, &'static Work<'static>>(work))
        };
        self.state.store(Self::TAKEN + seats.min(MAX_THREADS) as u32, SeqCst);
    }

    fn has_seats(&self) -> bool {
        self.state.load(SeqCst) & Self::FREE_SEATS > 0
    }

    /// The highest free seat, which is then this thread's.
    fn sit_down(&self) -> Option<usize> {
        let seated = |state| (state & Self::FREE_SEATS > 0).then(|| state - 1 + Self::SEATED);
        let before = self.state.fetch_update(Acquire, Relaxed, seated).ok()?;
        Some((before & Self::FREE_SEATS) as usize)
    }

    fn take_seat(&self, work: &Work, seat: usize) {
        if catch_unwind(AssertUnwindSafe(|| work(seat))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }

    /// Whether no seat is free and no helper seated.
    fn is_done(&self) -> bool {
        self.state.load(SeqCst) == Self::TAKEN
    }

    /// Frees the board, and tells whether the work has panicked.
    fn give_up(&self) -> bool {
        let panicked = self.panicked.load(Relaxed);
        self.panicked.store(false, Relaxed);
        self.state.store(0, Release);
        panicked
    }
}

/// Threads that wait for something on a board. Each counts itself before it looks, and whoever changes a board looks
/// at the count afterwards, so no call is lost.
#[derive(Default)]
struct Sleepers {
    count: AtomicUsize,
    lock: Mutex<()>,
    called: Condvar,
}

impl Sleepers {
    fn sleep_until(&self, condition: impl Fn() -> bool) {
        let guard = lock(&self.lock);
        self.count.fetch_add(1, SeqCst);
        drop(self.called.wait_while(guard, |()| !condition()));
        self.count.fetch_sub(1, SeqCst);
    }

    /// Wakes at `most` so many.
    fn wake(&self, most: usize) {
        let count = self.count.load(SeqCst).min(most);
        if count > 0 {
            drop(lock(&self.lock));
            match most {
                usize::MAX => self.called.notify_all(),
                _ => (0..count).for_each(|_| self.called.notify_one()),
            }
        }
    }
}

fn lock(mutex: &Mutex<()>) -> MutexGuard<'_, ()> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While helpers are awake, nothing but the boards is written.
#[derive(Default)]
struct Pool {
    process: u32,
    boards: [Board; BOARDS],
    helpers: AtomicUsize,
    hiring: Mutex<()>,
    /// The core of the latest caller.
    busy_core: AtomicUsize,
    idle: Sleepers,
    callers: Sleepers,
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

    /// Makes ready for an offer of so many seats.
    fn hire(&'static self, seats: usize) {
        let is_short = || self.helpers.load(Relaxed) < seats;
        let _hiring = is_short().then(|| lock(&self.hiring));
        // A thread that cannot be started leaves its share to the others.
        while is_short()
            && thread::Builder::new().name("faltung".into()).spawn(|| self.help()).is_ok()
        {
            self.helpers.fetch_add(1, Relaxed);
        }
    }

    fn note_caller(&self) {
        let core = cores::current().unwrap_or(usize::MAX);
        if self.busy_core.load(Relaxed) != core {
            self.busy_core.store(core, Relaxed);
        }
    }

    /// Wakes two helpers at most. Each passes the call on, so that no thread pays for all the wake-ups.
    fn wake(&self, free_seats: usize) {
        self.idle.wake(free_seats.min(2));
    }

    fn withdraw(&self, board: &Board) {
        if board.has_seats() {
            board.state.fetch_and(!Board::FREE_SEATS, SeqCst);
        }
        if !poll(|| board.is_done(), std::hint::spin_loop) {
            self.callers.sleep_until(|| board.is_done());
        }
    }

    fn help(&self) {
        let has_offers = || self.boards.iter().any(Board::has_seats);
        loop {
            cores::leave(self.busy_core.load(Relaxed));
            // Another thread on this core may need it back.
            if !poll(has_offers, thread::yield_now) {
                self.idle.sleep_until(has_offers);
                continue;
            }
            let seated = self.boards.iter().find_map(|board| Some((board, board.sit_down()?)));
            let Some((board, seat)) = seated else { continue };
            self.wake(seat - 1);
            // SAFETY: this thread is seated, which also keeps the work alive.
            if let Some(work) = unsafe { *board.work.get() } {
                board.take_seat(work, seat);
            }
            if board.state.fetch_sub(Board::SEATED, SeqCst) == Board::TAKEN + Board::SEATED {
                self.callers.wake(usize::MAX);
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
        for _ in 0..128 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        pause();
    }
    false
}

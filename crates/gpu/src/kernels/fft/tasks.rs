//! How the blocks of one launch share out the passes and rounds of all jobs.
//!
//! How many rounds a job takes is known only on the device, so blocks draw numbered *tasks* until all jobs are done.
//! A *sweep* is one round of every job. It takes a few jobs at a time, one in each *slot* of the table, through the
//! three passes, a few lines a task, and ends with a decision for each job. A task waits only for tasks with lower
//! numbers, which some block already has, so this ends however few blocks are resident.
//!
//! Waiting for a task takes longer than waiting for a kernel. So a few jobs that need one round have a launch for each
//! pass instead, with a block for each task.

use faltung_ptx::{Float, Global, Ptr, Shared, Val, Var};

use super::Kernel;
use super::rounds::{FINDINGS, Kind, ROUND, Round};
use crate::kernels::WARP;
use crate::kernels::divisor::divide;

/// The words in each record of the state, which starts as zeros: two records for the launch, one for each slot,
/// and one for each job.
pub(crate) const STATE_WORDS: usize = 32;
// The launch's second record; its first counts the tasks drawn.
const JOBS_DONE: usize = 0;
const ROUNDS_DECIDED: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Pass {
    Rows,
    Columns,
    InverseRows,
    Decision,
    /// There is no more to do.
    Over,
}

/// What one thread tells the block about a task.
#[derive(Clone, Copy)]
pub(super) enum Note {
    Pass,
    Job,
    Slot,
    FirstLine,
    Sweep,
    /// The tasks that must have finished in the slot.
    ReadyAt,
    Ready,
}

/// The block's current task. Its fields are read where they are needed, since no register is free to hold them.
#[derive(Clone, Copy)]
pub(super) struct Task<'k> {
    kernel: Kernel<'k>,
    notes: Ptr<'k, Shared>,
}

impl<'k> Task<'k> {
    pub fn get(self, note: Note) -> Val<'k, i32> {
        self.notes.offset(4 * note as usize).load()
    }

    fn set(self, note: Note, value: Val<'k, i32>) {
        self.notes.offset(4 * note as usize).store(value);
    }

    pub fn is(self, pass: Pass) -> Val<'k, bool> {
        self.get(Note::Pass).eq(pass as i32)
    }

    /// The job's record, which starts with its findings.
    pub fn record(self) -> Ptr<'k, Global> {
        self.kernel
            .record(self.get(Note::Job) + self.kernel.args.get(|a| &a.slots.by) + 2)
            .uncached()
    }

    pub fn job(self) -> super::Job<'k> {
        self.kernel.job(self.get(Note::Job))
    }

    pub fn round<T: Float>(self) -> Round<'k, T> {
        let (k, first) = (self.kernel.k, Round::first(self.kernel.k));
        if self.kernel.spec.sampled.is_none() {
            return first;
        }
        // The first sweep need not wait for global memory.
        let words = [first.kind, first.missing].map(|word| k.var(word));
        let reals = [first.limit, first.slack].map(|real| k.var(real));
        k.when(self.get(Note::Sweep).ne(0), || {
            let round = Round::load(self.record().offset(ROUND));
            words.iter().zip([round.kind, round.missing]).for_each(|(var, word)| var.set(word));
            reals.iter().zip([round.limit, round.slack]).for_each(|(var, real)| var.set(real));
        });
        let ([kind, missing], [limit, slack]) = (words.map(Var::get), reals.map(Var::get));
        Round { kind, limit, slack, missing }
    }

    fn describe(self, number: Val<'k, i32>) {
        let Kernel { args, spec, .. } = self.kernel;
        let (jobs, slots) = (args.get(|a| &a.jobs), args.get(|a| &a.slots.by));
        let by_slots = |dividend| divide(dividend, args.field(|a| &a.slots));
        let tasks = 1 << (spec.network.bits.x - spec.network.bits.y);
        let working = jobs * (3 * tasks);
        let (sweep, nth) = divide(number, args.field(|a| &a.sweep));
        let deciding = nth.ge(working);
        let (turn, line_group) = nth.div_rem(tasks);
        let (batch, decided_slot) = by_slots(deciding.select(nth - working, turn.div_rem(3).0));
        let (turn, is_last) = (turn - batch * slots * 3, (jobs - batch * slots).le(slots));
        let [usual, last] = [by_slots(turn), divide(turn, args.field(|a| &a.last_slots))];
        let pass = deciding.select(Pass::Decision as i32, is_last.select(last.0, usual.0));
        let slot = deciding.select(decided_slot, is_last.select(last.1, usual.1));
        let earlier_uses = sweep.mul_add(by_slots(jobs - slot + slots - 1).0, batch);
        self.set(Note::Pass, pass);
        self.set(Note::Job, batch.mul_add(slots, slot));
        self.set(Note::Slot, slot);
        self.set(Note::FirstLine, line_group * (1 << spec.network.bits.y));
        self.set(Note::Sweep, sweep);
        self.set(Note::ReadyAt, earlier_uses.mul_add(3, pass) * tasks);
    }

    /// Whether the task may start, or has become [`Pass::Over`].
    fn poll(self) -> Val<'k, bool> {
        let (kernel, k, sweep) = (self.kernel, self.kernel.k, self.get(Note::Sweep));
        let ready = k.var(
            kernel.record(self.get(Note::Slot) + 2).load_acquire().ge(self.get(Note::ReadyAt)),
        );
        k.when(sweep.ne(0), || {
            let (launch, jobs) = (kernel.record(k.constant(1)), kernel.args.get(|a| &a.jobs));
            let over = match kernel.spec.sampled {
                Some(_) => {
                    ready.set(
                        ready.get() & launch.offset(ROUNDS_DECIDED).load_acquire().ge(sweep * jobs),
                    );
                    launch.offset(JOBS_DONE).load_acquire().eq(jobs)
                }
                None => sweep.ne(0),
            };
            k.when(over, || self.set(Note::Pass, k.constant(Pass::Over as i32)));
            ready.set(ready.get() | over);
        });
        ready.get()
    }

    /// Sets the job's record up for its next round.
    fn decide<T: Float>(self) {
        let (kernel, k) = (self.kernel, self.kernel.k);
        if kernel.spec.sampled.is_none() {
            return;
        }
        let samples = kernel.sample(self.job());
        let (record, round, launch) =
            (self.record(), self.round::<T>(), kernel.record(k.constant(1)));
        let findings: Vec<Val<u32>> = (0..FINDINGS).map(|i| record.offset(4 * i).load()).collect();
        let next = kernel.next_round(round, &findings, samples);
        k.barrier();
        k.when(k.thread().eq(0), || {
            k.when(!round.is(Kind::Done), || {
                record.store_vector(&[k.constant(0); FINDINGS.next_multiple_of(4)]);
                next.store(record.offset(ROUND));
                launch.offset(JOBS_DONE).add_release(next.is(Kind::Done).select(1, 0));
            });
            launch.offset(ROUNDS_DECIDED).add_release(1);
        });
    }
}

impl<'k> Kernel<'k> {
    fn record(self, nth: Val<'k, i32>) -> Ptr<'k, Global> {
        self.context.args.get(|a| &a.state.address).pointer()
            + nth.widening_mul(4 * STATE_WORDS as i32)
    }

    /// Runs `work` for each task that this block draws, but for decisions and for jobs that are done.
    pub(super) fn for_tasks<T: Float>(self, work: impl FnOnce(Task<'k>)) {
        let (k, task) = (self.k, Task { kernel: self, notes: self.notes() });
        // Two warps keep the books, so that their waits overlap each other and the work.
        let (reporter, drawer) = (|| k.thread().eq(0), || k.thread().eq(WARP as i32));
        let (number, unreported_slot) = (k.var(0), k.var(-1));
        let first_task = || match self.spec.sampled {
            Some(_) => k.constant(-1),
            None => self.args.get(|a| &a.first_task),
        };
        let draws = || first_task().lt(0);
        k.when(draws(), || k.take_turn());
        k.do_while(|| {
            number.set(first_task() + self.context.block_x);
            k.when(drawer() & draws(), || number.set(self.record(k.constant(0)).draw_number()));
            k.barrier();
            k.when(drawer(), || {
                task.describe(number.get());
                task.set(Note::Ready, k.constant(1));
                k.when(draws(), || task.set(Note::Ready, task.poll().select(1, 0)));
            });
            k.wait_for_copies();
            k.barrier();
            k.when(reporter() & unreported_slot.get().ge(0), || {
                self.record(unreported_slot.get() + 2).add_release(1)
            });
            k.when(task.get(Note::Ready).eq(0), || {
                k.when(drawer(), || k.do_while(|| !task.poll()));
                k.barrier();
            });

            let more = !task.is(Pass::Over);
            k.when(more, || {
                let working = || k.when(!task.round::<T>().is(Kind::Done), || work(task));
                k.either(task.is(Pass::Decision), || task.decide::<T>(), working);
                unreported_slot.set(task.is(Pass::Decision).select(-1, task.get(Note::Slot)));
            });
            more & draws()
        });
    }
}

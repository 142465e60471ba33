//! Sharing files among the cores, and reporting on them.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use faltung::Engine;
use indicatif::{ProgressBar, ProgressStyle};

use super::job::Job;
use super::pixels::Plans;
use super::tasks::Task;
use super::{Args, Operation};

/// A file's length on the bar, which so moves within a large one too.
const STEPS: u64 = 1000;

pub fn run(
    args: &Args,
    operation: &Operation,
    engine: &Engine,
    threads: usize,
    tasks: &[Task],
) -> Result<()> {
    // The bar shows only on a terminal.
    let bar = if args.explain { ProgressBar::hidden() } else { ProgressBar::no_length() };
    bar.set_style(ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg} {eta} left")?);
    bar.set_length(STEPS * tasks.len() as u64);
    let workers = threads.min(tasks.len());
    let (plans, threads) = (&Plans::default(), threads.div_ceil(workers));
    let job = Job { args, operation, engine, plans, threads, bar: &bar };
    let run = |task| {
        let mut shown = 0;
        let mut advance = |share: f64| {
            let steps = (share * STEPS as f64) as u64;
            bar.inc(steps - std::mem::replace(&mut shown, steps));
        };
        job.run(task, &mut advance).inspect_err(|_| advance(1.0))
    };
    if let [task] = tasks {
        let outcome = run(task);
        bar.finish_and_clear();
        return outcome;
    }

    let [started, done, failed] = [0; 3].map(AtomicUsize::new);
    let count = |counter: &AtomicUsize| counter.fetch_add(1, Ordering::Relaxed);
    let work = || {
        while let Some(task) = tasks.get(count(&started)) {
            if let Err(error) = run(task) {
                count(&failed);
                let _ = bar.suspend(|| writeln!(io::stderr(), "error: {error:#}"));
            }
            bar.set_message(format!("{}/{}", count(&done) + 1, tasks.len()));
        }
    };
    thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));
    bar.finish_and_clear();
    let failed = failed.into_inner();
    ensure!(failed == 0, "{failed} of {} files failed", tasks.len());
    Ok(())
}

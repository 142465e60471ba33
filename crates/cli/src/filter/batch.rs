//! Sharing files among the cores, and reporting on them.

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;

use anyhow::{Result, ensure};
use faltung::Engine;
use faltung_io::Source;
use indicatif::{ProgressBar, ProgressStyle};

use super::budget::Budget;
use super::job::Job;
use super::pixels::Shared;
use super::resident::Resident;
use super::tasks::Task;
use super::{Args, Operation};

/// A file's length on the bar, which so moves within a large one too.
const STEPS: u64 = 1000;

/// The bytes of the files that may wait for a GPU, for each worker: what it verifies while nvJPEG starts.
const READ_AHEAD: usize = 64 << 20;
/// What a waiting file takes beyond its own bytes.
const DECODER_BYTES: usize = 64 << 10;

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
    // The end of the process frees nvJPEG's states faster than their own calls do.
    let resident = ManuallyDrop::new(Resident::new(args, operation, engine, threads, tasks));
    let workers = threads.min(tasks.len());
    let job = Job {
        args,
        operation,
        engine,
        resident: resident.as_ref(),
        shared: &Shared::new(threads),
        on_host: &Budget::new(workers),
        threads: threads.div_ceil(workers),
        bar: &bar,
    };
    let run = |task: &Task, opened: Option<Result<Source>>| {
        let mut shown = 0;
        let mut advance = |share: f64| {
            let steps = (share * STEPS as f64) as u64;
            bar.inc(steps - std::mem::replace(&mut shown, steps));
        };
        job.run(task, opened, &mut advance).inspect_err(|_| advance(1.0))
    };
    if let [task] = tasks {
        let outcome = run(task, None);
        bar.finish_and_clear();
        return outcome;
    }

    let [done, failed] = [0; 2].map(AtomicUsize::new);
    share_out(&job, tasks, workers, |task, opened| {
        if let Err(error) = run(task, opened) {
            count(&failed);
            let _ = bar.suspend(|| writeln!(io::stderr(), "error: {error:#}"));
        }
        bar.set_message(format!("{}/{}", count(&done) + 1, tasks.len()));
    });
    bar.finish_and_clear();
    let failed = failed.into_inner();
    ensure!(failed == 0, "{failed} of {} files failed", tasks.len());
    Ok(())
}

fn count(counter: &AtomicUsize) -> usize {
    counter.fetch_add(1, Ordering::Relaxed)
}

/// Each worker finishes a file itself, unless nvJPEG can take it. Then it only reads and verifies it, and leaves
/// the rest to the GPU's workers.
fn share_out(
    job: &Job,
    tasks: &[Task],
    workers: usize,
    finish: impl Fn(&Task, Option<Result<Source>>) + Sync,
) {
    let (started, ahead) = (AtomicUsize::new(0), Budget::new(workers.min(16) * READ_AHEAD));
    let (queue, waiting) = mpsc::channel();
    let waiting = Mutex::new(waiting);
    let work = |queue: mpsc::Sender<_>| {
        while let Some(task) = tasks.get(count(&started)) {
            let opened = job.resident.map(|_| job.open(task));
            let jpeg = opened.iter().flatten().find_map(Source::as_jpeg);
            match jpeg.filter(|jpeg| jpeg.verified().is_some()).map(|jpeg| jpeg.file().len()) {
                Some(len) => drop(queue.send((task, opened, ahead.take(len + DECODER_BYTES)))),
                None => finish(task, opened),
            }
        }
    };
    let work_on_gpu = || {
        let next = || waiting.lock().ok()?.recv().ok();
        while let Some((task, opened, _share)) = next() {
            finish(task, opened);
        }
    };
    thread::scope(|scope| {
        for queue in std::iter::repeat_n(queue, workers) {
            scope.spawn(|| work(queue));
        }
        for _ in 0..job.resident.map_or(0, |resident| resident.workers) {
            scope.spawn(work_on_gpu);
        }
    });
}

//! One input to one output: check, then decode, convert, filter and encode band by band.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use faltung::{DType, Device, Engine, Image};
use faltung_io::{Color, Destination, Encoder, Error, Format, Source, Target};
use indicatif::ProgressBar;

use super::page::PagePlan;
use super::pixels::{Pixels, Planner, Plans};
use super::tasks::{Task, is_pipe};
use super::{Args, Operation, pipeline};

/// What the bands of one file that are under way may take together, unless one alone takes more.
const BAND_MEMORY: usize = 320 << 20;

/// What is the same for every file.
pub struct Job<'a> {
    pub args: &'a Args,
    pub operation: &'a Operation<'a>,
    pub engine: &'a Engine,
    pub plans: &'a Plans,
    /// For each file.
    pub threads: usize,
    pub bar: &'a ProgressBar,
}

impl Job<'_> {
    /// `advance` is told the share that is done.
    pub fn run(&self, task: &Task, advance: &mut dyn FnMut(f64)) -> Result<()> {
        let destination = self.destination(task).with_context(|| writing(task))?;
        let source = match is_pipe(&task.input) {
            true => Source::from_reader(io::stdin().lock(), self.args.max_pixels),
            false => Source::open(&task.input, self.args.max_pixels),
        };
        let source = source.map_err(|error| reading(task, error))?;
        let format = task.format.unwrap_or(source.format());
        let target = destination.map_or(Target::stdout(format), |file| Target::file(file, format));
        let target = target
            .quality(self.args.quality.unwrap_or(Target::DEFAULT_QUALITY))
            .compress(self.args.compress);

        let numbers =
            self.args.page.map_or_else(|| (0..source.pages().len()).collect(), |page| vec![page]);
        let (mut plans, mut pages) = (Vec::new(), Vec::new());
        for number in numbers {
            let page = source.page(number).map_err(|error| reading(task, error))?;
            let plan = PagePlan::new(self.args, self.operation, number, page, format)
                .with_context(|| filtering(task))?;
            pages.push(plan.describe(self.args, self.operation, page));
            plans.push(plan);
        }
        if self.operation.moves_pixels() && pages.iter().any(|page| page.metadata.has_coordinates())
        {
            let name = task.output.display();
            let warning = format!(
                "warning: the coordinates in {name} describe the input's pixels, which have moved"
            );
            let _ = self.bar.suspend(|| writeln!(io::stderr(), "{warning}"));
        }
        let encoder = target.encoder(pages).map_err(advise).with_context(|| writing(task))?;
        self.stream(task, source, &plans, (&encoder, format), advance)
    }

    fn destination(&self, task: &Task) -> Result<Option<Destination>> {
        if is_pipe(&task.output) {
            return Ok(None);
        }
        if self.args.force || self.args.out_dir.is_none() {
            return Ok(Some(Destination::new(&task.output)?));
        }
        ensure!(task.output.symlink_metadata().is_err(), "it exists: pass --force to replace it");
        Ok(Some(Destination::new(&task.output)?.never_replacing()))
    }

    fn stream(
        &self,
        task: &Task,
        mut source: Source,
        plans: &[PagePlan],
        (encoder, format): (&Encoder, Format),
        advance: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let pages = plans.iter().enumerate();
        let bands: Vec<_> = pages
            .flat_map(|(page, plan)| (0..plan.bands.outputs.len()).map(move |band| (page, band)))
            .collect();
        let largest = plans.iter().map(band_memory).max().unwrap_or(1);
        let workers = self.threads.min(bands.len()).min(BAND_MEMORY / largest).max(1);
        let planner = &self.planner(task, &plans[0], workers).with_context(|| filtering(task))?;
        let (start, [decoding, computing, encoding]) = (Instant::now(), <[Clock; 3]>::default());

        let mut shared = Vec::new();
        let inputs = bands.iter().map(|&(page, band)| {
            let PagePlan { bands, number, .. } = &plans[page];
            let rows = decoding.time(|| bands.read(band, &mut source, *number, &mut shared));
            Ok((page, band, rows.map_err(|error| reading(task, error))?))
        });
        let work = |(page, band, rows): (usize, usize, Image)| {
            let plan = &plans[page];
            let picture = plan.convert(rows, self.args.background, format);
            let picture = picture.map_err(advise).with_context(|| writing(task))?;
            let operation = &self.operation.within(plan.bands.window(band));
            let pixels = Pixels { operation, tone: &plan.tone, planner, dtype: plan.result.dtype };
            let result =
                computing.time(|| pixels.filter(picture)).with_context(|| filtering(task))?;
            let top = plan.bands.outputs[band].start;
            encoding.time(|| encoder.pack(page, top, &result)).with_context(|| writing(task))
        };
        pipeline::run(inputs, workers, work, |results| {
            let results = results.zip(1..).map(|(result, done)| {
                advance(f64::from(done) / bands.len() as f64);
                result
            });
            // The bands' failures have their context already.
            encoder.write(results).map_err(|error| match error.chain().next() {
                Some(outermost) if outermost.is::<Error>() => error.context(writing(task)),
                _ => error,
            })
        })?;
        self.explain(task, format_args!(
            "wrote {format} in {:.1?}; {workers} workers spent {decoding} decoding, {computing} filtering and \
             {encoding} encoding {} bands",
            start.elapsed(),
            bands.len()
        ))
    }

    /// One band would never repay starting a GPU, so the device is chosen for a whole page.
    fn planner(&self, task: &Task, first: &PagePlan, workers: usize) -> Result<Planner<'_>> {
        let (mut engine, mut device) = (self.engine.clone(), self.args.device);
        let chooses = device == Device::Auto && first.bands.outputs.len() > 1;
        if chooses || self.args.explain {
            let (filter, input) =
                (self.operation.filter().dtype(first.result.dtype), first.input.layout()?);
            let plan = engine.plan(&filter, input, filter.output_layout(input)?)?;
            let (name, summary) = (task.input.display(), plan.to_string());
            self.explain(
                task,
                format_args!("{name}: {} to {}\n{}", first.input, first.result, summary.trim_end()),
            )?;
            if chooses {
                device = plan.device();
                engine = Engine::open(device)?;
            }
        }
        Ok(Planner::new(engine, device, self.threads.div_ceil(workers), self.plans))
    }

    fn explain(&self, task: &Task, line: impl Display) -> Result<()> {
        match (self.args.explain, is_pipe(&task.output)) {
            (true, true) => writeln!(io::stderr(), "{line}")?,
            (true, false) => crate::print(line)?,
            (false, _) => {}
        }
        Ok(())
    }
}

/// A band's input, its result, that result encoded, and floats in between where there are any.
fn band_memory(plan: &PagePlan) -> usize {
    let is_direct = plan.tone.changes_nothing() && !plan.input.color.has_alpha();
    let floats = if is_direct {
        0
    } else {
        2 * plan.input.shape().channels * plan.input.width * DType::F32.size()
    };
    plan.bands
        .height()
        .saturating_mul(plan.input.row_bytes() + 2 * plan.result.row_bytes() + floats)
}

/// Adds up the time that several threads spend on a step.
#[derive(Default)]
struct Clock(AtomicU64);

impl Clock {
    fn time<T>(&self, step: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), step());
        self.0.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        result
    }
}

impl Display for Clock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1?}", Duration::from_nanos(self.0.load(Ordering::Relaxed)))
    }
}

fn reading(task: &Task, error: Error) -> anyhow::Error {
    advise(error).context(format!("cannot read {}", task.input.display()))
}

fn filtering(task: &Task) -> String {
    format!("cannot filter {}", task.input.display())
}

fn writing(task: &Task) -> String {
    format!("cannot write {}", task.output.display())
}

/// Adds the option that gets past an error.
pub fn advise(error: Error) -> anyhow::Error {
    let advice = match &error {
        Error::TooManyPixels { .. } => "raise it with --max-pixels".into(),
        Error::CannotHoldType { format, dtype } => {
            let options: Vec<_> =
                format.dtypes().iter().map(|dtype| format!("--dtype {dtype}")).collect();
            let range = match dtype {
                DType::U16 => "",
                _ => " (which clips; --offset 128 shows negative values, and --scale fits a range)",
            };
            format!("write a .tif, or convert them with {}{range}", options.join(" or "))
        }
        Error::CannotHoldColor { color, .. } if color.has_alpha() => {
            "remove the transparency with --background white, or write a .png".into()
        }
        Error::CannotHoldColor { color: Color::Bands(_), .. } => "write a .tif or a .npy".into(),
        Error::CannotHoldColor { .. } => "write a .ppm or a .png".into(),
        Error::CannotHoldPages { .. } => "choose one with --page 0, or write a .tif".into(),
        _ => return error.into(),
    };
    anyhow!("{error}: {advice}")
}

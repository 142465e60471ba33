//! One input to one output: check, then decode, convert, filter and encode band by band.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use faltung::{DType, Device, Engine, Image, Plan};
use faltung_io::{Color, Destination, Encoder, Error, Format, Page, Source, Target};
use faltung_nvjpeg::GpuFiles;
use indicatif::ProgressBar;

use super::budget::Budget;
use super::page::PagePlan;
use super::pixels::{Pixels, Planner, Shared};
use super::resident::Resident;
use super::tasks::{Task, is_pipe};
use super::{Args, Operation, pipeline};

/// What the bands of one file that are under way may take together, unless one alone takes more.
const BAND_MEMORY: usize = 320 << 20;

/// What is the same for every file.
pub struct Job<'a> {
    pub args: &'a Args,
    pub operation: &'a Operation<'a>,
    pub engine: &'a Engine,
    pub resident: Option<&'a Resident>,
    pub shared: &'a Shared,
    /// The files whose pixels may be on the host at one time.
    pub on_host: &'a Budget,
    /// For each file.
    pub threads: usize,
    pub bar: &'a ProgressBar,
}

impl Job<'_> {
    pub fn open(&self, task: &Task) -> Result<Source> {
        let source = match is_pipe(&task.input) {
            true => Source::from_reader(io::stdin().lock(), self.args.max_pixels),
            false => Source::open(&task.input, self.args.max_pixels),
        };
        source.map_err(|error| reading(task, error))
    }

    /// Opens the input unless it has been `opened`. `advance` is told the share that is done.
    pub fn run(
        &self,
        task: &Task,
        opened: Option<Result<Source>>,
        advance: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let destination = self.destination(task).with_context(|| writing(task))?;
        let mut source = opened.unwrap_or_else(|| self.open(task))?;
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
        let first = pages[0].clone();
        let encoder = target.encoder(pages).map_err(advise).with_context(|| writing(task))?;
        if let (Some(resident), Some(_)) = (self.resident, source.as_jpeg()) {
            let work =
                || self.on_gpu(task, &resident.files, &mut source, &plans[0], (&target, &first));
            if let Some(outcome) = resident.admit(&plans[0], work) {
                return outcome.inspect(|()| advance(1.0));
            }
            // An attempt that ran out of memory may have used the decoder up.
            let file = source.as_jpeg().expect("it still is one").file();
            source = Source::from_reader(file, self.args.max_pixels)?;
        }
        let _turn = self.on_host.take(1);
        self.stream(task, source, &plans, (encoder, format), advance)
    }

    fn on_gpu(
        &self,
        task: &Task,
        files: &GpuFiles,
        source: &mut Source,
        plan: &PagePlan,
        (target, page): (&Target, &Page),
    ) -> Result<()> {
        let _turn = (!files.has_nvjpeg()).then(|| self.on_host.take(1));
        let engine = files.engine();
        let planner = Planner::new(engine.clone(), engine.device(), self.threads, self.shared);
        let filter = self.operation.filter().dtype(plan.result.dtype);
        if self.args.explain {
            let (summary, _) = planner.plan(filter.clone(), plan.input.layout()?)?;
            self.explain_plan(task, plan, &summary)?;
        }
        let [decoding, encoding] = <[Clock; 2]>::default();
        let (input, decoder) =
            decoding.time(|| files.read(source, 0)).map_err(|error| reading(task, error))?;
        let result = planner.apply_on_device(filter, input).with_context(|| filtering(task))?;
        let encoder = encoding
            .time(|| files.write(target, page, result.view()))
            .with_context(|| writing(task))?;
        self.explain(task, format_args!(
            "decoded by {decoder} in {decoding}; filtered, encoded by {encoder} and written in {encoding}\n{files}"
        ))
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
        (encoder, format): (Encoder, Format),
        advance: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let pages = plans.iter().enumerate();
        let bands: Vec<_> = pages
            .flat_map(|(page, plan)| (0..plan.bands.outputs.len()).map(move |band| (page, band)))
            .collect();
        let largest = plans.iter().map(band_memory).max().unwrap_or(1);
        let workers = self.threads.min(bands.len()).min(BAND_MEMORY / largest).max(1);
        let planner = &self.planner(task, &plans[0], workers).with_context(|| filtering(task))?;
        let encoder = &if workers == self.threads { encoder.on_calling_thread() } else { encoder };
        let (start, [decoding, computing, encoding]) = (Instant::now(), <[Clock; 3]>::default());

        let (mut carried, spares) = (Vec::new(), &self.shared.spares);
        let inputs = bands.iter().map(|&(page, band)| {
            let PagePlan { bands, number, .. } = &plans[page];
            let rows =
                decoding.time(|| bands.read(band, &mut source, *number, &mut carried, spares));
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
            let packed = encoding.time(|| encoder.pack(page, top, &result));
            spares.give(result);
            packed.with_context(|| writing(task))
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
            self.explain_plan(task, first, &plan)?;
            if chooses {
                device = plan.device();
                engine = Engine::open(device)?;
            }
        }
        Ok(Planner::new(engine, device, self.threads.div_ceil(workers), self.shared))
    }

    fn explain_plan(&self, task: &Task, page: &PagePlan, plan: &Plan) -> Result<()> {
        let (name, summary) = (task.input.display(), plan.to_string());
        let PagePlan { input, result, .. } = page;
        self.explain(task, format_args!("{name}: {input} to {result}\n{}", summary.trim_end()))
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

//! Times one filter through the Rust interface. `bench/interfaces.py` starts it, and checks what it writes.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use faltung::{
    Border, DType, Device, Engine, Filter, Image, Kernel, Layout, Mode, Shape, with_element,
};

const SAMPLES: usize = 5;
const SAMPLE_SECONDS: f64 = 2e-3;

/// Prints the seconds of a first call, of a kept plan's run, and of a call that plans and allocates.
#[derive(Parser)]
struct Job {
    /// Holds `input` and `weights` (as `f64`) as plain bytes, and gets `output`.
    folder: PathBuf,
    device: Device,
    input: DType,
    output: DType,
    planes: usize,
    height: usize,
    width: usize,
    channels: usize,
    /// `box`, `separable` (the weights are a column and a row) or `dense`.
    form: String,
    rows: usize,
    columns: usize,
    mode: Mode,
    border: Border,
    stride: usize,
    dilation: usize,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

impl Job {
    fn filter(&self) -> Outcome<Filter> {
        let weights: Vec<f64> =
            bytemuck::pod_collect_to_vec(&fs::read(self.folder.join("weights"))?);
        let kernel = match self.form.as_str() {
            "box" => Kernel::uniform((self.rows, self.columns), weights[0]),
            "separable" => Kernel::separable(&weights[..self.rows], &weights[self.rows..]),
            _ => Kernel::dense(self.rows, self.columns, &weights),
        };
        let filter = Filter::correlate(kernel?).mode(self.mode).border(self.border);
        Ok(filter.stride(self.stride).dilation(self.dilation).dtype(self.output))
    }

    fn image(&self) -> Outcome<Image> {
        let shape = Shape::new(self.height, self.width).planes(self.planes).channels(self.channels);
        let mut image = Image::zeros(Layout::interleaved(self.input, shape)?)?;
        let bytes = fs::read(self.folder.join("input"))?;
        with_element!(self.input, T => {
            bytemuck::cast_slice_mut(image.as_mut_slice::<T>()?).copy_from_slice(&bytes);
        });
        Ok(image)
    }
}

/// The time of the first call, and the median of later ones. A GPU's queue is emptied after each batch of them.
fn seconds(engine: &Engine, mut call: impl FnMut() -> faltung::Result<()>) -> Outcome<(f64, f64)> {
    let mut batch = |count: usize| -> Outcome<f64> {
        let start = Instant::now();
        (0..count).try_for_each(|_| call())?;
        if engine.device() != Device::Cpu {
            engine.synchronize()?;
        }
        Ok(start.elapsed().as_secs_f64() / count as f64)
    };
    let first = batch(1)?;
    let count = 1 + (SAMPLE_SECONDS / batch(1)?) as usize;
    let mut samples = (0..SAMPLES).map(|_| batch(count)).collect::<Outcome<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    Ok((first, samples[SAMPLES / 2]))
}

fn main() -> Outcome<()> {
    let job = Job::parse();
    let (engine, filter, image) = (Engine::open(job.device)?, job.filter()?, job.image()?);
    let layout = filter.output_layout(image.layout())?;
    let plan = || engine.plan(&filter, image.layout(), layout);
    let ((cold, allocating), (_, warm), result) = if job.device == Device::Cpu {
        let allocating = seconds(&engine, || engine.apply(&filter, image.view()).map(drop))?;
        let (plan, mut result) = (plan()?, Image::zeros(layout)?);
        (allocating, seconds(&engine, || plan.run(image.view(), result.view_mut()))?, result)
    } else {
        let image = engine.upload(image.view())?;
        let allocating = seconds(&engine, || {
            plan()?.run_on_device(image.view(), engine.allocate(layout)?.view_mut())
        })?;
        let (plan, mut result) = (plan()?, engine.allocate(layout)?);
        let warm = seconds(&engine, || plan.run_on_device(image.view(), result.view_mut()))?;
        (allocating, warm, result.download()?)
    };
    with_element!(job.output, T => {
        fs::write(job.folder.join("output"), bytemuck::cast_slice(result.as_slice::<T>()?))?;
    });
    println!("{cold} {warm} {allocating}");
    Ok(())
}

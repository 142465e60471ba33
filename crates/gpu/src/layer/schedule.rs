//! Chooses a layer's kernels. Like all scheduling it is pure.

use faltung_core::{Activation, Axis, Format, LayerProblem, Real, Result, gcd, require};
use faltung_ptx::Arch;

use crate::Target;
use crate::kernels::CHUNK;
use crate::kernels::layer::{
    Depthwise, Epilogue, Gather, LayerKernel, PLAIN_FILTERS, Softmax, Transpose,
};

pub(super) const CLOCK_RATE: f64 = 1.75e9;
pub(super) const LAUNCH_SECONDS: f64 = 1e-6;
/// For a launch that only passes values on, and so hides nothing behind its neighbours.
const PASS_SECONDS: f64 = 2.3e-6;
/// The most elements in a tensor of one launch, and the most positions along a padded axis.
const MAX_ELEMENTS: usize = 1 << 30;
/// The limit of a grid's y.
const MAX_BLOCKS: usize = 65535;

/// A kernel that reads the output of the one before it.
#[derive(Debug, Clone)]
pub(crate) struct Launch {
    pub kernel: LayerKernel,
    pub grid: [usize; 3],
    pub shared_bytes: usize,
    /// The stages of a whole sum, and of one block.
    pub stages: [usize; 2],
    pub seconds: f64,
}

impl Launch {
    pub(super) fn new(kernel: LayerKernel, grid: [usize; 3], seconds: f64) -> Self {
        Self { shared_bytes: kernel.shared_bytes(), kernel, grid, stages: [0; 2], seconds }
    }
}

/// The launch that reads the weights.
pub(crate) fn main_launch(launches: &[Launch]) -> &Launch {
    &launches[usize::from(matches!(launches[0].kernel, LayerKernel::Transpose(_)))]
}

#[derive(Clone, Copy)]
pub(crate) struct Scheduler<'a> {
    pub target: &'a Target,
    pub problem: &'a LayerProblem,
    /// The samples in one launch.
    pub batch: usize,
    /// Whether both tensors start at multiples of 16 bytes.
    pub aligned: bool,
}

/// The most samples that one launch can take.
pub(crate) fn samples_a_launch(problem: &LayerProblem) -> Result<usize> {
    let [y, x] = [problem.y, problem.x]
        .map(|axis| axis.input.max(axis.footprint(0..axis.output).count()) + axis.before as usize);
    let tensors = [problem.input_nchw(), problem.output_nchw()]
        .map(|shape| shape[1..].iter().product::<usize>());
    let largest =
        tensors[0].max(tensors[1]).max(y).max(x).max(problem.layer.weights().len().div_ceil(4));
    require!(
        largest <= MAX_ELEMENTS,
        "on a GPU a sample may have 2^30 values, and a padded side 2^30 pixels; this layer takes {:?} to {:?}",
        problem.input_nchw(),
        problem.output_nchw()
    );
    Ok((MAX_ELEMENTS / tensors[0].max(tensors[1]).max(y)).min(problem.batch).max(1))
}

/// Where each pixel's channels give the same pixel's filters, an image may take any shape. Rows of up to eight
/// pixels fill every tile, and allow the widest accesses.
pub(crate) fn reshaped(problem: &LayerProblem) -> LayerProblem {
    let is_pointwise =
        |axis: Axis| (axis.taps, axis.stride, axis.before, axis.output) == (1, 1, 0, axis.input);
    let (mut reshaped, pixels) = (problem.clone(), problem.y.input * problem.x.input);
    if is_pointwise(problem.y) && is_pointwise(problem.x) && problem.layer.weight_shape()[1] > 1 {
        let width = gcd(pixels, 8);
        reshaped.y = Axis { input: pixels / width, output: pixels / width, ..problem.y };
        reshaped.x = Axis { input: width, output: width, ..problem.x };
    }
    reshaped
}

impl Scheduler<'_> {
    pub(super) const fn depth(self) -> usize {
        self.problem.layer.weight_shape()[1]
    }

    pub(super) const fn group_filters(self) -> usize {
        self.problem.filters / self.problem.layer.options().groups
    }

    const fn pixels(self) -> usize {
        self.batch * self.problem.y.output * self.problem.x.output
    }

    pub(super) const fn outputs(self) -> usize {
        self.pixels() * self.problem.filters
    }

    /// What the last kernel before any softmax does with its sums.
    pub(super) fn epilogue(self) -> Epilogue {
        let (layer, activation) = (&self.problem.layer, self.problem.layer.options().activation);
        let epilogue = Epilogue { bias: layer.bias().is_some(), ..Epilogue::PARTIAL };
        if activation.is_softmax() {
            epilogue
        } else {
            Epilogue { activation, output: layer.real(), ..epilogue }
        }
    }

    pub(super) fn tensor_bytes(self) -> f64 {
        let inputs = self.batch * self.problem.input_nchw()[1..].iter().product::<usize>();
        ((inputs + self.outputs()) * self.problem.layer.real().size()) as f64
    }

    /// The time of a launch that keeps a multiprocessor busy for so many clocks, and moves both tensors.
    fn seconds(self, clocks: f64) -> f64 {
        let moving = self.tensor_bytes() / self.target.bandwidth;
        let computing = clocks / CLOCK_RATE;
        LAUNCH_SECONDS + moving.max(computing) + 0.2 * moving.min(computing)
    }

    /// The time of threads that each take so many issue slots, and wait for memory so many times.
    fn thread_seconds(self, threads: usize, slots: f64, waits: f64) -> f64 {
        let warps = (threads as f64 / 32.0 / self.target.multiprocessors as f64).max(4.0);
        self.seconds(warps * slots / 4.0 + (warps / 24.0).max(1.0) * waits * 250.0)
    }

    /// Every way to compute the layer, fastest first.
    pub(crate) fn candidates(self) -> Result<Vec<Vec<Launch>>> {
        let mut launches =
            if self.target.arch >= Arch::Sm80 { self.product_launches() } else { Vec::new() };
        launches.extend(self.depthwise_launches().chain([self.plain()]));
        launches.retain(|launch| {
            launch.grid[1] <= MAX_BLOCKS && launch.grid[2] * self.outputs() <= MAX_ELEMENTS
        });
        require!(
            !launches.is_empty(),
            "{} filters in {} groups are too many for a GPU",
            self.problem.filters,
            self.problem.layer.options().groups
        );
        let complete = |launch: Launch| -> Vec<_> {
            let (before, total) = (self.transpose(&launch), self.total(launch.grid[2]));
            [before, Some(launch), total, self.softmax()].into_iter().flatten().collect()
        };
        let mut candidates: Vec<_> = launches.into_iter().map(complete).collect();
        candidates.sort_by_cached_key(|launches| {
            (launches.iter().map(|launch| launch.seconds).sum::<f64>() * 1e12) as u64
        });
        Ok(candidates)
    }

    fn plain(self) -> Launch {
        let runs =
            self.group_filters().div_ceil(PLAIN_FILTERS) * self.problem.layer.options().groups;
        let products =
            (self.problem.y.taps * self.problem.x.taps) as f64 * (self.depth() + 2) as f64;
        let seconds = self.thread_seconds(self.pixels() * runs, 40.0 * products, products);
        let kernel = LayerKernel::Plain(self.problem.layer.real(), self.epilogue());
        Launch::new(kernel, [self.pixels().div_ceil(LayerKernel::THREADS), runs, 1], seconds)
    }

    fn depthwise_launches(self) -> impl Iterator<Item = Launch> {
        let LayerProblem { filters, y, x, ref layer, .. } = *self.problem;
        let (real, format) = (layer.real(), layer.options().format);
        let side_by_side = self.aligned && format == Format::Nhwc && self.group_filters() == 1;
        let vectors = [1, 2, 4, 8].into_iter().filter(move |&vector| {
            vector == 1
                || side_by_side && filters.is_multiple_of(vector) && vector * real.size() <= CHUNK
        });
        let shapes =
            vectors.flat_map(|vector| [1, 2, 4, 7, 8, 14, 16, 28, 32].map(|run| (vector, run)));
        let offsets_fit = self.depth() == 1 && y.taps * filters < 1 << 28;
        shapes.filter(move |&(vector, run)| offsets_fit && vector * (run + y.taps) <= 96).map(
            move |(vector, run)| {
                let columns = Some(x.taps).filter(|taps| taps * y.taps <= 25);
                let spec = Depthwise {
                    real,
                    format,
                    filters,
                    vector,
                    run,
                    rows: [y.taps, y.stride, y.dilation],
                    columns,
                    epilogue: self.epilogue(),
                };
                let (rows, threads) = (
                    spec.readers().len(),
                    self.batch * y.output.div_ceil(run) * x.output * filters / vector,
                );
                let issued = run * y.taps * vector
                    + rows
                        * (4 + vector * usize::from(real != Real::F32)
                            + usize::from(vector * real.size() < 4))
                    + y.taps * vector.div_ceil(4);
                // The cache delivers 32 bytes for each instruction that a warp could issue.
                let read = rows * (vector * real.size()).max(4) + y.taps * vector * 4;
                let slots = (x.taps * (issued.max(read) + 10) + run * (8 + 3 * vector) + 80) as f64;
                let waits =
                    x.taps * (rows * vector).div_ceil(if columns.is_some() { 64 } else { 24 }) + 2;
                let seconds = self.thread_seconds(threads, slots, waits as f64);
                Launch::new(
                    LayerKernel::Depthwise(spec),
                    [threads.div_ceil(LayerKernel::THREADS), 1, 1],
                    seconds,
                )
            },
        )
    }

    /// What has to come before products that expect whole chunks of an NCHW input.
    fn transpose(self, next: &Launch) -> Option<Launch> {
        let LayerProblem { channels, y, x, ref layer, .. } = *self.problem;
        let LayerKernel::Products(products) = &next.kernel else { return None };
        if products.patch.gather.is_some() || layer.options().format == Format::Nhwc {
            return None;
        }
        let (real, pixels) = (layer.real(), y.input * x.input);
        let gather = Gather::new(real, channels, if self.aligned { gcd(pixels, 4) } else { 1 });
        let threads = self.batch * pixels / gather.run * Transpose::CHUNKS;
        let columns = (channels / gather.channels).div_ceil(Transpose::CHUNKS);
        let bytes = self.batch * pixels * channels * real.size();
        Some(Launch::new(
            LayerKernel::Transpose(Transpose { real, gather }),
            [threads.div_ceil(LayerKernel::THREADS), columns, 1],
            PASS_SECONDS + 2.0 * bytes as f64 / self.target.bandwidth,
        ))
    }

    fn total(self, parts: usize) -> Option<Launch> {
        let seconds =
            PASS_SECONDS + (6 * (parts + 1) * self.outputs()) as f64 / self.target.bandwidth;
        let grid = [self.outputs().div_ceil(LayerKernel::THREADS), 1, 1];
        (parts > 1).then(|| Launch::new(LayerKernel::Total(parts, self.epilogue()), grid, seconds))
    }

    fn softmax(self) -> Option<Launch> {
        let (layer, options) = (&self.problem.layer, self.problem.layer.options());
        let channels = options.activation == Activation::SoftmaxChannels;
        let count = if channels { self.pixels() } else { self.batch };
        // Where channels lie apart, neighbouring threads take neighbouring pixels.
        let apart = channels && options.format == Format::Nchw && count > 1024;
        let team = if apart {
            1
        } else {
            (self.outputs() / count).div_ceil(8).next_power_of_two().min(1024)
        };
        let softmax = Softmax { channels, team, output: layer.real() };
        let grid = [count.div_ceil(softmax.threads() / team), 1, 1];
        options
            .activation
            .is_softmax()
            .then(|| Launch::new(LayerKernel::Softmax(softmax), grid, self.seconds(0.0)))
    }
}

//! JPEG files whose pixels stay in GPU memory from decoding to encoding.

use std::path::Path;

use anyhow::Result;
use faltung::{Device, Engine};
use faltung_io::Format;
use faltung_nvjpeg::GpuFiles;

use super::budget::Budget;
use super::page::PagePlan;
use super::tasks::Task;
use super::{Args, Operation};

/// What the pictures that are under way may take together. A larger one goes in bands.
const GPU_MEMORY: usize = 1 << 30;

/// The files under way for the hardware decoders: a batch that fills them several times over, and the next.
const HARDWARE_WORKERS: usize = 64;

/// Seconds, erring towards the CPU for an H100: what a core spends on a byte of JPEG, what the GPU spends on
/// a file, and what it takes to start and to end.
const CPU_BYTE: f64 = 50e-9;
const GPU_FILE: f64 = 300e-6;
const GPU_START: f64 = 0.7;

/// The hardware decoders take longer to start than nvJPEG's kernels, but need half the CPU time. This many bytes
/// for each thread repay that, where a file counts for at least [`SMALLEST_FILE`].
const HARDWARE_BYTES: u64 = 128 << 20;
const SMALLEST_FILE: u64 = 100 << 10;

pub struct Resident {
    pub files: GpuFiles,
    /// The threads that see a file each through the GPU, and mostly wait.
    pub workers: usize,
    memory: Budget,
}

impl Resident {
    /// `None` where no file could stay on a GPU, or `--device auto` would not gain by it.
    pub fn new(
        args: &Args,
        operation: &Operation,
        engine: &Engine,
        threads: usize,
        tasks: &[Task],
    ) -> Option<Self> {
        let needs_host =
            args.linear || args.scale.is_some() || args.offset != 0.0 || operation.is_gradient();
        if needs_host || args.device == Device::Cpu {
            return None;
        }
        // Names and lengths must do, as reading every header would take a while itself.
        let is_jpeg = |path: &Path| matches!(Format::from_path(path), Ok(Format::Jpeg));
        let jpegs = tasks.iter().filter(|task| is_jpeg(&task.input) && is_jpeg(&task.output));
        let lens: Vec<u64> =
            jpegs.filter_map(|task| Some(task.input.metadata().ok()?.len())).collect();
        let bytes: u64 = lens.iter().map(|&len| len.max(SMALLEST_FILE)).sum();
        let hardware = bytes > threads.min(16) as u64 * HARDWARE_BYTES;

        let gain = |&len: &u64| len as f64 * CPU_BYTE / threads as f64 - GPU_FILE;
        let engine = match args.device {
            Device::Auto if lens.iter().map(gain).sum::<f64>() < GPU_START => return None,
            Device::Auto => Engine::cuda(0).ok()?,
            _ => engine.clone(),
        };
        let files = GpuFiles::new(&engine).hardware(hardware);
        let workers = if hardware { HARDWARE_WORKERS } else { threads };
        Some(Self { files, workers, memory: Budget::new(GPU_MEMORY) })
    }

    /// Waits for a page's share of memory, and runs `work`. `None` if the page has to go in bands.
    pub fn admit(&self, plan: &PagePlan, work: impl FnOnce() -> Result<()>) -> Option<Result<()>> {
        let [input, result] = [plan.input, plan.result].map(|side| side.height * side.row_bytes());
        let is_plain = plan.input.color == plan.result.color && plan.tone.changes_nothing();
        if !is_plain || input + result > GPU_MEMORY {
            return None;
        }
        let _share = self.memory.take(input + result);
        Some(work()).filter(|outcome| !outcome.as_ref().is_err_and(is_out_of_memory))
    }
}

fn is_out_of_memory(error: &anyhow::Error) -> bool {
    let within_io = match error.downcast_ref() {
        Some(faltung_io::Error::Core(error)) => Some(error),
        _ => None,
    };
    matches!(within_io.or(error.downcast_ref()), Some(faltung::Error::OutOfMemory(_)))
}

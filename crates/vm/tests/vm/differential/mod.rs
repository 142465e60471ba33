//! Compares the machine with a GPU, and with digests of a GPU's results where there is none.

mod forms;

use std::sync::Arc;

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg, sys};
use cudarc::nvrtc::Ptx;
use faltung_vm::{Launch, Machine, Module};
use forms::{BLOCK, Family, INPUT_WORDS, OUTPUT_WORDS, THREADS, families};

const GRID: u32 = (THREADS / BLOCK) as u32;

/// The results of each form.
fn on_machine(family: &Family) -> Vec<Vec<u32>> {
    let module = Module::parse(&family.module()).unwrap();
    let run = |(kernel, form): (_, &String)| {
        let mut machine = Machine::new();
        let inputs = machine.upload(&family.operands(form)).unwrap();
        let outputs = machine.alloc(THREADS * OUTPUT_WORDS).unwrap();
        let launched = machine.launch(
            kernel,
            Launch::new(GRID, BLOCK as u32).workers(1),
            &[inputs.into(), outputs.into()],
        );
        launched.unwrap_or_else(|error| panic!("{form}: {error}"));
        machine.download(outputs).unwrap()
    };
    module.kernels().iter().zip(&family.forms).map(run).collect()
}

fn on_hardware(context: &Arc<CudaContext>, family: &Family) -> Result<Vec<Vec<u32>>, DriverError> {
    let (module, stream) =
        (context.load_module(Ptx::from_src(family.module()))?, context.default_stream());
    let run = |(index, form): (usize, &String)| {
        let function = module.load_function(&format!("k{index}"))?;
        let inputs = stream.clone_htod(&family.operands(form))?;
        let mut outputs = stream.alloc_zeros::<u32>(THREADS * OUTPUT_WORDS)?;
        let config = LaunchConfig {
            grid_dim: (GRID, 1, 1),
            block_dim: (BLOCK as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the kernel takes these two buffers, and the machine has checked that it stays within them.
        unsafe { stream.launch_builder(&function).arg(&inputs).arg(&mut outputs).launch(config) }?;
        stream.clone_dtoh(&outputs)
    };
    family.forms.iter().enumerate().map(run).collect()
}

/// A line of `recorded.txt`.
fn digest(family: &Family, results: &[Vec<u32>]) -> String {
    let elements =
        family.forms.iter().zip(results).flat_map(|(form, words)| family.canonical(form, words));
    let hash = elements.fold(0u64, |hash, element| {
        (hash.rotate_left(23) ^ element).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    });
    format!("{} {hash:016x}", family.name)
}

/// Describes each form on which the two differ.
fn differences(family: &Family, ours: &[Vec<u32>], theirs: &[Vec<u32>]) -> Vec<String> {
    let describe = |((form, ours), theirs): ((&String, &Vec<u32>), &Vec<u32>)| {
        let operands = family.operands(form);
        let threads = operands
            .chunks(INPUT_WORDS)
            .zip(ours.chunks(OUTPUT_WORDS).zip(theirs.chunks(OUTPUT_WORDS)));
        let wrong: Vec<_> = threads
            .enumerate()
            .filter(|(_, (_, (a, b)))| a != b && !family.agree(form, a, b))
            .collect();
        let examples = wrong.iter().step_by(wrong.len().div_ceil(3).max(1)).map(
            |(thread, (operands, (ours, theirs)))| {
                let words = (0..OUTPUT_WORDS).filter(|&word| ours[word] != theirs[word]).take(2);
                let words: String = words
                    .map(|word| format!(" y{word} {:x} for {:x}", ours[word], theirs[word]))
                    .collect();
                format!("\n  thread {thread} {:x?}:{words}", &operands[..6])
            },
        );
        (!wrong.is_empty()).then(|| {
            format!("{form}: {} threads differ{}", wrong.len(), examples.collect::<String>())
        })
    };
    family.forms.iter().zip(ours).zip(theirs).filter_map(describe).collect()
}

/// With `--nocapture` it prints the lines of `recorded.txt`. The raw results of a family that differs are left
/// in the temporary directory.
fn agrees_with_the_hardware(section: &str) {
    // SAFETY: this only tries to load the driver's library.
    let context = unsafe { sys::is_culib_present() }.then(|| CudaContext::new(0).ok()).flatten();
    let Some(context) =
        context.filter(|context| context.compute_capability().is_ok_and(|(major, _)| major == 9))
    else {
        return eprintln!("skipped: there is no GPU of compute capability 9.0");
    };
    let compare = |family: &Family| {
        let ours = on_machine(family);
        let theirs = match on_hardware(&context, family) {
            Ok(theirs) => theirs,
            Err(error) => return vec![format!("{}: {error}", family.name)],
        };
        let differences = differences(family, &ours, &theirs);
        if differences.is_empty() {
            println!("{}", digest(family, &ours));
        } else {
            let path = std::env::temp_dir().join(format!("hardware-{}.bin", family.name));
            std::fs::write(path, bytemuck::cast_slice(&theirs.concat())).unwrap();
        }
        differences
    };
    let differences: Vec<_> =
        families().iter().filter(|family| family.section == section).flat_map(compare).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

macro_rules! sections {
    ($($section:ident)*) => {
        const SECTIONS: &[&str] = &[$(stringify!($section)),*];
        mod hardware {$(
            #[test]
            fn $section() {
                super::agrees_with_the_hardware(stringify!($section));
            }
        )*}
    };
}
sections!(integers bits comparisons floats halves approximations integer_conversions float_conversions threads matrices warpgroups);

#[test]
fn the_machine_still_gives_the_results_that_a_gpu_confirmed() {
    let (recorded, families): (Vec<_>, _) =
        (include_str!("recorded.txt").lines().collect(), families());
    assert!(families.iter().all(|family| SECTIONS.contains(&family.section)));
    let differs = |family: &&Family| !recorded.contains(&&*digest(family, &on_machine(family)));
    let wrong: Vec<_> = families.iter().filter(differs).map(|family| family.name).collect();
    assert!(wrong.is_empty(), "these families differ: {wrong:?}");
}

/// The first form of each family, as a module.
pub fn sample_kernels() -> Vec<String> {
    let first_form = |mut family: Family| {
        family.forms.truncate(1);
        family.module()
    };
    families().into_iter().map(first_form).collect()
}

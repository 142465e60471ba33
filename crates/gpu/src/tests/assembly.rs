//! NVIDIA's assembler accepts every kernel, for every generation, and spills no register.

use std::collections::BTreeSet;
use std::process::Command;

use faltung_core::{DType, Problem, Shape};
use faltung_testkit::{Array, Case, Family, Rng, Weights};
use rayon::prelude::*;

use super::contract::{everyday_cases, long_cases, random_cases};
use super::{say_skipped, small_target};
use crate::kernels::Spec;
use crate::layer::schedule::Scheduler;
use crate::{Arch, Target};

/// The kernels that need the most registers.
fn heavy_cases() -> Vec<Case> {
    let mut rng = Rng::with_seed(9);
    let sizes = [
        (Family::Dense, 15),
        (Family::Dense, 31),
        (Family::Separable, 65),
        (Family::Box, 31),
        (Family::Box, 300),
    ];
    let types = [(DType::F32, 1), (DType::U8, 3), (DType::F64, 3)];
    let pairs = types.into_iter().flat_map(|types| sizes.map(|size| (types, size)));
    (pairs.map(|((dtype, channels), (family, side))| {
        Case::new(
            dtype,
            Shape::new(1024, 1024).channels(channels),
            Weights::random(&mut rng, family, (side, side)),
        )
    }))
    .collect()
}

#[test]
fn every_kernel_assembles_without_spills() {
    let Some(ptxas) = std::env::var_os("PTXAS") else {
        return say_skipped(
            "assembling the kernels",
            "PTXAS does not name ptxas; scripts/test sets it",
        );
    };
    let random =
        Family::ALL.into_iter().flat_map(|family| random_cases(family, 6, (80, 200), (20, 20)));
    let sampled =
        everyday_cases().into_iter().step_by(2).chain(long_cases().into_iter().step_by(3));
    let transforms = super::spectral::large_cases()
        .into_iter()
        .step_by(3)
        .chain(super::spectral::missing_cases(3));
    let bytes = super::tensor::photograph_cases().into_iter().step_by(3);
    let mut kernels = BTreeSet::new();
    for case in
        heavy_cases().into_iter().chain(bytes).chain(sampled).chain(random).chain(transforms)
    {
        let (filter, input) =
            (case.filter(), Array::marked(case.input.0, case.shape, case.input.1).layout);
        let output =
            Array::marked(case.output.0, filter.output_shape(case.shape).unwrap(), case.output.1)
                .layout;
        for arch in Arch::ALL {
            let emitted =
                small_target(arch).emit(&Problem::new(&filter, input, output).unwrap()).unwrap();
            kernels.extend(emitted.into_iter().map(|(name, ptx)| (name, arch, ptx)));
        }
    }
    let layers =
        super::layers::network_layers().into_iter().chain(super::layers::random_layers(24));
    for (case, arch) in
        layers.zip([Arch::Sm90a, Arch::Sm80, Arch::Sm75, Arch::Sm90a].into_iter().cycle())
    {
        let (target, problem) = (&Target::typical(arch), &case.problem());
        let scheduler = Scheduler { target, problem, batch: problem.batch, aligned: true };
        let specs = scheduler
            .candidates()
            .unwrap()
            .swap_remove(0)
            .into_iter()
            .map(|launch| Spec::Layer(launch.kernel));
        kernels.extend(specs.map(|spec| (spec.name(), arch, spec.ptx(arch))));
    }
    assert_eq!(kernels.iter().map(|(name, ..)| name).collect::<BTreeSet<_>>().len(), 19);

    let folder = tempfile::tempdir().unwrap();
    let assemble = |(i, (name, arch, ptx)): (usize, (&str, Arch, String))| {
        let path = folder.path().join(format!("{name}{i}.ptx"));
        std::fs::write(&path, ptx).unwrap();
        let mut command = Command::new(&ptxas);
        command.args(["--warn-on-spills", "--warning-as-error", "-arch", arch.name(), "-o"]);
        let run = command.arg(path.with_extension("cubin")).arg(&path).output().unwrap();
        (!run.status.success())
            .then(|| format!("{path:?} for {arch:?}: {}", String::from_utf8_lossy(&run.stderr)))
    };
    let failures: Vec<_> =
        kernels.into_iter().enumerate().par_bridge().filter_map(assemble).collect();
    assert!(
        failures.is_empty(),
        "{}\nThe files are kept in {:?}",
        failures.concat(),
        folder.keep()
    );
}

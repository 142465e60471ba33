//! NVIDIA's assembler accepts every kernel, for every generation, and spills no register.

use std::collections::BTreeSet;
use std::process::Command;

use faltung_core::{DType, Shape};
use faltung_testkit::{Case, Family, Rng, Weights};
use rayon::prelude::*;

use super::contract::{everyday_cases, long_cases, random_cases};
use super::families::FILTER_KERNELS;
use super::{FAVOURITE, problem_of, say_skipped, targets};
use crate::kernels::Spec;
use crate::layer::schedule::{Scheduler, reshaped};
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
    let cases =
        heavy_cases().into_iter().chain(bytes).chain(sampled).chain(random).chain(transforms);
    for (i, case) in cases.enumerate() {
        let problem = problem_of(&case);
        // Each target has its own choice for half of the cases, and otherwise takes turns at the tiled kernels.
        for (j, target) in targets().into_iter().enumerate() {
            let tiled = [
                "direct",
                "pieces",
                "separable",
                "box",
                "tensor_dense",
                "tensor_separable",
                "gather",
            ];
            FAVOURITE.set(if (i + j) % 2 == 0 { "" } else { tiled[(i / 2 + j) % tiled.len()] });
            let emitted = target.emit(&problem).unwrap();
            kernels.extend(emitted.into_iter().map(|(name, ptx)| (name, target.arch, ptx)));
        }
    }
    let layers =
        super::layers::network_layers().into_iter().chain(super::layers::random_layers(24));
    for (case, arch) in
        layers.zip([Arch::Sm90a, Arch::Sm80, Arch::Sm75, Arch::Sm90a].into_iter().cycle())
    {
        let (target, problem) = (&Target::typical(arch), &reshaped(&case.problem()));
        let scheduler = Scheduler { target, problem, batch: problem.batch, aligned: true };
        let candidates = scheduler.candidates().unwrap();
        let transpose = candidates.iter().flatten().find(|l| l.kernel.name() == "layer_transpose");
        let specs = candidates[0].iter().chain(transpose).map(|l| Spec::Layer(l.kernel.clone()));
        kernels.extend(specs.map(|spec| (spec.name(), arch, spec.ptx(arch))));
    }
    assert_eq!(
        kernels.iter().map(|(name, ..)| name).collect::<BTreeSet<_>>().len(),
        FILTER_KERNELS.len() + 6
    );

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

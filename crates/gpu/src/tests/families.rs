//! A few cases of every kernel on the real GPU: few enough for `scripts/sanitize`.

use std::collections::BTreeSet;

use faltung_testkit::{Case, Family};

use super::contract::{everyday_cases, long_cases, random_cases};
use super::{FAVOURITE, check_on_device, devices, layers, problem_of, spectral, tensor};
use crate::Arch;
use crate::layer::schedule::Launch;

pub(super) const FILTER_KERNELS: [&str; 17] = [
    "copy",
    "gather",
    "direct",
    "pieces",
    "separable",
    "indexed_unstaged",
    "indexed_dense",
    "indexed_separable",
    "row_groups",
    "box",
    "fft",
    "fft_passes",
    "find_missing",
    "renormalize",
    "fill_table",
    "tensor_dense",
    "tensor_separable",
];
const CASES_A_KERNEL: usize = 3;

fn run_filters(turn: usize) {
    let [vm, real @ ..] = devices(turn) else {
        unreachable!("the virtual machine is always there")
    };
    let random = Family::ALL.map(|family| random_cases(family, 12, (80, 200), (20, 20))).concat();
    let pools = [random, everyday_cases(), long_cases(), spectral::large_cases()];
    let cases =
        [&pools[..], &[spectral::missing_cases(4), tensor::photograph_cases()]].concat().concat();
    let has_tensor_cores = vm.target().arch >= Arch::Sm80;
    for kernel in
        FILTER_KERNELS.into_iter().filter(|name| has_tensor_cores || !name.starts_with("tensor"))
    {
        FAVOURITE.set(kernel);
        let runs_it = |case: &&Case| {
            let schedule = vm.target().schedule(&problem_of(case)).unwrap();
            schedule.steps.iter().any(|step| step.spec.name() == kernel)
        };
        let serving: Vec<_> = cases.iter().filter(runs_it).collect();
        assert!(!serving.is_empty(), "no case runs {kernel}");
        for case in serving.iter().step_by(serving.len().div_ceil(CASES_A_KERNEL)) {
            real.iter().for_each(|gpu| assert!(check_on_device(gpu, case).contains(&kernel)));
        }
    }
}

#[test]
fn filters_for_turing() {
    run_filters(0);
}

#[test]
fn filters_for_ampere() {
    run_filters(1);
}

#[test]
fn filters_for_hopper() {
    run_filters(2);
}

#[test]
fn filters_for_small_images() {
    run_filters(3);
}

#[test]
fn layers_for_each_generation() {
    let mut ran = BTreeSet::new();
    let cases = layers::random_layers(24).into_iter().chain(layers::network_layers());
    for (turn, case) in cases.enumerate() {
        let gpu = devices(turn).last().expect("the virtual machine is always there");
        // The fastest schedule, unless another has a kernel that has not run yet.
        let kernels = layers::check(gpu, &case, |mut all| {
            let is_new = |launch: &Launch| !ran.contains(launch.kernel.name());
            all.swap_remove(
                all.iter().position(|launches| launches.iter().any(is_new)).unwrap_or(0),
            )
        });
        ran.extend(kernels);
    }
    assert_eq!(ran.len(), 6, "ran {ran:?}");
}

//! Conv2d layers against the oracle.

use std::collections::BTreeSet;

use faltung_core::{Activation, DType, Format, Layout, Real, Shape, View};
use faltung_testkit::Rng;
use faltung_testkit::layer::LayerCase;
use rayon::prelude::*;

use super::devices;
use crate::kernels::layer::{LayerKernel, Products, Stores};
use crate::layer::schedule::{Launch, main_launch};
use crate::{DeviceView, DeviceViewMut, Gpu};

pub(super) fn random_layers(count: u64) -> Vec<LayerCase> {
    (0..count).map(|seed| LayerCase::random(&mut Rng::with_seed(seed))).collect()
}

/// The layers of a residual network's kinds, large enough for several tiles and stages.
pub(super) fn network_layers() -> Vec<LayerCase> {
    let layers = [
        LayerCase { stride: (2, 2), ..LayerCase::new([2, 3, 32, 36], 64, (7, 7)) },
        LayerCase::new([3, 64, 14, 14], 64, (3, 3)),
        LayerCase::new([3, 24, 24, 20], 64, (3, 3)),
        LayerCase::new([9, 48, 7, 7], 136, (3, 3)),
        LayerCase { stride: (2, 2), ..LayerCase::new([2, 160, 20, 20], 32, (1, 1)) },
        LayerCase { groups: 8, ..LayerCase::new([2, 8, 30, 20], 8, (13, 13)) },
    ];
    let types = [(Real::F32, Format::Nhwc), (Real::F16, Format::Nhwc), (Real::Bf16, Format::Nchw)];
    let typed = |layer: LayerCase| {
        types.map(|(real, format)| LayerCase {
            real,
            format,
            activation: Activation::Relu,
            ..layer.clone()
        })
    };
    layers.into_iter().flat_map(typed).collect()
}

/// Runs the candidate that `choose` picks, and returns its kernels.
pub(super) fn check(
    gpu: &Gpu,
    case: &LayerCase,
    choose: impl FnOnce(Vec<Vec<Launch>>) -> Vec<Launch>,
) -> Vec<&'static str> {
    let mut kernels = Vec::new();
    case.check(|problem, input, output| {
        let plan = gpu.plan_layer_by(problem.clone(), choose)?;
        kernels = plan.kernels().collect();
        plan.run(input, output)
    });
    kernels
}

#[test]
fn any_schedule_of_any_layer_keeps_the_contract() {
    let run = |(i, case): (usize, &LayerCase)| {
        let choose = |mut all: Vec<Vec<Launch>>| {
            all.swap_remove(if i % 2 == 0 {
                0
            } else {
                Rng::with_seed(case.seed).usize(..all.len())
            })
        };
        devices(i).iter().flat_map(|gpu| check(gpu, case, choose)).collect::<Vec<_>>()
    };
    let ran: BTreeSet<_> = random_layers(120).par_iter().enumerate().flat_map_iter(run).collect();
    assert_eq!(
        Vec::from_iter(ran),
        [
            "layer_depthwise",
            "layer_plain",
            "layer_products",
            "layer_softmax",
            "layer_total",
            "layer_transpose"
        ]
    );
}

#[test]
fn the_layers_of_networks_keep_the_contract() {
    network_layers().par_iter().enumerate().for_each(|(i, case)| {
        devices(1 + i % 2)
            .iter()
            .for_each(|gpu| _ = check(gpu, case, |mut all| all.swap_remove(0)));
    });
}

#[test]
fn a_deep_sum_is_shared_among_blocks() {
    for (turn, activation) in [(1, Activation::Gelu), (2, Activation::SoftmaxChannels)] {
        let case = LayerCase { activation, ..LayerCase::new([1, 300, 5, 5], 20, (3, 3)) };
        let target = crate::Target::typical(crate::Arch::ALL[turn]);
        for gpu in [Gpu::vm(target, true)].iter().chain(super::REAL.as_ref()) {
            assert!(check(gpu, &case, |mut all| all.swap_remove(0)).contains(&"layer_total"));
        }
    }
}

#[test]
fn tensors_need_only_the_alignment_of_their_values() {
    let case = LayerCase { format: Format::Nhwc, ..LayerCase::new([1, 8, 6, 6], 8, (3, 3)) };
    for gpu in devices(2) {
        case.check(|problem, input, output| {
            let shifted = [&[0; 4], input].concat();
            let [from, to] =
                [(); 2].map(|()| gpu.upload(View::new(&shifted, Shape::new(1, shifted.len()))?));
            let (from, to, layout) =
                (from?, to?, Layout::interleaved(DType::U8, Shape::new(1, input.len()))?);
            // SAFETY: each array is the end of an upload.
            let views = unsafe {
                (
                    DeviceView::from_raw(from.address() + 4, layout),
                    DeviceViewMut::from_raw(to.address() + 4, layout),
                )
            };
            gpu.plan_layer(problem.clone())?.run_on_device(views.0, views.1)?;
            output.copy_from_slice(&to.download()?.as_slice::<u8>()?[4..]);
            Ok(())
        });
    }
}

/// How products load and store, apart from their sizes.
fn manner(launches: &[Launch]) -> Option<impl Ord + use<>> {
    let LayerKernel::Products(Products { patch, in_place, stores, .. }) =
        &main_launch(launches).kernel
    else {
        return None;
    };
    let stored = if let Stores::Pixels(run) = stores { *run } else { 0 };
    let gathered = patch.gather.map(|gather| gather.run);
    Some((
        gathered,
        in_place.then(|| (patch.is_dense(), gathered.is_none().then_some(patch.chunks))),
        stored,
    ))
}

#[test]
fn products_load_and_store_in_every_manner() {
    let layers = [
        LayerCase::new([3, 72, 5, 8], 88, (1, 1)),
        LayerCase::new([2, 16, 7, 3], 24, (1, 1)),
        LayerCase::new([2, 24, 8, 20], 24, (3, 3)),
        LayerCase { stride: (2, 2), ..LayerCase::new([2, 11, 16, 12], 16, (3, 3)) },
    ];
    let types = [
        (Real::F16, Format::Nchw, 2),
        (Real::F16, Format::Nhwc, 2),
        (Real::F32, Format::Nchw, 2),
        (Real::Bf16, Format::Nchw, 1),
    ];
    let typed = |layer: LayerCase| {
        types.map(|(real, format, turn)| (LayerCase { real, format, ..layer.clone() }, turn))
    };
    let cases: Vec<_> = layers.into_iter().flat_map(typed).collect();
    cases.par_iter().for_each(|(case, turn)| {
        for gpu in devices(*turn) {
            let (mut rng, mut seen, mut more) = (Rng::with_seed(5), BTreeSet::new(), true);
            while more {
                check(gpu, case, |mut all| {
                    all.retain(|launches| manner(launches).is_some_and(|m| !seen.contains(&m)));
                    let chosen = all.swap_remove(rng.usize(..all.len()));
                    more = all.iter().any(|other| manner(other) != manner(&chosen));
                    seen.extend(manner(&chosen));
                    chosen
                });
            }
            assert!(seen.len() > 1, "{case:?}");
        }
    });
}

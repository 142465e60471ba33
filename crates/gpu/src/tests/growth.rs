//! Scratch memory is known from the schedule alone.

use faltung_core::{DType, Filter, Kernel, Layout, Problem, Shape};

use crate::{Arch, Target};

#[test]
fn scratch_is_at_most_three_padded_images_at_any_size() {
    let weights: Vec<f64> = (0..201 * 201).map(|i| f64::from(i * 37 % 101) + 0.5).collect();
    let dense = |side: usize| {
        Filter::correlate(Kernel::dense(side, side, &weights[..side * side]).unwrap())
    };
    let filters = [
        dense(5),
        dense(63),
        dense(201),
        Filter::gaussian(24.0).unwrap(),
        Filter::box_mean(201).unwrap(),
    ];
    let types = [(DType::F32, 1, 4), (DType::U8, 3, 4), (DType::F32, 9, 4), (DType::I32, 11, 8)];
    for (filter, (dtype, channels, sums)) in filters.iter().flat_map(|f| types.map(|t| (f, t))) {
        for side in [400, 1265, 4000, 12650] {
            let layout =
                Layout::interleaved(dtype, Shape::new(side, side).channels(channels)).unwrap();
            let problem = Problem::new(filter, layout, layout).unwrap();
            let schedule = Target::typical(Arch::Sm90a).schedule(&problem).unwrap();
            let padded = (side + 200) * (side + 200) * channels * sums;
            let scratch: usize = schedule.scratch_bytes().iter().sum();
            assert!(scratch <= 3 * padded + (16 << 20), "{scratch} bytes for {layout:?}");
        }
    }
}

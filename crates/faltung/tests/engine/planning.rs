//! What the planner finds in a kernel. Nothing here runs a filter.

use faltung::{
    Algorithm, Arithmetic, DType, Device, Engine, Filter, Kernel, Layout, Method, Recipe, Shape,
};

fn recipe(kernel: Kernel, input: DType, output: DType) -> Recipe {
    recipe_by(Method::Auto, kernel, input, output)
}

fn recipe_by(method: Method, kernel: Kernel, input: DType, output: DType) -> Recipe {
    let layout = |dtype| Layout::interleaved(dtype, Shape::new(2000, 2000)).unwrap();
    Engine::cpu()
        .plan(&Filter::correlate(kernel).method(method), layout(input), layout(output))
        .unwrap()
        .recipe()
        .clone()
}

fn as_table(kernel: &Kernel, round: fn(f64) -> f64) -> Kernel {
    Kernel::dense(kernel.rows(), kernel.columns(), &kernel.weights().map(round).collect::<Vec<_>>())
        .unwrap()
}

#[test]
fn a_dense_table_is_recognised_as_a_box_or_as_separable() {
    let table = |kernel: faltung::Result<Kernel>| as_table(&kernel.unwrap(), |weight| weight);
    assert_eq!(recipe(table(Kernel::box_mean(61)), DType::U8, DType::U8).method(), Method::Box);
    assert_eq!(
        recipe(table(Kernel::gaussian(3.0)), DType::F64, DType::F64).method(),
        Method::Separable
    );
}

#[test]
fn weights_rounded_to_f32_are_separable_only_within_the_f32_bound() {
    let rounded = as_table(&Kernel::gaussian(3.0).unwrap(), |weight| f64::from(weight as f32));
    assert_eq!(recipe(rounded.clone(), DType::F32, DType::F32).method(), Method::Separable);
    assert_ne!(recipe(rounded, DType::F64, DType::F64).method(), Method::Separable);
}

#[test]
fn a_single_zero_keeps_a_kernel_from_being_factorised() {
    let mut weights: Vec<f64> = Kernel::gaussian(3.0).unwrap().weights().collect();
    weights[0] = 0.0;
    assert_ne!(
        recipe(Kernel::dense(25, 25, &weights).unwrap(), DType::F32, DType::F32).method(),
        Method::Separable
    );
}

#[test]
fn whole_weights_get_whole_factors_and_sums_wide_enough_to_be_exact() {
    let taps: Vec<i32> = (0..19).map(|i| 3 * (i % 5) + 6).collect();
    let table = as_table(&Kernel::separable(&taps, &taps).unwrap(), |weight| weight);
    for (dtype, arithmetic) in [(DType::U8, Arithmetic::F32), (DType::U16, Arithmetic::F64)] {
        // With narrower vectors than AVX-512's, a transform is as fast here.
        let found = recipe_by(Method::Separable, table.clone(), dtype, DType::I32);
        let Algorithm::Separable { column, row } = &found.algorithm else { panic!("{found}") };
        assert!(column.iter().chain(row).all(|tap| tap.fract() == 0.0));
        assert_eq!((found.exact, found.arithmetic), (true, arithmetic));
    }
}

#[test]
fn factors_are_made_symmetric_only_within_the_bound() {
    let is_made_symmetric = |first: f64, last: f64, scale: f64, dtype| {
        let taps = [first, 0.1, 0.15, 0.2, 0.2, 0.15, 0.1, last].map(|tap| tap * scale);
        let found = recipe(Kernel::separable(&taps, &taps).unwrap(), dtype, dtype);
        let Algorithm::Separable { column, row } = &found.algorithm else { panic!("{found}") };
        column[0] == column[7] && row[0] == row[7]
    };
    assert!(is_made_symmetric(0.05, 0.05 + 1e-16, 1.0, DType::F64));
    assert!(is_made_symmetric(0.05, 0.05 + 1e-7, 1.0, DType::F32));
    assert!(!is_made_symmetric(0.05, 0.05 + 1e-7, 1.0, DType::F64));
    // Either factor alone would fit the bound.
    assert!(!is_made_symmetric(0.05, 0.05 + 2e-7, 1.0, DType::F32));
    assert!(!is_made_symmetric(0.0, 1e-20, 1.0, DType::F32), "a zero stays");
    assert!(!is_made_symmetric(0.05, 0.05 + 1e-8, 1e8, DType::I16), "whole weights stay");
}

#[test]
fn auto_leaves_a_small_job_on_the_cpu() {
    let layout = Layout::interleaved(DType::U8, Shape::new(64, 64)).unwrap();
    let plan = Engine::open(Device::Auto)
        .unwrap()
        .plan(&Filter::gaussian(2.0).unwrap(), layout, layout)
        .unwrap();
    assert_eq!(plan.device(), Device::Cpu);
}

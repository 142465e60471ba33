//! What nvcc and Triton emit gives the right results, and raises no alarm.

use faltung_vm::{Argument, Buffer, Checks, FaultKind, Launch, Machine, Module};

use crate::fixture;

/// A machine, a module, and a source of data.
struct Rig {
    machine: Machine,
    module: Module,
    checks: Checks,
    rng: fastrand::Rng,
}

/// Runs a test on all cores without the optional checks, and then with them.
fn with(name: &str, test: impl Fn(&mut Rig)) {
    for checks in [Checks::NONE, Checks::ALL] {
        test(&mut Rig {
            machine: Machine::new(),
            module: fixture(name),
            checks,
            rng: fastrand::Rng::with_seed(7),
        });
    }
}

impl Rig {
    fn input<T: bytemuck::Pod>(
        &mut self,
        len: usize,
        make: impl Fn(i32) -> T,
    ) -> (Vec<T>, Argument) {
        let data: Vec<_> = (0..len).map(|_| make(self.rng.i32(-100..100))).collect();
        let buffer = self.upload(&data);
        (data, buffer.into())
    }

    fn floats(&mut self, len: usize) -> (Vec<f32>, Argument) {
        self.input(len, |x| x as f32 / 16.0)
    }

    fn upload<T: bytemuck::Pod>(&mut self, data: &[T]) -> Buffer<T> {
        self.machine.upload(data).unwrap()
    }

    fn output<T: bytemuck::Pod>(&mut self, len: usize) -> Buffer<T> {
        self.machine.alloc(len).unwrap()
    }

    /// Launches, and returns the contents of `result`.
    fn run<T: bytemuck::Pod>(
        &mut self,
        name: &str,
        launch: Launch,
        arguments: &[Argument],
        result: Buffer<T>,
    ) -> Vec<T> {
        let launched = self.machine.launch(
            self.module.kernel(name).unwrap(),
            launch.checks(self.checks),
            arguments,
        );
        launched.unwrap_or_else(|error| panic!("{error}"));
        self.machine.download(result).unwrap()
    }
}

fn product<T: Copy + Into<f64>>(a: &[T], b: &[T], depth: usize) -> Vec<f64> {
    let columns = b.len() / depth;
    let dot = |row: &[T], column: usize| {
        row.iter()
            .zip(b[column..].iter().step_by(columns))
            .map(|(&x, &y)| x.into() * y.into())
            .sum()
    };
    a.chunks(depth).flat_map(|row| (0..columns).map(move |column| dot(row, column))).collect()
}

fn widened<T: Into<f64>>(values: Vec<T>) -> Vec<f64> {
    values.into_iter().map(Into::into).collect()
}

/// The `f16` that equals a small whole number.
fn half(x: i32) -> u16 {
    let bits = (x as f32 * 2f32.powi(-112)).to_bits();
    (bits >> 16 & 0x8000 | bits >> 13 & 0x7fff) as u16
}

#[test]
fn add_with_and_without_a_guard() {
    with("basic", |rig| {
        for (name, count) in [("add", 1000usize), ("add_unguarded", 1024)] {
            let ((a, left), (b, right), sum) =
                (rig.floats(count), rig.floats(count), rig.output::<f32>(count));
            let mut arguments = vec![left, right, sum.into()];
            arguments.extend((name == "add").then(|| (count as u64).into()));
            let expected: Vec<_> = a.iter().zip(&b).map(|(a, b)| a + b).collect();
            assert_eq!(rig.run(name, Launch::new(8, 128), &arguments, sum), expected);
        }
    });
}

#[test]
fn doubling() {
    with("basic", |rig| {
        let ((data, input), out) = (rig.floats(777), rig.output::<f32>(777));
        let doubled =
            rig.run("twice", Launch::new(3, 300), &[input, out.into(), 777u64.into()], out);
        assert_eq!(doubled, data.iter().map(|x| 2.0 * x).collect::<Vec<_>>());
    });
}

#[test]
fn transpose_of_every_size() {
    with("basic", |rig| {
        for side in 1..100usize {
            let ((data, input), out) = (rig.floats(side * side), rig.output::<f32>(side * side));
            let blocks = side.div_ceil(32) as u32;
            let result = rig.run(
                "transpose",
                Launch::new((blocks, blocks), (32, 32)),
                &[input, out.into(), (side as u64).into()],
                out,
            );
            assert!(
                (0..side * side).all(|i| result[i] == data[i % side * side + i / side]),
                "side {side}"
            );
        }
    });
}

#[test]
fn product_with_uneven_sizes_and_with_blocks_of_one_thread() {
    with("basic", |rig| {
        for launch in
            [Launch::new((2, 3), (16, 16)), Launch::new((5, 8), (7, 5)), Launch::new((29, 37), 1)]
        {
            let ((a, left), (b, right), c) =
                (rig.floats(37 * 51), rig.floats(51 * 29), rig.output::<f32>(37 * 29));
            let arguments = [left, right, c.into(), 37u64.into(), 51u64.into(), 29u64.into()];
            assert_eq!(widened(rig.run("product", launch, &arguments, c)), product(&a, &b, 51));
        }
    });
}

#[test]
fn reduction_with_a_last_block() {
    with("cooperative", |rig| {
        let ((data, input), partial) = (rig.input(50_001, |x| x), rig.output::<i32>(13));
        let (finished, total) = (rig.upload(&[0u32]), rig.upload(&[0i32]));
        let arguments = [input, 50_001.into(), partial.into(), finished.into(), total.into()];
        assert_eq!(
            rig.run("reduce", Launch::new(13, 512).shared_bytes(64), &arguments, total),
            [data.iter().sum()]
        );
    });
}

#[test]
fn scan_whose_blocks_wait_for_each_other() {
    with("cooperative", |rig| {
        let ((mut data, input), out) = (rig.input(40 * 256, |x| x), rig.output::<i32>(40 * 256));
        let arguments =
            [input, out.into(), rig.output::<i32>(40).into(), rig.upload(&[0; 40]).into()];
        (1..data.len()).for_each(|i| data[i] += data[i - 1]);
        assert_eq!(rig.run("scan", Launch::new(40, 256), &arguments, out), data);
    });
}

#[test]
fn histogram() {
    with("cooperative", |rig| {
        let ((data, input), bins) =
            (rig.input(99_999, |x| (x * x) as u8), rig.upload(&[0u64; 256]));
        let mut expected = [0; 256];
        data.iter().for_each(|&x| expected[usize::from(x)] += 1);
        assert_eq!(
            rig.run("histogram", Launch::new(6, 256), &[input, 99_999.into(), bins.into()], bins),
            expected
        );
    });
}

#[test]
fn a_spin_lock_lets_every_lane_through() {
    with("cooperative", |rig| {
        let ((data, input), lock, total) =
            (rig.input(900, |x| x), rig.upload(&[0]), rig.upload(&[0i32]));
        assert_eq!(
            rig.run("locked_sum", Launch::new(3, 300), &[input, lock.into(), total.into()], total),
            [data.iter().sum()]
        );
    });
}

#[test]
fn parts_of_a_warp_exchange_values() {
    with("cooperative", |rig| {
        let ((data, input), first, second) =
            (rig.input(96, |x| x), rig.output::<i32>(96), rig.output::<i32>(96));
        let arguments = [input, first.into(), second.into()];
        let sums = rig.run("tiles", Launch::new(1, 96), &arguments, first);
        for (i, rank) in rig.machine.download(second).unwrap().into_iter().enumerate() {
            assert_eq!(sums[i], data[i / 8 * 8..][..8].iter().sum());
            assert_eq!(rank, data[i / 8 * 8..i].iter().map(|x| x & 1).sum());
        }
        let low = rig.run("divergent_shuffle", Launch::new(1, 32), &arguments, first);
        assert!((0..16).all(|i| low[i] == -data[i + 16]));
        assert_eq!(rig.machine.download(second).unwrap()[..16], data[..16]);
    });
}

fn with_each_build(test: impl Fn(&mut Rig)) {
    for name in ["language", "language_debug", "language_nvrtc"] {
        with(name, &test);
    }
}

#[test]
fn a_call_with_a_struct() {
    with_each_build(|rig| {
        let ((data, input), out) = (rig.floats(70), rig.output::<f64>(70));
        let affine = Argument::by_value(&[5, 1.5f64.to_bits(), 20 << 32 | 10, 30]);
        let result = rig.run("call", Launch::new(1, 70), &[affine, input, out.into()], out);
        assert!((0..70).all(|i| result[i] == 1.5 * f64::from(data[i]) + [15.0, 25.0, 35.0][i % 3]));
    });
}

#[test]
fn indirect_and_recursive_calls() {
    with_each_build(|rig| {
        let data: Vec<i32> = (0..40).map(|i| i % 13).collect();
        let buffer = rig.upload(&data);
        let fibonacci = |n| (0..n).fold((0, 1), |(a, b), _| (b, a + b)).0;
        let expected: Vec<_> =
            data.iter().enumerate().map(|(i, &n)| [fibonacci(n), n * n, -n][i % 3]).collect();
        assert_eq!(rig.run("indirect", Launch::new(1, 40), &[buffer.into()], buffer), expected);
    });
}

#[test]
fn generic_addresses_and_module_variables() {
    with_each_build(|rig| {
        let ((data, input), out) = (rig.input(64, |x| x as i16), rig.output::<i32>(64));
        let arguments = [input, out.into()];
        for weights in [[1, -2, 3, 0], [9, 8, 7, 6]] {
            for (t, value) in
                rig.run("spaces", Launch::new(1, 64), &arguments, out).into_iter().enumerate()
            {
                let i = t / 4 % 4;
                assert_eq!(
                    value,
                    [2 * data[i], data[t] + i as i16, weights[i], data[i]][t % 4].into()
                );
            }
            let constant = rig.machine.variable::<i16>(&rig.module, "weights").unwrap();
            rig.machine.write(constant, &[9i16, 8, 7, 6]).unwrap();
        }
        for expected in [12, 10] {
            let launches = rig.machine.variable::<u32>(&rig.module, "launches").unwrap();
            assert_eq!(rig.machine.download(launches).unwrap(), [expected]);
            rig.machine.reset();
        }
    });
}

#[test]
fn printf_and_assert() {
    with_each_build(|rig| {
        let input = rig.upload(&[3, -42, 0]);
        let launched = rig.machine.launch(
            rig.module.kernel("report").unwrap(),
            Launch::new(1, 3).checks(rig.checks),
            &[input.into()],
        );
        let expected = "0:    +3|3   |30000000000|0.38|4.500000e+00|300000|a|  text|%\n\
                        1:   -42|d6  |-420000000000|-5.25|-6.300000e+01|-4.2e+06|b|  text|%\n\
                        2:    +0|0   |0|0.00|0.000000e+00|0|c|  text|%\n";
        assert_eq!(rig.machine.take_output(), expected);
        let fault = launched.unwrap_err().fault().unwrap().clone();
        assert_eq!((fault.kind, fault.site.thread), (FaultKind::Assertion, [2, 0, 0]));
        assert!(fault.detail.starts_with("`x != 0` at language.cu:44"), "{fault}");
    });
}

#[test]
fn a_report_names_the_source_line_if_the_compiler_recorded_it() {
    for (name, source) in [
        ("language", None),
        ("language_debug", Some("language.cu:42")),
        ("language_nvrtc", Some("language.cu:42")),
    ] {
        let error = Machine::new()
            .launch(fixture(name).kernel("report").unwrap(), Launch::new(1, 1), &[0u64.into()])
            .unwrap_err();
        assert_eq!(error.fault().unwrap().site.source.as_deref(), source);
    }
}

#[test]
fn cudas_mathematics() {
    with("library", |rig| {
        let ((data, input), out) =
            (rig.input(64, |x| (x / 4 + 26) as f32 / 8.0), rig.output::<f64>(8 * 64));
        for (&single, results) in data
            .iter()
            .zip(rig.run("mathematics", Launch::new(1, 64), &[input, out.into()], out).chunks(8))
        {
            let x = f64::from(single);
            let expected = [
                x.exp(),
                (1e6 * x).sin(),
                x.ln(),
                x.tanh(),
                x.cbrt(),
                (100.0 * single % 0.7).into(),
                2.0 * x + 1.0,
                3.0 * x,
            ];
            for ((result, expected), bound) in
                results.iter().zip(expected).zip([3e-7, 3e-7, 1e-15, 3e-7, 1e-15, 0.0, 0.0, 0.0])
            {
                assert!(
                    (result - expected).abs() <= bound * expected.abs(),
                    "{result} for {expected} at {x}"
                );
            }
        }
    });
}

#[test]
fn tensor_core_products() {
    fn check<In: bytemuck::Pod, Out: bytemuck::Pod + PartialEq>(
        rig: &mut Rig,
        name: &str,
        [m, n]: [u32; 2],
        input: fn(i32) -> In,
        output: fn(i32) -> Out,
    ) {
        let [a, b] = [0; 2].map(|_| (0..64 * 48).map(|_| rig.rng.i32(-4..5)).collect::<Vec<_>>());
        let [left, right] = [&a, &b]
            .map(|matrix| rig.upload(&matrix.iter().map(|&x| input(x)).collect::<Vec<_>>()).into());
        let c = rig.output(64 * 64);
        let result = rig.run(
            name,
            Launch::new((64 / n, 64 / m), 32),
            &[left, right, c.into(), 48.into(), 64.into()],
            c,
        );
        assert!(product(&a, &b, 48).into_iter().map(|x| output(x as i32)).eq(result), "{name}");
    }
    with("tensor", |rig| {
        check(rig, "f16_square", [16, 16], half, |x| x as f32);
        check(rig, "f16_wide", [8, 32], half, half);
        check(rig, "bf16_tall", [32, 8], |x| ((x as f32).to_bits() >> 16) as u16, |x| x as f32);
        check(rig, "tf32", [16, 16], |x| x as f32, |x| x as f32);
        check(rig, "s8", [16, 16], |x| x as i8, |x| x);
        check(rig, "f64", [8, 8], f64::from, f64::from);
    });
}

/// Triton adds two scratch pointers to the arguments, and its script notes the shared memory on line 1.
fn triton(name: &str, launch: Launch, arguments: &[Argument]) -> (Launch, Vec<Argument>) {
    let bytes = crate::fixture_text(name)
        .lines()
        .next()
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    (launch.shared_bytes(bytes), [arguments, &[0u64.into(), 0u64.into()]].concat())
}

#[test]
fn tritons_softmax() {
    with("triton_softmax", |rig| {
        let ((data, input), out) = (rig.floats(5 * 391), rig.output::<f32>(5 * 391));
        let (launch, arguments) =
            triton("triton_softmax", Launch::new(5, 128), &[input, out.into(), 391.into()]);
        for (row, results) in
            data.chunks(391).zip(rig.run("softmax", launch, &arguments, out).chunks(391))
        {
            let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
            assert!(
                row.iter()
                    .zip(results)
                    .all(|(&x, &y)| (f64::from(y) * total / f64::from(x).exp() - 1.0).abs() < 2e-6)
            );
        }
    });
}

#[test]
fn tritons_matmul() {
    for (name, tile) in [("triton_matmul", 32), ("triton_matmul_wgmma", 64)] {
        with(name, |rig| {
            let ((a, _), (b, _), c) = (
                rig.input(128 * 272, |x| x),
                rig.input(272 * 192, |x| x),
                rig.output::<f32>(128 * 192),
            );
            let [left, right] = [&a, &b].map(|matrix| {
                rig.upload(&matrix.iter().map(|&x| half(x)).collect::<Vec<_>>()).into()
            });
            let (launch, arguments) = triton(
                name,
                Launch::new((192 / tile, 128 / tile), 128),
                &[left, right, c.into(), 272.into(), 192.into()],
            );
            assert!(
                widened(rig.run("matmul", launch, &arguments, c)) == product(&a, &b, 272),
                "{name}"
            );
        });
    }
}

#[test]
fn cub_barriers_pipelines_and_the_heap() {
    with("toolkit", |rig| {
        let (data, input) = rig.input(512, |x| x);
        let (mut sorted, reversed) = (data.clone(), Vec::from_iter(data.iter().rev().copied()));
        sorted.sort_unstable();
        for (name, expected) in [
            ("sort", sorted),
            ("prefix_sums", (0..512).map(|i| data[..=i].iter().sum()).collect()),
            ("sums_of_64", data.chunks(64).flat_map(|tile| [tile.iter().sum(); 64]).collect()),
            ("reverse_by_bulk_copy", reversed.clone()),
            ("reverse_by_pipeline", reversed.clone()),
            ("reverse_by_alloca", reversed.clone()),
            ("reverse_by_virtual_call", reversed),
        ] {
            let out = rig.output::<i32>(512);
            assert_eq!(
                rig.run(name, Launch::new(1, 128), &[input.clone(), out.into()], out),
                expected,
                "{name}"
            );
        }
    });
}

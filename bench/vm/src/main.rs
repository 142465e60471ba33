//! Times the PTX virtual machine beside ptoxide, on the same text and data:
//! `cargo run --release -p faltung-bench-vm`

use std::error::Error;
use std::time::Instant;

use faltung_vm::{Argument, Checks, Launch, Machine, Module};

/// nvcc's output. ptoxide takes the name `add` for an opcode.
fn ptx() -> String {
    include_str!("../../../crates/vm/tests/kernels/basic.ptx")
        .replace(".entry add(", ".entry vector_add(")
}

type Outcome<T> = Result<T, Box<dyn Error>>;

/// A kernel that takes its inputs, its output and then some sizes.
struct Workload {
    title: &'static str,
    kernel: &'static str,
    grid: (u32, u32),
    block: (u32, u32),
    inputs: Vec<Vec<f32>>,
    sizes: Vec<u64>,
    expected: Vec<f32>,
}

fn workloads() -> [Workload; 3] {
    // Small whole numbers, so that every order of summation gives the same result.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |len| Vec::from_iter((0..len).map(|_| f32::from(rng.i8(..))));
    let [x, y, image, a, b] = [1 << 20, 1 << 20, 512 * 512, 128 * 128, 128 * 128].map(&mut random);
    [
        Workload {
            title: "vector add, 2^20",
            kernel: "vector_add",
            grid: (4096, 1),
            block: (256, 1),
            expected: x.iter().zip(&y).map(|(x, y)| x + y).collect(),
            inputs: vec![x, y],
            sizes: vec![1 << 20],
        },
        Workload {
            title: "transpose, 512x512",
            kernel: "transpose",
            grid: (16, 16),
            block: (32, 32),
            expected: (0..512 * 512).map(|i| image[i % 512 * 512 + i / 512]).collect(),
            inputs: vec![image],
            sizes: vec![512],
        },
        Workload {
            title: "matrix product, 128^3",
            kernel: "product",
            grid: (8, 8),
            block: (16, 16),
            expected: (0..128 * 128)
                .map(|i| (0..128).map(|k| a[i / 128 * 128 + k] * b[k * 128 + i % 128]).sum())
                .collect(),
            inputs: vec![a, b],
            sizes: vec![128; 3],
        },
    ]
}

/// The first of `runs` times and their median, in milliseconds.
fn time(runs: usize, mut launch: impl FnMut() -> Outcome<()>) -> Outcome<[f64; 2]> {
    let once = |_| {
        let start = Instant::now();
        launch().map(|()| start.elapsed().as_secs_f64() * 1e3)
    };
    let mut times = (0..runs).map(once).collect::<Outcome<Vec<_>>>()?;
    let first = times[0];
    times.sort_by(f64::total_cmp);
    Ok([first, times[runs / 2]])
}

impl Workload {
    fn verify(&self, result: &[f32], who: &str) -> Outcome<()> {
        if result == self.expected {
            Ok(())
        } else {
            Err(format!("{who} is wrong on {}", self.title).into())
        }
    }

    fn on_machine(&self, checks: Checks) -> Outcome<[f64; 2]> {
        let (module, mut machine) = (Module::parse(&ptx())?, Machine::new());
        let inputs =
            self.inputs.iter().map(|input| machine.upload(input)).collect::<Result<Vec<_>, _>>()?;
        let output = machine.alloc(self.expected.len())?;
        let pointers = inputs.into_iter().chain([output]).map(Argument::from);
        let arguments: Vec<_> =
            pointers.chain(self.sizes.iter().map(|&size| size.into())).collect();
        let (kernel, launch) =
            (module.kernel(self.kernel)?, Launch::new(self.grid, self.block).checks(checks));
        let times = time(51, || Ok(machine.launch(kernel, launch, &arguments).map(drop)?))?;
        self.verify(&machine.download(output)?, "faltung")?;
        Ok(times)
    }

    fn on_ptoxide(&self) -> Outcome<f64> {
        use ptoxide::{Argument, Context, LaunchParams};
        let mut context = Context::new_with_module(&ptx())?;
        let mut result = vec![0.0; self.expected.len()];
        let upload = |data: &Vec<f32>| {
            let pointer = context.alloc(data.len());
            context.write(pointer, data);
            pointer
        };
        let pointers: Vec<_> = self.inputs.iter().chain([&result]).map(upload).collect();
        let sizes = self.sizes.iter().map(|&size| Argument::U64(size));
        let arguments: Vec<_> =
            pointers.iter().map(|&pointer| Argument::ptr(pointer)).chain(sizes).collect();
        let launch = || {
            LaunchParams::func(self.kernel)
                .grid2d(self.grid.0, self.grid.1)
                .block2d(self.block.0, self.block.1)
        };
        let [_, median] = time(5, || Ok(context.run(launch(), &arguments)?))?;
        context.read(pointers[self.inputs.len()], &mut result);
        self.verify(&result, "ptoxide")?;
        Ok(median)
    }
}

fn main() -> Outcome<()> {
    println!(
        "| Workload | ptoxide, ms | Bounds checks, ms | Ratio | Every check, ms | Ratio | First launch with every check, ms | Ratio |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    let (workloads, mut products) = (workloads(), [1.0; 3]);
    for workload in &workloads {
        let (peer, [_, plain], [first, checked]) = (
            workload.on_ptoxide()?,
            workload.on_machine(Checks::NONE)?,
            workload.on_machine(Checks::ALL)?,
        );
        print!("| {} | {peer:.0} |", workload.title);
        for (product, time) in products.iter_mut().zip([plain, checked, first]) {
            *product *= peer / time;
            print!(" {time:.2} | {:.1} |", peer / time);
        }
        println!();
    }
    let means =
        products.map(|product| format!(" | {:.1} |", product.powf(1.0 / workloads.len() as f64)));
    println!("| geometric mean | |{}", means.concat());
    Ok(())
}

//! On random accesses between barriers, the race check says what a comparison of every pair of accesses says.

use std::collections::HashMap;

use faltung_vm::{Checks, FaultKind, Launch, Machine, Module};

const BYTES: u32 = 1 << 15;
const THREADS: u32 = 300;

/// Each thread below `threads` that `skip` does not exclude touches element `first + step * thread + shift * block`.
struct Access {
    barrier_before: bool,
    writes: bool,
    bytes: u32,
    threads: u32,
    skip: u32,
    first: u32,
    step: u32,
    shift: u32,
}

impl Access {
    fn random(rng: &mut fastrand::Rng) -> Self {
        let bytes = [2, 4, 4, 16][rng.usize(..4)];
        Self {
            barrier_before: rng.u8(..) < 80,
            writes: rng.bool(),
            bytes,
            threads: [1, 2, 64, 100, THREADS][rng.usize(..5)],
            skip: [0, 0, 0, 1, 32][rng.usize(..5)],
            first: 1024 / bytes * rng.u32(..4) + rng.u32(..8) / 7,
            step: [0, 1, 1, 1, 1, 1, 2, 3][rng.usize(..8)],
            shift: rng.u32(..16).min(1) * BYTES / 2 / bytes,
        }
    }

    /// Every thread stores a value of its own.
    fn print(&self, space: &str) -> String {
        let Self { bytes, threads, skip, first, step, shift, .. } = self;
        let (ty, data) = if *bytes == 16 {
            ("v4.b32".into(), "{v, v, v, v}")
        } else {
            (format!("b{}", 8 * bytes), "v")
        };
        format!(
            "{} and.b32 i, t, {skip}; setp.eq.u32 p, i, 0; setp.lt.and.u32 p, t, {threads}, p;
            mad.lo.u32 i, t, {step}, {first}; mad.lo.u32 i, b, {shift}, i; mad.wide.u32 at, i, {bytes}, base; @p {};\n",
            if self.barrier_before { "bar.sync 0;" } else { "" },
            if self.writes { format!("st.{space}.{ty} [at], {data}") } else { format!("ld.{space}.{ty} {}, [at]", data.replace('v', "x")) }
        )
    }
}

fn has_race(accesses: &[Access], blocks: u32) -> bool {
    let mut users: HashMap<u32, Vec<(u32, u32, u32, bool)>> = HashMap::new();
    for block in 0..blocks {
        let mut phase = 0;
        for access in accesses {
            phase += u32::from(access.barrier_before);
            for thread in (0..access.threads).filter(|thread| thread & access.skip == 0) {
                let start =
                    access.bytes * (access.first + access.step * thread + access.shift * block);
                for byte in (start..start + access.bytes).step_by(2) {
                    let earlier = users.entry(byte).or_default();
                    let conflicts = |&(b, p, t, wrote): &(u32, u32, u32, bool)| {
                        (wrote || access.writes) && (b != block || (p == phase && t != thread))
                    };
                    if earlier.iter().any(conflicts) {
                        return true;
                    }
                    earlier.push((block, phase, thread, access.writes));
                }
            }
        }
    }
    false
}

#[test]
fn races_are_found_exactly() {
    let mut racy = 0;
    for seed in 0..1000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let accesses: Vec<_> = (0..rng.usize(2..7)).map(|_| Access::random(&mut rng)).collect();
        let (space, blocks, base) = if rng.bool() {
            ("shared", 1, "mov.u64 base, tile")
        } else {
            ("global", 2, "ld.param.u64 base, [data]")
        };
        let text = format!(
            ".entry k(.param .u64 data) {{ .reg .pred p; .reg .b32 t, b, i, v, x; .reg .b64 base, at; .shared .align 16 .b8 tile[{}];
            mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mad.lo.u32 v, b, {THREADS}, t; mul.lo.u32 v, v, 0x10001; {base};\n{}}}",
            2 * BYTES,
            accesses.iter().map(|access| access.print(space)).collect::<String>()
        );
        let (module, mut machine) = (Module::parse(&text).unwrap(), Machine::new());
        let data = machine.alloc::<u8>(2 * BYTES as usize).unwrap();
        let launch = Launch::new(blocks, THREADS).checks(Checks { races: true, ..Checks::NONE });
        let found = machine
            .launch(&module.kernels()[0], launch, &[data.into()])
            .err()
            .map(|error| error.fault().expect(&text).kind);
        assert_eq!(found, has_race(&accesses, blocks).then_some(FaultKind::Race), "{text}");
        racy += usize::from(found.is_some());
    }
    assert!((250..750).contains(&racy), "{racy}");
}

//! Memory and launches, as the host sees them.

use faltung_vm::{Argument, Checks, Error, FaultKind, Launch, Machine, Module, limits};

use crate::{fixture, snippet};

#[test]
fn modules_and_machines_cross_threads() {
    let module = fixture("basic");
    let mut machine = Machine::new();
    let data = machine.upload(&[1.5f32]).unwrap();
    let launch = || {
        machine.launch(
            &module.kernels()[2],
            Launch::new(1, 1),
            &[data.into(), data.into(), 1u64.into()],
        )
    };
    std::thread::scope(|scope| scope.spawn(launch).join()).unwrap().unwrap();
    assert_eq!(machine.download(data).unwrap(), [3.0]);
}

#[test]
fn any_bytes_of_an_allocation_can_be_copied() {
    let (mut machine, mut mirror, mut rng) =
        (Machine::new(), [0xffu8; 43], fastrand::Rng::with_seed(1));
    let buffer = machine.alloc::<u8>(43).unwrap();
    assert_eq!(buffer.address() % 256, 0);
    for _ in 0..500 {
        let start = rng.usize(0..=43);
        let part = &mut mirror[start..rng.usize(start..=43)];
        let (address, mut old) = (buffer.address() + start as u64, vec![0u8; part.len()]);
        machine.read(address, &mut old).unwrap();
        assert_eq!(old, part);
        rng.fill(part);
        machine.write(address, part).unwrap();
    }
    assert!(machine.write(buffer.address() + 40, &[0u32]).is_err());
    assert!(machine.read(buffer.address() - 1, &mut [0u8]).is_err());
    assert!(machine.free(buffer.address() + 4).is_err());
    assert_eq!(machine.download(buffer).unwrap(), mirror);
}

#[test]
fn stale_and_null_pointers_are_caught() {
    let (module, mut machine) = (fixture("basic"), Machine::new());
    let [freed, dropped] = [0; 2].map(|_| machine.upload(&[1f32]).unwrap());
    machine.free(freed).unwrap();
    assert!(machine.free(freed).is_err() && machine.download(freed).is_err());
    machine.reset();
    let fresh = machine.upload(&[1f32]).unwrap();
    for (address, kind) in [
        (freed.address(), FaultKind::Freed),
        (dropped.address(), FaultKind::Freed),
        (0, FaultKind::OutOfBounds),
    ] {
        let launched = machine.launch(
            module.kernel("twice").unwrap(),
            Launch::new(1, 1),
            &[address.into(), fresh.into(), 1u64.into()],
        );
        assert_eq!(launched.unwrap_err().fault().unwrap().kind, kind);
    }
}

#[test]
fn a_bad_launch_is_refused_with_the_reason() {
    let refusal = |directive: &str, launch: Launch, arguments: &[Argument]| {
        let module =
            Module::parse(&format!(".entry k(.param .u32 n) {directive} {{ ret; }}")).unwrap();
        match Machine::new().launch(&module.kernels()[0], launch, arguments) {
            Err(Error::Launch(why)) => why,
            other => panic!("{other:?}"),
        }
    };
    let (one, n) = (Launch::new(1, 1), &[1u32.into()]);
    for (why, expected) in [
        (refusal("", one, &[]), "takes 1 arguments, but got 0"),
        (refusal("", one, &[1u64.into()]), "argument 0 has 8 bytes, but `n` takes 4"),
        (refusal("", Launch::new(0, 1), n), "the grid is [0, 1, 1]"),
        (refusal("", Launch::new((1, 65536), 1), n), "the grid is [1, 65536, 1]"),
        (refusal("", Launch::new(1, (33, 32)), n), "1056 threads"),
        (refusal("", Launch::new(limits::GRID, 1), n), "cannot finish"),
        (refusal("", one.shared_bytes(u32::MAX), n), "shared memory"),
        (refusal(".maxntid 16, 4", Launch::new(1, 65), n), "the limit is 64"),
        (refusal(".reqntid 128", one, n), "asks for [128, 1, 1]"),
    ] {
        assert!(why.contains(expected), "{why}");
    }
    assert!(fixture("basic").kernel("sub").unwrap_err().to_string().contains("add, add_unguarded"));
}

#[test]
fn the_memory_limit_covers_allocations_variables_and_checks() {
    let mut machine = Machine::new();
    assert!(machine.alloc::<u64>(usize::MAX).is_err());
    machine.set_memory_limit(1 << 20);
    let data = machine.alloc::<u8>(600_000).unwrap();
    assert!(machine.alloc::<u8>(600_000).is_err());
    let module = Module::parse(".global .b8 huge[4000000000]; .entry k() {}").unwrap();
    assert!(matches!(
        machine.launch(&module.kernels()[0], Launch::new(1, 1), &[]),
        Err(Error::Memory(_))
    ));
    let module = Module::parse(&snippet("st.global.b32 [%rd0], 1;")).unwrap();
    let launched =
        machine.launch(&module.kernels()[0], Launch::new(1, 1).checks(Checks::ALL), &[data.into()]);
    assert_eq!(launched.unwrap_err().fault().unwrap().kind, FaultKind::Limit);
    machine.free(data).unwrap();
    assert!(machine.alloc::<u8>(600_000).is_ok());
}

#[test]
fn the_lowest_faulty_block_is_reported_however_many_run_at_once() {
    let (module, mut machine) = (fixture("basic"), Machine::new());
    let [a, sum] = [0; 2].map(|_| machine.upload(&[0f32; 50_000]).unwrap());
    for workers in [1, 2, 8] {
        let launch = Launch::new(2000, 64).workers(workers);
        let error = machine
            .launch(
                module.kernel("add_unguarded").unwrap(),
                launch,
                &[a.into(), a.into(), sum.into()],
            )
            .unwrap_err();
        let site = &error.fault().unwrap().site;
        assert_eq!(site.block[0] * 64 + site.thread[0], 50_000);
    }
}

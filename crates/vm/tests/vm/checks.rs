//! Each check trips on a faulty kernel, and not on its correct twin.

use faltung_vm::{Checks, Error, Fault, FaultKind, Launch, Machine};

use crate::{fixture, fixture_text, run_on, snippet};

fn launch(name: &str, faulty: bool, checks: Checks) -> Result<Vec<i32>, Error> {
    let mut machine = Machine::new();
    let data = machine.upload(&Vec::from_iter((0..128).map(|i| 2 * i)))?;
    let spare = machine.alloc::<i32>(128)?;
    let launch = Launch::new(2, 64).checks(checks).steps(1 << 18);
    machine.launch(
        fixture("faults").kernel(name)?,
        launch,
        &[data.into(), spare.into(), i32::from(faulty).into()],
    )?;
    machine.download(spare)
}

fn fault(name: &str, checks: Checks) -> Fault {
    launch(name, true, checks).expect_err(name).fault().expect(name).clone()
}

#[test]
fn every_kernel_has_its_fault_and_no_other() {
    let (always, none) = (Checks::NONE, Checks::NONE);
    let races = Checks { races: true, ..none };
    let uninitialised = Checks { uninitialised: true, ..none };
    let copies = Checks { async_copies: true, ..none };
    let cases = [
        ("global_overrun", FaultKind::OutOfBounds, always),
        ("global_underrun", FaultKind::OutOfBounds, always),
        ("shared_overrun", FaultKind::OutOfBounds, always),
        ("misaligned", FaultKind::Misaligned, always),
        ("constant_store", FaultKind::ReadOnly, always),
        ("heap_overrun", FaultKind::OutOfBounds, always),
        ("heap_use_after_free", FaultKind::Freed, always),
        ("double_free", FaultKind::Freed, always),
        ("barrier_deadlock", FaultKind::Deadlock, always),
        ("warp_deadlock", FaultKind::Deadlock, always),
        ("endless", FaultKind::StepBudget, always),
        ("runaway_recursion", FaultKind::Limit, always),
        ("read_after_write", FaultKind::Race, races),
        ("write_after_reads", FaultKind::Race, races),
        ("within_a_warp", FaultKind::Race, races),
        ("beyond_the_mask", FaultKind::Race, races),
        ("between_blocks", FaultKind::Race, races),
        ("neighbouring_bytes", FaultKind::Race, races),
        ("plain_counter", FaultKind::Race, races),
        ("swap_loop", FaultKind::Race, races),
        ("missing_fence", FaultKind::Race, races),
        ("late_producer", FaultKind::Race, races),
        ("early_arrival", FaultKind::Race, races),
        ("wait_without_barrier", FaultKind::Race, races),
        ("unwritten_shared", FaultKind::Uninitialised, uninitialised),
        ("unwritten_global", FaultKind::Uninitialised, uninitialised),
        ("early_read", FaultKind::UnfinishedCopy, copies),
    ];
    assert_eq!(cases.len(), fixture("faults").kernels().len());
    for (name, kind, needed) in cases {
        for checks in [needed, Checks::ALL] {
            launch(name, false, checks).unwrap_or_else(|error| panic!("{error}"));
            assert_eq!(fault(name, checks).kind, kind, "{}", fault(name, checks));
        }
        assert_eq!(launch(name, true, none).is_err(), needed == always, "{name}");
    }
}

#[test]
fn a_report_names_the_line_the_thread_and_the_place() {
    let Fault { site, place, .. } = fault("global_overrun", Checks::NONE);
    assert_eq!((site.block, site.thread), ([1, 0, 0], [63, 0, 0]));
    assert!(site.text.starts_with("st.global.u32 ["));
    assert!(
        fixture_text("faults")
            .lines()
            .nth(site.line as usize - 1)
            .unwrap()
            .contains(&site.text[14..])
    );
    assert_eq!(
        place.unwrap().to_string(),
        "offset 512 of allocation 1 (argument 1), which has 512 bytes"
    );
    assert_eq!(fault("global_underrun", Checks::NONE).place.unwrap().offset, -4);
    let shared = fault("shared_overrun", Checks::NONE).place.unwrap();
    assert!(shared.allocation.contains("first") && shared.offset == 256, "{shared}");
    assert_eq!(fault("unwritten_global", Checks::ALL).place.unwrap().offset, 2);
}

#[test]
fn a_race_names_both_threads() {
    let race = fault("between_blocks", Checks::ALL);
    let other = race.other.unwrap();
    assert_eq!((race.site.block[0], other.block[0], race.site.thread), (1, 0, other.thread));
    let race = fault("write_after_reads", Checks::ALL);
    let other = race.other.unwrap();
    assert!(race.site.text.starts_with("st.shared") && other.text.starts_with("ld.shared"));
    assert!(race.site.thread[0] == 63 && other.thread[0] != 63);
}

#[test]
fn a_missing_wait_shows_in_the_results_even_unchecked() {
    assert_eq!(launch("early_read", false, Checks::NONE).unwrap()[..3], [0, 2, 4]);
    assert_eq!(launch("early_read", true, Checks::NONE).unwrap()[..3], [-1; 3]);
}

#[test]
fn threads_may_store_the_same_value() {
    let store = |value| {
        run_on(
            &snippet(&format!(".shared .b32 word; st.shared.b32 [word], {value};")),
            &[0; 300],
            Checks::ALL,
        )
    };
    assert!(store("7").is_ok());
    assert_eq!(store("%r0").unwrap_err().fault().unwrap().kind, FaultKind::Race);
}

#[test]
fn a_short_copy_reads_only_its_bytes_and_fills_the_rest_with_zeros() {
    let body = ".shared .align 4 .b8 tile[20]; mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, 4, %r1;
        sub.u32 %r2, 4, %r0; setp.eq.u32 %p0, %r2, 0; selp.b64 %rd1, 0, %rd0, %p0;
        cp.async.ca.shared.global [%r1], [%rd1], 4, %r2; cp.async.wait_all;
        ld.shared.b32 %r3, [%r1]; st.global.b32 [%rd0], %r3;";
    assert_eq!(
        run_on(&snippet(body), &[0x44332211; 5], Checks::ALL).unwrap(),
        [0x44332211, 0x332211, 0x2211, 0x11, 0]
    );
}

#[test]
fn what_is_written_stays_initialised_from_launch_to_launch() {
    let (module, mut machine) = (fixture("basic"), Machine::new());
    let [a, b, c] = [0; 3].map(|_| machine.alloc::<f32>(100).unwrap());
    machine.write(a, &[1f32; 90]).unwrap();
    let mut twice =
        |from: faltung_vm::Buffer<f32>, to: faltung_vm::Buffer<f32>, count: u64, checks| {
            let launch = Launch::new(4, 32).checks(checks);
            let launched = machine.launch(
                module.kernel("twice").unwrap(),
                launch,
                &[from.into(), to.into(), count.into()],
            );
            launched.err().map(|error| error.fault().unwrap().place.as_ref().unwrap().offset)
        };
    assert_eq!(twice(a, b, 50, Checks::ALL), None);
    assert_eq!(twice(b, a, 51, Checks::ALL), Some(200));
    assert_eq!(twice(a, c, 90, Checks::NONE), None);
    assert_eq!(twice(c, b, 90, Checks::ALL), None);
    assert_eq!(twice(a, c, 91, Checks::ALL), Some(360));
}

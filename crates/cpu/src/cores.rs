//! Keeps helpers off their caller's core. In a virtual machine, Linux takes a halted core for a busy one, wakes a
//! helper beside its caller, and leaves it there for dozens of milliseconds.

/// The core that this thread runs on.
pub(crate) fn current() -> Option<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes nothing and touches no memory.
    return unsafe { libc::sched_getcpu() }.try_into().ok();
    #[cfg(not(target_os = "linux"))]
    None
}

/// Moves this thread to another of its cores, if it is on `core` and has another. It is not pinned there.
pub(crate) fn leave(core: usize) {
    if current() != Some(core) {
        return;
    }
    #[cfg(target_os = "linux")]
    // SAFETY: a set is plain bits, and each call is given its size. A call that fails changes nothing.
    unsafe {
        let (mut allowed, size) = (std::mem::zeroed(), size_of::<libc::cpu_set_t>());
        if core < 8 * size && libc::sched_getaffinity(0, size, &raw mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            if libc::sched_setaffinity(0, size, &raw const others) == 0 {
                libc::sched_setaffinity(0, size, &raw const allowed);
            }
        }
    }
}

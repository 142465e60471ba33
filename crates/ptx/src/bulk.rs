//! Copies that one thread starts for a whole block, on `sm_90a`, and the 8-byte *signals* that tell when they are done.

use crate::instruction::Operand;
use crate::{Global, Ptr, Shared, Type, Val};

impl<'k> Ptr<'k, Shared> {
    fn make_barrier(self, count: usize) {
        let operands = vec![self.operand(), self.builder.constant(count as u32).atom.into()];
        self.builder.emit(&["mbarrier", "init", "shared"], &[Type::B64], operands);
    }

    /// Sets up a signal here. Other threads may use it after a barrier.
    pub fn make_signal(self) {
        let k = self.builder;
        self.make_barrier(1);
        k.emit(&["fence", "proxy", "async"], &[], Vec::new());
    }

    /// Starts copying a multiple of 16 bytes here.
    pub fn copy_in_bulk(self, source: Ptr<'k, Global>, bytes: usize, signal: Self) {
        let (k, bytes) = (self.builder, Operand::from(self.builder.constant(bytes as u32).atom));
        let operands = vec![k.register::<u64>().atom.into(), signal.operand(), bytes.clone()];
        k.emit(&["mbarrier", "arrive", "expect_tx", "shared"], &[Type::B64], operands);
        let words =
            ["cp", "async", "bulk", "shared::cluster", "global", "mbarrier::complete_tx::bytes"];
        k.emit(&words, &[], vec![self.operand(), source.operand(), bytes, signal.operand()]);
    }

    /// Waits for the latest copy with the signal here. `parity` is 0 for its first copy, and then alternates.
    pub fn wait_for_signal(self, parity: Val<'k, i32>) {
        let k = self.builder;
        k.do_while(|| {
            let done = k.register::<bool>();
            let operands = vec![done.atom.into(), self.operand(), parity.atom.into()];
            k.emit(&["mbarrier", "try_wait", "parity", "shared"], &[Type::B64], operands);
            !done
        });
    }

    /// Sets up a meeting of `count` threads in the 16 bytes here. They may use it after a barrier.
    pub fn make_meeting(self, count: usize) {
        self.make_barrier(count);
        self.offset(8).store(self.builder.constant(0));
    }

    /// Comes to the meeting here. The last of its `count` threads runs `body`, and sees all that the others did before
    /// they came. `parity` is 0 the first time, and then alternates.
    pub fn when_last(self, count: usize, parity: Val<'k, i32>, body: impl FnOnce()) {
        // The barrier does the ordering, as an atomic that did would wait for all the warp's loads.
        let (k, last) = (self.builder, count as u32 - 1);
        let operands = vec![k.register::<u64>().atom.into(), self.operand()];
        k.emit(&["mbarrier", "arrive", "shared"], &[Type::B64], operands);
        let (earlier, word) = (k.register::<u32>(), self.offset(8).operand());
        let operands = vec![earlier.atom.into(), word, k.constant(last).atom.into()];
        k.emit(&["atom", "shared", "inc"], &[Type::U32], operands);
        k.when(earlier.eq(last), || {
            self.wait_for_signal(parity);
            body();
        });
    }
}

impl<'k> Ptr<'k, Global> {
    /// Starts bringing a multiple of 16 bytes into the second-level cache. All multiprocessors share that cache, so
    /// what is written afterwards is still seen.
    pub fn prefetch(self, bytes: Val<'k, i32>) {
        let words = ["cp", "async", "bulk", "prefetch", "L2", "global"];
        self.builder.emit(&words, &[], vec![self.operand(), bytes.atom.into()]);
    }
}

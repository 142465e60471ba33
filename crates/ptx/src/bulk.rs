//! Copies that one thread starts for a whole block, on `sm_90a`, and the 8-byte *signals* that tell when they are done.

use crate::instruction::Operand;
use crate::{Global, Ptr, Shared, Type, Val};

impl<'k> Ptr<'k, Shared> {
    /// Sets up a signal here. Other threads may use it after a barrier.
    pub fn make_signal(self) {
        let k = self.builder;
        k.emit(
            &["mbarrier", "init", "shared"],
            &[Type::B64],
            vec![self.operand(), k.constant(1).atom.into()],
        );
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

    /// Counts an arrival in the word here, and tells whether it is the last of `count`, which sees all that the others
    /// did before theirs. The count then starts again.
    pub fn arrives_last(self, count: usize) -> Val<'k, bool> {
        let (k, last) = (self.builder, count as u32 - 1);
        let earlier = k.register::<u32>();
        let operands = vec![earlier.atom.into(), self.operand(), k.constant(last).atom.into()];
        k.emit(&["atom", "acq_rel", "cta", "shared", "inc"], &[Type::U32], operands);
        earlier.eq(last)
    }
}

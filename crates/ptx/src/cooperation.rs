//! How threads wait for each other and combine their values.

use crate::{Arch, Builder, Global, IntoVal, Number, Ptr, Space, Type, Val};

impl Builder {
    /// Waits for the whole block, and orders its memory accesses.
    pub fn barrier(&self) {
        self.emit(&["bar", "sync"], &[], vec![self.constant(0).atom.into()]);
    }

    /// The same for so many `threads`, in whole warps, that give the same `name` from 1 to 15.
    pub fn team_barrier(&self, name: Val<'_, i32>, threads: usize) {
        self.emit(
            &["bar", "sync"],
            &[],
            vec![name.atom.into(), self.constant(threads as u32).atom.into()],
        );
    }

    /// A [`barrier`](Self::barrier) that also counts the threads in which `condition` holds.
    pub fn count(&self, condition: Val<'_, bool>) -> Val<'_, i32> {
        self.compute(
            &["bar", "red", "popc"],
            &[Type::U32],
            &[self.constant(0).atom, condition.atom],
        )
    }

    /// Waits for the whole warp, and orders its shared memory accesses.
    pub fn warp_barrier(&self) {
        self.emit(&["bar", "warp", "sync"], &[], vec![self.constant(u32::MAX).atom.into()]);
    }

    /// From `sm_90a` on, a kernel may start while the one before it runs. Every thread calls this before it touches
    /// what that one may use. It then lets the next kernel start; any sooner, and all but the lightest blocks crowd
    /// each other.
    pub fn take_turn(&self) {
        if self.arch() >= Arch::Sm90a {
            self.emit(&["griddepcontrol", "wait"], &[], Vec::new());
        }
        self.let_next_start();
    }

    /// Lets the next kernel start, once every block has said so or ended.
    pub fn let_next_start(&self) {
        if self.arch() >= Arch::Sm90a {
            self.emit(&["griddepcontrol", "launch_dependents"], &[], Vec::new());
        }
    }

    /// Waits for this thread's [`copy_from`](Ptr::copy_from)s. Other threads see them after a barrier.
    pub fn wait_for_copies(&self) {
        if self.arch() >= Arch::Sm80 {
            self.emit(&["cp", "async", "wait_all"], &[], Vec::new());
        }
    }

    /// From `sm_80` on: ends a batch of this thread's copies.
    pub fn end_batch(&self) {
        self.emit(&["cp", "async", "commit_group"], &[], Vec::new());
    }

    /// Waits until only the latest `pending` batches can be unfinished.
    pub fn wait_for_batches(&self, pending: usize) {
        self.emit(
            &["cp", "async", "wait_group"],
            &[],
            vec![self.constant(pending as u32).atom.into()],
        );
    }
}

impl Val<'_, u32> {
    /// The largest value in the warp, all of which calls this.
    pub fn warp_max(self) -> Self {
        let k = self.builder;
        let constant = |value: u32| k.constant(value).atom;
        if k.arch() >= Arch::Sm80 {
            return k.compute(
                &["redux", "sync", "max"],
                &[Type::U32],
                &[self.in_register().atom, constant(u32::MAX)],
            );
        }
        [16, 8, 4, 2, 1].into_iter().fold(self.in_register(), |own, distance| {
            let operands = [own.atom, constant(distance), constant(31), constant(u32::MAX)];
            own.max(k.compute::<u32>(&["shfl", "sync", "bfly"], &[Type::B32], &operands))
        })
    }
}

impl<T: Number> Val<'_, T> {
    /// A value that the whole warp has, kept in a register. The assembler would otherwise read a parameter again wherever
    /// it is used, which is slow while the next kernel starts.
    pub fn held(self) -> Self {
        Self::from_words(&self.to_words().into_iter().map(Val::warp_max).collect::<Vec<_>>())
    }
}

impl<'k, S: Space> Ptr<'k, S> {
    /// Atomically raises the word here to at least `value`.
    pub fn raise_to(self, value: Val<'k, u32>) {
        self.builder.emit(
            &["red", S::NAME, "max"],
            &[Type::U32],
            vec![self.operand(), value.atom.into()],
        );
    }
}

impl<'k> Ptr<'k, Global> {
    /// Atomically adds one to the word here and returns what it was. It orders nothing.
    pub fn draw_number(self) -> Val<'k, i32> {
        let (k, old) = (self.builder, self.builder.register());
        k.emit(
            &["atom", "global", "add"],
            &[Type::S32],
            vec![old.atom.into(), self.operand(), k.constant(1).atom.into()],
        );
        old
    }

    /// Atomically adds to the word here, once all that this thread has seen is visible to the whole GPU.
    pub fn add_release(self, amount: impl IntoVal<'k, i32>) {
        let operands = vec![self.operand(), amount.into_val(self.builder).atom.into()];
        self.builder.emit(&["red", "release", "gpu", "global", "add"], &[Type::S32], operands);
    }

    /// Reads a word that others [`add_release`](Self::add_release) to, and sees what they had seen.
    pub fn load_acquire(self) -> Val<'k, i32> {
        let value = self.builder.register();
        self.builder.emit(
            &["ld", "acquire", "gpu", "global"],
            &[Type::S32],
            vec![value.atom.into(), self.operand()],
        );
        value
    }
}

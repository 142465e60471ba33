//! The shape, options and arguments of a launch.

use bytemuck::NoUninit;

use crate::limits;
use crate::machine::Buffer;

/// The extents of a grid or a block, x first. Made from a number, or a tuple or array of up to three.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dim3(pub [u32; 3]);

impl Dim3 {
    pub(crate) fn count(self) -> u64 {
        self.0.iter().fold(1u64, |product, &extent| product.saturating_mul(extent.into()))
    }

    /// The coordinates of a linear index.
    pub(crate) fn position(self, index: u64) -> [u32; 3] {
        let [x, y, _] = self.0.map(u64::from);
        [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
    }
}

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<(u32, u32)> for Dim3 {
    fn from((x, y): (u32, u32)) -> Self {
        Self([x, y, 1])
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    fn from(extents: (u32, u32, u32)) -> Self {
        Self(extents.into())
    }
}

impl From<[u32; 3]> for Dim3 {
    fn from(extents: [u32; 3]) -> Self {
        Self(extents)
    }
}

/// The optional checks. With any of them on, blocks run one at a time, in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checks {
    /// Data races in shared and global memory.
    pub races: bool,
    /// Loads of shared or global bytes that were never written, whether or not the value is used.
    pub uninitialised: bool,
    /// Accesses to the destination of a `cp.async` before its wait.
    pub async_copies: bool,
}

impl Checks {
    /// Only the checks that are always on.
    pub const NONE: Self = Self::every(false);
    /// Every check.
    pub const ALL: Self = Self::every(true);

    /// [`Checks::ALL`] or [`Checks::NONE`].
    pub const fn every(on: bool) -> Self {
        Self { races: on, uninitialised: on, async_copies: on }
    }
}

/// How to run a kernel.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Launch {
    pub(crate) grid: Dim3,
    pub(crate) block: Dim3,
    pub(crate) shared_bytes: u32,
    pub(crate) checks: Checks,
    pub(crate) steps: u64,
    pub(crate) workers: Option<usize>,
}

impl Launch {
    /// A launch with no dynamic shared memory and no optional checks.
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        let (grid, block) = (grid.into(), block.into());
        Self {
            grid,
            block,
            shared_bytes: 0,
            checks: Checks::NONE,
            steps: limits::DEFAULT_STEPS,
            workers: None,
        }
    }

    /// Sets the size of each block's dynamic shared memory.
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Chooses the optional checks.
    pub fn checks(self, checks: Checks) -> Self {
        Self { checks, ..self }
    }

    /// Sets the budget that ends an endless loop. A step is one operation by up to 256 converged threads.
    pub fn steps(self, steps: u64) -> Self {
        Self { steps, ..self }
    }

    /// Limits the host threads that run blocks. The default is one for each core.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }
}

/// The little-endian bytes of one kernel parameter. Made from a [`Buffer`], a number or raw bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Argument(pub Vec<u8>);

impl Argument {
    /// A `#[repr(C)]` struct or an array, passed by value.
    pub fn by_value<T: NoUninit>(value: &T) -> Self {
        bytemuck::bytes_of(value).into()
    }
}

impl From<&[u8]> for Argument {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl<T> From<Buffer<T>> for Argument {
    fn from(buffer: Buffer<T>) -> Self {
        buffer.address().into()
    }
}

macro_rules! number_arguments {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Argument {
            fn from(value: $ty) -> Self {
                Self(value.to_le_bytes().into())
            }
        }
    )*};
}
number_arguments!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

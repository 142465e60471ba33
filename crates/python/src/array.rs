//! Arrays of any number of dimensions, wherever their memory is.

use faltung::DType;
use faltung_core::strided;
use smallvec::SmallVec;

use crate::error::{Result, invalid};

/// One value for each dimension.
pub type Dims<T> = SmallVec<[T; 4]>;

/// Where the elements of an array lie. It owns nothing.
#[derive(PartialEq)]
pub struct Array {
    pub address: u64,
    pub dtype: DType,
    pub shape: Dims<usize>,
    /// In elements.
    pub strides: Dims<isize>,
}

impl Array {
    pub fn len(&self) -> usize {
        self.shape.iter().copied().fold(1, usize::saturating_mul)
    }

    /// All but the address.
    pub fn form(&self) -> Self {
        let (shape, strides) = (Dims::from_slice(&self.shape), Dims::from_slice(&self.strides));
        Self { address: 0, dtype: self.dtype, shape, strides }
    }

    /// Whether all but the addresses are the same.
    pub fn has_form(&self, other: &Self) -> bool {
        // Calls of `memcmp` would take longer.
        self.dtype == other.dtype
            && self.shape.iter().eq(&other.shape)
            && self.strides.iter().eq(&other.strides)
    }

    /// The dimensions as they lie in memory, outermost first. Those whose strides say nothing stay in place.
    pub fn order(&self) -> Dims<usize> {
        let mut order = Dims::from_elem(0, self.shape.len());
        strided::memory_order(&self.shape, &self.strides, &mut order);
        order
    }

    /// Whether the elements follow each other without gaps, the last dimension's first.
    pub fn is_contiguous(&self) -> bool {
        let mut steps = self.shape.iter().zip(&self.strides).rev().filter(|&(&side, _)| side > 1);
        let packed = |len: usize, (&side, &stride): (&usize, &isize)| {
            (stride == len as isize).then(|| len.saturating_mul(side))
        };
        self.len() == 0 || steps.try_fold(1, packed).is_some()
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let addresses = |array: &Self| {
            strided::addresses(array.address, array.dtype.size(), &array.shape, &array.strides)
        };
        strided::overlap(addresses(self), addresses(other))
    }

    /// Fails unless this array can take a result of the given shape.
    pub fn require_output(&self, shape: &[usize]) -> Result<()> {
        if *self.shape != *shape {
            return invalid(format!(
                "out has shape {:?}, but the result has {shape:?}",
                self.shape
            ));
        }
        if !strided::has_distinct_elements(shape, &self.strides) {
            return invalid("out overlaps itself: some of its elements share memory");
        }
        Ok(())
    }
}

/// The strides of a contiguous array whose dimensions lie in the given order, in units of `step` an element.
pub fn contiguous_strides(
    shape: &[usize],
    outermost_first: impl DoubleEndedIterator<Item = usize>,
    mut step: usize,
) -> Result<Dims<isize>> {
    let mut strides = Dims::from_elem(0, shape.len());
    for axis in outermost_first.rev() {
        strides[axis] = step as isize;
        step = step.saturating_mul(shape[axis].max(1));
        if step > isize::MAX as usize {
            return invalid(format!("the size of an array of shape {shape:?} overflows"));
        }
    }
    Ok(strides)
}

/// The element type that NumPy's letter for a kind of number and a size in bytes stand for.
pub fn element_type(kind: u8, size: usize) -> Option<DType> {
    Some(match (kind, size) {
        (b'u', 1) => DType::U8,
        (b'i', 1) => DType::I8,
        (b'u', 2) => DType::U16,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        _ => return None,
    })
}

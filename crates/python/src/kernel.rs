//! Kernels from Python values.

use std::marker::PhantomData;

use faltung::{Element, Error, Filter, Shape, with_element};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::{Result, guard, invalid};
use crate::host::describe;
use crate::options::{count, pair, real};
use crate::plans::recent_kernel;

/// Real weights, and whether they are correlated or convolved.
#[pyclass(frozen, module = "faltung._native")]
pub struct Kernel {
    /// With every option at its default.
    pub filter: Filter,
    /// Height plus width: a rough measure of the work for each output.
    pub span: usize,
}

impl Kernel {
    fn new(kernel: faltung::Kernel, flip: bool) -> Self {
        let span = kernel.rows() + kernel.columns();
        let filter = if flip { Filter::convolve(kernel) } else { Filter::correlate(kernel) };
        Self { filter, span }
    }
}

#[pymethods]
impl Kernel {
    /// `None` if the weights need converting first.
    #[staticmethod]
    fn dense(weights: &Bound<'_, PyAny>, flip: bool) -> PyResult<Option<Self>> {
        guard(|| {
            let Some(table) = Table::new("the kernel", weights, 2)? else { return Ok(None) };
            // Copying and checking a large kernel would take longer than a GPU takes to apply it.
            let kernel = match recent_kernel(weights.py(), |kernel| table.holds(kernel)) {
                Some(kernel) => kernel,
                None => {
                    faltung::Kernel::dense(table.shape.height, table.shape.width, &table.to_vec()?)?
                }
            };
            Ok(Some(Self::new(kernel, flip)))
        })
    }

    /// `None` if the weights need converting first.
    #[staticmethod]
    fn separable(column: &Bound<'_, PyAny>, row: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        guard(|| {
            let factors = Table::new("column", column, 1)?.zip(Table::new("row", row, 1)?);
            let Some((column, row)) = factors else { return Ok(None) };
            Ok(Some(Self::new(
                faltung::Kernel::separable(&column.to_vec()?, &row.to_vec()?)?,
                false,
            )))
        })
    }

    #[staticmethod]
    fn gaussian(sigma: &Bound<'_, PyAny>, radius: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        guard(|| {
            let sigma = pair("sigma", sigma, real)?;
            let kernel = match radius {
                None => faltung::Kernel::gaussian(sigma),
                Some(radius) => {
                    faltung::Kernel::gaussian_with_radius(sigma, pair("radius", radius, count)?)
                }
            };
            Ok(Self::new(kernel?, false))
        })
    }

    #[staticmethod]
    fn unsharp(sigma: &Bound<'_, PyAny>, amount: &Bound<'_, PyAny>) -> PyResult<Self> {
        guard(|| {
            let (sigma, amount) = (pair("sigma", sigma, real)?, real("amount", amount)?);
            Ok(Self::new(faltung::Kernel::unsharp(sigma, amount)?, false))
        })
    }

    #[staticmethod]
    fn sobel(direction: &str) -> PyResult<Self> {
        guard(|| Ok(Self::new(faltung::Kernel::sobel(direction.parse()?), false)))
    }

    #[staticmethod]
    fn laplace() -> Self {
        Self::new(faltung::Kernel::laplace(), false)
    }

    #[staticmethod]
    fn laplacian_of_gaussian(sigma: &Bound<'_, PyAny>) -> PyResult<Self> {
        guard(|| {
            let kernel = faltung::Kernel::laplacian_of_gaussian(pair("sigma", sigma, real)?)?;
            Ok(Self::new(kernel, false))
        })
    }

    #[staticmethod]
    fn disk(radius: &Bound<'_, PyAny>) -> PyResult<Self> {
        guard(|| Ok(Self::new(faltung::Kernel::disk(real("radius", radius)?)?, false)))
    }

    #[staticmethod]
    fn box_mean(size: &Bound<'_, PyAny>) -> PyResult<Self> {
        guard(|| Ok(Self::new(faltung::Kernel::box_mean(pair("size", size, count)?)?, false)))
    }

    /// The inverse of `__reduce__`. The weights are a table, two factors, or the one that all taps share.
    #[staticmethod]
    fn _restore(
        size: (usize, usize),
        weights: Vec<Vec<f64>>,
        dense: bool,
        flip: bool,
    ) -> PyResult<Self> {
        guard(|| {
            let kernel = match (&*weights, dense) {
                ([table], true) => faltung::Kernel::dense(size.0, size.1, table),
                ([column, row], false) => faltung::Kernel::separable(column, row),
                ([weight], false) if weight.len() == 1 => faltung::Kernel::uniform(size, weight[0]),
                _ => return invalid("that is no pickled kernel"),
            };
            Ok(Self::new(kernel?, flip))
        })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, Pickled)> {
        let (filter, kernel) = (&this.get().filter, this.get().filter.kernel());
        let weights = match (kernel.table(), kernel.factors()) {
            (Some(table), _) => vec![table.to_vec()],
            (_, Some((column, row))) => vec![column.to_vec(), row.to_vec()],
            _ => vec![kernel.weights().take(1).collect()],
        };
        let size = (kernel.rows(), kernel.columns());
        let arguments = (size, weights, kernel.table().is_some(), filter.convolves());
        Ok((this.get_type().getattr("_restore")?, arguments))
    }
}

/// The arguments of `Kernel::_restore`.
type Pickled = ((usize, usize), Vec<Vec<f64>>, bool, bool);

/// The taps whose correlation with a line gives a derivative of its Gaussian blur.
#[pyfunction]
pub fn gaussian_taps<'py>(
    sigma: f64,
    order: &Bound<'py, PyAny>,
    radius: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    guard(|| {
        let (py, order, radius) = (order.py(), count("order", order)?, count("radius", radius)?);
        let kernel = faltung::Kernel::gaussian_derivative((0.0, sigma), (0, order), (0, radius))?;
        Ok(PyArray1::from_iter(py, kernel.weights()))
    })
}

/// Weights in an array that the engine can read.
struct Table<'a> {
    array: Array,
    shape: Shape,
    /// From one row to the next, and from one column.
    steps: (isize, isize),
    owner: PhantomData<&'a ()>,
}

impl<'a> Table<'a> {
    fn new(name: &str, weights: &'a Bound<'_, PyAny>, rank: usize) -> Result<Option<Self>> {
        let Some(array) = describe(weights) else { return Ok(None) };
        let (shape, steps) = match (&*array.shape, &*array.strides) {
            (&[rows, columns], &[row, column]) if rank == 2 => {
                (Shape::new(rows, columns), (row, column))
            }
            (&[columns], &[column]) if rank == 1 => (Shape::new(1, columns), (0, column)),
            (shape, _) => {
                return invalid(format!("{name} must be {rank}-D, but has shape {shape:?}"));
            }
        };
        Ok(Some(Self { array, shape, steps, owner: PhantomData }))
    }

    /// A row of an array of `T`, given the step between its columns so that a constant can stand for it.
    fn row<T: Element>(&self, row: usize, step: isize) -> impl Iterator<Item = f64> {
        let (first, start) = (self.array.address as *const T, row as isize * self.steps.0);
        // SAFETY: the index is inside the array, which is aligned and which its owner keeps alive.
        (0..self.shape.width as isize)
            .map(move |j| unsafe { first.offset(start + j * step).read().to_f64() })
    }

    fn to_vec(&self) -> Result<Vec<f64>> {
        let (shape, mut values) = (self.shape, Vec::new());
        (values.try_reserve_exact(shape.len()))
            .map_err(|_| Error::OutOfMemory(format!("a {shape} kernel does not fit")))?;
        for i in (0..shape.height).take(shape.len()) {
            with_element!(self.array.dtype, T => values.extend(self.row::<T>(i, self.steps.1)));
        }
        Ok(values)
    }

    fn holds(&self, kernel: &faltung::Kernel) -> bool {
        let Some(table) =
            kernel.table().filter(|_| Shape::new(kernel.rows(), kernel.columns()) == self.shape)
        else {
            return false;
        };
        table.chunks(self.shape.width).enumerate().all(|(i, known)| {
            // Without an early exit, a row is compared in vectors.
            let differences = |bits, (a, b): (f64, &f64)| bits | (a.to_bits() ^ b.to_bits());
            with_element!(self.array.dtype, T => match self.steps.1 {
                1 => self.row::<T>(i, 1).zip(known).fold(0, differences) == 0,
                step => self.row::<T>(i, step).zip(known).fold(0, differences) == 0,
            })
        })
    }
}

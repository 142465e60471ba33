//! Kernels from Python values.

use faltung::{Element, Error, Filter, Shape, with_element};
use pyo3::prelude::*;

use crate::error::{Result, guard, invalid};
use crate::host::describe;
use crate::options::{count, pair, real};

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
            let Some((shape, weights)) = read("the kernel", weights, 2)? else { return Ok(None) };
            Ok(Some(Self::new(faltung::Kernel::dense(shape.height, shape.width, &weights)?, flip)))
        })
    }

    /// `None` if the weights need converting first.
    #[staticmethod]
    fn separable(column: &Bound<'_, PyAny>, row: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        guard(|| {
            let factors = read("column", column, 1)?.zip(read("row", row, 1)?);
            let Some(((_, column), (_, row))) = factors else { return Ok(None) };
            Ok(Some(Self::new(faltung::Kernel::separable(&column, &row)?, false)))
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
    fn box_mean(size: &Bound<'_, PyAny>) -> PyResult<Self> {
        guard(|| Ok(Self::new(faltung::Kernel::box_mean(pair("size", size, count)?)?, false)))
    }
}

/// The weights row by row, if they are in an array that the engine can read.
fn read(name: &str, weights: &Bound<'_, PyAny>, rank: usize) -> Result<Option<(Shape, Vec<f64>)>> {
    let Some(array) = describe(weights) else { return Ok(None) };
    let (shape, row, column) = match (&*array.shape, &*array.strides) {
        (&[rows, columns], &[row, column]) if rank == 2 => (Shape::new(rows, columns), row, column),
        (&[columns], &[column]) if rank == 1 => (Shape::new(1, columns), 0, column),
        (shape, _) => return invalid(format!("{name} must be {rank}-D, but has shape {shape:?}")),
    };
    let mut values = Vec::new();
    (values.try_reserve_exact(shape.len()))
        .map_err(|_| Error::OutOfMemory(format!("a {shape} kernel does not fit")))?;
    for i in (0..shape.height as isize).take(shape.len()) {
        with_element!(array.dtype, T => values.extend((0..shape.width as isize).map(|j| {
            // SAFETY: the index is inside the array, which is aligned and which `weights` keeps alive.
            unsafe { (array.address as *const T).offset(i * row + j * column).read().to_f64() }
        })));
    }
    Ok(Some((shape, values)))
}

//! What each part of a result reads, for arrays that come in chunks.

use faltung::{Error, Shape};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{guard, invalid};
use crate::kernel::Kernel;
use crate::options::Options;

/// The geometry of a filter along one axis of an array.
#[pyclass(frozen, module = "faltung._native")]
pub struct Axis {
    geometry: faltung::Axis,
    /// Which of the array's axes it is.
    #[pyo3(get)]
    index: usize,
}

#[pymethods]
impl Axis {
    /// The length of the result.
    #[getter]
    fn output(&self) -> usize {
        self.geometry.output
    }

    #[getter]
    fn stride(&self) -> usize {
        self.geometry.stride
    }

    /// What the outputs `start..stop` read: so many constants, the input at these indices, and so many constants.
    fn footprint<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        stop: usize,
    ) -> PyResult<(usize, Bound<'py, PyArray1<i64>>, usize)> {
        guard(|| {
            if start > stop || stop > self.geometry.output {
                return invalid(format!("there are no outputs {start}..{stop}"));
            }
            let (positions, fold) = (self.geometry.footprint(start..stop), self.geometry.fold());
            let (len, mut sources) = ((positions.end - positions.start) as usize, Vec::new());
            (sources.try_reserve_exact(len))
                .map_err(|_| Error::OutOfMemory(format!("a chunk and its halo are {len} long")))?;
            let all = positions.map(|position| fold.source(position));
            let before = all.clone().take_while(Option::is_none).count();
            sources.extend(all.flatten().map(|source| source as i64));
            let after = len - before - sources.len();
            Ok((before, sources.into_pyarray(py), after))
        })
    }
}

/// The two image axes of an input of this shape, rows first.
#[pyfunction]
pub fn image_axes(
    shape: Vec<usize>,
    kernel: &Kernel,
    options: &Bound<'_, PyDict>,
) -> PyResult<(Axis, Axis)> {
    guard(|| {
        let options = Options::new(kernel, options)?;
        let (indices, _) = options.resolve(&shape)?;
        let axes = options.filter.axes(Shape::new(shape[indices.y], shape[indices.x]))?;
        Ok((
            Axis { geometry: axes.y, index: indices.y },
            Axis { geometry: axes.x, index: indices.x },
        ))
    })
}

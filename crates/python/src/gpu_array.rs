//! The array that `imread` returns in GPU memory.

use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType, DLManagedTensor};
use dlpark::metadata::Dynamic;
use faltung::{DeviceImage, Engine, Image, Layout, Shape, with_element};
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDescr};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::{contiguous_strides, element_type};
use crate::error::{Result, guard, invalid};

/// An array in GPU memory, in C order.
///
/// The filters and `imwrite` take it. `numpy.asarray` copies it to the host, and `from_dlpack` of
/// PyTorch, CuPy or JAX shares its memory.
#[pyclass(frozen, module = "faltung")]
pub struct GpuArray {
    /// Holds the elements, in any shape. No call returns with work on them in flight.
    image: Arc<DeviceImage>,
    shape: Vec<usize>,
    ordinal: usize,
}

impl GpuArray {
    pub fn new(image: DeviceImage, shape: Vec<usize>, ordinal: usize) -> Self {
        Self { image: image.into(), shape, ordinal }
    }
}

/// A NumPy array that takes over the elements.
pub fn into_numpy<'py>(
    py: Python<'py>,
    image: Image,
    shape: &[usize],
) -> Result<Bound<'py, PyAny>> {
    Ok(with_element!(image.layout().dtype(), T => {
        PyArray1::from_vec(py, image.into_vec::<T>()?).reshape(shape)?.into_any()
    }))
}

#[pymethods]
impl GpuArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.shape.len()
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Bound<'py, PyArrayDescr> {
        with_element!(self.image.layout().dtype(), T => numpy::dtype::<T>(py))
    }

    #[getter]
    fn device(&self) -> String {
        format!("cuda:{}", self.ordinal)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (shape, dtype) = (self.shape(py)?, self.dtype(py));
        Ok(format!("GpuArray(shape={shape}, dtype={dtype}, device='{}')", self.device()))
    }

    /// Another array on this GPU, of unspecified contents.
    fn _empty(&self, shape: Vec<usize>, dtype: &Bound<'_, PyArrayDescr>) -> PyResult<Self> {
        guard(|| {
            let element = element_type(dtype.kind(), dtype.itemsize())
                .ok_or_else(|| PyTypeError::new_err(format!("a GpuArray cannot hold {dtype}")))?;
            let len = shape.iter().copied().fold(1, usize::saturating_mul);
            // The copy to the host goes row by row, so there are rows.
            let rows = shape.first().copied().unwrap_or(1);
            let flat = Layout::interleaved(element, Shape::new(rows, len / rows.max(1)))?;
            Ok(Self::new(Engine::cuda(self.ordinal)?.allocate(flat)?, shape, self.ordinal))
        })
    }

    /// NumPy converts the result to `dtype` itself.
    #[pyo3(signature = (dtype=None, copy=None))]
    #[expect(unused_variables)]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        guard(|| match copy {
            Some(false) => invalid("an array in GPU memory reaches NumPy only as a copy"),
            _ => into_numpy(py, py.detach(|| self.image.download())?, &self.shape),
        })
    }

    fn __dlpack_device__(&self) -> (u32, usize) {
        (DLDeviceType::CUDA.0, self.ordinal)
    }

    /// The contents are complete, so they are ready for any `stream`.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    #[expect(unused_variables)]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<Bound<'py, PyAny>>,
        dl_device: Option<(u32, usize)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        guard(|| {
            let refusal = |cause: String| PyBufferError::new_err(cause);
            if copy == Some(true) || dl_device.is_some_and(|to| to != self.__dlpack_device__()) {
                return Err(
                    refusal("a GpuArray is only shared: numpy.asarray copies it".into()).into()
                );
            }
            let strides = contiguous_strides(&self.shape, 0..self.shape.len(), 1)?;
            let sides = Dynamic::new(&self.shape[..], &strides[..]).prepare_as::<DLManagedTensor>();
            let mut tensor =
                sides.map_err(|error| refusal(error.to_string()))?.initialize(self.image.clone());
            tensor
                .set_data(self.image.address() as *mut _)
                .set_dtype(with_element!(self.image.layout().dtype(), T => DLDataType::of::<T>()))
                .set_device(DLDevice::cuda(self.ordinal as i32));
            // SAFETY: the tensor describes the image, and keeps it alive.
            Ok(unsafe { tensor.finish() }.into_pyobject(py)?)
        })
    }
}

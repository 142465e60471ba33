//! Arrays in GPU memory, seen through DLPack.

use dlpark::ffi::{DLDataTypeCode, DLDeviceType, DLManagedTensor};
use faltung::{Device, DeviceView, DeviceViewMut, with_element};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::array::{Array, Dims, contiguous_strides, element_type};
use crate::error::{Result, guard, invalid};
use crate::kernel::Kernel;
use crate::options::Options;
use crate::plans::{self, Prepared, Request};
use crate::walk::Walk;

/// An array in GPU memory, which another library owns.
#[pyclass(frozen, module = "faltung._native")]
pub struct CudaArray {
    pub array: Array,
    /// The name of the 16-bit float whose bits the array holds, if it does.
    half: Option<&'static str>,
    /// The GPU's ordinal.
    #[pyo3(get)]
    pub device: usize,
    /// It is never marked as used, so it gives the array back when it is dropped.
    _capsule: Py<PyCapsule>,
}

impl CudaArray {
    /// The GPU that both this input and `out` are on.
    pub fn shared_device(&self, out: &Self) -> Result<Device> {
        if self.device != out.device {
            return invalid(format!(
                "x is on cuda:{}, but out on cuda:{}",
                self.device, out.device
            ));
        }
        Ok(Device::Cuda(self.device))
    }
}

#[pymethods]
impl CudaArray {
    #[new]
    fn new(capsule: Bound<'_, PyCapsule>) -> PyResult<Self> {
        guard(|| {
            let managed = capsule.pointer_checked(Some(c"dltensor"))?.cast::<DLManagedTensor>();
            // SAFETY: by the DLPack protocol, a capsule of this name points to a live tensor.
            let tensor = unsafe { &managed.as_ref().dl_tensor };
            if ![DLDeviceType::CUDA, DLDeviceType::CUDAMANAGED].contains(&tensor.device.device_type)
            {
                return invalid("the array is not in the memory of an NVIDIA GPU");
            }
            let half = match (tensor.dtype.code, tensor.dtype.bits) {
                (DLDataTypeCode::FLOAT, 16) => Some("float16"),
                (DLDataTypeCode::BFLOAT, 16) => Some("bfloat16"),
                _ => None,
            };
            let kind = match tensor.dtype.code {
                _ if half.is_some() => b'u',
                DLDataTypeCode::INT => b'i',
                DLDataTypeCode::UINT => b'u',
                DLDataTypeCode::FLOAT => b'f',
                _ => b'?',
            };
            let dtype = element_type(kind, usize::from(tensor.dtype.bits / 8))
                .filter(|_| tensor.dtype.lanes == 1)
                .ok_or_else(|| PyTypeError::new_err("the GPU has no filters for this type"))?;
            let list = |values: *mut i64| {
                // SAFETY: the shape has one entry a dimension, and so have the strides unless null.
                (0..tensor.ndim as usize).map(move |axis| unsafe { values.add(axis).read() })
            };
            let shape: Dims<usize> = list(tensor.shape).map(|side| side as usize).collect();
            let strides = if tensor.strides.is_null() {
                contiguous_strides(&shape, 0..shape.len(), 1)?
            } else {
                // CuPy divides its byte strides as unsigned numbers, so a negative one arrives without its
                // top bits. Going through bytes restores them, and changes no valid stride.
                let size = dtype.size() as i64;
                list(tensor.strides).map(|step| (step.wrapping_mul(size) / size) as isize).collect()
            };
            let address = tensor.data as u64 + tensor.byte_offset;
            if !address.is_multiple_of(dtype.size() as u64) {
                return invalid("the array is not aligned for its type: pass a copy");
            }
            let array = Array { address, dtype, shape, strides };
            Ok(Self {
                array,
                half,
                device: tensor.device.device_id as usize,
                _capsule: capsule.unbind(),
            })
        })
    }

    /// As NumPy names it.
    #[getter]
    fn dtype(&self, py: Python<'_>) -> String {
        let plain = || with_element!(self.array.dtype, T => numpy::dtype::<T>(py)).to_string();
        self.half.map_or_else(plain, str::to_owned)
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.array.shape.to_vec()
    }

    /// The dimensions as they lie in memory, outermost first.
    #[getter]
    fn order(&self) -> Vec<usize> {
        self.array.order().into_vec()
    }

    #[getter]
    fn contiguous(&self) -> bool {
        self.array.is_contiguous()
    }
}

/// Queues a filter on `stream`, which is `capturing` if it records a graph, and waits for it if asked to.
/// Returns false, having queued nothing, if `x` overlaps `out` in a way that needs a copy of it.
#[pyfunction]
pub fn filter_cuda(
    x: &CudaArray,
    out: &CudaArray,
    kernel: &Kernel,
    options: &Bound<'_, PyDict>,
    stream: usize,
    capturing: bool,
    wait: bool,
) -> PyResult<bool> {
    guard(|| {
        let py = options.py();
        let mut options = Options::new(kernel, options)?;
        options.device = x.shared_device(out)?;
        let (axes, shape) = options.resolve(&x.array.shape)?;
        out.array.require_output(&shape)?;
        if out.array.len() == 0 {
            return Ok(true);
        }
        let walk = Walk::new(&x.array, &out.array, axes)?;
        let origins = [x.array.address, out.array.address];
        // The engine copes with an overlap within one run only.
        if walk.runs(origins).len() > 1 && x.array.may_overlap(&out.array) {
            return Ok(false);
        }
        let request = Request::new(&options, &x.array, &out.array, Some(stream));
        let engine = wait.then(|| request.engine()).transpose()?;
        let prepared = if capturing {
            plans::get_for_graph(py, request, walk)
        } else {
            plans::get(py, request, walk, false)
        }?;
        let Prepared { plan, walk, .. } = &*prepared;
        py.detach(|| {
            for [input, output] in walk.runs(origins) {
                // SAFETY: each run lies within its array, whose library keeps the memory valid for the work
                // that is queued on `stream`.
                let (input, output) = unsafe {
                    let output = DeviceViewMut::from_raw(output, walk.output);
                    (DeviceView::from_raw(input, walk.input), output)
                };
                plan.run_on_device(input, output)?;
            }
            engine.map_or(Ok(()), |engine| engine.synchronize())
        })?;
        Ok(true)
    })
}

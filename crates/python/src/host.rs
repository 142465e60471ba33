//! NumPy arrays.

use std::ptr::null_mut;

use faltung::{DType, Device, View, ViewMut, with_element};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, PyArrayObject_fields};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt};

use crate::array::{Array, Dims, contiguous_strides, element_type};
use crate::error::{Result, guard, invalid};
use crate::kernel::Kernel;
use crate::options::Options;
use crate::plans::{self, Prepared, Request};
use crate::signals::detach_until_signal;
use crate::walk::Walk;

/// Below about this many products, a job takes less time than winning the GIL back from a busy thread.
const TINY_JOB: usize = 1 << 16;

fn fields<'a>(array: &'a Bound<'_, PyUntypedArray>) -> &'a PyArrayObject_fields {
    // SAFETY: the pointer is to a live NumPy array, which `array` keeps alive.
    unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) }
}

fn engine_type(dtype: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    // Types that other libraries register may claim a built-in kind.
    let built_in = dtype.num() < npyffi::NPY_TYPES::NPY_USERDEF as i32;
    element_type(dtype.kind(), dtype.itemsize())
        .filter(|_| built_in && dtype.is_native_byteorder() != Some(false))
}

/// `None` unless this is a plain `ndarray`, aligned and of one of the engine's types.
pub fn describe(value: &Bound<'_, PyAny>) -> Option<Array> {
    let array = value.cast_exact::<PyUntypedArray>().ok()?;
    let dtype = engine_type(&array.dtype())?;
    let (address, shift) = (fields(array).data as u64, dtype.size().trailing_zeros());
    let steps = array.shape().iter().zip(array.strides()).filter(|&(&side, _)| side > 1);
    let offsets = steps.fold(address, |bits, (_, &stride)| bits | stride as u64);
    (offsets.trailing_zeros() >= shift).then(|| Array {
        address,
        dtype,
        shape: Dims::from_slice(array.shape()),
        strides: array.strides().iter().map(|stride| stride >> shift).collect(),
    })
}

pub fn require_writable(out: &Bound<'_, PyAny>) -> Result<()> {
    if fields(out.cast().map_err(PyErr::from)?).flags & NPY_ARRAY_WRITEABLE == 0 {
        return invalid("out is read-only");
    }
    Ok(())
}

/// An uninitialised array whose dimensions lie in memory in the same order as those of `like`.
fn allocate<'py>(
    py: Python<'py>,
    like: &Array,
    dtype: DType,
    shape: &[usize],
) -> Result<Bound<'py, PyAny>> {
    let mut strides = contiguous_strides(shape, like.order().into_iter(), dtype.size())?;
    let mut sides: Dims<isize> = shape.iter().map(|&side| side as isize).collect();
    let descriptor = with_element!(dtype, T => PyArrayDescr::of::<T>(py));
    // SAFETY: both lists have one entry a dimension, and the strides stay within the size that NumPy
    // allocates. The call takes over the reference to the descriptor and returns a new one, or null.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            sides.len() as i32,
            sides.as_mut_ptr(),
            strides.as_mut_ptr(),
            null_mut(),
            0,
            null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?)
    }
}

/// Filters a NumPy array. Returns `None`, having written nothing, if an argument needs converting first.
#[pyfunction]
pub fn filter_host<'py>(
    x: &Bound<'py, PyAny>,
    kernel: &Kernel,
    options: &Bound<'py, PyDict>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    guard(|| {
        let py = x.py();
        let is_plain = |cval: Bound<'_, PyAny>| {
            cval.is_instance_of::<PyFloat>() || cval.is_instance_of::<PyInt>()
        };
        if !options.get_item(intern!(py, "cval"))?.is_none_or(is_plain) {
            return Ok(None);
        }
        let Some(mut input) = describe(x) else { return Ok(None) };
        let mut options = Options::new(kernel, options)?;
        let named = options.dtype.as_ref().map(|dtype| PyArrayDescr::new(py, dtype)).transpose()?;
        let Some(dtype) = named.as_ref().map_or(Some(input.dtype), engine_type) else {
            return Ok(None);
        };
        let out = match options.out.take() {
            Some(out) => out,
            None => allocate(py, &input, dtype, &options.resolve(&input.shape)?.1)?,
        };
        let Some(output) = describe(&out).filter(|out| named.is_none() || out.dtype == dtype)
        else {
            return Ok(None);
        };
        require_writable(&out)?;
        let copy;
        if input.may_overlap(&output) {
            copy = x.call_method1(intern!(py, "copy"), ("K",))?;
            input = describe(&copy).expect("a copy is as walkable as its original");
        }

        let is_tiny =
            options.device == Device::Cpu && output.len().saturating_mul(kernel.span) < TINY_JOB;
        let request = Request::new(&options, &input, &output, None);
        let prepared = match plans::repeat(py, &request) {
            Some(prepared) => prepared,
            None => {
                let (axes, shape) = options.resolve(&input.shape)?;
                output.require_output(&shape)?;
                if output.len() == 0 {
                    return Ok(Some(out));
                }
                plans::get(py, request, Walk::new(&input, &output, axes)?, is_tiny)?
            }
        };
        let Prepared { plan, walk } = &*prepared;
        let run = |stop: &(dyn Fn() -> bool + Sync)| {
            walk.runs([input.address, output.address]).try_for_each(|[input, output]| {
                // SAFETY: each run lies within its array, which is aligned and which this frame keeps
                // alive; the output is a plan's, writable and apart from the input. As with NumPy's own
                // functions, keeping other threads off the arrays is the caller's duty.
                let (input, output) = unsafe {
                    let output = ViewMut::from_raw_unchecked(output as *mut u8, walk.output);
                    (View::from_raw(input as *const u8, walk.input), output)
                };
                plan.run_until(input, output, stop)
            })
        };
        if is_tiny {
            run(&|| false)?;
        } else {
            detach_until_signal(py, run)??;
        }
        Ok(Some(out))
    })
}

//! NumPy arrays.

use std::ptr::null_mut;
use std::sync::Arc;

use faltung::{DType, Device, View, ViewMut, with_element};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, PyArrayObject_fields};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};

use crate::array::{Array, Dims, contiguous_strides, element_type};
use crate::error::{Result, guard, invalid};
use crate::kernel::Kernel;
use crate::known::{Arguments, Call};
use crate::options::Options;
use crate::plans::{self, Prepared, Request};
use crate::signals::detach_until_signal;
use crate::walk::Walk;

/// Below about this many products, planning takes less time than winning the GIL back from a busy thread.
const TINY_JOB: usize = 1 << 16;
/// So does a run that is expected to take fewer seconds.
const TINY_RUN: f64 = 20e-6;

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

/// The memory of a contiguous array of numbers.
pub fn bytes_of<'a>(array: &'a Bound<'_, PyUntypedArray>) -> Option<&'a [u8]> {
    let dtype = array.dtype();
    let serves = array.is_c_contiguous() && !array.is_empty() && b"biuf".contains(&dtype.kind());
    // SAFETY: the elements fill so many bytes, which `array` keeps alive. As with NumPy's own functions, keeping
    // other threads off them is the caller's duty.
    serves.then(|| unsafe {
        std::slice::from_raw_parts(fields(array).data.cast(), array.len() * dtype.itemsize())
    })
}

/// The address of an array that may be written.
pub fn require_writable(out: &Bound<'_, PyAny>) -> Result<u64> {
    let fields = fields(out.cast().map_err(PyErr::from)?);
    if fields.flags & NPY_ARRAY_WRITEABLE == 0 {
        return invalid("out is read-only");
    }
    Ok(fields.data as u64)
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
    guard(|| filter(x, kernel, options, |_| {}))
}

/// Filters with the kernel `make(*values)`, and leaves to `otherwise(x, kernel, options)` what [`filter_host`]
/// declines. A call like a recent one goes straight to its plan: on a small image, making the kernel and reading the
/// options take longer than the filter does.
#[pyfunction]
pub fn filter_made<'py>(
    x: &Bound<'py, PyAny>,
    make: &Bound<'py, PyAny>,
    values: &Bound<'py, PyTuple>,
    options: &Bound<'py, PyDict>,
    otherwise: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    guard(|| {
        let py = x.py();
        let out = options.get_item(intern!(py, "out"))?.filter(|out| !out.is_none());
        let (arguments, input) =
            (Arguments { make, values, options, out: out.as_ref() }, describe(x));
        if let Some(input) = &input
            && let Some(out) = repeat(input, &arguments)?
        {
            return Ok(out);
        }
        let call = input.and_then(|_| Call::new(&arguments));
        let kernel = make.call1(values)?;
        let note = |prepared: &_| call.into_iter().for_each(|call| plans::note(py, prepared, call));
        if let Ok(kernel) = kernel.cast::<Kernel>()
            && let Some(out) = filter(x, kernel.get(), options, note)?
        {
            return Ok(out);
        }
        Ok(otherwise.call1((x, kernel, options))?)
    })
}

/// `None` unless a recent call had these arguments, and its plan serves as it is.
fn repeat<'py>(input: &Array, arguments: &Arguments<'_, 'py>) -> Result<Option<Bound<'py, PyAny>>> {
    let (py, output) = (arguments.make.py(), arguments.out.and_then(describe));
    if arguments.out.is_some() && output.as_ref().is_none_or(|output| input.may_overlap(output)) {
        return Ok(None);
    }
    let Some(prepared) = plans::recall(arguments, input, output.as_ref()) else { return Ok(None) };
    let out = match arguments.out {
        Some(out) => out.clone(),
        None => allocate(py, input, prepared.output.dtype, &prepared.output.shape)?,
    };
    let address = require_writable(&out)?;
    // SAFETY: the plan is for arrays of these forms, which are apart; a new one has the form that it had before.
    unsafe { run(py, &prepared, [input.address, address]) }?;
    Ok(Some(out))
}

/// [`filter_host`], which shows its plan to `note`.
fn filter<'py>(
    x: &Bound<'py, PyAny>,
    kernel: &Kernel,
    options: &Bound<'py, PyDict>,
    note: impl FnOnce(&Arc<Prepared>),
) -> Result<Option<Bound<'py, PyAny>>> {
    let py = x.py();
    let is_plain =
        |cval: Bound<'_, PyAny>| cval.is_instance_of::<PyFloat>() || cval.is_instance_of::<PyInt>();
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
    let Some(output) = describe(&out).filter(|out| named.is_none() || out.dtype == dtype) else {
        return Ok(None);
    };
    require_writable(&out)?;
    let copy;
    if input.may_overlap(&output) {
        copy = x.call_method1(intern!(py, "copy"), ("K",))?;
        input = describe(&copy).expect("a copy is as walkable as its original");
    }

    let request = Request::new(&options, &input, &output, None);
    let prepared = match plans::repeat(py, &request) {
        Some(prepared) => prepared,
        None => {
            let (axes, shape) = options.resolve(&input.shape)?;
            output.require_output(&shape)?;
            if output.len() == 0 {
                return Ok(Some(out));
            }
            let is_tiny = options.device == Device::Cpu
                && output.len().saturating_mul(kernel.span) < TINY_JOB;
            plans::get(py, request, Walk::new(&input, &output, axes)?, is_tiny)?
        }
    };
    note(&prepared);
    // SAFETY: the plan is for arrays of these forms, which are apart.
    unsafe { run(py, &prepared, [input.address, output.address]) }?;
    Ok(Some(out))
}

/// # Safety
/// The addresses are those of live, aligned arrays of the planned forms, of which the second is writable and apart
/// from the first. As with NumPy's own functions, keeping other threads off them is the duty of Python's caller.
unsafe fn run(
    py: Python<'_>,
    Prepared { plan, walk, .. }: &Prepared,
    addresses: [u64; 2],
) -> Result<()> {
    let run = |stop: &(dyn Fn() -> bool + Sync)| {
        walk.runs(addresses).try_for_each(|[input, output]| {
            // SAFETY: each run lies within its array, and the plan has found the output's elements distinct.
            let (input, output) = unsafe {
                let output = ViewMut::from_raw_unchecked(output as *mut u8, walk.output);
                (View::from_raw(input as *const u8, walk.input), output)
            };
            plan.run_until(input, output, stop)
        })
    };
    let seconds = plan.recipe().expected_seconds() * walk.runs(addresses).len() as f64;
    if plan.device() == Device::Cpu && seconds < TINY_RUN {
        Ok(run(&|| false)?)
    } else {
        Ok(detach_until_signal(py, run)??)
    }
}

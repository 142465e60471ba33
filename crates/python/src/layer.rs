//! Conv2d layers on contiguous arrays of their own type. The Python half of the package sees to both.

use std::slice;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use faltung::{
    Conv2d, Device, DeviceView, DeviceViewMut, LayerPlan, Layout, Padding, Pair, Real, Shape,
    Value, bf16, f16,
};
use faltung_core::Cache;
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray4};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::array::Array;
use crate::cuda::CudaArray;
use crate::error::{Result, guard, invalid};
use crate::host::{describe, require_writable};
use crate::options::{both, count, is_sequence, named, pair};
use crate::plans::{self, LAST_PLAN, THREADS, lock};
use crate::signals::detach_until_signal;

const RECENT_PLANS: usize = 8;
const TYPE_NAMES: [(&str, Real); 3] =
    [("float32", Real::F32), ("float16", Real::F16), ("bfloat16", Real::Bf16)];

macro_rules! with_value {
    ($real:expr, $function:ident($($argument:expr),*)) => {
        match $real {
            Real::F32 => $function::<f32>($($argument),*),
            Real::F16 => $function::<f16>($($argument),*),
            Real::Bf16 => $function::<bf16>($($argument),*),
        }
    };
}

/// The input's shape, the device, its stream and the threads.
type Request = ([usize; 4], Device, Option<usize>, usize);

/// Weights, options and the plans of recent calls.
#[pyclass(frozen, module = "faltung._native")]
pub struct Layer {
    layer: Conv2d,
    /// Where host arrays are computed.
    device: Device,
    /// Each with its description.
    plans: Cache<Request, (Arc<LayerPlan>, Arc<str>)>,
}

fn narrowed<T: Value>(shape: [usize; 4], weight: &[f32], bias: Option<&[f32]>) -> Result<Conv2d> {
    let narrow = |values: &[f32]| values.iter().copied().map(T::from_f32).collect::<Vec<T>>();
    let mut layer = Conv2d::new(shape, &narrow(weight))?;
    layer.set_bias(bias.map(narrow).as_deref())?;
    Ok(layer)
}

fn padding(value: &Bound<'_, PyAny>) -> Result<Padding> {
    if value.is_instance_of::<PyString>() {
        return named("padding", value);
    }
    if !is_sequence(value) {
        return Ok(count("padding", value)?.into());
    }
    let Pair { y, x } = both("padding", value, |name, sides| pair(name, sides, count))?;
    Ok(Padding::Sides((y.y, y.x), (x.y, x.x)))
}

fn four(shape: &[usize]) -> Result<[usize; 4]> {
    shape.try_into().or_else(|_| {
        invalid(format!("the input must have four dimensions, not the shape {shape:?}"))
    })
}

/// # Safety
/// The arrays are contiguous, aligned host memory of `T`, and apart; the output is writable.
unsafe fn run<T: Value>(
    plan: &LayerPlan,
    input: &Array,
    output: &Array,
    stop: &(dyn Fn() -> bool + Sync),
) -> faltung::Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let input = slice::from_raw_parts(input.address as *const T, input.len());
        plan.run_until(
            input,
            slice::from_raw_parts_mut(output.address as *mut T, output.len()),
            stop,
        )
    }
}

impl Layer {
    fn with_options(mut layer: Conv2d, options: &Bound<'_, PyDict>) -> Result<Self> {
        let mut device = Device::Cpu;
        for (key, value) in options {
            let name: &str = &key.extract::<String>()?;
            match name {
                "activation" | "device" if value.is_none() => {}
                "stride" => layer = layer.stride(pair(name, &value, count)?),
                "padding" => layer = layer.padding(padding(&value)?),
                "dilation" => layer = layer.dilation(pair(name, &value, count)?),
                "groups" => layer = layer.groups(count(name, &value)?),
                "activation" => {
                    layer = layer.activation(named::<faltung::Activation>(name, &value)?)
                }
                "layout" => layer = layer.format(named::<faltung::Format>(name, &value)?),
                "precision" => layer = layer.precision(named::<faltung::Precision>(name, &value)?),
                "device" => device = value.str()?.to_str()?.parse()?,
                _ => return crate::options::unexpected(name),
            }
        }
        layer.check_options()?;
        Ok(Self { layer, device, plans: Cache::new(RECENT_PLANS) })
    }

    /// The input's shape, if the engine can take the arrays as they are. Fails if their shapes or sizes do not suit.
    fn check(&self, input: &Array, output: &Array) -> Result<Option<[usize; 4]>> {
        let shape = four(&input.shape)?;
        output.require_output(&self.layer.output_shape(shape)?)?;
        if [input, output].iter().any(|array| array.dtype.size() != self.layer.real().size()) {
            return invalid("the arrays must be of the layer's type");
        }
        Ok((input.is_contiguous() && output.is_contiguous() && !input.may_overlap(output))
            .then_some(shape))
    }

    fn plan(&self, py: Python<'_>, request: Request) -> Result<Arc<LayerPlan>> {
        let (shape, device, stream, threads) = request;
        let (plan, description) = self.plans.get_or_make(request, || -> Result<_> {
            let plan = py.detach(|| {
                plans::engine(device, stream, threads)?.plan_layer(&self.layer, shape)
            })?;
            let description = plan.to_string().into();
            Ok(((Arc::new(plan), description), 1))
        })?;
        LAST_PLAN.set(Some(description));
        Ok(plan)
    }
}

#[pymethods]
impl Layer {
    /// The values are widened ones of the type `dtype`.
    #[new]
    fn new(
        weight: PyReadonlyArray4<'_, f32>,
        bias: Option<PyReadonlyArray1<'_, f32>>,
        dtype: &str,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let (values, bias) =
            (weight.as_slice()?, bias.as_ref().map(|bias| bias.as_slice()).transpose()?);
        guard(|| {
            let Some(&(_, real)) = TYPE_NAMES.iter().find(|known| known.0 == dtype) else {
                return invalid(format!("a layer cannot hold {dtype}"));
            };
            Self::with_options(
                with_value!(real, narrowed(four(weight.shape())?, values, bias))?,
                options,
            )
        })
    }

    #[staticmethod]
    fn load(
        file: PyReadonlyArray1<'_, u8>,
        name: &str,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let file = file.as_slice()?;
        guard(|| Self::with_options(Conv2d::from_safetensors(file, name)?, options))
    }

    #[getter]
    fn dtype(&self) -> Option<&str> {
        TYPE_NAMES.iter().find(|known| known.1 == self.layer.real()).map(|known| known.0)
    }

    #[getter]
    fn shape(&self) -> [usize; 4] {
        self.layer.weight_shape()
    }

    fn weight<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f32>> {
        PyArray1::from_slice(py, self.layer.weights())
    }

    fn bias<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyArray1<f32>>> {
        self.layer.bias().map(|bias| PyArray1::from_slice(py, bias))
    }

    fn output_shape(&self, shape: Vec<Bound<'_, PyAny>>) -> PyResult<[usize; 4]> {
        guard(|| {
            let sides: Vec<usize> =
                shape.iter().map(|side| count("a side", side)).collect::<Result<_>>()?;
            Ok(self.layer.output_shape(four(&sides)?)?)
        })
    }

    /// Runs on NumPy arrays, in which 16-bit floats lie as integers. Returns false, having written
    /// nothing, unless they are aligned, contiguous and apart.
    fn run_host(&self, x: &Bound<'_, PyAny>, out: &Bound<'_, PyAny>) -> PyResult<bool> {
        guard(|| {
            let (py, Some(input), Some(output)) = (x.py(), describe(x), describe(out)) else {
                return Ok(false);
            };
            require_writable(out)?;
            let Some(shape) = self.check(&input, &output)? else { return Ok(false) };
            let plan =
                self.plan(py, (shape, self.device, None, THREADS.load(Ordering::Relaxed)))?;
            if output.len() > 0 {
                // SAFETY: the arrays are checked, and this frame keeps them alive. As with NumPy's own functions,
                // keeping other threads off them is the caller's duty.
                detach_until_signal(py, |stop| unsafe {
                    with_value!(self.layer.real(), run(&plan, &input, &output, stop))
                })??;
            }
            Ok(true)
        })
    }

    /// Queues the layer on `stream`, which is `capturing` if it records a graph, and waits for it if asked to.
    /// Returns false, having queued nothing, unless the arrays are contiguous and apart.
    fn run_cuda(
        &self,
        py: Python<'_>,
        x: &CudaArray,
        out: &CudaArray,
        stream: usize,
        capturing: bool,
        wait: bool,
    ) -> PyResult<bool> {
        /// A CUDA graph refers to a plan's device memory, and nothing tells us when the graph is gone.
        static IN_GRAPHS: Mutex<Vec<Arc<LayerPlan>>> = Mutex::new(Vec::new());
        guard(|| {
            let device = x.shared_device(out)?;
            let Some(shape) = self.check(&x.array, &out.array)? else { return Ok(false) };
            let plan = self.plan(py, (shape, device, Some(stream), 0))?;
            let mut kept = lock(py, &IN_GRAPHS);
            if capturing && !kept.iter().any(|other| Arc::ptr_eq(other, &plan)) {
                kept.push(plan.clone());
            }
            drop(kept);
            let flat = |array: &Array| Layout::interleaved(array.dtype, Shape::new(1, array.len()));
            let layouts = (flat(&x.array)?, flat(&out.array)?);
            py.detach(|| {
                // SAFETY: the arrays are contiguous, and their library keeps them valid for the work on `stream`.
                let (input, output) = unsafe {
                    let output = DeviceViewMut::from_raw(out.array.address, layouts.1);
                    (DeviceView::from_raw(x.array.address, layouts.0), output)
                };
                plan.run_on_device(input, output)?;
                if wait { plans::engine(device, Some(stream), 0)?.synchronize() } else { Ok(()) }
            })?;
            Ok(true)
        })
    }
}

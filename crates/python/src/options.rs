//! The keyword arguments that all filters share.

use faltung::{Border, Device, Error, Filter, Mode, Pair, Shape};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};

use crate::array::Dims;
use crate::error::{Result, guard, invalid};
use crate::kernel::Kernel;

/// A kernel with its options applied.
pub struct Options<'py> {
    /// Without `cval`, which plans compare by its bits.
    pub filter: Filter,
    pub cval: f64,
    pub device: Device,
    pub dtype: Option<Bound<'py, PyAny>>,
    pub out: Option<Bound<'py, PyAny>>,
    pub axes: Option<Pair<i64>>,
}

impl<'py> Options<'py> {
    pub fn new(kernel: &Kernel, keywords: &Bound<'py, PyDict>) -> Result<Self> {
        let mut filter = kernel.filter.clone();
        let (mut cval, mut device, mut dtype, mut out, mut axes) =
            (0.0, Device::Cpu, None, None, None);
        for (key, value) in keywords {
            let name = text("a keyword", &key)?;
            match name {
                "border" | "anchor" | "axes" | "dtype" | "out" | "device" if value.is_none() => {}
                "mode" => filter = filter.mode(mode(&value)?),
                "border" => filter = filter.border(pair(name, &value, named::<Border>)?),
                "anchor" => filter = filter.anchor(pair(name, &value, count)?),
                "stride" => filter = filter.stride(pair(name, &value, count)?),
                "dilation" => filter = filter.dilation(pair(name, &value, count)?),
                "method" => filter = filter.method(named(name, &value)?),
                "nan" => filter = filter.nan(named(name, &value)?),
                "cval" => cval = real(name, &value)?,
                "axes" => axes = Some(both(name, &value, integer)?),
                "device" => device = value.str()?.to_str()?.parse()?,
                "dtype" => dtype = Some(value),
                "out" => out = Some(value),
                _ => return unexpected(name),
            }
        }
        Ok(Self { filter, cval, device, dtype, out, axes })
    }

    /// The two image axes of an input of this shape, and the shape of the result.
    pub fn resolve(&self, shape: &[usize]) -> Result<(Pair<usize>, Dims<usize>)> {
        let axes = self.image_axes(shape)?;
        let image = self.filter.output_shape(Shape::new(shape[axes.y], shape[axes.x]))?;
        let mut result = Dims::from_slice(shape);
        (result[axes.y], result[axes.x]) = (image.height, image.width);
        Ok((axes, result))
    }

    fn image_axes(&self, shape: &[usize]) -> Result<Pair<usize>> {
        let rank = shape.len() as i64;
        if rank < 2 {
            return invalid(format!(
                "x has shape {shape:?}, but an image has two axes: pass a single row as x[None, :]"
            ));
        }
        let Some(Pair { y, x }) = self.axes.or((rank == 2).then_some((0, 1).into())) else {
            return invalid(format!(
                "x has shape {shape:?}, so name its two image axes: axes=(0, 1) where channels come \
                 last, or axes=(-2, -1) where channels or a batch come first"
            ));
        };
        let exists = |axis| (-rank..rank).contains(&axis);
        if !exists(y) || !exists(x) || (y - x) % rank == 0 {
            return invalid(format!("axes=({y}, {x}) are not two different axes of {shape:?}"));
        }
        Ok(Pair { y: y.rem_euclid(rank) as usize, x: x.rem_euclid(rank) as usize })
    }
}

/// The shape of the result for an input of this shape.
#[pyfunction]
pub fn result_shape<'py>(
    shape: Vec<usize>,
    kernel: &Kernel,
    options: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyTuple>> {
    guard(|| Ok(PyTuple::new(options.py(), Options::new(kernel, options)?.resolve(&shape)?.1)?))
}

/// Reads the argument of the given name.
type Reader<T> = fn(&str, &Bound<'_, PyAny>) -> Result<T>;

pub fn unexpected<T>(keyword: &str) -> Result<T> {
    Err(PyTypeError::new_err(format!("unexpected keyword argument '{keyword}'")).into())
}

fn wrong_type<T>(name: &str, expected: &str, value: &Bound<'_, PyAny>) -> Result<T> {
    Err(PyTypeError::new_err(format!("{name} must be {expected}, not {value:?}")).into())
}

fn text<'a>(name: &str, value: &'a Bound<'_, PyAny>) -> Result<&'a str> {
    match value.cast::<PyString>() {
        Ok(text) => Ok(text.to_str()?),
        Err(_) => wrong_type(name, "a string", value),
    }
}

pub fn named<T: std::str::FromStr<Err = Error>>(name: &str, value: &Bound<'_, PyAny>) -> Result<T> {
    Ok(text(name, value)?.parse()?)
}

fn number<T>(
    name: &str,
    expected: &str,
    value: &Bound<'_, PyAny>,
    extracted: PyResult<T>,
) -> Result<T> {
    extracted.or_else(|error| {
        if error.is_instance_of::<pyo3::exceptions::PyOverflowError>(value.py()) {
            return invalid(format!("{name} is too large"));
        }
        wrong_type(name, expected, value)
    })
}

pub fn real(name: &str, value: &Bound<'_, PyAny>) -> Result<f64> {
    number(name, "a real number", value, value.extract())
}

fn integer(name: &str, value: &Bound<'_, PyAny>) -> Result<i64> {
    number(name, "an integer", value, value.extract())
}

pub fn count(name: &str, value: &Bound<'_, PyAny>) -> Result<usize> {
    let count = integer(name, value)?;
    count.try_into().or_else(|_| invalid(format!("{name} must not be negative, but is {count}")))
}

pub fn is_sequence(value: &Bound<'_, PyAny>) -> bool {
    use numpy::{PyUntypedArray, PyUntypedArrayMethods};
    value.is_instance_of::<PyTuple>()
        || value.is_instance_of::<PyList>()
        || value.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() > 0)
}

/// Exactly two values.
pub fn both<T>(name: &str, value: &Bound<'_, PyAny>, read: Reader<T>) -> Result<Pair<T>> {
    // The sequence protocol would take a small call several percent of its time.
    if let Ok(tuple) = value.cast_exact::<PyTuple>()
        && tuple.len() == 2
    {
        let (y, x) = (tuple.get_borrowed_item(0)?, tuple.get_borrowed_item(1)?);
        return Ok(Pair { y: read(name, &y)?, x: read(name, &x)? });
    }
    if !is_sequence(value) {
        return wrong_type(name, "a pair", value);
    }
    if value.len()? != 2 {
        return invalid(format!("{name} must be a pair, rows first, not {value:?}"));
    }
    Ok(Pair { y: read(name, &value.get_item(0)?)?, x: read(name, &value.get_item(1)?)? })
}

/// Two values, or one that stands for both.
pub fn pair<T: Copy>(name: &str, value: &Bound<'_, PyAny>, read: Reader<T>) -> Result<Pair<T>> {
    if is_sequence(value) { both(name, value, read) } else { read(name, value).map(Pair::from) }
}

fn mode(value: &Bound<'_, PyAny>) -> Result<Mode> {
    if value.is_instance_of::<PyString>() {
        return named("mode", value);
    }
    let name = "each level of the padding ((top, bottom), (left, right))";
    let Pair { y, x } = both(name, value, |name, sides| both(name, sides, count))?;
    Ok(Mode::Padded((y.y, y.x), (x.y, x.x)))
}

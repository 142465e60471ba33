//! Copies of Python arguments, to tell whether a later call has the same.

use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};

use crate::array::Dims;
use crate::host::bytes_of;

/// A call with more bytes of arguments takes long enough to read them anew.
const MOST_BYTES: usize = 64 << 10;
/// Weights in nested lists, within a tuple of arguments.
const DEEPEST: usize = 3;

/// A value of one of the types whose meaning is all in their contents. Comparing it runs no Python code.
enum Known {
    /// What cannot change, and is told by its identity.
    Object(Py<PyAny>),
    /// An `int` or a `str`.
    Equal(Py<PyAny>),
    Float(u64),
    Tuple(Vec<Self>),
    List(Vec<Self>),
    Array {
        dtype: Py<PyArrayDescr>,
        shape: Dims<usize>,
        bytes: Vec<u8>,
    },
}

impl Known {
    /// `None` for any other type, or once the `room` in bytes is used up.
    fn new(value: &Bound<'_, PyAny>, depth: usize, room: &mut usize) -> Option<Self> {
        *room = room.checked_sub(size_of::<Self>())?;
        let mut items = || -> Option<Vec<Self>> {
            let (items, depth) = (value.try_iter().ok()?, depth.checked_sub(1)?);
            items.map(|item| Self::new(&item.ok()?, depth, room)).collect()
        };
        if value.is_exact_instance_of::<PyTuple>() {
            items().map(Self::Tuple)
        } else if value.is_exact_instance_of::<PyList>() {
            items().map(Self::List)
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            Some(Self::Float(float.value().to_bits()))
        } else if value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyString>()
        {
            Some(Self::Equal(value.clone().unbind()))
        } else if let Ok(array) = value.cast_exact::<PyUntypedArray>() {
            let (bytes, shape) = (bytes_of(array)?, Dims::from_slice(array.shape()));
            *room = room.checked_sub(bytes.len())?;
            Some(Self::Array { dtype: array.dtype().unbind(), shape, bytes: bytes.into() })
        } else {
            let is_fixed = value.is_none()
                || value.is_instance_of::<PyBool>()
                || value.is_instance_of::<PyType>()
                || value.is_instance_of::<PyArrayDescr>();
            is_fixed.then(|| Self::Object(value.clone().unbind()))
        }
    }

    fn is(&self, value: &Bound<'_, PyAny>) -> bool {
        match self {
            Self::Object(known) => value.is(known),
            Self::Equal(known) => {
                let known = known.bind(value.py());
                value.is(known)
                    || value.get_type_ptr() == known.get_type_ptr()
                        && value.eq(known).unwrap_or(false)
            }
            Self::Float(bits) => {
                value.cast_exact::<PyFloat>().is_ok_and(|float| float.value().to_bits() == *bits)
            }
            Self::Tuple(known) => {
                value.cast_exact::<PyTuple>().is_ok_and(|tuple| Self::are(known, tuple))
            }
            Self::List(known) => value.cast_exact::<PyList>().is_ok_and(|list| {
                list.len() == known.len()
                    && known.iter().zip(list).all(|(known, item)| known.is(&item))
            }),
            Self::Array { dtype, shape, bytes } => {
                value.cast_exact::<PyUntypedArray>().is_ok_and(|array| {
                    array.dtype().is(dtype)
                        && array.shape() == &shape[..]
                        && bytes_of(array) == Some(bytes)
                })
            }
        }
    }

    fn are(known: &[Self], tuple: &Bound<'_, PyTuple>) -> bool {
        let items = tuple.iter_borrowed();
        items.len() == known.len() && known.iter().zip(items).all(|(known, item)| known.is(&item))
    }
}

/// The arguments of a filter, but for the image and `out`.
pub struct Arguments<'a, 'py> {
    /// What makes the kernel, and of what.
    pub make: &'a Bound<'py, PyAny>,
    pub values: &'a Bound<'py, PyTuple>,
    pub options: &'a Bound<'py, PyDict>,
    /// The value among the options, unless that is `None`.
    pub out: Option<&'a Bound<'py, PyAny>>,
}

/// A copy of [`Arguments`].
pub struct Call {
    make: Py<PyAny>,
    values: Known,
    /// `out` has no value.
    options: Vec<(Known, Option<Known>)>,
    has_out: bool,
}

impl Call {
    /// `None` unless all the arguments can be copied.
    pub fn new(&Arguments { make, values, options, out }: &Arguments<'_, '_>) -> Option<Self> {
        let room = &mut { MOST_BYTES };
        let values = Known::new(values, DEEPEST, room)?;
        let options = options.iter().map(|(key, value)| {
            let is_out = out.is_some() && key.eq("out").ok()?;
            let value = if is_out { None } else { Some(Known::new(&value, DEEPEST, room)?) };
            Some((Known::new(&key, 0, room)?, value))
        });
        let options = options.collect::<Option<_>>()?;
        Some(Self { make: make.clone().unbind(), values, options, has_out: out.is_some() })
    }

    pub fn has(&self, &Arguments { make, values, options, out }: &Arguments<'_, '_>) -> bool {
        let same = |((known_key, known), (key, value)): (&(Known, Option<Known>), _)| {
            known_key.is(&key) && known.as_ref().is_none_or(|known| known.is(&value))
        };
        make.is(&self.make)
            && out.is_some() == self.has_out
            && self.values.is(values)
            && options.len() == self.options.len()
            // Without other options, `out` is the only one.
            && (self.options.len() == usize::from(self.has_out)
                || self.options.iter().zip(options).all(same))
    }
}

//! Picture files.

use std::path::{Path, PathBuf};

use faltung::{Error as EngineError, with_element};
use faltung_io::{DEFAULT_MAX_PIXELS, Error, Format, Page, Source, Target};
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDyn};
use pyo3::exceptions::{PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Failure, Result, guard, invalid};
use crate::host::describe;
use crate::options::count;
use crate::plans::get_threads;

/// Runs a codec without the GIL. Its threads end with the call, as a lasting pool would not survive a fork.
fn run<T: Send>(
    py: Python<'_>,
    path: &Path,
    task: impl FnOnce() -> faltung_io::Result<T> + Send,
) -> Result<T> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(get_threads()).build();
    let pool = pool.map_err(|error| EngineError::Device(error.to_string()))?;
    py.detach(|| pool.install(task)).map_err(|error| match error {
        Error::Core(error) => error.into(),
        Error::Io(error) => Failure::from(match error.raw_os_error() {
            Some(number) => {
                PyOSError::new_err((number, error.kind().to_string(), path.as_os_str().to_owned()))
            }
            None => error.into(),
        }),
        other => {
            let advice = match other {
                Error::TooManyPixels { .. } => ": raise it with max_pixels",
                Error::CannotHoldType { .. } => ": write a .tif, or convert the array first",
                _ => "",
            };
            PyValueError::new_err(format!("{}: {other}{advice}", path.display())).into()
        }
    })
}

/// All pages, or one.
#[pyfunction]
pub fn read_file<'py>(
    py: Python<'py>,
    path: PathBuf,
    page: Option<&Bound<'py, PyAny>>,
    max_pixels: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    guard(|| {
        let page = page.map(|page| count("page", page)).transpose()?;
        let limit = max_pixels.map(|limit| count("max_pixels", limit)).transpose()?;
        let (shape, image) = run(py, &path, || {
            let mut source =
                Source::open(&path, limit.map_or(DEFAULT_MAX_PIXELS, |limit| limit as u64))?;
            let first = page.unwrap_or(0);
            let pages = if page.is_some() {
                std::slice::from_ref(source.page(first)?)
            } else {
                source.pages()
            };
            let unlike = || {
                Error::Unsupported("its pages differ in size or type: choose one with page".into())
            };
            let (shape, header, count) =
                (Page::array_shape(pages).ok_or_else(unlike)?, pages[0].header, pages.len());
            if count == 1 {
                return Ok((shape, source.decode_page(first)?.into_image()));
            }
            let mut image =
                faltung_io::Header { height: header.height * count, ..header }.allocate()?;
            let pages = faltung_io::bytes_mut(&mut image)?
                .chunks_exact_mut(header.height * header.row_bytes());
            pages.enumerate().try_for_each(|(page, samples)| source.read_rows(page, 0, samples))?;
            Ok((shape, image))
        })?;
        Ok(with_element!(image.layout().dtype(), T => {
            PyArray1::from_vec(py, image.into_vec::<T>()?).reshape(shape)?.into_any()
        }))
    })
}

/// `image` is a plain array in C order.
#[pyfunction]
pub fn write_file(
    path: PathBuf,
    image: &Bound<'_, PyAny>,
    quality: Option<&Bound<'_, PyAny>>,
    compress: bool,
) -> PyResult<()> {
    guard(|| {
        let Some(array) = describe(image) else {
            let types = "uint8, int8, uint16, int16, int32, float32 or float64";
            return Err(PyTypeError::new_err(format!(
                "image must hold {types}, not {}",
                image.getattr("dtype")?
            ))
            .into());
        };
        let quality = quality.map(|quality| count("quality", quality)).transpose()?;
        if quality.is_some_and(|quality| !(1..=100).contains(&quality)) {
            return invalid("quality must be from 1 to 100");
        }
        let (shape, dtype) = (array.shape.to_vec(), array.dtype);
        let write = |samples: &[u8]| {
            run(image.py(), &path, || {
                let target = Target::new(&path)?.compress(compress);
                let format = target.format();
                if (quality.is_some() && format != Format::Jpeg)
                    || (compress && format != Format::Tiff)
                {
                    return Err(Error::Unsupported(
                        "quality is for JPEG, and compress for TIFF".into(),
                    ));
                }
                let mut pages = Page::of_array(&shape, dtype)?;
                if format != Format::Npy {
                    pages
                        .iter_mut()
                        .for_each(|page| page.header.color = page.header.color.as_picture());
                }
                target
                    .quality(quality.map_or(Target::DEFAULT_QUALITY, |quality| quality as u8))
                    .write_pages(pages, samples)
            })
        };
        with_element!(dtype, T => {
            let array = image.cast::<PyArrayDyn<T>>().map_err(PyErr::from)?.try_readonly().map_err(PyErr::from)?;
            write(bytemuck::cast_slice(array.as_slice().map_err(PyErr::from)?))
        })
    })
}

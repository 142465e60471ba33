//! Picture files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use faltung::{
    DType, Device, DeviceView, Engine, Error as EngineError, Image, Layout, Strides, with_element,
};
use faltung_io::{DEFAULT_MAX_PIXELS, Error, Format, Header, Page, Source, Target, bytes_mut};
use faltung_nvjpeg::GpuFiles;
use numpy::PyArrayDyn;
use numpy::prelude::*;
use pyo3::exceptions::{PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::Array;
use crate::cuda::CudaArray;
use crate::error::{Failure, Result, guard, invalid};
use crate::gpu_array::{GpuArray, into_numpy};
use crate::host::describe;
use crate::options::count;
use crate::plans::{engine, get_threads, lock};

/// Runs a codec without the GIL. Its threads end with the call, as a lasting pool would not survive a fork.
fn run<T: Send>(
    py: Python<'_>,
    path: &Path,
    threads: usize,
    task: impl FnOnce() -> faltung_io::Result<T> + Send,
) -> Result<T> {
    let outcome = py.detach(|| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        pool.map_err(|error| EngineError::Device(error.to_string()))?.install(task)
    });
    outcome.map_err(|error| match error {
        Error::Core(error) => error.into(),
        Error::Io(error) => Failure::from(match error.raw_os_error() {
            Some(number) => {
                let cause = error.to_string().replace(&format!(" (os error {number})"), "");
                PyOSError::new_err((number, cause, path.as_os_str().to_owned()))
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

/// A GPU's codecs last as long as the process.
fn gpu_files(py: Python<'_>, ordinal: usize) -> Result<&'static GpuFiles> {
    static OPEN: Mutex<BTreeMap<usize, &GpuFiles>> = Mutex::new(BTreeMap::new());
    if let Some(files) = lock(py, &OPEN).get(&ordinal) {
        return Ok(files);
    }
    let folders = py.import("sys")?.getattr("path")?.try_iter()?;
    let packages = folders.filter_map(|folder| folder.ok()?.extract().ok()).collect();
    let files = GpuFiles::new(&py.detach(|| Engine::cuda(ordinal))?).packages(packages);
    Ok(lock(py, &OPEN).entry(ordinal).or_insert_with(|| Box::leak(files.into())))
}

/// All pages, or one.
#[pyfunction]
pub fn read_file<'py>(
    py: Python<'py>,
    path: PathBuf,
    device: &str,
    page: Option<&Bound<'py, PyAny>>,
    max_pixels: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    guard(|| {
        let page = page.map(|page| count("page", page)).transpose()?;
        let limit = max_pixels.map(|limit| count("max_pixels", limit)).transpose()?;
        let open = || Source::open(&path, limit.map_or(DEFAULT_MAX_PIXELS, |limit| limit as u64));
        let ordinal = match device.parse()? {
            Device::Cuda(ordinal) => ordinal,
            Device::Cpu => {
                let (shape, image) = run(py, &path, get_threads(), || {
                    let mut source = open()?;
                    Ok((array_shape(&source, page)?, decode(&mut source, page)?))
                })?;
                return into_numpy(py, image, &shape);
            }
            _ => return invalid(format!("files are read to cpu or cuda, not to {device}")),
        };
        let files = gpu_files(py, ordinal)?;
        let mut source = run(py, &path, 1, open)?;
        // Starting a thread for each core would take longer than nvJPEG does.
        let threads = if source.format() == Format::Jpeg { 1 } else { get_threads() };
        let (shape, image) = run(py, &path, threads, || {
            let gpu = files.engine();
            let shape = array_shape(&source, page)?;
            let image = match source.format() {
                Format::Jpeg => files.read(&mut source, 0)?.0,
                _ => gpu.upload(decode(&mut source, page)?.view())?,
            };
            gpu.synchronize()?;
            Ok((shape, image))
        })?;
        Ok(Bound::new(py, GpuArray::new(image, shape, ordinal))?.into_any())
    })
}

fn array_shape(source: &Source, page: Option<usize>) -> faltung_io::Result<Vec<usize>> {
    let pages = match page {
        Some(page) => std::slice::from_ref(source.page(page)?),
        None => source.pages(),
    };
    let unlike = "its pages differ in size or type: choose one with page";
    Page::array_shape(pages).ok_or_else(|| Error::Unsupported(unlike.into()))
}

/// Several pages lie one below the other.
fn decode(source: &mut Source, page: Option<usize>) -> faltung_io::Result<Image> {
    let (header, count) = (source.pages()[0].header, source.pages().len());
    if page.is_some() || count == 1 {
        return Ok(source.decode_page(page.unwrap_or(0))?.into_image());
    }
    let mut image = Header { height: header.height * count, ..header }.allocate()?;
    let pages = bytes_mut(&mut image)?.chunks_exact_mut(header.height * header.row_bytes());
    pages.enumerate().try_for_each(|(page, samples)| source.read_rows(page, 0, samples))?;
    Ok(image)
}

fn checked_quality(quality: Option<&Bound<'_, PyAny>>) -> Result<Option<u8>> {
    match quality.map(|quality| count("quality", quality)).transpose()? {
        Some(0 | 101..) => invalid("quality must be from 1 to 100"),
        quality => Ok(quality.map(|quality| quality as u8)),
    }
}

fn target(path: &Path, quality: Option<u8>, compress: bool) -> faltung_io::Result<Target> {
    let target = Target::new(path)?.compress(compress);
    let format = target.format();
    if (quality.is_some() && format != Format::Jpeg) || (compress && format != Format::Tiff) {
        return Err(Error::Unsupported("quality is for JPEG, and compress for TIFF".into()));
    }
    Ok(target.quality(quality.unwrap_or(Target::DEFAULT_QUALITY)))
}

fn pages_of(shape: &[usize], dtype: DType, format: Format) -> faltung_io::Result<Vec<Page>> {
    let mut pages = Page::of_array(shape, dtype)?;
    if format != Format::Npy {
        pages.iter_mut().for_each(|page| page.header.color = page.header.color.as_picture());
    }
    Ok(pages)
}

/// Waits for the work on `stream`. Returns false, having done nothing, unless `image` is one 8-bit picture and
/// `path` names a JPEG file.
#[pyfunction]
pub fn write_jpeg_from_gpu(
    py: Python<'_>,
    path: PathBuf,
    image: &CudaArray,
    stream: usize,
    quality: Option<&Bound<'_, PyAny>>,
    compress: bool,
) -> PyResult<bool> {
    guard(|| {
        let Array { address, dtype, shape, strides } = &image.array;
        let (row, column, channel) = match (&shape[..], &strides[..]) {
            (_, &[row, column]) => (row, column, 1),
            ([_, _, 1 | 3], &[row, column, channel]) => (row, column, channel),
            _ => return Ok(false),
        };
        if *dtype != DType::U8 || !matches!(Format::from_path(&path), Ok(Format::Jpeg)) {
            return Ok(false);
        }
        let (files, quality) = (gpu_files(py, image.device)?, checked_quality(quality)?);
        run(py, &path, 1, || {
            let page = &pages_of(shape, *dtype, Format::Jpeg)?[0];
            let strides = Strides { plane: 0, row, column, channel };
            let layout = Layout::strided(*dtype, page.header.shape(), strides)?;
            engine(Device::Cuda(image.device), Some(stream), 0)?.synchronize()?;
            // SAFETY: this is the array's own layout, and the write waits for all the work that reads it.
            let view = unsafe { DeviceView::from_raw(*address, layout) };
            files.write(&target(&path, quality, compress)?, page, view).map(|_| true)
        })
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
        let (shape, dtype, quality) =
            (array.shape.to_vec(), array.dtype, checked_quality(quality)?);
        let write = |samples: &[u8]| {
            run(image.py(), &path, get_threads(), || {
                let target = target(&path, quality, compress)?;
                target.write_pages(pages_of(&shape, dtype, target.format())?, samples)
            })
        };
        with_element!(dtype, T => {
            let array = image.cast::<PyArrayDyn<T>>().map_err(PyErr::from)?.try_readonly().map_err(PyErr::from)?;
            write(bytemuck::cast_slice(array.as_slice().map_err(PyErr::from)?))
        })
    })
}

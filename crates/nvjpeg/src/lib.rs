//! Picture files to and from GPU memory. JPEG goes through nvJPEG, so that its pixels never visit the host.
//! Without that library, and for a file that it cannot take, the codecs of [`faltung_io`] stand in.
//!
//! ```no_run
//! use faltung::{Engine, Filter};
//! use faltung_io::{DEFAULT_MAX_PIXELS, Source, Target};
//! use faltung_nvjpeg::GpuFiles;
//!
//! let gpu = Engine::cuda(0)?;
//! let files = GpuFiles::new(&gpu);
//! let mut source = Source::open("photo.jpg".as_ref(), DEFAULT_MAX_PIXELS)?;
//! let (photo, _) = files.read(&mut source, 0)?;
//!
//! let mut soft = gpu.allocate(photo.layout())?;
//! let plan = gpu.plan(&Filter::gaussian(8.0)?, photo.layout(), soft.layout())?;
//! plan.run_on_device(photo.view(), soft.view_mut())?;
//!
//! files.write(&Target::new("soft.jpg".as_ref())?, source.page(0)?, soft.view())?;
//! # Ok::<(), faltung_io::Error>(())
//! ```

mod api;
mod decoder;
mod encoder;
mod nvjpeg;
mod pool;
mod search;
mod session;

use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;

use faltung::{Device, DeviceImage, DeviceView, Engine, Filter, Layout};
use faltung_io::{Color, Error, Page, Result, Source, StoredJpeg, Target};

use crate::nvjpeg::Nvjpeg;
use crate::session::Session;

/// In a narrower picture the CPU repeats subsampled colour, as libjpeg does, where nvJPEG interpolates it.
const NARROWEST: usize = 5;

/// Reads and writes files for one GPU. Threads can share it, and should: files that are read at the same time
/// are decoded as a batch, and several are encoded at once. It prints which nvJPEG it uses, or why none.
pub struct GpuFiles {
    engine: Engine,
    packages: Vec<PathBuf>,
    hardware: bool,
    /// Started by the first JPEG.
    nvjpeg: OnceLock<faltung::Result<Nvjpeg>>,
}

/// What has decoded or encoded a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// The GPU's JPEG engines, through nvJPEG.
    Hardware,
    /// nvJPEG's kernels.
    Cuda,
    /// The CPU.
    Cpu,
}

impl GpuFiles {
    /// Looks for nvJPEG on the system's search path, in the CUDA toolkit, and in the Python environments on
    /// `PATH`.
    pub fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            packages: Vec::new(),
            hardware: true,
            nvjpeg: OnceLock::new(),
        }
    }

    /// Also looks in these folders of Python packages.
    #[must_use]
    pub fn packages(self, packages: Vec<PathBuf>) -> Self {
        Self { packages, ..self }
    }

    /// Whether to decode with the JPEG engines that some GPUs have, as is the default. On an H100 they take
    /// 0.35 s longer to start than nvJPEG's kernels, and then need half the CPU time.
    #[must_use]
    pub fn hardware(self, hardware: bool) -> Self {
        Self { hardware, ..self }
    }

    /// The engine whose images it reads and writes.
    pub const fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Whether nvJPEG is there and starts.
    pub fn has_nvjpeg(&self) -> bool {
        self.nvjpeg().is_ok()
    }

    fn nvjpeg(&self) -> &faltung::Result<Nvjpeg> {
        self.nvjpeg.get_or_init(|| match self.engine.device() {
            Device::Cuda(ordinal) => Session::start(ordinal, &self.packages, self.hardware)
                .map(|session| Nvjpeg::new(session, &self.engine)),
            other => Err(faltung::Error::Device(format!("nvJPEG does not run on \"{other}\""))),
        })
    }

    /// Decodes a page, upright. The image is ready for work queued by the engine.
    pub fn read(&self, source: &mut Source, page: usize) -> Result<(DeviceImage, Codec)> {
        source.page(page)?;
        if let Some(jpeg) = source.as_jpeg()
            && let Ok(nvjpeg) = self.nvjpeg()
            && let Some(decoded) = self.decode(nvjpeg, &jpeg)?
        {
            return Ok(decoded);
        }
        Ok((self.engine.upload(source.decode_page(page)?.image().view())?, Codec::Cpu))
    }

    fn decode(&self, nvjpeg: &Nvjpeg, jpeg: &StoredJpeg) -> Result<Option<(DeviceImage, Codec)>> {
        let Some(file) = jpeg.verified().filter(|_| jpeg.header().width >= NARROWEST) else {
            return Ok(None);
        };
        let stored = self.engine.allocate(jpeg.header().layout()?)?;
        // SAFETY: the image was made for this file by this engine.
        let Some(codec) = (unsafe { nvjpeg.decode(file, jpeg.header(), stored.address()) }) else {
            return Ok(None);
        };
        let (upright, origin) = jpeg.upright()?;
        if upright == stored.layout() {
            return Ok(Some((stored, codec)));
        }
        // SAFETY: the layout names the stored samples, which are freed in the order of the engine's stream.
        let turned = unsafe { DeviceView::from_raw(stored.address() + origin as u64, upright) };
        Ok(Some((self.packed(turned)?, codec)))
    }

    /// Writes the whole file or, on any failure, leaves what was there. `image` has the size and the type of
    /// `page`, and any strides; the work that the engine has queued on it is waited for.
    pub fn write(&self, target: &Target, page: &Page, image: DeviceView<'_>) -> Result<Codec> {
        let (encoder, header) = (target.encoder(vec![page.clone()])?, page.header);
        let (found, needed) = (image.layout(), header.layout()?);
        if (found.dtype(), found.shape()) != (needed.dtype(), needed.shape()) {
            return Err(Error::Unsupported(format!("a {header} picture is not {found}")));
        }
        if let Some(settings) = encoder.jpeg_settings().filter(|_| header.color != Color::Cmyk)
            && let Ok(nvjpeg) = self.nvjpeg()
        {
            let copy = (found != needed).then(|| self.packed(image)).transpose()?;
            let address = self.engine.address_of(copy.as_ref().map_or(image, DeviceImage::view))?;
            // SAFETY: the pixels are this engine's, and the encoder has checked that they are those of a JPEG.
            if let Ok(file) = unsafe { nvjpeg.encode(address, header, settings) } {
                return encoder.write_jpeg(&file).map(|()| Codec::Cuda);
            }
        }
        let pixels = self.packed(image)?.download()?;
        encoder.write([encoder.pack(0, 0, &pixels)].into_iter()).map(|()| Codec::Cpu)
    }

    fn packed(&self, image: DeviceView<'_>) -> Result<DeviceImage> {
        let from = image.layout();
        let mut copy = self.engine.allocate(Layout::interleaved(from.dtype(), from.shape())?)?;
        let plan = self.engine.plan(&Filter::copy(), from, copy.layout())?;
        plan.run_on_device(image, copy.view_mut())?;
        Ok(copy)
    }
}

impl fmt::Display for GpuFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nvjpeg() {
            Ok(nvjpeg) => nvjpeg.fmt(f),
            Err(cause) => write!(f, "JPEG on the CPU: {cause}"),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hardware => "nvJPEG's hardware decoders",
            Self::Cuda => "nvJPEG",
            Self::Cpu => "the CPU",
        })
    }
}

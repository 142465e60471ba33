//! Choosing among nvJPEG's decoders, and running its states side by side.

use std::fmt;
use std::sync::Arc;

use faltung::{Engine, Result};
use faltung_io::{Header, JpegSettings};

use crate::Codec;
use crate::api::OUTPUT_Y;
use crate::decoder::{BatchDecoder, KernelDecoder, Request, suits_hardware};
use crate::encoder::Encoder;
use crate::pool::{Line, Pool};
use crate::session::Session;

/// One state drives all the hardware's engines, and a second only takes long to make. Of the others, an H100
/// gains little from more than these.
const BATCH_DECODERS: usize = 1;
const KERNEL_DECODERS: usize = 16;
const ENCODERS: usize = 4;

/// Each state has a stream of its own, and starts once the engine's stream is idle. It has to be the host that
/// waits, as the hardware decoders write without regard to any stream. Waiting spins, so only a thread that
/// holds a state does it.
pub struct Nvjpeg {
    session: Arc<Session>,
    engine: Engine,
    /// A batch has one format: colour, or grey.
    lines: [Line<Request>; 2],
    batch_decoders: Pool<BatchDecoder>,
    kernel_decoders: Pool<KernelDecoder>,
    encoders: Pool<Encoder>,
}

fn pool<S: 'static>(
    session: &Arc<Session>,
    limit: usize,
    make: fn(&Arc<Session>) -> Result<S>,
) -> Pool<S> {
    let session = session.clone();
    Pool::new(limit, move || make(&session))
}

impl Nvjpeg {
    pub fn new(session: Arc<Session>, engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            lines: Default::default(),
            batch_decoders: pool(&session, BATCH_DECODERS, BatchDecoder::new),
            kernel_decoders: pool(&session, KERNEL_DECODERS, KernelDecoder::new),
            encoders: pool(&session, ENCODERS, Encoder::new),
            session,
        }
    }

    /// `None` if no decoder takes the file.
    ///
    /// # Safety
    /// As for [`Request::new`], once the work that the engine has queued is done.
    pub unsafe fn decode(&self, file: &[u8], header: Header, address: u64) -> Option<Codec> {
        // SAFETY: the request is used only after a wait for the engine, and not after this call.
        let request = unsafe { Request::new(file, header, address) };
        let line = &self.lines[usize::from(request.format == OUTPUT_Y)];
        if self.session.has_hardware
            && suits_hardware(&self.session, file)
            && line.join(request, &self.batch_decoders, |decoder, batch| {
                self.engine.synchronize().and_then(|()| decoder.decode(batch))
            })
        {
            return Some(Codec::Hardware);
        }
        let decoded = (self.kernel_decoders)
            .with(|decoder| self.engine.synchronize().and_then(|()| decoder.decode(request)));
        decoded.ok().map(|()| Codec::Cuda)
    }

    /// # Safety
    /// As for [`Encoder::encode`], once the work that the engine has queued is done.
    pub unsafe fn encode(
        &self,
        address: u64,
        header: Header,
        settings: JpegSettings,
    ) -> Result<Vec<u8>> {
        self.encoders.with(|encoder| {
            self.engine.synchronize()?;
            // SAFETY: the caller's promise holds from here on.
            unsafe { encoder.encode(address, header, settings) }
        })
    }
}

impl fmt::Display for Nvjpeg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = if self.session.has_hardware { "with" } else { "without" };
        write!(f, "nvJPEG from {}, {with} hardware decoders", self.session.path.display())
    }
}

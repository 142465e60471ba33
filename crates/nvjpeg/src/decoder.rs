//! From files in host memory to pixels in device memory.

use std::ffi::c_int;
use std::ptr::null;
use std::sync::Arc;

use faltung::Result;
use faltung_io::{Color, Header};

use crate::api::{Api, BACKEND_KERNELS, OUTPUT_RGBI, OUTPUT_Y, Planes};
use crate::session::{Owned, Session, Stream};

/// A file, and the place for its pixels.
#[derive(Clone, Copy)]
pub struct Request {
    file: *const [u8],
    pixels: Planes,
    pub format: c_int,
}

// SAFETY: the file is only read, and whoever made the request keeps it alive.
unsafe impl Send for Request {}

impl Request {
    /// # Safety
    /// `file` is a JPEG of the size and colour of `header`, and `address` has room for its pixels, which nothing
    /// else uses. Both stay so for as long as the request is used.
    pub unsafe fn new(file: &[u8], header: Header, address: u64) -> Self {
        let format = if header.color == Color::Gray { OUTPUT_Y } else { OUTPUT_RGBI };
        Self { file, pixels: Planes::single(address, header.row_bytes()), format }
    }
}

/// Decodes batches with the hardware, which spreads each over its engines.
pub struct BatchDecoder {
    state: Owned,
    stream: Stream,
}

impl BatchDecoder {
    pub fn new(session: &Arc<Session>) -> Result<Self> {
        // SAFETY: the two calls belong together.
        let state = unsafe {
            Owned::new(
                session,
                |api, handle, to| api.create_decoder(handle, to),
                Api::destroy_decoder,
            )
        }?;
        Ok(Self { state, stream: Stream::new(session)? })
    }

    /// The requests have one format.
    pub fn decode(&mut self, requests: &[Request]) -> Result<()> {
        let (handle, state) = (self.state.session.handle, self.state.object);
        let (files, lens, mut pixels): (Vec<*const u8>, Vec<_>, Vec<_>) = (requests.iter())
            .map(|request| (request.file.cast::<u8>(), request.file.len(), request.pixels))
            .collect();
        // SAFETY: the requests are vouched for, each list has the batch's length, and the work is over when this
        // returns.
        self.stream.run(|api, stream| unsafe {
            api.start_batch(handle, state, requests.len() as c_int, 1, requests[0].format)?;
            api.decode_batch(
                handle,
                state,
                files.as_ptr(),
                lens.as_ptr(),
                pixels.as_mut_ptr(),
                stream,
            )
        })
    }
}

/// Decodes one file at a time with CUDA kernels, its Huffman codes too.
pub struct KernelDecoder {
    /// Dropped before the parts that it refers to.
    state: Owned,
    backend: Owned,
    parser: Owned,
    options: Owned,
    _buffers: [Owned; 2],
    stream: Stream,
}

impl KernelDecoder {
    pub fn new(session: &Arc<Session>) -> Result<Self> {
        // SAFETY: each pair of calls belongs together, and null stands for the default allocator.
        unsafe {
            let backend = Owned::new(
                session,
                |api, handle, to| api.create_backend(handle, BACKEND_KERNELS, to),
                Api::destroy_backend,
            )?;
            let pinned = Owned::new(
                session,
                |api, handle, to| api.create_pinned(handle, null(), to),
                Api::destroy_pinned,
            )?;
            let scratch = Owned::new(
                session,
                |api, handle, to| api.create_scratch(handle, null(), to),
                Api::destroy_scratch,
            )?;
            let state = Owned::new(
                session,
                |api, handle, to| api.create_backend_state(handle, backend.object, to),
                Api::destroy_decoder,
            )?;
            session.within(|api| {
                api.attach_pinned(state.object, pinned.object)?;
                api.attach_scratch(state.object, scratch.object)
            })?;
            Ok(Self {
                parser: Owned::new(
                    session,
                    |api, handle, to| api.create_parser(handle, to),
                    Api::destroy_parser,
                )?,
                options: Owned::new(
                    session,
                    |api, handle, to| api.create_options(handle, to),
                    Api::destroy_options,
                )?,
                stream: Stream::new(session)?,
                state,
                backend,
                _buffers: [pinned, scratch],
            })
        }
    }

    pub fn decode(&mut self, Request { file, mut pixels, format }: Request) -> Result<()> {
        let handle = self.state.session.handle;
        let [state, backend, parser, options] =
            [&self.state, &self.backend, &self.parser, &self.options].map(|part| part.object);
        // SAFETY: the request is vouched for, and the work is over when this returns.
        self.stream.run(|api, stream| unsafe {
            api.set_format(options, format)?;
            api.parse(handle, file.cast(), file.len(), 0, 0, parser)?;
            api.decode_parsed(handle, backend, state, parser, &mut pixels, options, stream)
        })
    }
}

/// Whether the hardware decoders take a file.
pub fn suits_hardware(session: &Arc<Session>, file: &[u8]) -> bool {
    let mut objection = 1;
    // SAFETY: the first two calls belong together, and the parser is gone before the file is.
    let asked = unsafe {
        Owned::new(session, |api, handle, to| api.create_parser(handle, to), Api::destroy_parser)
            .and_then(|parser| {
                session.within(|api| {
                    api.parse_header(session.handle, file.as_ptr(), file.len(), parser.object)?;
                    api.batch_supports(session.handle, parser.object, &mut objection)
                })
            })
    };
    asked.is_ok() && objection == 0
}

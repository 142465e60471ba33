//! From pixels in device memory to a file in host memory.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use faltung::Result;
use faltung_io::{Color, Header, JpegSettings};

use crate::api::{Api, CSS_420, CSS_444, CSS_GRAY, INPUT_RGBI, Planes};
use crate::session::{Owned, Session, Stream};

pub struct Encoder {
    state: Owned,
    settings: Owned,
    /// The quality and the sampling that `settings` holds. Setting them copies tables to the GPU.
    chosen: Option<(u8, c_int)>,
    stream: Stream,
}

impl Encoder {
    pub fn new(session: &Arc<Session>) -> Result<Self> {
        let stream = Stream::new(session)?;
        let queue = stream.0.object;
        // SAFETY: each pair of calls belongs together, and the stream is dropped last.
        unsafe {
            let state = |api: &Api, handle, to: &mut _| api.create_encoder(handle, to, queue);
            let settings = |api: &Api, handle, to: &mut _| api.create_settings(handle, to, queue);
            Ok(Self {
                state: Owned::new(session, state, Api::destroy_encoder)?,
                settings: Owned::new(session, settings, Api::destroy_settings)?,
                chosen: None,
                stream,
            })
        }
    }

    /// # Safety
    /// `address` holds the finished pixels of `header`, which are 8-bit grey or RGB.
    pub unsafe fn encode(
        &mut self,
        address: u64,
        header: Header,
        JpegSettings { quality, is_subsampled }: JpegSettings,
    ) -> Result<Vec<u8>> {
        let (handle, state) = (self.state.session.handle, self.state.object);
        let (settings, pixels) =
            (self.settings.object, Planes::single(address, header.row_bytes()));
        let (width, height) = (header.width as c_int, header.height as c_int);
        let sampling = match header.color {
            Color::Gray => CSS_GRAY,
            _ if is_subsampled => CSS_420,
            _ => CSS_444,
        };
        // SAFETY: the caller vouches for the pixels, and the work is over when this returns.
        self.stream.run(|api, stream| unsafe {
            if self.chosen.replace((quality, sampling)) != Some((quality, sampling)) {
                api.set_quality(settings, quality.into(), stream)?;
                api.set_sampling(settings, sampling, stream)?;
            }
            if sampling == CSS_GRAY {
                api.encode_planes(handle, state, settings, &pixels, sampling, width, height, stream)
            } else {
                api.encode_rgb(handle, state, settings, &pixels, INPUT_RGBI, width, height, stream)
            }
        })?;
        let (mut file, mut len) = (Vec::new(), 0);
        // SAFETY: the first call only gives the length, for which the second has room.
        self.stream.run(|api, stream| unsafe {
            api.retrieve(handle, state, null_mut(), &mut len, stream)?;
            file.resize(len, 0);
            api.retrieve(handle, state, file.as_mut_ptr(), &mut len, stream)
        })?;
        file.truncate(len);
        Ok(file)
    }
}

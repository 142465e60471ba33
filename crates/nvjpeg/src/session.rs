//! nvJPEG, started on one GPU, and the objects that belong to it.

use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::{DriverError, result, sys};
use faltung::{Error, Result};

use crate::api::{Api, BACKEND_HARDWARE, BACKEND_KERNELS, FLAG_INTERPOLATE_CHROMA, Object};
use crate::search;

pub struct Session {
    pub api: Api,
    pub handle: Object,
    pub has_hardware: bool,
    pub path: PathBuf,
    context: Context,
}

/// A GPU's primary context, which the engine keeps for as long as the process lives.
#[derive(Clone, Copy)]
struct Context(Object);

fn failure(error: DriverError) -> Error {
    Error::Device(format!("CUDA failed under nvJPEG: {error}"))
}

impl Context {
    /// nvJPEG works on the GPU whose context is current. The thread gets its own back.
    fn within<T>(self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is alive.
        unsafe { sys::cuCtxPushCurrent_v2(self.0.0 as _) }.result().map_err(failure)?;
        let outcome = calls();
        // SAFETY: this undoes the push.
        unsafe { sys::cuCtxPopCurrent_v2(null_mut()) };
        outcome
    }
}

impl Session {
    /// With the first library that works: one for CUDA 13 loads under an older driver, but does not start.
    pub fn start(ordinal: usize, packages: &[PathBuf], hardware: bool) -> Result<Arc<Self>> {
        let device = result::device::get(ordinal as i32).map_err(failure)?;
        // SAFETY: `device` came from the driver.
        let context = unsafe { result::primary_ctx::retain(device) }.map_err(failure)?;
        let context = Context(Object(context.expose_provenance()));
        let mut cause = Error::Device("nvJPEG (libnvjpeg 12 or 13) is not installed".into());
        for path in search::candidates(packages) {
            match Api::load(&path).map(|api| Self::with(api, &path, context, hardware)) {
                Ok(Ok(session)) => return Ok(Arc::new(session)),
                Ok(Err(error)) => cause = Error::Device(format!("{}: {error}", path.display())),
                Err(_) => {}
            }
        }
        Err(cause)
    }

    fn with(api: Api, path: &Path, context: Context, hardware: bool) -> Result<Self> {
        let mut handle = Object::default();
        let mut create = |backend| {
            // SAFETY: null stands for the default allocators.
            context.within(|| unsafe {
                api.create(backend, null(), null(), FLAG_INTERPOLATE_CHROMA, &mut handle)
            })
        };
        let has_hardware = hardware && create(BACKEND_HARDWARE).is_ok();
        if !has_hardware {
            create(BACKEND_KERNELS)?;
        }
        Ok(Self { api, handle, has_hardware, path: path.into(), context })
    }

    pub fn within<T>(&self, calls: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
        self.context.within(|| calls(&self.api))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: every object made from the handle holds the session, so none is left.
        _ = self.within(|api| unsafe { api.destroy(self.handle) });
    }
}

/// An object that is destroyed when this is dropped.
pub struct Owned {
    pub session: Arc<Session>,
    pub object: Object,
    destroy: unsafe fn(&Api, Object) -> Result<()>,
}

impl Owned {
    /// # Safety
    /// `destroy` is the counterpart of `create`, which needs no more than the handle and a place for its result.
    pub unsafe fn new(
        session: &Arc<Session>,
        create: impl FnOnce(&Api, Object, &mut Object) -> Result<()>,
        destroy: unsafe fn(&Api, Object) -> Result<()>,
    ) -> Result<Self> {
        let mut object = Object::default();
        session.within(|api| create(api, session.handle, &mut object))?;
        Ok(Self { session: session.clone(), object, destroy })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the object's only owner, and no call returns with work in flight.
        _ = self.session.within(|api| unsafe { (self.destroy)(api, self.object) });
    }
}

/// A CUDA stream that runs beside all others.
pub struct Stream(pub Owned);

impl Stream {
    pub fn new(session: &Arc<Session>) -> Result<Self> {
        let create = |_: &Api, _, stream: &mut Object| {
            let made = result::stream::create(result::stream::StreamKind::NonBlocking);
            made.map(|made| stream.0 = made.expose_provenance()).map_err(failure)
        };
        // SAFETY: the two calls belong together.
        unsafe {
            Owned::new(session, create, |_, stream| {
                result::stream::destroy(stream.0 as _).map_err(failure)
            })
        }
        .map(Self)
    }

    /// Makes calls that queue work, and waits for it even if one of them fails.
    pub fn run(&self, calls: impl FnOnce(&Api, Object) -> Result<()>) -> Result<()> {
        let Owned { session, object: stream, .. } = &self.0;
        session.within(|api| {
            let queued = calls(api, *stream);
            // SAFETY: the stream is alive.
            queued.and(unsafe { result::stream::synchronize(stream.0 as _) }.map_err(failure))
        })
    }
}

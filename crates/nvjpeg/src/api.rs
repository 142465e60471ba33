//! The part of `nvjpeg.h` that is used, which is the same in CUDA 12 and 13.

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;

use faltung::{Error, Result};
use libloading::Library;

pub const BACKEND_KERNELS: c_int = 2;
pub const BACKEND_HARDWARE: c_int = 3;
pub const FLAG_INTERPOLATE_CHROMA: c_uint = 1 << 5;
pub const OUTPUT_Y: c_int = 2;
pub const OUTPUT_RGBI: c_int = 5;
pub const INPUT_RGBI: c_int = 5;
pub const CSS_444: c_int = 0;
pub const CSS_420: c_int = 2;
pub const CSS_GRAY: c_int = 6;

/// Any of the library's opaque types, or a CUDA stream.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Object(pub usize);

/// `nvjpegImage_t`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Planes {
    addresses: [usize; 4],
    pitches: [usize; 4],
}

impl Planes {
    /// Grey or interleaved pixels.
    pub const fn single(address: u64, pitch: usize) -> Self {
        Self { addresses: [address as usize, 0, 0, 0], pitches: [pitch, 0, 0, 0] }
    }
}

fn check(status: c_int, function: &str) -> Result<()> {
    match status {
        0 => Ok(()),
        5 => Err(Error::OutOfMemory(format!("{function} could not allocate"))),
        _ => Err(Error::Device(format!("{function} failed with status {status}"))),
    }
}

macro_rules! functions {
    ($($name:ident = $symbol:ident($($argument:ident: $type:ty),*);)*) => {
        /// Each function needs what the library's manual asks of its arguments.
        pub struct Api {
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        impl Api {
            pub fn load(path: &Path) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: a library of this name is nvJPEG, whose header gives these types. It is never
                // unloaded, so the pointers stay valid.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(Library::new(path)?);
                    Ok(Self { $($name: *library.get(stringify!($symbol))?,)* })
                }
            }

            $(#[allow(clippy::too_many_arguments)]
            pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                // SAFETY: the caller vouches for the arguments.
                check(unsafe { (self.$name)($($argument),*) }, stringify!($symbol))
            })*
        }
    };
}

functions! {
    create = nvjpegCreateEx(backend: c_int, device_allocator: *const c_void,
        pinned_allocator: *const c_void, flags: c_uint, handle: &mut Object);
    destroy = nvjpegDestroy(handle: Object);

    create_parser = nvjpegJpegStreamCreate(handle: Object, parser: &mut Object);
    destroy_parser = nvjpegJpegStreamDestroy(parser: Object);
    parse_header = nvjpegJpegStreamParseHeader(handle: Object, file: *const u8, len: usize,
        parser: Object);
    batch_supports = nvjpegDecodeBatchedSupported(handle: Object, parser: Object,
        objection: &mut c_int);

    create_decoder = nvjpegJpegStateCreate(handle: Object, state: &mut Object);
    destroy_decoder = nvjpegJpegStateDestroy(state: Object);
    start_batch = nvjpegDecodeBatchedInitialize(handle: Object, state: Object, count: c_int,
        threads: c_int, format: c_int);
    decode_batch = nvjpegDecodeBatched(handle: Object, state: Object, files: *const *const u8,
        lens: *const usize, pixels: *mut Planes, stream: Object);

    parse = nvjpegJpegStreamParse(handle: Object, file: *const u8, len: usize,
        keep_metadata: c_int, keep_file: c_int, parser: Object);
    create_backend = nvjpegDecoderCreate(handle: Object, kind: c_int, backend: &mut Object);
    destroy_backend = nvjpegDecoderDestroy(backend: Object);
    create_backend_state = nvjpegDecoderStateCreate(handle: Object, backend: Object, state: &mut Object);
    create_pinned = nvjpegBufferPinnedCreate(handle: Object, allocator: *const c_void, buffer: &mut Object);
    destroy_pinned = nvjpegBufferPinnedDestroy(buffer: Object);
    attach_pinned = nvjpegStateAttachPinnedBuffer(state: Object, buffer: Object);
    create_scratch = nvjpegBufferDeviceCreate(handle: Object, allocator: *const c_void, buffer: &mut Object);
    destroy_scratch = nvjpegBufferDeviceDestroy(buffer: Object);
    attach_scratch = nvjpegStateAttachDeviceBuffer(state: Object, buffer: Object);
    create_options = nvjpegDecodeParamsCreate(handle: Object, options: &mut Object);
    destroy_options = nvjpegDecodeParamsDestroy(options: Object);
    set_format = nvjpegDecodeParamsSetOutputFormat(options: Object, format: c_int);
    decode_parsed = nvjpegDecodeJpeg(handle: Object, backend: Object, state: Object, parser: Object,
        pixels: &mut Planes, options: Object, stream: Object);

    create_encoder = nvjpegEncoderStateCreate(handle: Object, state: &mut Object, stream: Object);
    destroy_encoder = nvjpegEncoderStateDestroy(state: Object);
    create_settings = nvjpegEncoderParamsCreate(handle: Object, settings: &mut Object,
        stream: Object);
    destroy_settings = nvjpegEncoderParamsDestroy(settings: Object);
    set_quality = nvjpegEncoderParamsSetQuality(settings: Object, quality: c_int, stream: Object);
    set_sampling = nvjpegEncoderParamsSetSamplingFactors(settings: Object, sampling: c_int,
        stream: Object);
    encode_planes = nvjpegEncodeYUV(handle: Object, state: Object, settings: Object,
        pixels: &Planes, sampling: c_int, width: c_int, height: c_int, stream: Object);
    encode_rgb = nvjpegEncodeImage(handle: Object, state: Object, settings: Object,
        pixels: &Planes, format: c_int, width: c_int, height: c_int, stream: Object);
    retrieve = nvjpegEncodeRetrieveBitstream(handle: Object, state: Object, file: *mut u8,
        len: &mut usize, stream: Object);
}

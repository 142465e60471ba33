//! libblur behind a C interface, at its fastest settings that compute the true filter.

use std::fmt::Debug;
use std::slice;

use libblur::{
    BlurImage, BlurImageMut, BoxBlurParameters, ConvolutionMode, EdgeMode, EdgeMode2D,
    FastBlurChannels, GaussianBlurParams, IeeeBinaryConvolutionMode, KernelShape, Scalar,
    ThreadingPolicy,
};

const EDGES: EdgeMode2D = EdgeMode2D::new(EdgeMode::Clamp);
const THREADS: ThreadingPolicy = ThreadingPolicy::Adaptive;

/// One filter on one contiguous image.
#[repr(C)]
pub struct Job {
    source: *const u8,
    target: *mut u8,
    height: u32,
    width: u32,
    /// 1 or 3.
    channels: u32,
    /// `f32` or `u8`.
    is_float: bool,
    /// The kernel's side.
    taps: u32,
    /// `taps` squared weights, or null for a Gaussian or a box.
    weights: *const f32,
    /// 0 for a box.
    sigma: f64,
}

impl Job {
    /// # Safety
    /// `source` and `target` are separate images of this size and of type `T`.
    unsafe fn images<T: Copy + Default + Debug>(&self) -> (BlurImage<'_, T>, BlurImageMut<'_, T>) {
        let Self { height, width, .. } = *self;
        let len = height as usize * width as usize * self.channels as usize;
        let channels =
            if self.channels == 3 { FastBlurChannels::Channels3 } else { FastBlurChannels::Plane };
        // SAFETY: the caller's promise.
        let (source, target) = unsafe {
            let target = slice::from_raw_parts_mut(self.target.cast(), len);
            (slice::from_raw_parts(self.source.cast(), len), target)
        };
        let target = BlurImageMut::borrow(target, width, height, channels);
        (BlurImage::borrow(source, width, height, channels), target)
    }
}

/// Runs the job and says whether libblur accepted it.
///
/// # Safety
/// The job's pointers are as its fields describe them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn run(job: &Job) -> bool {
    let (taps, sigma, side) = (job.taps, job.sigma, job.taps as usize);
    let bell =
        GaussianBlurParams { x_kernel: taps, x_sigma: sigma, y_kernel: taps, y_sigma: sigma };
    let window = BoxBlurParameters { x_axis_kernel: taps, y_axis_kernel: taps };
    macro_rules! filter {
        ($type:ty, $gaussian:ident, $precision:expr, $box:ident) => {{
            // SAFETY: the caller's promise.
            let (source, mut target) = unsafe { job.images::<$type>() };
            if !job.weights.is_null() {
                // SAFETY: the caller's promise.
                let weights = unsafe { slice::from_raw_parts(job.weights, side * side) };
                let (shape, unused) = (KernelShape::new(side, side), Scalar::default());
                libblur::filter_2d(&source, &mut target, weights, shape, EDGES, unused, THREADS)
            } else if sigma > 0.0 {
                libblur::$gaussian(&source, &mut target, bell, EDGES, THREADS, $precision)
            } else {
                libblur::$box(&source, &mut target, window, THREADS)
            }
        }};
    }
    let result = if job.is_float {
        filter!(f32, gaussian_blur_f32, IeeeBinaryConvolutionMode::Normal, box_blur_f32)
    } else {
        filter!(u8, gaussian_blur, ConvolutionMode::FixedPoint, box_blur)
    };
    result.is_ok()
}

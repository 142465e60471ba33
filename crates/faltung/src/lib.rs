//! Filters 2-D images and arrays with a kernel of any size, on the CPU or an NVIDIA GPU, and gives the same
//! answer whichever method or device it picks.
//!
//! A blur is one line:
//!
//! ```
//! use faltung::{Border, Engine, Filter, Image, Shape};
//!
//! let photo = Image::new(vec![200_u8; 480 * 640 * 3], Shape::new(480, 640).channels(3))?;
//! let blurred = Engine::cpu().apply(&Filter::gaussian(8.0)?.border(Border::Wrap), photo.view())?;
//! assert_eq!(blurred.as_slice::<u8>()?, photo.as_slice::<u8>()?);
//! # Ok::<(), faltung::Error>(())
//! ```
//!
//! A [`Plan`] is made once and reused, here on memory that the caller owns:
//!
//! ```
//! use faltung::{Engine, Filter, Kernel, Mode, Shape, View, ViewMut};
//!
//! let (frame, mut slopes) = ([1_u8, 4, 9, 16, 25, 36], [0_f32; 4]);
//! let input = View::new(&frame, Shape::new(2, 3))?;
//! let output = ViewMut::new(&mut slopes, Shape::new(2, 2))?;
//! let slope = Filter::correlate(Kernel::dense(1, 2, &[-1, 1])?).mode(Mode::Valid);
//! let plan = Engine::cpu().plan(&slope, input.layout(), output.layout())?;
//! plan.run(input, output)?;
//! assert_eq!(slopes, [3.0, 5.0, 9.0, 11.0]);
//! # Ok::<(), faltung::Error>(())
//! ```
//!
//! Convolution layers are [`Conv2d`], which [`Engine::apply_layer`] runs.
//!
//! # Features
//! - `gpu` (default): NVIDIA GPUs and the PTX virtual machine. It needs no CUDA to build, and only the driver to
//!   run.
//! - `image`, `ndarray`: views of those crates' arrays, in [`interop`].
//! - `safetensors`: `Conv2d::from_safetensors`.

mod device;
mod engine;
#[cfg(feature = "gpu")]
mod gpu;
mod gradient;
pub mod interop;
mod layer;
mod plan;

pub use device::{Device, devices};
pub use engine::Engine;
pub use faltung_core::{
    Activation, Algorithm, Arithmetic, Axis, Border, Conv2d, DType, Direction, Element, Error,
    Filter, Format, Image, Kernel, LayerOptions, Layout, Method, Mode, Nan, Padding, Pair,
    Precision, Real, Recipe, Result, Shape, Strides, Value, View, ViewMut, bf16, f16, with_element,
};
#[cfg(feature = "gpu")]
pub use faltung_gpu::{Arch, DeviceImage, DeviceView, DeviceViewMut};
#[cfg(feature = "gpu")]
pub use gpu::emit_ptx;
pub use layer::LayerPlan;
pub use plan::Plan;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../../../docs/conv2d.md")]
struct Conv2dPage;

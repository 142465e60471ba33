//! What a filter means, independent of the device that runs it.
//!
//! Data flows one way: a [`Filter`] and two [`Layout`]s give a [`Problem`], the [`planner`] turns that
//! into a [`Recipe`], and a back end turns the recipe into something that runs.

mod analysis;
mod border;
mod cache;
mod element;
mod error;
mod filter;
mod geometry;
mod image;
mod kernel;
mod layer;
mod layout;
mod missing;
mod named;
pub mod planner;
mod problem;
mod recipe;
pub mod spectral;
pub mod strided;
mod view;

pub use border::{Border, Fold, cval_after};
pub use cache::Cache;
pub use element::{DType, Element};
pub use error::{Error, Result};
pub use filter::{Filter, Pair};
pub use geometry::{Axis, Mode, gcd};
pub use half::{bf16, f16};
pub use image::{Image, prefer_huge_pages};
pub use kernel::Kernel;
pub use layer::{
    Activation, Conv2d, Format, LayerOptions, LayerProblem, Padding, Precision, Real, Value,
};
pub use layout::{Layout, Shape, Strides};
pub use missing::{Interpolation, Nan};
pub use named::Direction;
pub use planner::Term;
pub use problem::Problem;
pub use recipe::{Algorithm, Arithmetic, Method, Recipe};
pub use view::{View, ViewMut};

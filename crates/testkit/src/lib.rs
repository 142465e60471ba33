//! The oracle and the random cases that every back end is tested against.
//!
//! A [`Case`] is plain data. [`Case::check`] hands it to a back end and holds the result to the accuracy
//! contract, with a naive `f64` loop that shares no geometry or border code with the engine.

mod array;
mod case;
pub mod layer;
mod meter;
mod oracle;
mod random;

pub use array::{Arrangement, Array};
pub use case::{Case, Data, Weights};
pub use fastrand::Rng;
pub use meter::{Meter, Usage};
pub use random::{Family, Limits};

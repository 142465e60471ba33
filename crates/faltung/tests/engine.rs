//! The engine as its users see it, on every device that is here.

mod common;
mod engine {
    pub mod bad_input;
    pub mod layers;
    pub mod pitfalls;
    pub mod planning;
    pub mod transforms;
}

use common::{engines, real_gpu};

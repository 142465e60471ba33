//! `faltung._native`: filters arrays that the engine can walk as they are. The Python half of the package
//! converts all others.

mod array;
mod cuda;
mod error;
mod files;
mod geometry;
mod gpu_array;
mod host;
mod kernel;
mod known;
mod layer;
mod options;
mod plans;
mod signals;
mod vm;
mod walk;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::cuda::{CudaArray, filter_cuda};
    #[pymodule_export]
    use crate::files::{read_file, write_file, write_jpeg_from_gpu};
    #[pymodule_export]
    use crate::geometry::{Axis, image_axes};
    #[pymodule_export]
    use crate::gpu_array::GpuArray;
    #[pymodule_export]
    use crate::host::{filter_host, filter_made};
    #[pymodule_export]
    use crate::kernel::{Kernel, gaussian_taps};
    #[pymodule_export]
    use crate::layer::Layer;
    #[pymodule_export]
    use crate::options::result_shape;
    #[pymodule_export]
    use crate::plans::{devices, get_threads, last_plan, set_threads};
    #[pymodule_export]
    use crate::vm::PtxModule;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}

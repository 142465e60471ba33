//! The kernel generators. A [`Spec`] holds all that a kernel's text depends on: types and the kernel's shape,
//! never the image's size, the border or the values of the weights.

mod arguments;
mod boxes;
mod direct;
mod divisor;
mod element;
mod fft;
mod gather;
mod indexed;
pub(crate) mod layer;
mod line;
mod missing;
mod separable;
mod store;
mod table;
mod tensor;
mod tile;
mod walk;

use faltung_core::DType;
use faltung_ptx::{Arch, Builder};

pub(crate) use arguments::{Args, ArrayArgs, AxisArgs, FETCHING_BLOCKS};
pub(crate) use boxes::{BoxSums, GROUP};
pub(crate) use direct::{Direct, DirectTaps};
pub(crate) use divisor::Divisor;
pub(crate) use element::{Types, encode};
pub(crate) use fft::{Fft, FftArgs, Network, STATE_WORDS};
pub(crate) use gather::Gather;
pub(crate) use indexed::{Indexed, IndexedArgs, IndexedAxis, Sums, Taps};
pub(crate) use line::LineTaps;
pub(crate) use missing::Missing;
pub(crate) use separable::Separable;
pub(crate) use store::Patch;
pub(crate) use table::TABLE_CHUNK;
pub(crate) use tensor::{Column, Tensor};
pub(crate) use tile::{CHUNK, Halo, Tile};

pub(crate) const WARP: usize = 32;

/// One kernel. A filter's first parameter is [`Args`]; some take their taps as a second.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Spec {
    Direct(Direct),
    Gather(Gather),
    Indexed(Indexed),
    Separable(Separable),
    Tensor(Tensor),
    /// The sums over groups of rows that [`Spec::Box`] starts from.
    RowGroups(BoxSums),
    Box(BoxSums),
    Fft(Fft),
    Missing(Missing),
    /// Copies its second parameter into the table.
    FillTable,
    Layer(layer::LayerKernel),
}

/// Calls a generator with the Rust type of the sums.
macro_rules! generate {
    ($spec:ident.$generator:ident($k:expr)) => {
        match $spec.types.sums {
            DType::I32 => $spec.$generator::<i32>($k),
            _ => generate!(float $spec.$generator($k)),
        }
    };
    (float $spec:ident.$generator:ident($k:expr)) => {
        match $spec.types.sums {
            DType::F32 => $spec.$generator::<f32>($k),
            _ => $spec.$generator::<f64>($k),
        }
    };
}

impl Spec {
    /// The entry point's name.
    pub(crate) const fn name(&self) -> &'static str {
        match self {
            Self::Direct(Direct { taps: DirectTaps::Copy, .. }) => "copy",
            Self::Direct(Direct { taps: DirectTaps::Unrolled(_), .. }) => "direct",
            Self::Direct(Direct { taps: DirectTaps::Pieces, .. }) => "pieces",
            Self::Gather(_) => "gather",
            Self::Indexed(Indexed { batch: None, .. }) => "indexed_unstaged",
            Self::Indexed(Indexed { across: None, .. }) => "indexed_dense",
            Self::Indexed(_) => "indexed_separable",
            Self::Separable(_) => "separable",
            Self::Tensor(Tensor { column: None, .. }) => "tensor_dense",
            Self::Tensor(_) => "tensor_separable",
            Self::RowGroups(_) => "row_groups",
            Self::Box(_) => "box",
            Self::Fft(Fft { passes: false, .. }) => "fft",
            Self::Fft(Fft { passes: true, .. }) => "fft_passes",
            Self::Missing(Missing { after: false, .. }) => "find_missing",
            Self::Missing(Missing { after: true, .. }) => "renormalize",
            Self::FillTable => "fill_table",
            Self::Layer(kernel) => kernel.name(),
        }
    }

    /// The most threads in a block. All but indexed kernels need exactly so many.
    pub(crate) const fn threads(&self) -> usize {
        match self {
            Self::Direct(Direct { patch, .. })
            | Self::Separable(Separable { patch, .. })
            | Self::Tensor(Tensor { patch, .. }) => patch.warps * WARP,
            Self::Gather(_) => Gather::THREADS,
            Self::Indexed(_) => Indexed::MOST_THREADS,
            Self::RowGroups(_) => BoxSums::ROW_GROUP_THREADS,
            Self::Box(sums) => sums.threads,
            Self::Fft(fft) => fft.network.threads(),
            Self::Missing(_) => Missing::THREADS,
            Self::FillTable => TABLE_CHUNK / CHUNK,
            Self::Layer(kernel) => kernel.threads(),
        }
    }

    /// How the kernel stores, if it stores vectors.
    pub(crate) const fn patch(&self) -> Option<Patch> {
        match self {
            Self::Direct(Direct { patch, .. })
            | Self::Separable(Separable { patch, .. })
            | Self::Tensor(Tensor { patch, .. }) => Some(*patch),
            _ => None,
        }
    }

    pub(crate) fn ptx(&self, arch: Arch) -> String {
        let k = Builder::new(self.name(), self.threads(), arch);
        match self {
            Self::Indexed(spec) => generate!(spec.generate(&k)),
            Self::Direct(spec) => generate!(spec.generate(&k)),
            Self::Gather(spec) => generate!(spec.generate(&k)),
            Self::Separable(spec) => generate!(spec.generate(&k)),
            Self::Tensor(spec) => spec.generate(&k),
            Self::RowGroups(spec) => generate!(spec.generate_row_groups(&k)),
            Self::Box(spec) => generate!(spec.generate(&k)),
            Self::Fft(spec) => generate!(float spec.generate(&k)),
            Self::Missing(spec) => generate!(float spec.generate(&k)),
            Self::FillTable => table::generate(&k),
            Self::Layer(kernel) => kernel.generate(&k),
        }
        k.finish()
    }
}

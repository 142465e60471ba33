use crate::layer::Packing;
use crate::spectra::Spectra;

/// What a kernel reads from device memory that is made once, with its plan.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Contents {
    Spectra(Spectra),
    Bytes(Vec<u8>),
    Layer(Packing),
}

impl Contents {
    pub(crate) fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Spectra(spectra) => spectra.bytes(),
            Self::Layer(packing) => packing.bytes(),
            Self::Bytes(bytes) => bytes.clone(),
        }
    }
}

//! Reusing the memory of bands, as faulting fresh pages in takes a fifth of a photograph's time.

use std::sync::{Mutex, MutexGuard, PoisonError};

use faltung::{Image, Layout, Result, Shape, with_element};

/// Anything larger is no ordinary band.
const LARGEST: usize = 32 << 20;

pub struct Spares {
    images: Mutex<Vec<Image>>,
    limit: usize,
}

impl Spares {
    /// Each worker has an input and a result.
    pub fn new(workers: usize) -> Self {
        Self { images: Mutex::default(), limit: 2 * workers }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Image>> {
        self.images.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An interleaved image of unspecified contents.
    pub fn take(&self, like: Layout) -> Result<Image> {
        let (dtype, len) = (like.dtype(), like.shape().len());
        if like.bytes() > LARGEST {
            return Image::zeros(like);
        }
        let mut images = self.lock();
        let same = images.iter().rposition(|image| image.layout() == like);
        let place =
            same.or_else(|| images.iter().rposition(|image| image.layout().dtype() == dtype));
        let spare = place.map(|place| images.remove(place));
        drop(images);
        with_element!(dtype, T => {
            let mut elements = spare.map_or(Ok(Vec::new()), Image::into_vec::<T>)?;
            if elements.capacity() < len {
                // Bands differ a little in size, and room that is never touched costs nothing.
                let roomy = Layout::interleaved(dtype, Shape::new(2, len))?;
                elements = Image::zeros(roomy)?.into_vec()?;
            }
            elements.resize(len, T::default());
            Image::new(elements, like.shape())
        })
    }

    pub fn give(&self, image: Image) {
        let mut images = self.lock();
        if images.len() < self.limit && image.layout().bytes() <= LARGEST {
            images.push(image);
        }
    }
}

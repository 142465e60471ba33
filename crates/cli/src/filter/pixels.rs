//! Filtering pixels that are in memory: a whole picture, or a band of one.

use std::sync::Arc;

use anyhow::Result;
use faltung::{DType, Device, Element, Engine, Filter, Image, Layout, Plan};
use faltung_core::Cache;
use faltung_io::Picture;

use super::alpha;
use super::operation::Operation;
use super::tone::Tone;

/// Bands and files of one size share their plans.
pub struct Plans(Cache<(Device, usize, Layout, Filter), Arc<Plan>>);

impl Default for Plans {
    /// A first, a middle and a last band, of colour and of opacity, in two orientations, need twelve.
    fn default() -> Self {
        Self(Cache::new(12))
    }
}

pub struct Planner<'a> {
    engine: Engine,
    device: Device,
    threads: usize,
    plans: &'a Plans,
}

impl<'a> Planner<'a> {
    pub fn new(engine: Engine, device: Device, threads: usize, plans: &'a Plans) -> Self {
        Self { engine: engine.threads(threads), device, threads, plans }
    }

    pub fn apply(&self, filter: Filter, input: &Image) -> Result<Image> {
        let layout = filter.output_layout(input.layout())?;
        let key = (self.device, self.threads, input.layout(), filter.clone());
        let make =
            || self.engine.plan(&filter, input.layout(), layout).map(|plan| (Arc::new(plan), 1));
        let plan = self.plans.0.get_or_make(key, make)?;
        let mut result = Image::zeros(layout)?;
        plan.run(input.view(), result.view_mut())?;
        Ok(result)
    }
}

/// Everything that decides a result.
pub struct Pixels<'a> {
    pub operation: &'a Operation<'a>,
    pub tone: &'a Tone,
    pub planner: &'a Planner<'a>,
    pub dtype: DType,
}

impl Pixels<'_> {
    pub fn filter(&self, picture: Picture) -> Result<Image> {
        let types = [picture.header().dtype, self.dtype];
        if types.iter().any(|dtype| matches!(dtype, DType::I32 | DType::F64)) {
            self.filter_through::<f64>(picture)
        } else {
            self.filter_through::<f32>(picture)
        }
    }

    /// `W` holds the results that are not yet final.
    fn filter_through<W: Element>(&self, picture: Picture) -> Result<Image> {
        if picture.has_transparency() {
            return alpha::filter::<W>(self, picture.into_image());
        }
        let (color, image) = (picture.header().color, picture.into_image());
        let cval = self.tone.enter_constant(self.operation.cval());
        let mut result = if self.tone.changes_nothing() && !self.operation.is_gradient() {
            self.apply(&image, cval, self.dtype)?
        } else {
            let image = if self.tone.is_linear() { self.tone.enter_all(&image)? } else { image };
            self.tone.leave_all::<W>(&self.apply(&image, cval, W::DTYPE)?, self.dtype)?
        };
        if color.has_alpha() {
            alpha::make_opaque(&mut result)?;
        }
        Ok(result)
    }

    /// The operation itself.
    pub fn apply(&self, image: &Image, cval: f64, dtype: DType) -> Result<Image> {
        let finish = |filter: Filter| filter.cval(cval).dtype(dtype);
        match self.operation.gradient() {
            Some(pair) => {
                Ok(self.planner.engine.gradient_magnitude(&pair.map(finish), image.view())?)
            }
            None => self.planner.apply(finish(self.operation.filter()), image),
        }
    }
}

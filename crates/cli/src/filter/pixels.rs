//! Filtering pixels that are in memory: a whole picture, or a band of one.

use std::sync::Arc;

use anyhow::Result;
use faltung::{DType, Device, DeviceImage, Element, Engine, Filter, Image, Layout, Plan};
use faltung_core::Cache;
use faltung_io::Picture;

use super::alpha;
use super::operation::Operation;
use super::spares::Spares;
use super::tone::Tone;

/// Bands and files of one size share their plans and their memory.
pub struct Shared {
    plans: Cache<(Device, usize, Layout, Filter), Arc<Plan>>,
    pub spares: Spares,
}

impl Shared {
    /// A first, a middle and a last band, of colour and of opacity, in two orientations, need twelve plans.
    pub fn new(threads: usize) -> Self {
        Self { plans: Cache::new(12), spares: Spares::new(threads) }
    }
}

pub struct Planner<'a> {
    engine: Engine,
    device: Device,
    threads: usize,
    shared: &'a Shared,
}

impl<'a> Planner<'a> {
    pub fn new(engine: Engine, device: Device, threads: usize, shared: &'a Shared) -> Self {
        Self { engine: engine.threads(threads), device, threads, shared }
    }

    /// With the output's layout.
    pub fn plan(&self, filter: Filter, input: Layout) -> Result<(Arc<Plan>, Layout)> {
        let output = filter.output_layout(input)?;
        let key = (self.device, self.threads, input, filter.clone());
        let make = || self.engine.plan(&filter, input, output).map(|plan| (Arc::new(plan), 1));
        Ok((self.shared.plans.get_or_make(key, make)?, output))
    }

    pub fn apply_on_device(&self, filter: Filter, input: DeviceImage) -> Result<DeviceImage> {
        let (plan, layout) = self.plan(filter, input.layout())?;
        let mut result = self.engine.allocate(layout)?;
        plan.run_on_device(input.view(), result.view_mut())?;
        Ok(result)
    }

    pub fn apply(&self, filter: Filter, input: &Image) -> Result<Image> {
        let (plan, layout) = self.plan(filter, input.layout())?;
        let mut result = self.shared.spares.take(layout)?;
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
            let result = self.apply(&image, cval, self.dtype)?;
            self.planner.shared.spares.give(image);
            result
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

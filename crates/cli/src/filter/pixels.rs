//! Filtering pixels that are in memory: a whole picture, or a band of one.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use faltung::{DType, Element, Engine, Filter, Image, Layout, Plan};
use faltung_io::Picture;

use super::alpha;
use super::operation::Operation;
use super::tone::Tone;

/// A first, a middle and a last band, for colour and for opacity, need six.
const KEPT_PLANS: usize = 8;

/// An engine that plans only once for bands and files of one size.
pub struct Planner {
    engine: Engine,
    plans: Mutex<Vec<(Filter, Layout, Arc<Plan>)>>,
}

impl Planner {
    pub fn new(engine: Engine) -> Self {
        Self { engine, plans: Mutex::default() }
    }

    pub fn apply(&self, filter: Filter, input: &Image) -> Result<Image> {
        let layout = filter.output_layout(input.layout())?;
        let plan = self.plan(filter, input.layout(), layout)?;
        let mut result = Image::zeros(layout)?;
        plan.run(input.view(), result.view_mut())?;
        Ok(result)
    }

    fn plan(&self, filter: Filter, input: Layout, output: Layout) -> Result<Arc<Plan>> {
        let mut plans = self.plans.lock().expect("planning does not panic");
        if let Some((.., plan)) = plans.iter().find(|known| known.1 == input && known.0 == filter) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(self.engine.plan(&filter, input, output)?);
        plans.truncate(KEPT_PLANS - 1);
        plans.insert(0, (filter, input, plan.clone()));
        Ok(plan)
    }
}

/// Everything that decides a result.
pub struct Pixels<'a> {
    pub operation: &'a Operation<'a>,
    pub tone: &'a Tone,
    pub planner: &'a Planner,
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

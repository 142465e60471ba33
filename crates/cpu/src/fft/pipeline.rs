//! All that a tile goes through in one floating-point type.

use std::mem;

use faltung_core::spectral::Guard;
use faltung_core::{DType, Kernel, Recipe};

use super::Real;
use super::footprint::Masks;
use super::lines::Extent;
use super::rounds::Findings;
use super::shape::Choice;
use super::transform::Transform;
use crate::SimdLevel;
use crate::grid::Grid;
use crate::plan::Setup;
use crate::rows::{Reader, Spans, Writer};
use crate::scratch::{Buffer, Space};

pub(super) struct Pipeline<T> {
    pub level: SimdLevel,
    pub transform: Transform<T>,
    pub guard: Guard,
    /// Stands for the statistics of every tile, where the types say all that matters: whether it can be negative.
    pub assumed: Option<Extent>,
    /// The kernel's magnitude, unless the writer does all that results need.
    pub gain: Option<T>,
    pub exact: bool,
    /// Its memory is a seat's. That of the rest is a slot's.
    pub writer: Writer,
    pub reader: Reader,
    pub points: Buffer,
    /// The results of earlier rounds.
    pub kept: Buffer,
    pub masks: Buffer,
    pub findings: Buffer,
}

impl<T: Real> Pipeline<T> {
    /// Reserves a seat's memory in `setup`, and returns that of a slot.
    pub fn new(
        setup: &mut Setup,
        choice: &Choice,
        recipe: &Recipe,
        kernel: &Kernel,
        guard: Guard,
    ) -> (Self, Space) {
        let (Choice { shape, y, x, .. }, level) = (*choice, setup.level);
        let Grid { input, output, cval, x: axis, .. } = setup.grid;
        let unsigned = |dtype: DType| dtype.range().0 == 0.0;
        let low = if unsigned(input.dtype) && cval >= 0.0 { 0.0 } else { -1.0 };
        let known =
            recipe.exact || guard.tame && input.dtype == DType::U8 && (0.0..=255.0).contains(&cval);
        let saturates = known && !recipe.exact && unsigned(output.dtype);
        let scale = recipe.scale * if saturates { kernel.magnitude() } else { 1.0 };
        let writer = Writer::new(setup, x.step, T::DTYPE, scale);

        let seat = mem::take(&mut setup.space);
        let reader = Reader::new(setup, Spans::plain(x.used(x.step)), axis.dilation, T::DTYPE, 1.0);
        let mut slot = mem::replace(&mut setup.space, seat);
        let transform = Transform::new(level, shape);
        let kept_rows = if guard.tame { 0 } else { y.step };
        let pipeline = Self {
            points: slot.table::<u8>(transform.bytes),
            kept: slot.reserve(kept_rows, x.kept() * shape.channels, size_of::<T>()),
            masks: slot.reserve(Masks::STRINGS, Masks::words(shape), size_of::<u64>()),
            findings: slot.table::<Findings>(transform.groups()),
            level,
            transform,
            guard,
            assumed: known.then_some(Extent { low, high: 1.0, sum: 0.0 }),
            gain: (!saturates).then(|| T::from_f64(kernel.magnitude())),
            exact: recipe.exact,
            writer,
            reader,
        };
        (pipeline, slot)
    }
}

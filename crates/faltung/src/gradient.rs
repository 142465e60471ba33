//! The one named filter that is not linear.

use faltung_core::require;

use crate::{DType, Element, Engine, Filter, Image, Result, View};

impl Engine {
    /// The length of the vector that two derivatives give at each pixel. Their results must be floats.
    ///
    /// ```
    /// use faltung::{Direction, Engine, Filter, Shape, View};
    ///
    /// let ramp = View::new(&[0_u8, 3, 6, 4, 7, 10, 8, 11, 14], Shape::new(3, 3))?;
    /// let sobel = [Direction::Y, Direction::X].map(Filter::sobel);
    /// let edges = Engine::cpu().gradient_magnitude(&sobel, ramp)?;
    /// assert_eq!(edges.as_slice::<f32>()?[4], 8.0 * 5.0);
    /// # Ok::<(), faltung::Error>(())
    /// ```
    pub fn gradient_magnitude(&self, [y, x]: &[Filter; 2], input: View<'_>) -> Result<Image> {
        let (layout, other) = (y.output_layout(input.layout())?, x.output_layout(input.layout())?);
        require!(
            layout == other && !layout.dtype().is_integer(),
            "a gradient needs two like results in f32 or f64, not {layout} and {other}"
        );
        let (mut result, across) = (self.apply(y, input)?, self.apply(x, input)?);
        if layout.dtype() == DType::F32 {
            // The squares of an f32 cannot overflow an f64.
            combine::<f32>(&mut result, &across, |y, x| (y * y + x * x).sqrt())?;
        } else {
            combine::<f64>(&mut result, &across, f64::hypot)?;
        }
        Ok(result)
    }
}

fn combine<T: Element>(y: &mut Image, x: &Image, length: impl Fn(f64, f64) -> f64) -> Result<()> {
    for (y, x) in y.as_mut_slice::<T>()?.iter_mut().zip(x.as_slice::<T>()?) {
        *y = T::from_f64(length(y.to_f64(), x.to_f64()));
    }
    Ok(())
}

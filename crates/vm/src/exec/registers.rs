//! The registers of a group.
//!
//! A row whose lanes all agree is kept as one number, so loop counters and addresses of parameters cost
//! nothing per lane. A result goes to a spare row, which then changes places with its destination.

use std::ops::Range;

use crate::lanes::{LANES, MAX_INPUTS, Mask, Row, RowFunction, WARP, vectorised};
use crate::program::{Guard, Input, Op, RowId};

/// The lanes that execute an operation.
#[derive(Clone)]
pub struct Active {
    pub mask: Mask,
    /// Whether they are all the lanes that have not exited, so that the others may be overwritten.
    pub whole: bool,
    pub span: Range<usize>,
}

impl Active {
    pub fn new(mask: Mask, live: Mask) -> Self {
        Self { mask, whole: mask == live, span: mask.span() }
    }
}

#[derive(Default)]
struct Register {
    row: Box<Row>,
    uniform: Option<u32>,
    /// Whether `row` is up to date. If not, `uniform` is.
    filled: bool,
}

/// Rows after the program's own, in which constants are spread out.
const CONSTANT_ROWS: usize = 16;

pub struct Registers {
    registers: Vec<Register>,
    spare: [Box<Row>; 2],
    first_constant: usize,
    /// Lanes in use, rounded up to whole warps.
    width: usize,
}

impl Registers {
    pub fn new(rows: usize, lanes: usize) -> Self {
        let registers =
            std::iter::repeat_with(Register::default).take(rows + CONSTANT_ROWS).collect();
        Self {
            registers,
            spare: Default::default(),
            first_constant: rows,
            width: lanes.next_multiple_of(WARP),
        }
    }

    /// Zeroes the rows from `first` on, so that no result depends on which block ran before.
    pub fn clear(&mut self, first: RowId) {
        (first as usize..self.first_constant).for_each(|index| self.set_uniform(index, 0));
    }

    #[inline]
    fn set_uniform(&mut self, index: usize, value: u32) {
        let register = &mut self.registers[index];
        register.filled &= register.uniform == Some(value);
        register.uniform = Some(value);
    }

    #[inline]
    pub fn uniform(&self, input: Input) -> Option<u32> {
        match input {
            Input::Row(row) => self.registers[row as usize].uniform,
            Input::Constant(value) => Some(value),
        }
    }

    #[inline]
    pub fn get(&self, input: Input, lane: usize) -> u32 {
        match input {
            Input::Row(row) => {
                let register = &self.registers[row as usize];
                register.uniform.unwrap_or_else(|| register.row.0[lane])
            }
            Input::Constant(value) => value,
        }
    }

    /// The 64-bit value of two inputs, low then high.
    pub fn get_wide(&self, inputs: &[Input], lane: usize) -> u64 {
        u64::from(self.get(inputs[1], lane)) << 32 | u64::from(self.get(inputs[0], lane))
    }

    /// Makes every lane of the input at `position` readable, and returns the index for [`Self::row`].
    #[inline]
    pub fn spread(&mut self, input: Input, position: usize) -> usize {
        let index = match input {
            Input::Row(row) => row as usize,
            Input::Constant(value) => {
                let index = self.first_constant + position % CONSTANT_ROWS;
                self.set_uniform(index, value);
                index
            }
        };
        if !self.registers[index].filled {
            self.fill(index);
        }
        index
    }

    fn fill(&mut self, index: usize) {
        let register = &mut self.registers[index];
        let (lanes, value) = (&mut register.row.0[..self.width], register.uniform.unwrap_or(0));
        vectorised(
            #[inline(always)]
            || lanes.fill(value),
        );
        register.filled = true;
    }

    #[inline]
    pub fn row(&self, index: usize) -> &[u32; LANES] {
        &self.registers[index].row.0
    }

    /// A row to write lanes of. If `whole`, every live lane must then be written.
    #[inline]
    pub fn row_mut(&mut self, row: RowId, whole: bool) -> &mut [u32; LANES] {
        if !whole {
            self.spread(Input::Row(row), 0);
        }
        let register = &mut self.registers[row as usize];
        (register.uniform, register.filled) = (None, true);
        &mut register.row.0
    }

    pub fn set(&mut self, row: RowId, lane: usize, value: u32) {
        self.row_mut(row, false)[lane] = value;
    }

    #[inline]
    pub fn broadcast(&mut self, row: RowId, value: u32, active: &Active) {
        if active.whole {
            self.set_uniform(row as usize, value);
        } else if self.registers[row as usize].uniform != Some(value) {
            blend(self.row_mut(row, false), active.mask, |_| value);
        }
    }

    /// Moves the active lanes of a spare row to `row`.
    #[inline]
    fn commit(&mut self, spare: usize, row: RowId, active: &Active) {
        self.row_mut(row, active.whole);
        let (to, from) = (&mut self.registers[row as usize].row, &mut self.spare[spare]);
        if active.whole {
            std::mem::swap(to, from);
        } else {
            blend(&mut to.0, active.mask, |lane| from.0[lane]);
        }
    }

    pub fn copy(&mut self, input: Input, row: RowId, active: &Active) {
        match (self.uniform(input), input) {
            (Some(value), _) => self.broadcast(row, value, active),
            (None, Input::Row(source)) if source != row => {
                let span = active.span.clone();
                self.spare[0].0[span.clone()]
                    .copy_from_slice(&self.registers[source as usize].row.0[span]);
                self.commit(0, row, active);
            }
            _ => {}
        }
    }

    #[inline]
    pub fn map(&mut self, function: &RowFunction, op: &Op, active: &Active) {
        let mut values = [0; MAX_INPUTS];
        if values
            .iter_mut()
            .zip(&op.inputs)
            .all(|(value, &input)| self.uniform(input).map(|found| *value = found).is_some())
        {
            let (mut low, mut high) = ([0], [0]);
            function(&mut low, &mut high, &values.each_ref().map(std::slice::from_ref));
            op.outputs
                .iter()
                .zip([low[0], high[0]])
                .for_each(|(&row, value)| self.broadcast(row, value, active));
            return;
        }
        let mut indices = [0; MAX_INPUTS];
        for (position, (index, &input)) in indices.iter_mut().zip(&op.inputs).enumerate() {
            *index = self.spread(input, position);
        }
        let mut inputs: [&[u32]; MAX_INPUTS] = [&[]; MAX_INPUTS];
        for (input, &index) in inputs.iter_mut().zip(&indices).take(op.inputs.len()) {
            *input = &self.registers[index].row.0[active.span.clone()];
        }
        let [low, high] = &mut self.spare;
        function(&mut low.0[active.span.clone()], &mut high.0[active.span.clone()], &inputs);
        op.outputs.iter().enumerate().for_each(|(spare, &row)| self.commit(spare, row, active));
    }

    /// The lanes of `mask` that a guard lets through.
    #[inline]
    pub fn passing(&self, guard: Guard, mask: &Mask) -> Passing {
        let register = &self.registers[guard.row as usize];
        match register.uniform {
            Some(value) if (value != 0) == guard.wanted => Passing::All,
            Some(_) => Passing::None,
            None => vectorised(
                #[inline(always)]
                || match mask.filter(|lane| (register.row.0[lane] != 0) == guard.wanted) {
                    passing if passing.is_empty() => Passing::None,
                    passing if (*mask - passing).is_empty() => Passing::All,
                    passing => Passing::Some(passing),
                },
            ),
        }
    }
}

pub enum Passing {
    All,
    Some(Mask),
    None,
}

pub fn blend(row: &mut [u32; LANES], mask: Mask, value: impl Fn(usize) -> u32) {
    vectorised(
        #[inline(always)]
        || {
            for (warp, (lanes, bits)) in
                row.as_chunks_mut::<WARP>().0.iter_mut().zip(mask.0).enumerate()
            {
                if bits != 0 {
                    let new: [u32; WARP] = std::array::from_fn(|lane| value(warp * WARP + lane));
                    for lane in 0..WARP {
                        let chosen = if bits & 1 << lane == 0 { 0 } else { u32::MAX };
                        lanes[lane] = new[lane] & chosen | lanes[lane] & !chosen;
                    }
                }
            }
        },
    );
}

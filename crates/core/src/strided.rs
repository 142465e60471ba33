//! What the sides and strides of an array say about its memory, for any number of dimensions.

use std::cmp::Reverse;
use std::ops::Range;

/// Fills `order` with the dimensions as they lie in memory, outermost first. Those whose strides say nothing stay in
/// place.
#[inline]
pub fn memory_order(sides: &[usize], steps: &[isize], order: &mut [usize]) {
    let telling = || (0..sides.len()).filter(|&axis| sides[axis] > 1 && steps[axis] != 0);
    let key = |axis: usize| (Reverse(steps[axis].unsigned_abs()), axis);
    (0..).zip(&mut *order).for_each(|(axis, place)| *place = axis);
    for axis in telling() {
        let rank = telling().filter(|&other| key(other) < key(axis)).count();
        order[telling().nth(rank).expect("a rank is below the count")] = axis;
    }
}

/// Whether each dimension steps over all that the finer ones cover, so that every index has an element of its own.
#[inline]
pub fn has_distinct_elements(sides: &[usize], steps: &[isize]) -> bool {
    let long = || (0..sides.len()).filter(|&axis| sides[axis] > 1);
    let key = |axis: usize| (steps[axis].unsigned_abs(), axis);
    let reach = |axis: usize| key(axis).0.saturating_mul(sides[axis] - 1);
    let covered = |axis| {
        long().filter(|&finer| key(finer) < key(axis)).map(reach).fold(1, usize::saturating_add)
    };
    sides.contains(&0) || long().all(|axis| key(axis).0 >= covered(axis))
}

/// The addresses between which all elements of `size` bytes lie, if the first is at `origin`.
#[inline]
pub fn addresses(origin: u64, size: usize, sides: &[usize], steps: &[isize]) -> Range<i128> {
    let (origin, size) = (i128::from(origin), size as i128);
    if sides.contains(&0) {
        return origin..origin;
    }
    let reaches =
        sides.iter().zip(steps).map(|(&side, &step)| (side as i128 - 1) * step as i128 * size);
    reaches
        .fold(origin..origin + size, |all, reach| all.start + reach.min(0)..all.end + reach.max(0))
}

/// Whether two results of [`addresses`] share a byte.
#[inline]
pub fn overlap(a: Range<i128>, b: Range<i128>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

//! Maps virtual rows to as few physical ones as their lifetimes allow, so that they stay in cache.
//!
//! Operation `i` reads at position `2i` and writes at `2i + 1`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::program::{Action, Input, Op, RowId, fixed};

/// Edges that liveness may follow before it assumes the worst of the remaining rows.
const EFFORT: usize = 1 << 24;

struct BasicBlock {
    start: usize,
    end: usize,
    predecessors: Vec<usize>,
    /// The lowest position that execution can reach from here.
    reach: usize,
}

#[derive(Clone, Default)]
struct Lifetime {
    span: Option<(usize, usize)>,
    /// The blocks that read it before they set it.
    exposed: Vec<usize>,
    /// The blocks that set it in every lane.
    killed: Vec<usize>,
}

fn basic_blocks(ops: &mut [Op]) -> Vec<BasicBlock> {
    let mut starts = vec![0, ops.len()];
    for (index, op) in ops.iter_mut().enumerate() {
        if matches!(
            op.action,
            Action::Jump(_) | Action::JumpTable(_) | Action::Return | Action::Exit
        ) {
            starts.push(index + 1);
            starts.extend(op.action.targets_mut().iter().map(|&target| target as usize));
        }
    }
    starts.sort_unstable();
    starts.dedup();
    let block = |pair: &[usize]| BasicBlock {
        start: pair[0],
        end: pair[1],
        predecessors: Vec::new(),
        reach: pair[0],
    };
    let mut blocks: Vec<_> = starts.windows(2).map(block).collect();
    let mut reach = usize::MAX;
    for index in (0..blocks.len()).rev() {
        let last = &mut ops[blocks[index].end - 1];
        let leaves = matches!(
            last.action,
            Action::Jump(_) | Action::JumpTable(_) | Action::Return | Action::Exit
        );
        if let Some(next) = blocks.get_mut(index + 1).filter(|_| !leaves || last.guard.is_some()) {
            next.predecessors.push(index);
        }
        for &target in last.action.targets_mut().iter() {
            blocks[starts.partition_point(|&start| start < target as usize)]
                .predecessors
                .push(index);
            reach = reach.min(target as usize);
        }
        blocks[index].reach = reach.min(blocks[index].start);
    }
    for index in 0..blocks.len() {
        blocks[index].reach =
            blocks[starts.partition_point(|&start| start < blocks[index].reach)].reach;
    }
    blocks
}

fn rows_read(op: &mut Op) -> impl Iterator<Item = &mut RowId> {
    let inputs = op
        .inputs
        .iter_mut()
        .filter_map(|input| if let Input::Row(row) = input { Some(row) } else { None });
    inputs.chain(op.guard.as_mut().map(|guard| &mut guard.row))
}

fn lifetimes(ops: &mut [Op], blocks: &[BasicBlock], temporary: &[bool]) -> Vec<Lifetime> {
    let mut lifetimes = vec![Lifetime::default(); temporary.len()];
    for (number, block) in blocks.iter().enumerate() {
        for (index, op) in (block.start..).zip(&mut ops[block.start..block.end]) {
            let mut touch = |row: RowId, position: usize, kills: Option<bool>| {
                let life = &mut lifetimes[row as usize];
                life.span = Some((life.span.map_or(position, |span| span.0), position));
                match kills {
                    _ if temporary[row as usize] || life.killed.last() == Some(&number) => {}
                    None if life.exposed.last() != Some(&number) => life.exposed.push(number),
                    Some(true) => life.killed.push(number),
                    _ => {}
                }
            };
            rows_read(op).for_each(|row| touch(*row, 2 * index, None));
            op.outputs.iter().for_each(|&row| touch(row, 2 * index + 1, Some(op.guard.is_none())));
        }
    }
    lifetimes
}

/// The first and last position at which each virtual row holds something that is still needed.
fn spans(ops: &mut [Op], temporary: &[bool]) -> Vec<(usize, usize, usize)> {
    let blocks = basic_blocks(ops);
    let mut effort = EFFORT.min(256 * ops.len());
    let mut visited_by = vec![usize::MAX; blocks.len()];
    let mut spans = Vec::new();
    for (row, life) in
        lifetimes(ops, &blocks, temporary).into_iter().enumerate().skip(fixed::COUNT as usize)
    {
        let Lifetime { span: Some((mut first, mut last)), exposed: mut pending, killed } = life
        else {
            continue;
        };
        // Before its first mention a row holds nothing, unless a loop leads back there.
        let home = &blocks[blocks.partition_point(|block| block.end <= first / 2)];
        let floor = if home.reach < home.start
            || home.predecessors.iter().any(|&other| blocks[other].start >= home.start)
        {
            2 * home.reach
        } else {
            first
        };
        while let Some(live_in) = pending.pop() {
            if std::mem::replace(&mut visited_by[live_in], row) == row
                || 2 * blocks[live_in].start < floor
            {
                continue;
            }
            first = first.min(2 * blocks[live_in].start);
            let predecessors = &blocks[live_in].predecessors;
            let Some(left) = effort.checked_sub(predecessors.len()) else {
                (first, last) = (floor, usize::MAX);
                break;
            };
            effort = left;
            for &live_out in predecessors {
                last = last.max(2 * blocks[live_out].end - 1);
                if killed.binary_search(&live_out).is_err() {
                    pending.push(live_out);
                }
            }
        }
        spans.push((first, last, row));
    }
    spans
}

/// Renumbers the rows of `ops`, and returns how many there are.
pub fn allocate(ops: &mut [Op], temporary: &[bool]) -> usize {
    let mut spans = spans(ops, temporary);
    spans.sort_unstable();
    let mut physical: Vec<RowId> = (0..temporary.len() as RowId).collect();
    let (mut in_use, mut free, mut count) = (BinaryHeap::new(), Vec::new(), fixed::COUNT);
    for (first, last, row) in spans {
        while let Some(&Reverse((end, released))) = in_use.peek()
            && end < first
        {
            in_use.pop();
            free.push(released);
        }
        physical[row] = free.pop().unwrap_or_else(|| {
            count += 1;
            count - 1
        });
        in_use.push(Reverse((last, physical[row])));
    }
    for op in ops {
        rows_read(op).for_each(|row| *row = physical[*row as usize]);
        op.outputs.iter_mut().for_each(|row| *row = physical[*row as usize]);
    }
    count as usize
}

//! Bringing the lanes of a warp together for a shuffle, a vote, a matrix product or `bar.warp.sync`.

use super::Ran;
use super::block::Block;
use super::group::Group;
use crate::lanes::{GROUP_WARPS, Mask, WARP, ones};
use crate::program::{Action, Collective, Op};

fn collective(op: &Op) -> Option<&Collective> {
    if let Action::Collective(collective) = &op.action { Some(collective) } else { None }
}

impl Group {
    /// Whether all the lanes that `mask` must meet are in `mask`.
    pub fn converged(&self, op: &Op, mask: Mask) -> Ran<bool> {
        let uniform = self.registers.uniform(op.inputs[0]);
        let mut converged = true;
        for (warp, present) in mask.warps() {
            let mut named = uniform.unwrap_or(0);
            if present & !named != 0 {
                for lane in ones(present) {
                    let members = self.registers.get(op.inputs[0], warp * WARP + lane);
                    if members >> lane & 1 == 0 {
                        return Err(self.invalid(
                            warp * WARP + lane,
                            format!("lane {lane} is not in its own mask, {members:#010x}"),
                        ));
                    }
                    named |= members;
                }
            }
            converged &= named & self.live.0[warp] & !present == 0;
        }
        Ok(converged)
    }

    /// Executes a collective for one warp. Each part is a program counter and the lanes that are there.
    #[inline(never)]
    pub fn exchange(&mut self, block: &mut Block, warp: usize, parts: &[(u32, u32)]) {
        let ops = &block.grid.program.ops;
        let first = &ops[parts[0].0 as usize];
        let Some(collective) = collective(first) else { return };
        let present = parts.iter().fold(0, |present, (_, lanes)| present | lanes);
        self.warp_rows.resize(first.inputs.len() + first.outputs.len(), [0; WARP]);
        let (inputs, outputs) = self.warp_rows.split_at_mut(first.inputs.len());
        for (part, &(pc, lanes)) in parts.iter().enumerate() {
            for (position, (to, &input)) in
                inputs.iter_mut().zip(&ops[pc as usize].inputs).enumerate()
            {
                let index = self.registers.spread(input, position);
                copy_lanes(
                    to,
                    &self.registers.row(index).as_chunks().0[warp],
                    if part == 0 { u32::MAX } else { lanes },
                );
            }
        }
        (collective.function)(present, inputs, outputs);
        for &(pc, lanes) in parts {
            for (from, &row) in outputs.iter().zip(&ops[pc as usize].outputs) {
                copy_lanes(
                    &mut self.registers.row_mut(row, false).as_chunks_mut().0[warp],
                    from,
                    lanes,
                );
            }
        }
        if let Some(checker) = block.checker.as_mut().filter(|_| collective.orders_memory) {
            let mut rest = present;
            while let Some(lane) = ones(rest).next() {
                let members = inputs[0][lane] & present;
                checker.order.synchronise_lanes(
                    self.first_thread / WARP + warp,
                    members,
                    members == self.live.0[warp],
                );
                rest &= !members;
            }
        }
        // A matrix product is far more work than an ordinary step.
        block.spend(if first.inputs.len() > 4 { 16 } else { 0 });
    }

    /// Releases the waiting lanes whose partners have all come or exited.
    pub fn resolve_collectives(&mut self, block: &mut Block) {
        let ops = &block.grid.program.ops;
        let form = |pc: u32| {
            let op = &ops[pc as usize];
            (collective(op).map(|collective| &collective.name), op.inputs.len(), op.outputs.len())
        };
        for warp in 0..GROUP_WARPS {
            let mut unexamined =
                self.at_collective.iter().fold(0, |lanes, path| lanes | path.mask.0[warp]);
            while let Some(lane) = ones(unexamined).next() {
                let members_of = |pc: u32, lane| {
                    self.registers.get(ops[pc as usize].inputs[0], warp * WARP + lane)
                };
                let Some(own) =
                    self.at_collective.iter().find(|path| path.mask.contains(warp * WARP + lane))
                else {
                    break;
                };
                let members = members_of(own.pc, lane);
                let alike = self.at_collective.iter().filter(|path| form(path.pc) == form(own.pc));
                let parts = alike.map(|path| {
                    let agreeing = ones(path.mask.0[warp] & members)
                        .filter(|&lane| members_of(path.pc, lane) == members);
                    (path.pc, agreeing.fold(0, |lanes, lane| lanes | 1 << lane))
                });
                let parts: Vec<(u32, u32)> = parts.filter(|&(_, lanes)| lanes != 0).collect();
                let present = parts.iter().fold(0, |present, (_, lanes)| present | lanes);
                unexamined &= !(present | 1 << lane);
                if members & self.live.0[warp] == present {
                    self.exchange(block, warp, &parts);
                    self.at_collective.iter_mut().for_each(|path| path.mask.0[warp] &= !present);
                    parts
                        .iter()
                        .for_each(|&(pc, lanes)| self.schedule(pc + 1, Mask::of_warp(warp, lanes)));
                }
            }
        }
        self.at_collective.retain(|path| !path.mask.is_empty());
    }
}

fn copy_lanes(to: &mut [u32; WARP], from: &[u32; WARP], lanes: u32) {
    if lanes == u32::MAX {
        *to = *from;
    } else {
        ones(lanes).for_each(|lane| to[lane] = from[lane]);
    }
}

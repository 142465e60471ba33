//! Who computes which tiles. No result depends on it.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::team::Team;
use crate::{pool, vector};

/// The part of a tile that repays one more thread in a team.
const BYTES_PER_MEMBER: usize = 96 << 10;
/// The speed of a team's members, as a share of what each would do alone.
const TEAM_EFFICIENCY: f64 = 0.75;

#[derive(Debug, Clone, Copy)]
pub(super) struct Schedule {
    tiles: usize,
    /// This many threads take tiles one by one,
    loners: usize,
    /// up to this one. Then the team does the rest.
    alone: usize,
    pub team: Team,
}

impl Schedule {
    /// A schedule that has at most `slots` tiles in progress.
    pub fn new(tiles: usize, tile_bytes: usize, threads: usize, slots: usize) -> Self {
        let team = Team { first: 0, size: (tile_bytes / BYTES_PER_MEMBER).clamp(1, threads) };
        let loners = threads.min(slots).min(tiles).max(1);
        let time = |&alone: &usize| {
            alone.div_ceil(loners) as f64
                + (tiles - alone) as f64 / (TEAM_EFFICIENCY * team.size as f64)
        };
        let splits = [tiles, tiles - tiles % loners, 0].into_iter();
        let alone = splits.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(tiles);
        Self { tiles, loners: loners.min(alone), alone, team }
    }

    pub fn seats(&self) -> usize {
        self.loners.max(self.team.size)
    }

    /// A team works in the slot that has the number of its first seat.
    pub fn slots(&self) -> usize {
        self.loners.max(1)
    }

    /// Hands each tile to one call of `work`. Calls that overlap in time have different seats.
    pub fn run(&self, work: &(dyn Fn(Team, &mut dyn Iterator<Item = usize>) + Sync)) {
        let next = AtomicUsize::new(0);
        pool::share(self.loners, &|seat| {
            let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            work(Team { first: seat, size: 1 }, &mut claims.take_while(|&tile| tile < self.alone));
            vector::finish_streams();
        });
        work(self.team, &mut (self.alone..self.tiles));
        vector::finish_streams();
    }
}

//! Who computes which tiles. No result depends on it.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::team::Team;
use crate::{pool, vector};

/// The part of a tile that repays one more thread in a team.
const BYTES_PER_MEMBER: usize = 192 << 10;
/// A team's members each work this much slower than alone,
const TEAM_SLOWDOWN: f64 = 1.15;
/// and their meetings take as long as one thread needs for so many bytes of a tile.
const MEETING_BYTES: f64 = 450e3;
/// The share of a tile's time by which the slowest of very many teams lags.
const STRAGGLING: f64 = 0.6;

/// Tiles that so many teams of one size take one by one.
#[derive(Debug, Clone)]
struct Shift {
    tiles: Range<usize>,
    teams: usize,
    size: usize,
}

impl Shift {
    fn time(&self, tile_bytes: usize) -> f64 {
        let tile = match self.size {
            1 => 1.0,
            size => TEAM_SLOWDOWN / size as f64 + MEETING_BYTES / tile_bytes as f64,
        };
        let lag = STRAGGLING * (1.0 - 1.0 / self.teams as f64).powi(2);
        (self.tiles.len().div_ceil(self.teams) as f64 + lag) * tile
    }

    /// The quickest way through `tiles`.
    fn best(tiles: Range<usize>, tile_bytes: usize, threads: usize, slots: usize) -> Self {
        let most = threads.min(slots).min(tiles.len()).max(1);
        let shift = |teams, size| Self { tiles: tiles.clone(), teams, size };
        let shared = (1..=most.min(threads / 2))
            .map(|teams| shift(teams, (tile_bytes / BYTES_PER_MEMBER).clamp(1, threads / teams)));
        shared.fold(shift(most, 1), |best, other| {
            std::cmp::min_by(best, other, |a, b| a.time(tile_bytes).total_cmp(&b.time(tile_bytes)))
        })
    }

    fn run(&self, woken: usize, work: &Work) {
        let (teams, next) = (AtomicUsize::new(1), AtomicUsize::new(self.tiles.start));
        // Those who come too late to lead a team return to the pool, and are then awake to join one.
        let seats = if self.teams == 1 { 1 } else { self.teams * self.size };
        pool::share_in_series(woken, seats, &|seat| {
            let number = if seat == 0 { 0 } else { teams.fetch_add(1, Ordering::Relaxed) };
            if number < self.teams {
                let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                let team = Team { number, size: self.size };
                work(team, &mut claims.take_while(|tile| self.tiles.contains(tile)));
                vector::finish_streams();
            }
        });
    }
}

type Work<'a> = dyn Fn(Team, &mut dyn Iterator<Item = usize>) + Sync + 'a;

/// Threads take tiles alone while there are enough to go round, and share the rest if that is quicker.
#[derive(Debug, Clone)]
pub(super) struct Schedule {
    shifts: [Shift; 2],
    /// How long it takes, in units of one tile on one thread.
    pub time: f64,
}

impl Schedule {
    /// A schedule that has at most `slots` tiles in progress.
    pub fn new(tiles: usize, tile_bytes: usize, threads: usize, slots: usize) -> Self {
        let loners = threads.min(slots).max(1);
        let [whole, split] = [0, tiles - tiles % loners].map(|alone| {
            let shifts = [
                Shift { tiles: 0..alone, teams: loners.min(alone).max(1), size: 1 },
                Shift::best(alone..tiles, tile_bytes, threads, slots),
            ];
            Self { time: shifts.iter().map(|shift| shift.time(tile_bytes)).sum(), shifts }
        });
        if whole.time <= split.time { whole } else { split }
    }

    /// The team for a tile that is the only work there is.
    pub fn team(tile_bytes: usize, threads: usize) -> Team {
        Team { number: 0, size: Shift::best(0..1, tile_bytes, threads, 1).size }
    }

    pub fn seats(&self) -> usize {
        self.shifts.iter().fold(1, |seats, shift| seats.max(shift.teams * shift.size))
    }

    /// Each team works in the slot that has its number.
    pub fn slots(&self) -> usize {
        self.shifts.iter().fold(1, |slots, shift| slots.max(shift.teams))
    }

    /// Hands each tile to one call of `work`. Calls that overlap in time have different seats and slots. The
    /// calling thread leads team 0. So many threads are worth being `woken`.
    pub fn run(&self, woken: usize, work: &Work) {
        self.shifts
            .iter()
            .filter(|shift| !shift.tiles.is_empty())
            .for_each(|shift| shift.run(woken, work));
    }
}

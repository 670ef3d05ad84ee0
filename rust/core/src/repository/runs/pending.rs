//! Loads the pending runs that the rules need to see.
//!
//! Of a long queue that is only the first few in each lane and stage, so a step costs the same
//! however many runs wait.

use super::{LANE_COLUMN, SELECT, read};
use crate::error::Result;
use crate::policy::claim;
use crate::repository::{Batch, Entry};
use crate::schedule::{Counts, Lane, Owner, Stage};
use crate::store::{Param, Query};

/// A schedule with no more pending runs than this has them all loaded.
const FEW: usize = 16;

/// The value of the `lane` column.
pub(super) fn lane_code(lane: Lane, stage: Stage) -> i64 {
    lane as i64 * 2 + stage as i64
}

/// How many stored runs of a lane and stage are in view.
fn in_view(entry: &Entry, lane: Lane, stage: Stage) -> usize {
    entry
        .stored_runs
        .iter()
        .filter(|run| (Lane::of(run), Stage::of(run)) == (lane, Some(stage)))
        .count()
}

impl Batch<'_> {
    /// Nothing of these schedules' runs may be unsaved.
    pub fn load_pending(&mut self, positions: impl IntoIterator<Item = usize>) -> Result<()> {
        let (mut whole, mut long, mut heads) = (Vec::new(), Vec::new(), Vec::<Param<'_>>::new());
        for position in positions {
            let schedule = &self.entries[position].schedule;
            let (Owner::Schedule(id), waiting @ 1..) = (schedule.id, schedule.unloaded.pending())
            else {
                continue;
            };
            if waiting <= FEW {
                whole.push(position);
                continue;
            }
            let (window, counts) = (claim::window(schedule), schedule.counts());
            for (lane, stage) in Counts::cells(Stage::PENDING) {
                if schedule.unloaded.get(lane, stage) > 0 {
                    heads.extend([id.into(), lane_code(lane, stage).into(), Param::from(window)]);
                    long.push((
                        position,
                        lane,
                        stage,
                        window.min(counts.get(lane, stage) as usize),
                    ));
                }
            }
        }

        let sql = [SELECT, "schedule = $1 AND lane = $2 ORDER BY position LIMIT $3 + 0"].concat();
        let mut found = Vec::new();
        self.txn.select_each(&sql, &Vec::from_iter(heads.chunks(3)), &mut |row| {
            found.extend(read(row, self.definitions, self.unreadable)?);
            Ok(())
        })?;
        self.show_all(found);
        // If runs are unreadable or missing, only reading them all tells how many there are.
        long.retain(|(at, lane, stage, expected)| {
            in_view(&self.entries[*at], *lane, *stage) < *expected
        });
        whole.extend(long.into_iter().map(|(position, ..)| position));
        whole.dedup();
        self.load_all_pending(&whole)
    }

    fn load_all_pending(&mut self, positions: &[usize]) -> Result<()> {
        let mut ids = Vec::with_capacity(positions.len());
        for position in positions {
            let entry = &mut self.entries[*position];
            entry.schedule.unloaded.clear(Stage::PENDING);
            entry.unreadable_runs = None;
            ids.extend(entry.schedule.id.schedule());
        }
        if ids.is_empty() {
            return Ok(());
        }
        let (sql, mut found) =
            ([SELECT, "schedule = ANY($1) AND lane IS NOT NULL"].concat(), Vec::new());
        self.txn.select(Query::new(&sql, &[Param::Ints(&ids)]), &mut |row| {
            if let Some(run) = read(row, self.definitions, self.unreadable)? {
                found.push(run);
                return Ok(());
            }
            let (owner, code) = (Owner::Schedule(row.int(1)?), row.int(LANE_COLUMN).ok());
            let cell = Counts::cells(Stage::PENDING).find(|it| Some(lane_code(it.0, it.1)) == code);
            if let (Some((lane, stage)), Some(position)) = (cell, self.positions.get(&owner)) {
                let counts = self.entries[*position].unreadable_runs.get_or_insert_default();
                *counts.get_mut(lane, stage) += 1;
            }
            Ok(())
        })?;
        self.show_all(found);
        Ok(())
    }

    /// Loads more of each queue whose runs in view have all been taken, since the schedule's
    /// `ready` depends on the next in line. It is called between saving runs and schedules.
    pub(in crate::repository) fn refill_pending(&mut self) -> Result<()> {
        let is_used_up = |position: &usize| {
            let entry = &self.entries[*position];
            let unloaded = &entry.schedule.unloaded;
            unloaded.pending() > 0
                && Counts::cells(Stage::PENDING).any(|(lane, stage)| {
                    unloaded.get(lane, stage) > 0 && in_view(entry, lane, stage) == 0
                })
        };
        let used_up = Vec::from_iter((0..self.entries.len()).filter(is_used_up));
        self.load_pending(used_up)
    }
}

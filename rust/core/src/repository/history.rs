//! Finished runs, in a ring of rows per schedule.
//!
//! A row's key is its slot and then its schedule, so the runs of one burst lie side by side, and keeping
//! history to its length takes no delete and no index.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::Batch;
use crate::error::{Error, Result};
use crate::run::{Cause, Run, RunId, RunState, ScheduleId};
use crate::schedule::{Ring, Schedule};
use crate::store::{Param, Query, Row, Txn, Verb, Write};
use crate::time::Time;

pub const DEFAULT_SIZE: u32 = 100;
pub const LARGEST_SIZE: u32 = 1_000_000;
const JOB_BITS: u32 = 40;

#[rustfmt::skip]
static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_run",
    keys: &["place"],
    columns: &["seq", "state", "cause", "scheduled_at", "fired_at", "started_at", "finished_at", "attempt", "ticks", "error"],
};
static DELETE: Write = Write { verb: Verb::Delete, columns: &[], ..PUT };

fn place(schedule: ScheduleId, slot: u32) -> i64 {
    i64::from(slot) << JOB_BITS | schedule
}

impl Batch<'_> {
    pub(super) fn file_history(&mut self, size: Option<u32>) -> Result<()> {
        let mut rows = Vec::with_capacity(self.cx.finished.len());
        for run in std::mem::take(&mut self.cx.finished) {
            let Some(position) = self.position(run.id.schedule) else { continue };
            let schedule = &mut self.entries[position].schedule;
            if schedule.name.is_none() {
                continue;
            }
            if let Some(size) = size.filter(|size| *size != schedule.state.ring.size) {
                resize(self.txn, schedule, size)?;
            }
            rows.push((place(schedule.id, slot_for(schedule, &run)), run));
        }
        // Where a small ring came full circle within this batch, the later row stands.
        rows.reverse();
        rows.sort_by_key(|(place, _)| *place);
        rows.dedup_by_key(|(place, _)| *place);
        put(self.txn, &rows)
    }
}

fn slot_for(schedule: &mut Schedule, run: &Run) -> u32 {
    let (ring, skips) = (&mut schedule.state.ring, schedule.state.skips.as_mut());
    let slot = ring.next;
    match skips {
        Some(skips) if skips.seq == run.id.seq => match skips.slot {
            Some(own) => return own,
            None => skips.slot = Some(slot),
        },
        Some(skips) if skips.slot == Some(slot) => skips.slot = None,
        _ => {}
    }
    ring.next = (slot + 1) % ring.size;
    ring.filled = ring.filled.max(slot + 1);
    slot
}

fn resize(txn: &mut dyn Txn, schedule: &mut Schedule, size: u32) -> Result<()> {
    let kept = newest(txn, schedule, 0..size as usize)?;
    erase(txn, &[(schedule.id, schedule.state.ring.filled)])?;
    schedule.state.ring = Ring { size, filled: 0, next: 0 };
    if let Some(skips) = &mut schedule.state.skips {
        skips.slot = None;
    }
    let rows: Vec<_> = kept
        .into_iter()
        .rev()
        .map(|run| (place(schedule.id, slot_for(schedule, &run)), run))
        .collect();
    put(txn, &rows)
}

fn put(txn: &mut dyn Txn, rows: &[(i64, Run)]) -> Result<()> {
    let values = rows.iter().flat_map(|(place, run)| {
        [
            (*place).into(),
            run.id.seq.into(),
            (run.state as i64).into(),
            (run.cause as i64).into(),
            run.scheduled_at.into(),
            run.fired_at.into(),
            run.started_at.into(),
            run.finished_at.into(),
            i64::from(run.attempt).into(),
            (run.count as i64).into(),
            Param::Text(run.error.as_deref()),
        ]
    });
    txn.write(&PUT, &Vec::from_iter(values))
}

pub(super) fn erase(txn: &mut dyn Txn, schedules: &[(ScheduleId, u32)]) -> Result<()> {
    let places = schedules
        .iter()
        .flat_map(|(schedule, filled)| (0..*filled).map(|slot| place(*schedule, slot).into()));
    txn.write(&DELETE, &Vec::from_iter(places))
}

fn select(txn: &mut dyn Txn, clause: &str, params: &[Param<'_>]) -> Result<Vec<(i64, Run)>> {
    let sql = format!("SELECT place, {} FROM cron_run WHERE {clause}", PUT.columns.join(", "));
    txn.collect(Query::new(&sql, params), read)
}

fn read(row: &dyn Row) -> Result<(i64, Run)> {
    let unknown =
        || Error::Unusable("the store is damaged: a run has an unknown state or cause".into());
    let place = row.int(0)?;
    let run = Run {
        id: RunId { schedule: place & ((1 << JOB_BITS) - 1), seq: row.int(1)? },
        state: RunState::from_repr(row.int(2)? as usize).ok_or_else(unknown)?,
        cause: Cause::from_repr(row.int(3)? as usize).ok_or_else(unknown)?,
        scheduled_at: Time(row.int(4)?),
        fired_at: Time(row.int(5)?),
        started_at: row.time(6)?,
        finished_at: row.time(7)?,
        attempt: row.int(8)? as u32,
        count: row.int(9)? as u64,
        error: row.maybe_text(10)?.map(Arc::from),
    };
    Ok((place, run))
}

/// A schedule's finished runs by age, where 0 is the last to have finished.
pub fn newest(txn: &mut dyn Txn, schedule: &Schedule, ages: Range<usize>) -> Result<Vec<Run>> {
    let ring = schedule.state.ring;
    let ages = ages.start..ages.end.min(ring.filled as usize);
    let places: Vec<i64> = ages
        .map(|age| place(schedule.id, (ring.next + ring.size - 1 - age as u32) % ring.size))
        .collect();
    if places.is_empty() {
        return Ok(Vec::new());
    }
    let mut rows: HashMap<_, _> =
        select(txn, "place = ANY($1)", &[Param::Ints(&places)])?.into_iter().collect();
    Ok(places.iter().filter_map(|place| rows.remove(place)).collect())
}

/// The newest runs of all schedules that ended in `state`, which is not success.
pub fn unsuccessful(txn: &mut dyn Txn, state: RunState, limit: usize) -> Result<Vec<Run>> {
    let clause = "state <> 0 AND state = $1 ORDER BY fired_at DESC LIMIT $2";
    let rows = select(txn, clause, &[(state as i64).into(), limit.into()])?;
    Ok(rows.into_iter().map(|(_, run)| run).collect())
}

/// Copies every row to another store.
pub fn copy(from: &mut dyn Txn, to: &mut dyn Txn) -> Result<()> {
    let mut after = -1;
    loop {
        let rows = select(from, "place > $1 ORDER BY place LIMIT 10000", &[after.into()])?;
        let Some((last, _)) = rows.last() else { return Ok(()) };
        after = *last;
        put(to, &rows)?;
    }
}

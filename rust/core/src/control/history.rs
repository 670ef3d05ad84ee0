//! Runs, newest first, gathered from the three places where a run can be.

use std::cmp::Reverse;

use super::{Control, record, schedule_of};
use crate::error::{Error, Result};
use crate::repository::find::Find;
use crate::repository::{Batch, backlog, history};
use crate::run::{Record, Run, RunId, RunState};
use crate::schedule::Schedule;
use crate::store::{Lock, Txn};
use crate::time::Time;

impl Control {
    pub fn history(
        &self,
        name: Option<&str>,
        state: Option<RunState>,
        limit: usize,
    ) -> Result<Vec<Record>> {
        self.read(|batch| {
            let runs = match (name, state) {
                (Some(name), _) => {
                    batch.named(name, Lock::None).and_then(|_| gather(batch, state, limit))?
                }
                (None, None | Some(RunState::Succeeded)) => most_recent(batch, state, limit)?,
                (None, Some(RunState::Running)) => batch
                    .load(Find::Running, Lock::None)
                    .and_then(|_| gather(batch, state, limit))?,
                (None, Some(RunState::Pending)) => batch
                    .load(Find::Pending, Lock::None)
                    .and_then(|_| gather(batch, state, limit))?,
                (None, Some(state)) => {
                    let mut runs = history::unsuccessful(batch.txn, state, limit)?;
                    batch.load(
                        Find::Ids(&Vec::from_iter(runs.iter().map(|run| run.id.schedule))),
                        Lock::None,
                    )?;
                    keep_newest(&mut runs, limit, false);
                    runs
                }
            };
            let with_schedule = |run: Run| {
                Some(record(&batch.entries[batch.position(run.id.schedule)?].schedule, run))
            };
            Ok(runs.into_iter().filter_map(with_schedule).collect())
        })
    }

    pub fn run(&self, id: RunId) -> Result<Record> {
        self.read(|batch| {
            let position = schedule_of(batch, id, Lock::None)?;
            let schedule = &batch.entries[position].schedule;
            let unfinished = match schedule.state.live.iter().find(|run| run.seq == id.seq) {
                Some(run) => Some(run.clone()),
                None => backlog::one(batch.txn, schedule, id.seq)?,
            };
            let (mut found, mut ages) = (unfinished.map(|run| run.to_run(schedule.id)), 0..4);
            while found.is_none() && ages.start < schedule.state.ring.filled as usize {
                found = history::newest(batch.txn, schedule, ages.clone())?
                    .into_iter()
                    .find(|run| run.id == id);
                ages = ages.end..ages.end * 4;
            }
            let gone =
                || Error::UnknownRun(format!("run {id} is no longer in its schedule's history"));
            found.map(|run| record(schedule, run)).ok_or_else(gone)
        })
    }
}

/// The newest runs belong to the schedules that fired last, so history needs no index by time.
fn most_recent(batch: &mut Batch<'_>, state: Option<RunState>, limit: usize) -> Result<Vec<Run>> {
    let mut schedules = limit;
    loop {
        let loaded = batch.load(Find::Recent { limit: schedules }, Lock::None)?.len();
        let runs = gather(batch, state, limit)?;
        let horizon =
            batch.entries.iter().filter_map(|entry| entry.schedule.state.last_fired).min();
        let is_complete = runs.len() == limit && runs.last().map(|run| run.fired_at) >= horizon;
        if loaded < schedules || is_complete {
            return Ok(runs);
        }
        schedules = schedules.saturating_mul(8);
    }
}

/// The newest runs of the loaded schedules. Each ring is read only as deep as it can still matter.
fn gather(batch: &mut Batch<'_>, state: Option<RunState>, limit: usize) -> Result<Vec<Run>> {
    let wanted = |run: &Run| state.is_none_or(|state| run.state == state);
    let (txn, is_single) = (&mut *batch.txn, batch.entries.len() == 1);
    let mut runs = Vec::new();
    let mut schedules =
        Vec::from_iter(batch.entries.iter().map(|entry| (&entry.schedule, Time::MAX)));
    for (schedule, _) in schedules.iter().filter(|_| state.is_none_or(|state| !state.is_finished()))
    {
        runs.extend(unfinished(txn, schedule, limit)?.filter(wanted));
    }

    let mut ages = 0..(limit / schedules.len().max(1)).saturating_add(1);
    schedules.retain(|_| state.is_none_or(RunState::is_finished));
    loop {
        keep_newest(&mut runs, limit, is_single);
        let floor =
            runs.last().filter(|_| runs.len() == limit).map_or(Time::MIN, |run| run.fired_at);
        schedules.retain(|(schedule, finished_by)| {
            ages.start < schedule.state.ring.filled as usize && *finished_by >= floor
        });
        if schedules.is_empty() || limit == 0 {
            return Ok(runs);
        }
        for (schedule, finished_by) in &mut schedules {
            let finished = history::newest(txn, schedule, ages.clone())?;
            *finished_by = finished.last().and_then(|run| run.finished_at).unwrap_or(Time::MIN);
            runs.extend(finished.into_iter().filter(wanted));
        }
        ages = ages.end..ages.end.saturating_mul(2);
    }
}

fn unfinished<'a>(
    txn: &mut dyn Txn,
    schedule: &'a Schedule,
    limit: usize,
) -> Result<impl Iterator<Item = Run> + use<'a>> {
    let parked =
        backlog::newest(txn, schedule, limit)?.into_iter().map(|run| run.to_run(schedule.id));
    Ok(schedule.state.live.iter().map(|run| run.to_run(schedule.id)).chain(parked))
}

/// Within one schedule the order is exact even if the clock has been set back.
fn keep_newest(runs: &mut Vec<Run>, limit: usize, is_single: bool) {
    runs.sort_unstable_by_key(|run| {
        Reverse((if is_single { Time::MIN } else { run.fired_at }, run.id))
    });
    runs.truncate(limit);
}

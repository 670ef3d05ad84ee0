//! What runs have done.

use std::cmp::Reverse;

use super::{Control, records};
use crate::error::{Error, Result};
use crate::repository::routes::{Route, Routes};
use crate::repository::runs::Filter;
use crate::repository::{Batch, attempts, chains};
use crate::run::{AttemptRecord, Cause, Record, Run, RunId};
use crate::store::Lock;
use crate::time::Span;
use crate::timing::zone::Zone;

impl Control {
    /// Newest first. A name stands for a schedule's runs, and for the one-offs of that handler.
    pub fn history(&self, name: Option<&str>, filter: &Filter) -> Result<Vec<Record>> {
        self.read(|batch| {
            let one_offs = batch.newest_runs(name.map(Route::of_handler), filter)?;
            let mut found = records(batch, one_offs)?;
            let Some(name) = name else { return Ok(found) };
            let position = match batch.named(name, Lock::None) {
                Err(Error::UnknownSchedule(_)) if !found.is_empty() || is_handler(batch, name)? => {
                    return Ok(found);
                }
                position => position?,
            };
            let runs = batch.newest_runs_of(position, filter)?;
            found.extend(runs.into_iter().map(|run| batch.entries[position].schedule.record(run)));
            found.sort_by_key(|record| Reverse(record.run.id));
            found.truncate(filter.limit);
            Ok(found)
        })
    }

    pub fn run(&self, id: RunId) -> Result<Record> {
        self.read(|batch| record(batch, id))
    }

    /// Those that are still kept, in any order.
    pub fn runs(&self, ids: &[RunId]) -> Result<Vec<Record>> {
        self.read(|batch| batch.runs_by_id(ids, Lock::None).and_then(|runs| records(batch, runs)))
    }

    /// In a chain: the runs that led to this one, and those that it led to.
    pub fn neighbours(&self, id: RunId) -> Result<[Vec<Record>; 2]> {
        self.read(|batch| {
            let stored = batch.run_by_id(id)?;
            if stored.one_off.is_some() {
                return Ok(Default::default());
            }
            let (position, run) = (batch.owner_of(&stored, Lock::None)?, stored.run);
            let schedule = &batch.entries[position].schedule;
            let (name, definition) = (schedule.name.clone(), schedule.definition.clone());
            let follows = |run: &Run| matches!(run.cause, Cause::After | Cause::AfterBackfill);
            let (mut before, mut after) = (Vec::new(), Vec::new());
            for upstream in definition.timing.rule.upstream().iter().filter(|_| follows(&run)) {
                let runs = of_the_same_tick(batch, upstream, &run)?;
                before.extend(runs.into_iter().find(|it| it.run.id < id));
            }
            for follower in chains::followers_of(batch.txn, &name)? {
                let runs = of_the_same_tick(batch, &follower, &run)?.into_iter().rev();
                let mut later = runs.filter(|it| it.run.id > id && follows(&it.run));
                after.extend(later.next().filter(|_| run.state.is_finished()));
            }
            Ok([before, after])
        })
    }

    /// Oldest first, each with its output.
    pub fn attempts(&self, id: RunId) -> Result<Vec<(AttemptRecord, String, Zone)>> {
        self.read(|batch| {
            let Record { run, zone, .. } = record(batch, id)?;
            let attempts = attempts::of_run(batch.txn, &run)?;
            let outputs = attempts::outputs(batch.txn, &attempts)?;
            Ok(attempts.into_iter().zip(outputs).map(|(it, output)| (it, output, zone)).collect())
        })
    }

    /// What the latest attempt has written so far.
    pub fn output(&self, id: RunId) -> Result<String> {
        self.read(|batch| {
            let run = batch.run_by_id(id)?.run;
            let latest = match run.own_attempt() {
                Some(own) => Some(own),
                None => attempts::of_run(batch.txn, &run)?.pop(),
            };
            Ok(attempts::outputs(batch.txn, latest.as_slice())?.pop().unwrap_or_default())
        })
    }
}

fn record(batch: &mut Batch<'_>, id: RunId) -> Result<Record> {
    let stored = batch.run_by_id(id)?;
    let owner = stored.owner;
    records(batch, vec![stored])?.pop().ok_or_else(|| batch.missing_owner(owner, id))
}

/// Newest first.
fn of_the_same_tick(batch: &mut Batch<'_>, name: &str, run: &Run) -> Result<Vec<Record>> {
    let Ok(position) = batch.named(name, Lock::None) else { return Ok(Vec::new()) };
    let scheduled = run.scheduled_at..run.scheduled_at + Span::MICROSECOND;
    let runs = batch.newest_runs_of(position, &Filter { scheduled, ..Filter::any(100) })?;
    Ok(runs.into_iter().map(|run| batch.entries[position].schedule.record(run)).collect())
}

/// Whether a process has a handler of that name, or a one-off names it.
fn is_handler(batch: &mut Batch<'_>, name: &str) -> Result<bool> {
    let route = Route::of_handler(name);
    Ok(Routes::read(batch.txn)?.all().any(|known| known == route)
        || !batch.newest_runs(Some(route), &Filter::any(1))?.is_empty())
}

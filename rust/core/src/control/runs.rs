//! Asking for runs, and calling them off.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Control, records};
use crate::definition::{Due, OneOff};
use crate::error::{Error, Result};
use crate::note::{Asker, Notes};
use crate::policy::{Context, manage};
use crate::repository::routes::Route;
use crate::repository::unreadable::RowId;
use crate::repository::{Batch, CHUNK, runs, workers};
use crate::run::{Record, RunId};
use crate::schedule::Schedule;
use crate::store::{Lock, Sequence};
use crate::time::Time;

impl Control {
    /// `args` are laid over the schedule's.
    pub fn trigger(&self, name: &str, args: Option<&str>, asker: &Asker) -> Result<Record> {
        self.commit(|batch| {
            let position = batch.named(name, Lock::Wait)?;
            add_run(batch, position, asker, |schedule, cx| manage::trigger(schedule, args, cx))
        })
    }

    /// Makes a new run with the time and args of a finished one.
    pub fn rerun(&self, id: RunId, asker: &Asker) -> Result<Record> {
        self.commit(|batch| {
            let mut stored = batch.run_by_id(id)?;
            let (run, one_off) = (stored.run.clone(), stored.one_off.take());
            if !run.state.is_finished() {
                let state = <&str>::from(run.state);
                return Err(Error::AlreadyRunning(format!(
                    "run {id} is still {state}; wait for it, or cancel it"
                )));
            }
            if let Some((handler, definition)) = one_off {
                let again = OneOff {
                    handler,
                    definition,
                    args: run.args,
                    due: Due::At(run.scheduled_at),
                    unique: None,
                    promised: None,
                };
                enqueue(batch, &[again])?;
                return add_run(batch, batch.entries.len() - 1, asker, |_, _| Ok(()));
            }
            let position = batch.owner_of(&stored, Lock::Wait)?;
            add_run(batch, position, asker, |schedule, cx| manage::rerun(schedule, &run, cx))
        })
    }

    /// Returns the ids of the runs.
    pub fn backfill(
        &self,
        name: &str,
        start: Time,
        end: Time,
        asker: &Asker,
    ) -> Result<Vec<RunId>> {
        self.commit(|batch| {
            let position = batch.named(name, Lock::Wait)?;
            let (schedule, cx) = batch.get(position);
            let count = manage::backfill(schedule, start, end, cx)?;
            batch.number_runs()?;
            let notes =
                Arc::new(Notes { requested: Some(asker.at(batch.cx.now)), cancelled: None });
            let runs = &mut batch.entries[position].schedule.runs;
            let first = runs.len() - count;
            runs[first..].iter_mut().for_each(|run| run.notes = Some(notes.clone()));
            Ok(runs[first..].iter().map(|run| run.id).collect())
        })
    }

    /// Stores one-offs, all or nothing, and returns their runs in the same order.
    pub fn enqueue(&self, one_offs: &[OneOff]) -> Result<Vec<Record>> {
        self.commit(|batch| {
            let mut runs = Vec::with_capacity(one_offs.len());
            for chunk in one_offs.chunks(CHUNK) {
                runs.extend(enqueue(batch, chunk)?);
                batch.save()?;
            }
            Ok(runs)
        })
    }

    /// The kept one-off of this handler that has this `unique`.
    pub fn unique_run(&self, handler: &str, unique: &str) -> Result<Option<Record>> {
        let key = runs::key_of(handler, unique);
        self.write(|batch| Ok(kept(batch, &[Some(key.clone())])?.remove(&key)))
    }

    /// Returns false if the run had already finished.
    pub fn cancel(&self, id: RunId, asker: &Asker) -> Result<bool> {
        self.commit(|batch| {
            let stored = match batch.run_by_id(id) {
                Err(_) if batch.unreadable.get(RowId::Run(id)).is_some() => {
                    return batch.delete_unreadable_run(id).map(|()| true);
                }
                stored => stored?,
            };
            let position = batch.owner_of(&stored, Lock::Wait)?;
            let (schedule, cx) = batch.get(position);
            let Some(run) = schedule.find(id) else { return Ok(false) };
            schedule.runs[run].notes_mut().cancelled.get_or_insert(asker.at(cx.now));
            if let Some(worker) = manage::cancel(schedule, run, cx) {
                workers::note_cancellation(batch.txn, worker)?;
            }
            Ok(true)
        })
    }
}

/// `add` must leave the new run last.
fn add_run(
    batch: &mut Batch<'_>,
    position: usize,
    asker: &Asker,
    add: impl FnOnce(&mut Schedule, &mut Context) -> Result<()>,
) -> Result<Record> {
    let (schedule, cx) = batch.get(position);
    add(schedule, cx)?;
    batch.number_runs()?;
    let (schedule, cx) = batch.get(position);
    let last = schedule.runs.len() - 1;
    schedule.runs[last].notes_mut().requested = Some(asker.at(cx.now));
    Ok(schedule.record(schedule.runs[last].clone()))
}

/// The kept one-offs that have these unique keys.
pub(super) fn kept(
    batch: &mut Batch<'_>,
    keys: &[Option<String>],
) -> Result<HashMap<String, Record>> {
    let kept =
        batch.runs_by_unique_key(&Vec::from_iter(keys.iter().flatten().map(String::as_str)))?;
    let stored = batch.runs_by_id(&Vec::from_iter(kept.iter().map(|(_, id)| *id)), Lock::None)?;
    let by_id: HashMap<_, _> =
        records(batch, stored)?.into_iter().map(|it| (it.run.id, it)).collect();
    let record = |id| by_id.get(&id).cloned().ok_or_else(|| batch.missing_run(id));
    kept.into_iter().map(|(key, id)| Ok((key, record(id)?))).collect()
}

/// Either all of them have a promised id, or none has.
pub(super) fn enqueue(batch: &mut Batch<'_>, one_offs: &[OneOff]) -> Result<Vec<Record>> {
    let keys = Vec::from_iter(one_offs.iter().map(runs::unique_key));
    let mut by_key = kept(batch, &keys)?;

    // Counting first keeps the ids free of gaps.
    let new_keys: foldhash::HashSet<_> =
        keys.iter().flatten().filter(|key| !by_key.contains_key(*key)).collect();
    let count = new_keys.len() + keys.iter().filter(|key| key.is_none()).count();
    let are_promised = one_offs.iter().any(|one_off| one_off.promised.is_some());
    let mut ids =
        batch.txn.new_ids(Sequence::Runs, if are_promised { 0 } else { count })?.into_iter();
    let mut route = (Arc::<str>::default(), Route::NONE);
    let each = one_offs.iter().zip(keys).map(|(one_off, key)| {
        if let Some(kept) = key.as_ref().and_then(|key| by_key.get(key)) {
            return kept.clone();
        }
        let id = one_off.promised.map(|(id, _)| id).or_else(|| ids.next());
        let schedule = manage::enqueue(id.unwrap_or_default(), one_off, &mut batch.cx);
        let record = schedule.record(schedule.runs[0].clone());
        if route.0 != one_off.handler {
            route = (one_off.handler.clone(), Route::of_handler(&one_off.handler));
        }
        by_key.extend(key.clone().map(|key| (key, record.clone())));
        let position = batch.insert(schedule, route.1);
        batch.entries[position].unique_key = key;
        record
    });
    Ok(each.collect())
}

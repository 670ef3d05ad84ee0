//! Runs, newest first, gathered from the three places where a run can be.

use std::cmp::Reverse;

use super::{Control, job_of, record};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::ledger::find::Find;
use crate::ledger::{Ledger, backlog, history};
use crate::run::{Record, Run, RunId, RunState};
use crate::store::{Lock, Txn};
use crate::time::Time;

impl Control {
    pub fn history(
        &self,
        name: Option<&str>,
        state: Option<RunState>,
        limit: usize,
    ) -> Result<Vec<Record>> {
        self.read(|ledger| {
            let runs = match (name, state) {
                (Some(name), _) => {
                    ledger.named(name, Lock::None).and_then(|_| gather(ledger, state, limit))?
                }
                (None, None | Some(RunState::Succeeded)) => most_recent(ledger, state, limit)?,
                (None, Some(RunState::Running)) => ledger
                    .load(Find::Running, Lock::None)
                    .and_then(|_| gather(ledger, state, limit))?,
                (None, Some(RunState::Pending)) => ledger
                    .load(Find::Pending, Lock::None)
                    .and_then(|_| gather(ledger, state, limit))?,
                (None, Some(state)) => {
                    let mut runs = history::unsuccessful(ledger.txn, state, limit)?;
                    ledger.load(
                        Find::Ids(&Vec::from_iter(runs.iter().map(|run| run.id.job))),
                        Lock::None,
                    )?;
                    keep_newest(&mut runs, limit, false);
                    runs
                }
            };
            let with_job =
                |run: Run| Some(record(&ledger.entries[ledger.position(run.id.job)?].job, run));
            Ok(runs.into_iter().filter_map(with_job).collect())
        })
    }

    pub fn run(&self, id: RunId) -> Result<Record> {
        self.read(|ledger| {
            let position = job_of(ledger, id, Lock::None)?;
            let job = &ledger.entries[position].job;
            let unfinished = match job.state.live.iter().find(|run| run.seq == id.seq) {
                Some(run) => Some(run.clone()),
                None => backlog::one(ledger.txn, job, id.seq)?,
            };
            let (mut found, mut ages) = (unfinished.map(|run| run.to_run(job.id)), 0..4);
            while found.is_none() && ages.start < job.state.ring.filled as usize {
                found = history::newest(ledger.txn, job, ages.clone())?
                    .into_iter()
                    .find(|run| run.id == id);
                ages = ages.end..ages.end * 4;
            }
            let gone =
                || Error::UnknownRun(format!("run {id} is no longer in its schedule's history"));
            found.map(|run| record(job, run)).ok_or_else(gone)
        })
    }
}

/// The newest runs belong to the jobs that fired last, so history needs no index by time.
fn most_recent(ledger: &mut Ledger<'_>, state: Option<RunState>, limit: usize) -> Result<Vec<Run>> {
    let mut jobs = limit;
    loop {
        let loaded = ledger.load(Find::Recent { limit: jobs }, Lock::None)?.len();
        let runs = gather(ledger, state, limit)?;
        let horizon = ledger.entries.iter().filter_map(|entry| entry.job.state.last_fired).min();
        let is_complete = runs.len() == limit && runs.last().map(|run| run.fired_at) >= horizon;
        if loaded < jobs || is_complete {
            return Ok(runs);
        }
        jobs = jobs.saturating_mul(8);
    }
}

/// The newest runs of the loaded jobs. Each ring is read only as deep as it can still matter.
fn gather(ledger: &mut Ledger<'_>, state: Option<RunState>, limit: usize) -> Result<Vec<Run>> {
    let wanted = |run: &Run| state.is_none_or(|state| run.state == state);
    let (txn, is_single) = (&mut *ledger.txn, ledger.entries.len() == 1);
    let mut runs = Vec::new();
    let mut jobs = Vec::from_iter(ledger.entries.iter().map(|entry| (&entry.job, Time::MAX)));
    for (job, _) in jobs.iter().filter(|_| state.is_none_or(|state| !state.is_finished())) {
        runs.extend(unfinished(txn, job, limit)?.filter(wanted));
    }

    let mut ages = 0..(limit / jobs.len().max(1)).saturating_add(1);
    jobs.retain(|_| state.is_none_or(RunState::is_finished));
    loop {
        keep_newest(&mut runs, limit, is_single);
        let floor =
            runs.last().filter(|_| runs.len() == limit).map_or(Time::MIN, |run| run.fired_at);
        jobs.retain(|(job, finished_by)| {
            ages.start < job.state.ring.filled as usize && *finished_by >= floor
        });
        if jobs.is_empty() || limit == 0 {
            return Ok(runs);
        }
        for (job, finished_by) in &mut jobs {
            let finished = history::newest(txn, job, ages.clone())?;
            *finished_by = finished.last().and_then(|run| run.finished_at).unwrap_or(Time::MIN);
            runs.extend(finished.into_iter().filter(wanted));
        }
        ages = ages.end..ages.end.saturating_mul(2);
    }
}

fn unfinished<'a>(
    txn: &mut dyn Txn,
    job: &'a Job,
    limit: usize,
) -> Result<impl Iterator<Item = Run> + use<'a>> {
    let parked = backlog::newest(txn, job, limit)?.into_iter().map(|run| run.to_run(job.id));
    Ok(job.state.live.iter().map(|run| run.to_run(job.id)).chain(parked))
}

/// Within one schedule the order is exact even if the clock has been set back.
fn keep_newest(runs: &mut Vec<Run>, limit: usize, is_single: bool) {
    runs.sort_unstable_by_key(|run| {
        Reverse((if is_single { Time::MIN } else { run.fired_at }, run.id))
    });
    runs.truncate(limit);
}

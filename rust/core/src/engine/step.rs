//! The one transaction that does the scheduling: record results, fire what is due, claim runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::Settings;
use crate::counters::Measure;
use crate::dispatch::attempt::{Attempt, Key};
use crate::error::Result;
use crate::policy::capacity::{Capacity, executor_for, free_in_group, is_at_most_once};
use crate::policy::fire::{FireContext, fire};
use crate::policy::settle::{self, Outcome, Report};
use crate::policy::{claim, plan};
use crate::repository::find::Find;
use crate::repository::next_work::NextWork;
use crate::repository::{Batch, totals, workers};
use crate::run::{Cause, Run, RunId};
use crate::schedule::{Lane, LiveRun};
use crate::store::Lock;
use crate::time::{Span, Time};
use crate::worker::{Executor, WorkerId};

/// The most schedules that one step fires, which bounds how long results wait for the next.
const BATCH: usize = 512;
/// A step fires only as many ticks as it can start, unless they have waited this long.
const PATIENCE: Span = Span::millis(20);

/// What handlers have done that the store does not know yet.
#[derive(Default)]
pub struct Unsaved {
    pub reports: Vec<(Arc<Attempt>, Report)>,
    /// How many of the first reports were in a commit whose answer was lost.
    pub maybe_saved: usize,
    pub timed_out: Vec<Arc<Attempt>>,
}

impl Unsaved {
    pub fn is_empty(&self) -> bool {
        self.reports.is_empty() && self.timed_out.is_empty()
    }
}

pub struct Step<'a> {
    pub worker: WorkerId,
    pub settings: &'a Settings,
    pub next_work: &'a NextWork,
    /// Attempts that still execute here, although their claims are gone.
    pub disowned: &'a HashMap<Key, RunId>,
    pub unsaved: &'a Unsaved,
    /// If it may take new work: how to fire, and by when the work must be due.
    pub firing: Option<(FireContext, Time)>,
    pub capacity: Capacity,
    pub done: Done,
}

/// Filled in as the step goes, since a claim may stand even if the commit's answer is lost.
#[derive(Default)]
pub struct Done {
    /// For each report, the run as it now stands, or `None` if the report was refused.
    pub settled: Vec<Option<Run>>,
    pub claimed: Vec<Arc<Attempt>>,
    pub fired: usize,
    pub was_evicted: bool,
    pub moved_keys: bool,
}

/// A loaded schedule with a run to start.
struct Ready {
    /// Since when it has had work to do.
    at: Time,
    position: usize,
    executor: Executor,
    /// The horizon for its ticks that have not been tried yet.
    ticks_by: Time,
}

impl Step<'_> {
    pub fn run(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        // A claim in the name of an evicted worker would never be recovered.
        self.done.was_evicted = workers::lease_until(batch.txn, self.worker, Lock::Keep)?.is_none();
        self.settle(batch)?;
        if let Some((context, horizon)) = self.firing.filter(|_| !self.done.was_evicted) {
            let settled = batch.entries.len();
            let horizon = horizon.min(batch.cx.now);
            let mut groups = Groups {
                limits: &self.settings.limits,
                free: BTreeMap::new(),
                ungrouped: usize::MAX,
            };
            self.load(batch, horizon, &mut groups)?;
            let ready = self.fire(batch, context, horizon, settled);
            self.claim(batch, ready, horizon, &mut groups)?;
        }
        self.done.moved_keys = batch.save(Some(self.settings.history))?;
        Ok(())
    }

    fn settle(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let attempts = self.unsaved.reports.iter().map(|(it, _)| it).chain(&self.unsaved.timed_out);
        let mut ids = Vec::from_iter(attempts.map(|attempt| attempt.id.schedule));
        ids.sort_unstable();
        ids.dedup();
        batch.load_carried(ids)?;

        for (schedule, token) in self.unsaved.timed_out.iter().map(|attempt| attempt.key()) {
            let schedule =
                batch.position(schedule).map(|position| &mut batch.entries[position].schedule);
            if let Some(claim) =
                schedule.and_then(|schedule| settle::own_claim(schedule, self.worker, token))
            {
                claim.timed_out = Some(batch.cx.now);
            }
        }
        for (attempt, report) in &self.unsaved.reports {
            let run = batch.position(attempt.id.schedule).and_then(|position| {
                settle::settle(
                    &mut batch.entries[position].schedule,
                    self.worker,
                    attempt.token,
                    report,
                    &mut batch.cx,
                )
            });
            if run.is_some()
                && (attempt.cause, attempt.number) == (Cause::Timer, 1)
                && report.outcome != Outcome::NotStarted
            {
                batch.cx.counters.observe(Measure::Lateness, report.started_at - attempt.ready_at);
            }
            self.done.settled.push(run);
        }
        Ok(())
    }

    /// Loads the schedules that have waited longest, pending runs before due ticks.
    fn load(&self, batch: &mut Batch<'_>, by: Time, groups: &mut Groups<'_>) -> Result<()> {
        let mut capacity = self.capacity;
        for queue in self.next_work.queues.iter().filter(|queue| queue.ready <= by) {
            if capacity.of(queue.executor) > 0 {
                let limit =
                    capacity.of(queue.executor).min(*groups.free(batch, &queue.group)?).min(BATCH);
                if limit > 0 {
                    let limit = limit + self.disowned.len();
                    let found = batch.load(
                        Find::Ready { route: queue.route, group: &queue.group, by, limit },
                        Lock::Skip,
                    )?;
                    capacity.take(queue.executor, found.len());
                }
            }
        }

        let mut left = BATCH;
        for served in &self.next_work.routes {
            let Some(due) = served.due.filter(|due| *due <= by && left > 0) else { break };
            // Without a thread they are fired all the same, and wait as pending runs.
            let limit = match capacity.of(served.executor) {
                can_start if can_start > 0 && by - due < PATIENCE => can_start,
                can_start => can_start.max(BATCH / 2),
            };
            let found = batch
                .load(Find::Due { route: served.route, by, limit: limit.min(left) }, Lock::Skip)?;
            capacity.take(served.executor, found.len());
            left -= found.len();
        }
        Ok(())
    }

    /// Fires the loaded schedules that this process serves, and returns those with a run to start.
    fn fire(
        &mut self,
        batch: &mut Batch<'_>,
        context: FireContext,
        horizon: Time,
        settled: usize,
    ) -> Vec<Ready> {
        let mut ready = Vec::with_capacity(batch.entries.len());
        for (position, entry) in batch.entries.iter_mut().enumerate() {
            let Some(served) =
                self.next_work.routes.iter().find(|served| served.route == entry.route)
            else {
                continue;
            };
            let schedule = &mut entry.schedule;
            plan::review_waits(schedule, batch.cx.now);
            let due = schedule.next().map(|plan| plan.due()).filter(|due| *due <= horizon);
            if due.is_some() {
                fire(schedule, context, &mut batch.cx);
                self.done.fired += 1;
            }
            let executor = executor_for(&schedule.definition.options, served.executor);
            // Without a timer, what was just fired or has waited for a run here is still owed.
            let is_owed = position < settled || due.is_some();
            let ticks_by = if is_owed { batch.cx.now } else { horizon };
            let at = claim::ready_at(schedule).filter(|at| *at <= ticks_by);
            ready.extend(at.map(|at| Ready {
                at: due.map_or(at, |due| due.min(at)),
                position,
                executor,
                ticks_by,
            }));
        }
        ready.sort_by_key(|ready| ready.at);
        ready
    }

    fn claim(
        &mut self,
        batch: &mut Batch<'_>,
        ready: Vec<Ready>,
        horizon: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        for Ready { at, position, executor, ticks_by } in ready {
            let (id, definition) = (
                batch.entries[position].schedule.id,
                batch.entries[position].schedule.definition.clone(),
            );
            let options = &definition.options;
            let executing = |seq| {
                let mut own = self.disowned.values().filter(|run| run.schedule == id);
                own.any(|run| claim::waits_for_disowned(options.overlap, run.seq == seq))
            };
            while self.capacity.admits(executor, options) {
                let slots = groups.free(batch, definition.group())?;
                let schedule = &mut batch.entries[position].schedule;
                let wanted = |run: &LiveRun| {
                    let by = if run.is_fresh() && run.lane() == Lane::Ticks {
                        ticks_by
                    } else {
                        horizon
                    };
                    *slots > 0 && run.ready_at <= by && !executing(run.seq)
                };
                let Some(run) = claim::claim(schedule, self.worker, batch.cx.now, wanted) else {
                    break;
                };
                self.done.claimed.push(Arc::new(Attempt::new(
                    schedule,
                    &schedule.state.live[run],
                    executor,
                    at,
                )));
                *slots -= 1;
                self.capacity.take(executor, 1);
                if is_at_most_once(options) {
                    batch.txn.make_durable();
                }
            }
        }
        Ok(())
    }
}

/// The slots left in each group, counted under the group's lock.
struct Groups<'a> {
    limits: &'a BTreeMap<String, u32>,
    free: BTreeMap<String, usize>,
    ungrouped: usize,
}

impl Groups<'_> {
    fn free(&mut self, batch: &mut Batch<'_>, group: &str) -> Result<&mut usize> {
        if group.is_empty() {
            return Ok(&mut self.ungrouped);
        }
        if !self.free.contains_key(group) {
            let free = match self.limits.get(group) {
                Some(limit) if batch.txn.lock(&format!("group {group}"), false)? => {
                    let freed_now = batch
                        .entries
                        .iter()
                        .filter(|entry| entry.schedule.definition.group() == group);
                    let freed_now: i64 = freed_now
                        .map(|entry| entry.stored_slots(group) - entry.schedule.running() as i64)
                        .sum();
                    free_in_group(Some(*limit), totals::slots_taken(batch.txn, group)? - freed_now)
                }
                _ => 0,
            };
            self.free.insert(group.into(), free);
        }
        Ok(self.free.get_mut(group).expect("it was just inserted"))
    }
}

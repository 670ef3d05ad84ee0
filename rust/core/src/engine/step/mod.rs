//! The one transaction that does the scheduling: record results, fire what is due, claim runs.

mod groups;
mod loading;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use self::groups::Groups;
use super::Settings;
use super::deliveries::Deliveries;
use crate::counters::Measure;
use crate::dispatch::attempt::Attempt;
use crate::error::Result;
use crate::policy::abort::Reason;
use crate::policy::capacity::{Capacity, executor_for, is_at_most_once};
use crate::policy::fire::{FireContext, fire, fire_at_start};
use crate::policy::settle::{self, Outcome, Report};
use crate::policy::{alerts, claim, plan, retention};
use crate::repository::find::Find;
use crate::repository::next_work::NextWork;
use crate::repository::routes::Route;
use crate::repository::{Batch, Entry, attempts, workers};
use crate::run::{Cause, ClaimId, Place, Run};
use crate::schedule::Owner;
use crate::store::Lock;
use crate::time::Time;
use crate::worker::{Executor, WorkerId};

/// When a one-off of each route and group last started here. Backlogs take turns by it.
pub type Turns = HashMap<(Route, String), Time>;

/// What handlers have done that the store does not know yet.
#[derive(Default)]
pub struct Unsaved {
    pub reports: Vec<(Arc<Attempt>, Report)>,
    /// How many of the first reports were in a commit whose answer was lost.
    pub maybe_saved: usize,
    /// Attempts that go on, and that have timed out or written output.
    pub progress: BTreeMap<ClaimId, Arc<Attempt>>,
    /// Attempts that have been going for long.
    pub suspects: BTreeMap<ClaimId, Arc<Attempt>>,
}

impl Unsaved {
    pub fn is_empty(&self) -> bool {
        self.reports.is_empty() && self.progress.is_empty() && self.suspects.is_empty()
    }
}

pub struct Step<'a> {
    pub worker: WorkerId,
    pub place: &'a Arc<Place>,
    pub settings: &'a Settings,
    pub next_work: &'a NextWork,
    /// Attempts that still execute here, although their claims are gone.
    pub disowned: &'a HashMap<ClaimId, Owner>,
    pub unsaved: &'a Unsaved,
    /// If it may take new work: how to fire, and by when the work must be due.
    pub firing: Option<(FireContext, Time)>,
    /// Schedules that this process is to run because it has started, each with its tick.
    pub at_start: &'a [(Arc<str>, Time)],
    pub capacity: Capacity,
    /// Set if it may claim deliveries.
    pub deliveries: Option<&'a Deliveries>,
    pub returns_runs: bool,
    pub turns: &'a mut Turns,
    pub done: Done,
}

/// Filled in as the step goes, since a claim may stand even if the commit's answer is lost.
#[derive(Default)]
pub struct Done {
    /// For each report, whether it was accepted.
    pub accepted: Vec<bool>,
    /// The runs of the accepted reports as they now stand, if the step `returns_runs`.
    pub settled: Vec<Run>,
    pub claimed: Vec<Arc<Attempt>>,
    pub deliveries: Vec<Arc<Attempt>>,
    pub hung: Vec<Arc<Attempt>>,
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
    /// Its ticks that have never started may be claimed if they are due by this time.
    ticks_by: Time,
}

/// Which runs to claim.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    Prompt,
    Backlogs,
}

impl Step<'_> {
    pub fn run(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        // A claim in the name of an evicted worker would never be recovered.
        let outset = workers::begin_step(batch.txn, self.worker)?;
        self.done.was_evicted = outset.is_none();
        batch.cx.endings.take_if(|_| outset.is_some_and(|it| !it.has_chains));
        let holds_one_offs = outset.and_then(|it| it.maintenance_ends) > Some(batch.cx.now);
        self.settle(batch)?;
        if let Some((context, horizon)) = self.firing.filter(|_| !self.done.was_evicted) {
            for (name, tick) in self.at_start {
                for position in batch.load(Find::Names(&[name]), Lock::Wait)? {
                    let (schedule, cx) = batch.get(position);
                    fire_at_start(schedule, *tick, cx);
                }
            }
            let (settled, horizon) = (batch.entries.len(), horizon.min(batch.cx.now));
            let mut groups = Groups::new(&self.settings.limits);
            self.load_schedules(batch, horizon, &mut groups)?;
            let mut ready = self.fire(batch, context, horizon, settled, 0);
            batch.number_runs()?;
            let is_held_up = &mut [false; 2];
            self.claim(batch, &ready, Round::Prompt, horizon, &mut groups, is_held_up)?;

            let schedules = batch.entries.len();
            if !holds_one_offs {
                self.load_one_offs(batch, horizon, &mut groups)?;
            }
            ready.retain(|it| claim::ready_at(&batch.entries[it.position].schedule).is_some());
            ready.extend(self.fire(batch, context, horizon, settled, schedules));
            self.put_in_turn(batch, &mut ready);
            self.claim(batch, &ready, Round::Backlogs, horizon, &mut groups, is_held_up)?;
        }
        if let Some(deliveries) = self.deliveries.filter(|_| !self.done.was_evicted) {
            let claimant = (self.worker, self.place);
            deliveries.claim(batch, self.next_work, claimant, &mut self.done.deliveries)?;
        }
        self.done.moved_keys = batch.save()?;
        Ok(())
    }

    fn settle(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let Unsaved { reports, progress, suspects, .. } = self.unsaved;
        let all = reports
            .iter()
            .map(|(attempt, _)| attempt)
            .chain(progress.values())
            .chain(suspects.values());
        batch.load_runs(&Vec::from_iter(all.map(|it| (it.owner, it.run.id))), Lock::Wait)?;

        let (mut outputs, now) = (Vec::new(), batch.cx.now);
        let mut save_output = |attempt: &Attempt, run: &mut Run| {
            if let Some(text) = attempt.output() {
                run.has_details = true;
                outputs.push((run.claim_id(), text));
            }
        };
        for (claim, attempt) in progress.iter().filter(|(_, attempt)| !attempt.is_finished()) {
            let Some((schedule, _)) = batch.find(attempt.owner) else { continue };
            let Some(position) = settle::claimed(schedule, self.worker, *claim) else { continue };
            save_output(attempt, &mut schedule.runs[position]);
            if attempt.reason() == Some(Reason::Timeout) {
                settle::time_out(schedule, position, now);
            }
        }
        for (claim, attempt) in suspects.iter().filter(|(_, attempt)| !attempt.is_finished()) {
            let Some((schedule, cx)) = batch.find(attempt.owner) else { continue };
            if settle::claimed(schedule, self.worker, *claim)
                .is_some_and(|at| alerts::check_hang(schedule, at, cx))
            {
                self.done.hung.push(attempt.clone());
            }
        }

        self.done.accepted.reserve(reports.len());
        for (attempt, report) in reports {
            let run = batch.find(attempt.owner).and_then(|(schedule, cx)| {
                let position =
                    settle::settle(schedule, self.worker, attempt.claim_id(), report, cx)?;
                let is_first = (attempt.run.cause, attempt.run.attempt) == (Cause::Timer, 1);
                if is_first && report.outcome != Outcome::NotStarted {
                    cx.counters
                        .observe(Measure::Lateness, report.started_at - attempt.run.ready_at);
                }
                save_output(attempt, &mut schedule.runs[position]);
                Some(&schedule.runs[position])
            });
            self.done.accepted.push(run.is_some());
            self.done.settled.extend(run.filter(|_| self.returns_runs).cloned());
        }
        attempts::save_output(batch.txn, &outputs)?;
        // Groups are counted in the store, so it must know which of their slots are now free.
        batch.save_runs()
    }

    /// Fires the loaded schedules that this process serves, and returns those with a run to start.
    /// The first `settled` of them were loaded for their results, and those before `from` are passed over.
    fn fire(
        &mut self,
        batch: &mut Batch<'_>,
        context: FireContext,
        horizon: Time,
        settled: usize,
        from: usize,
    ) -> Vec<Ready> {
        let (mut ready, cx) = (Vec::with_capacity(batch.entries.len() - from), &mut batch.cx);
        for (position, entry) in batch.entries.iter_mut().enumerate().skip(from) {
            let served = self.next_work.routes.iter().find(|served| served.route == entry.route);
            let (Some(served), schedule) = (served, &mut entry.schedule) else { continue };
            retention::inherit(&mut schedule.state, self.settings.history);
            plan::review_waits(schedule, cx.now);
            let due = schedule.next().map(|plan| plan.due()).filter(|due| *due <= horizon);
            if due.is_some() {
                fire(schedule, context, cx);
                self.done.fired += 1;
            }
            // `run_due` also starts the ticks that this step fired or unblocked, even past its cutoff.
            let ticks_by = if position < settled || due.is_some() { cx.now } else { horizon };
            ready.extend(claim::ready_at(schedule).filter(|at| *at <= ticks_by).map(|at| Ready {
                at: due.map_or(at, |due| due.min(at)),
                position,
                executor: executor_for(&schedule.definition.options, served.executor),
                ticks_by,
            }));
        }
        ready.sort_by_key(|ready| ready.at);
        ready
    }

    /// The backlog that has gone longest without a start comes first.
    fn put_in_turn(&self, batch: &Batch<'_>, ready: &mut [Ready]) {
        ready.sort_by_cached_key(|it| {
            let Entry { schedule, route, .. } = &*batch.entries[it.position];
            let last_start = match schedule.id {
                Owner::OneOff(_) => {
                    self.turns.get(&(*route, schedule.definition.group().into())).copied()
                }
                Owner::Schedule(_) => schedule.state.last_claimed.max(schedule.state.last_started),
            };
            (last_start, it.at)
        });
    }

    fn claim(
        &mut self,
        batch: &mut Batch<'_>,
        ready: &[Ready],
        round: Round,
        horizon: Time,
        groups: &mut Groups<'_>,
        is_held_up: &mut [bool; 2],
    ) -> Result<()> {
        let startable = ready.iter().filter(|it| self.capacity.of(it.executor) > 0);
        groups.count(
            batch.txn,
            startable.map(|it| batch.entries[it.position].schedule.definition.group()),
        )?;
        for &Ready { at, position, executor, ticks_by } in ready {
            let schedule = &batch.entries[position].schedule;
            let (id, definition) = (schedule.id, schedule.definition.clone());
            let options = &definition.options;
            let wanted = |run: &Run| {
                let by = if run.is_fresh() && run.cause.is_tick() { ticks_by } else { horizon };
                let mut disowned = self.disowned.iter().filter(|(_, owner)| **owner == id);
                run.ready_at <= by
                    && !disowned
                        .any(|(it, _)| claim::waits_for_disowned(options.overlap, it.0 == run.id))
            };
            let (route, group) = (batch.entries[position].route, definition.group());
            while self.capacity.of(executor) > 0
                && !is_held_up[executor as usize]
                && groups.free(group) > 0
            {
                let (schedule, cx) = batch.get(position);
                let Some(run) = claim::next(schedule, wanted) else { break };
                if round == Round::Prompt && !claim::is_prompt(schedule, &schedule.runs[run]) {
                    break;
                }
                if !self.capacity.admits(executor, options, &schedule.runs[run]) {
                    // Later runs must not keep the queue full, or this one would never start.
                    is_held_up[executor as usize] = true;
                    break;
                }
                let is_queued = self.capacity.would_queue(executor);
                claim::claim(schedule, run, self.worker, self.place, is_queued, cx.now);
                alerts::note_start(schedule, run, cx);
                self.done.claimed.push(Arc::new(Attempt::new(schedule, run, executor, at)));
                if let Owner::OneOff(_) = id {
                    self.turns.insert((route, group.into()), cx.now);
                }
                groups.take(group);
                self.capacity.take(executor, 1);
                if is_at_most_once(options) {
                    batch.txn.make_durable();
                }
            }
        }
        Ok(())
    }
}

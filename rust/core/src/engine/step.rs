//! The one transaction that does the scheduling: record results, fire what is due, claim runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Settings;
use super::deliveries::Deliveries;
use super::groups::{self, Groups};
use crate::counters::Measure;
use crate::dispatch::attempt::Attempt;
use crate::error::Result;
use crate::policy::abort::Reason;
use crate::policy::capacity::{Capacity, executor_for, free_in_group, is_at_most_once};
use crate::policy::fire::{FireContext, fire, fire_at_start};
use crate::policy::settle::{self, Outcome, Report};
use crate::policy::{alerts, claim, plan, retention};
use crate::repository::find::Find;
use crate::repository::next_work::{NextWork, Queue};
use crate::repository::routes::Route;
use crate::repository::{Batch, Entry, attempts, workers};
use crate::run::{Cause, ClaimId, Place, Run};
use crate::schedule::Owner;
use crate::store::Lock;
use crate::time::{Span, Time};
use crate::worker::{Executor, WorkerId};

/// The most schedules that one step fires, which bounds how long results wait for the next.
const BATCH: usize = 512;
/// A step fires only as many ticks as it can start, unless they have waited this long.
const LONGEST_FIRE_DELAY: Span = Span::millis(20);
/// Schedules with only a backlog have waited longest, and so hide those with a tick behind them. A
/// step looks this much further into a queue, and further still if that is not enough.
const LOOK_FURTHER: usize = 3;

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

impl<'a> Step<'a> {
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

    /// The queues of one kind that could start a run. As far as is known, their groups have room.
    fn open_queues(&self, of_one_offs: bool, by: Time) -> Vec<&'a Queue> {
        let reports = self.unsaved.reports.iter().map(|(attempt, _)| attempt.definition.group());
        let freed = HashSet::from_iter(reports.filter(|group| !group.is_empty()));
        let has_room = |Queue { group, running_in_group, .. }: &Queue| {
            group.is_empty()
                || free_in_group(self.settings.limits.get(group).copied(), *running_in_group) > 0
                || freed.contains(&**group)
        };
        let is_open = |queue: &&Queue| {
            queue.is_of_one_offs == of_one_offs
                && queue.ready <= by
                && self.capacity.of(queue.executor) > 0
                && has_room(queue)
        };
        self.next_work.queues.iter().filter(is_open).collect()
    }

    /// Loads from the first of the queues that have a group, all at once.
    fn load_grouped(
        &self,
        batch: &mut Batch<'_>,
        queues: &[&Queue],
        extra: usize,
        by: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        let room = self.capacity.threads.max(self.capacity.on_loop.min(BATCH));
        let grouped = queues.iter().copied().filter(|queue| !queue.group.is_empty());
        let grouped = Vec::from_iter(grouped.take(groups::MOST_AT_ONCE.min(room + extra)));
        groups.count(batch.txn, grouped.iter().map(|queue| &*queue.group))?;
        let share = BATCH.div_ceil(grouped.len().max(1));
        let heads = grouped.into_iter().filter_map(|queue| {
            let limit = self.capacity.of(queue.executor).min(groups.free(&queue.group)).min(share);
            (limit > 0).then_some((queue, limit + extra + self.disowned.len()))
        });
        batch.load_heads(&Vec::from_iter(heads), by)
    }

    /// Loads the one-offs that have waited longest, from the queues whose turn it is.
    fn load_one_offs(
        &self,
        batch: &mut Batch<'_>,
        by: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        let (mut queues, mut capacity) = (self.open_queues(true, by), self.capacity);
        queues.sort_by_cached_key(|it| self.turns.get(&(it.route, it.group.clone())).copied());
        self.load_grouped(batch, &queues, 0, by, groups)?;
        for queue in queues.into_iter().filter(|queue| queue.group.is_empty()) {
            if let limit @ 1.. = capacity.of(queue.executor).min(BATCH) {
                let found =
                    batch.load_one_offs(queue.route, "", by, limit + self.disowned.len())?;
                capacity.take(queue.executor, found);
            }
        }
        Ok(())
    }

    /// Loads schedules from one queue until `wanted` of them have a prompt run, and says how many do.
    fn load_prompt(
        &self,
        batch: &mut Batch<'_>,
        (route, group): (Route, &str),
        by: Time,
        wanted: usize,
    ) -> Result<usize> {
        let mut limit = wanted + self.disowned.len() + LOOK_FURTHER;
        loop {
            let found = batch.load(Find::Ready { route, group, by, limit }, Lock::Skip)?;
            let backlogs =
                found.iter().filter(|at| claim::has_only_backlog(&batch.entries[**at].schedule));
            let prompt = found.len() - backlogs.count();
            if prompt >= wanted || found.len() < limit || limit >= BATCH {
                return Ok(prompt.min(wanted));
            }
            limit *= 4;
        }
    }

    /// Loads the schedules that have waited longest, pending runs before due ticks.
    fn load_schedules(
        &self,
        batch: &mut Batch<'_>,
        by: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        let (queues, mut capacity) = (self.open_queues(false, by), self.capacity);
        self.load_grouped(batch, &queues, LOOK_FURTHER, by, groups)?;
        let mut backlogs = HashMap::<String, usize>::default();
        for Entry { schedule, .. } in batch.entries.iter().map(|entry| &**entry) {
            let group = schedule.definition.group();
            if !group.is_empty() && claim::has_only_backlog(schedule) {
                *backlogs.entry(group.into()).or_default() += 1;
            }
        }
        for Queue { route, group, executor, .. } in queues {
            if group.is_empty() || backlogs.get(group) > Some(&LOOK_FURTHER) {
                let wanted = capacity.of(*executor).min(groups.free(group)).min(BATCH);
                if wanted > 0 {
                    capacity.take(*executor, self.load_prompt(batch, (*route, group), by, wanted)?);
                }
            }
        }

        let mut left = BATCH;
        for served in &self.next_work.routes {
            let Some(due) = served.due.filter(|due| *due <= by && left > 0) else { break };
            // Without a thread they are fired all the same, and wait as pending runs.
            let limit = match capacity.of(served.executor) {
                can_start if can_start > 0 && by - due < LONGEST_FIRE_DELAY => can_start,
                can_start => can_start.max(BATCH / 2),
            };
            let find = Find::Due { route: served.route, by, limit: limit.min(left) };
            let found = batch.load(find, Lock::Skip)?.len();
            capacity.take(served.executor, found);
            left -= found;
        }
        Ok(())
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

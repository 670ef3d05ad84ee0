//! Decides when to take a step and how much to claim in it, and acts on what it committed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::deliveries::Deliveries;
use super::hangs::HangWatch;
use super::prefetch::Prefetch;
use super::run_due::RunDueRequest;
use super::step::{Done, Step, Turns, Unsaved};
use super::{Drive, Settings};
use crate::dispatch::attempt::Attempt;
use crate::dispatch::{Dispatcher, Event, LONGEST_LEAD};
use crate::error::{Error, Result};
use crate::policy::abort::Reason;
use crate::policy::capacity::Capacity;
use crate::policy::capacity::free_in_group;
use crate::policy::fire::FireContext;
use crate::policy::manage::AT_ONCE;
use crate::policy::settle::Outcome;
use crate::policy::{Level, subject};
use crate::repository::next_work::{NextWork, Queue};
use crate::repository::session::Session;
use crate::run::ClaimId;
use crate::run::Place;
use crate::schedule::Owner;
use crate::store::Access;
use crate::text::no_limit;
use crate::time::{Span, Time};
use crate::worker::{Executor, WorkerId};

pub struct Scheduler {
    worker: WorkerId,
    place: Arc<Place>,
    dispatcher: Arc<Dispatcher>,
    settings: Arc<Settings>,
    /// How early an idle engine commits a fire, so that at the due instant it only wakes a thread.
    idle_lead: Span,
    /// Set while it may take new work: from registering until an eviction or a stop.
    firing: Option<FireContext>,
    pub next_work: NextWork,
    /// Whether `next_work` may be out of date.
    pub is_stale: bool,
    prefetch: Prefetch,
    deliveries: Deliveries,
    hang_watch: HangWatch,
    unsaved: Unsaved,
    /// Attempts with new output, and when to save it by the steady clock.
    writing: BTreeMap<(Time, ClaimId), Arc<Attempt>>,
    /// Attempts that still execute here, although their claims are gone.
    disowned: HashMap<ClaimId, Owner>,
    turns: Turns,
    run_due: Vec<RunDueRequest>,
    at_start: Vec<(Arc<str>, Time)>,
    /// Groups without a limit that have been logged.
    unlimited_groups: BTreeSet<String>,
}

impl Scheduler {
    pub fn new(
        worker: WorkerId,
        place: Place,
        dispatcher: Arc<Dispatcher>,
        settings: Arc<Settings>,
        session: &Session,
    ) -> Scheduler {
        Scheduler {
            worker,
            place: Arc::new(place),
            hang_watch: HangWatch::new(settings.sends_messages),
            dispatcher,
            settings,
            idle_lead: if session.store.is_remote() { LONGEST_LEAD } else { Span::MILLISECOND },
            firing: None,
            next_work: NextWork::default(),
            is_stale: true,
            prefetch: Prefetch::default(),
            deliveries: Deliveries::default(),
            unsaved: Unsaved::default(),
            writing: BTreeMap::new(),
            disowned: HashMap::default(),
            turns: Turns::default(),
            run_due: Vec::new(),
            at_start: Vec::new(),
            unlimited_groups: BTreeSet::new(),
        }
    }

    pub fn start(&mut self, running_since: Time) {
        let has_timer = self.settings.drive == Drive::Timer;
        (self.firing, self.is_stale) = (Some(FireContext { running_since, has_timer }), true);
    }

    /// One step both fires and claims these, so that no other process takes them.
    pub fn run_at_start(&mut self, names: Vec<Arc<str>>) {
        if self.settings.drive != Drive::Requests {
            let now = self.dispatcher.clock.now();
            self.at_start.extend(names.into_iter().map(|name| (name, now)));
        }
    }

    /// Takes no more work, and gives back the claims that have not started.
    pub fn stop(&mut self) {
        self.firing = None;
        self.deliveries.wind_down(self.dispatcher.clock.now());
        self.dispatcher.hand_back_all();
    }

    /// After an eviction, other workers may have every run that this one holds.
    pub fn disown_attempts(&mut self) {
        let active = self.dispatcher.active();
        active.abort_all(&self.dispatcher, Reason::LeaseLost);
        self.disowned.extend(active.iter().map(|attempt| (attempt.claim_id(), attempt.owner)));
        self.firing = None;
    }

    /// Has the next turn read the store again, and retry work that was locked.
    pub fn refresh(&mut self) {
        self.is_stale = true;
        self.prefetch.try_again();
    }

    pub fn look(&mut self, session: &mut Session) -> Result<()> {
        let asked = session.clock.wall();
        let Session { store, unreadable, .. } = session;
        store.with(Access::ReadOnce, |txn| self.next_work.refresh(txn, self.worker, unreadable))?;
        if session.store.is_remote() && !self.next_work.workers.is_empty() {
            session.clock.align(asked, self.next_work.store_time);
        }
        for group in self.next_work.queues.iter().map(|queue| &queue.group) {
            if !group.is_empty()
                && !self.settings.limits.contains_key(group)
                && self.unlimited_groups.insert(group.clone())
            {
                self.dispatcher.log(Level::Error, no_limit(group));
            }
        }
        Ok(())
    }

    pub fn read_events(&mut self) {
        let (steady, is_manual) =
            (self.dispatcher.clock.steady(), self.dispatcher.clock.is_manual());
        self.prefetch.roll(steady);
        let suspects = self.hang_watch.take_due(&self.dispatcher).into_iter();
        self.unsaved.suspects.extend(suspects.map(|attempt| (attempt.claim_id(), attempt)));
        let (events, mut active) = (self.dispatcher.events.take(), self.dispatcher.active());
        for event in events {
            match event {
                Event::Finished(attempt, report) => {
                    active.remove(attempt.claim_id());
                    self.deliveries.end(&attempt);
                    self.disowned.remove(&attempt.claim_id());
                    self.prefetch.note_report(attempt.claim_id(), &report);
                    self.unsaved.reports.push((attempt, report));
                }
                Event::Wrote(attempt) if !is_manual => {
                    let at = steady + output_delay(attempt.output_size());
                    self.writing.insert((at, attempt.claim_id()), attempt);
                }
                Event::Wrote(attempt) | Event::TimedOut(attempt) => {
                    self.unsaved.progress.insert(attempt.claim_id(), attempt);
                }
                Event::Wake => {}
            }
        }
        while let Some(first) = self.writing.first_entry()
            && (first.key().0 <= steady || first.get().is_finished())
        {
            let attempt = Some(first.remove()).filter(|attempt| !attempt.is_finished());
            self.unsaved.progress.extend(attempt.map(|attempt| (attempt.claim_id(), attempt)));
        }
    }

    /// Whether no attempt is going on, every result is saved, and no delivery is due.
    pub fn is_idle(&self) -> bool {
        self.dispatcher.active().is_empty()
            && self.unsaved.is_empty()
            && !self.dispatcher.has_events()
            && self.next_delivery().is_none_or(|at| at > self.dispatcher.clock.now())
    }

    pub fn has_time_to_spare(&self) -> bool {
        let soon = self.dispatcher.clock.now() + Span::millis(50);
        !self.dispatcher.has_events() && self.next_start().is_none_or(|at| at > soon)
    }

    fn capacity(&self) -> Capacity {
        let clock = &self.dispatcher.clock;
        // Under the test clock every handler seems instant, however long it waits.
        if clock.is_manual() {
            return self.dispatcher.capacity(0);
        }
        let crashes_of_newest = self.prefetch.crashes_of_newest(clock.steady());
        Capacity { crashes_of_newest, ..self.dispatcher.capacity(self.prefetch.ahead()) }
    }

    /// Only work that is due by then is taken. `Time::MAX` stands for now, and `None` for no work.
    fn horizon(&self) -> Option<Time> {
        let requested = self.run_due.iter().map(|request| request.cutoff).max();
        self.firing.and(match self.settings.drive {
            Drive::Timer => Some(Time::MAX),
            Drive::RequestsAndTriggers => requested.or(Some(AT_ONCE)),
            Drive::Requests => requested,
        })
    }

    /// Deliveries go on during a drain, so that the failure of a last run is still told.
    fn may_deliver(&self) -> bool {
        let is_draining =
            || self.dispatcher.active().drain_ends > Some(self.dispatcher.clock.steady());
        !self.next_work.deliveries.is_empty() && (self.firing.is_some() || is_draining())
    }

    fn next_delivery(&self) -> Option<Time> {
        self.may_deliver().then_some(())?;
        let locked_up_to = self.prefetch.locked_up_to(self.dispatcher.clock.steady());
        self.deliveries.next(&self.next_work).filter(|at| Some(*at) > locked_up_to).min()
    }

    /// The earliest time at which a step could fire or start something.
    fn next_start(&self) -> Option<Time> {
        self.next_job().into_iter().chain(self.next_delivery()).min()
    }

    fn next_job(&self) -> Option<Time> {
        let (horizon, capacity) = (self.horizon()?, self.capacity());
        if !self.at_start.is_empty() {
            return Some(Time::MIN);
        }
        let (clock, steady) = (&self.dispatcher.clock, self.dispatcher.clock.steady());
        let hold_off = self.prefetch.hold_off(steady);
        let hold_off = hold_off.filter(|_| self.run_due.is_empty() && !clock.is_manual());
        let ticks = self.next_work.routes.iter().filter_map(|served| match hold_off {
            Some(left) if capacity.of(served.executor) == 0 => {
                Some(served.due?.max(clock.now() + left))
            }
            _ => served.due,
        });
        let can_start = |queue: &&Queue| {
            let limit = || self.settings.limits.get(&queue.group).copied();
            capacity.of(queue.executor) > 0
                && (queue.group.is_empty() || free_in_group(limit(), queue.running_in_group) > 0)
        };
        let queues = self.next_work.queues.iter().filter(can_start).map(|queue| queue.ready);
        let locked_up_to = self.prefetch.locked_up_to(steady);
        ticks.chain(queues).filter(|at| *at <= horizon && Some(*at) > locked_up_to).min()
    }

    /// The earliest time, by the schedules' clock, at which it needs the store.
    pub fn next_event(&self) -> Option<Time> {
        if self.is_stale || !self.unsaved.is_empty() {
            Some(Time::MIN)
        } else {
            self.next_start().into_iter().chain(self.hang_watch.next()).min()
        }
    }

    /// When it next needs a turn for its own checks, by the steady clock.
    pub fn next_check(&self) -> Option<Time> {
        let output = self.writing.first_key_value().map(|((at, _), _)| *at);
        self.prefetch.deadline(self.dispatcher.clock.steady()).into_iter().chain(output).min()
    }

    /// How early to fire. While handlers are at work it is zero, since one may end just in time
    /// for its schedule's next tick not to be skipped.
    pub fn lead(&self) -> Span {
        let is_idle = self.dispatcher.active().is_empty()
            && self.unsaved.is_empty()
            && self.run_due.is_empty();
        if is_idle && !self.dispatcher.clock.is_manual() { self.idle_lead } else { Span::ZERO }
    }

    /// Takes one step, if there is anything to save or to start. Returns whether this worker turned
    /// out to have been evicted.
    pub fn work(&mut self, session: &mut Session) -> Result<bool> {
        let now = self.dispatcher.clock.now();
        let (lead, next) = (self.lead(), self.next_start());
        let ahead = next.filter(|at| now < *at && *at <= now + lead);
        let by = ahead.unwrap_or(now);
        if self.unsaved.is_empty() && next.is_none_or(|at| at > by) {
            return Ok(false);
        }
        let (firing, capacity, may_deliver) =
            (self.firing.zip(self.horizon()), self.capacity(), self.may_deliver());
        let mut step = Step {
            worker: self.worker,
            place: &self.place,
            settings: &self.settings,
            next_work: &self.next_work,
            disowned: &self.disowned,
            unsaved: &self.unsaved,
            firing,
            at_start: &self.at_start,
            capacity,
            deliveries: may_deliver.then_some(&self.deliveries),
            returns_runs: !self.run_due.is_empty(),
            turns: &mut self.turns,
            done: Done::default(),
        };
        let result = session.caching(|batch| {
            let now = batch.cx.now;
            if let Some(due) = ahead.filter(|due| (now..=now + lead).contains(due)) {
                self.dispatcher.open_at(due);
                batch.cx.now = due;
            }
            step.run(batch)
        });
        let done = step.done;
        if let Err(Error::Unavailable(_)) = result {
            // The commit may have landed. Fencing makes it safe to report everything again.
            done.claimed.iter().chain(&done.deliveries).for_each(|it| self.dispatcher.withdraw(it));
            self.unsaved.maybe_saved = self.unsaved.maybe_saved.max(done.accepted.len());
        }
        result?;
        let was_evicted = done.was_evicted;
        if !was_evicted && self.firing.is_some() {
            self.at_start.clear();
        }
        self.follow_up(done, by);
        Ok(was_evicted)
    }

    fn follow_up(&mut self, done: Done, began: Time) {
        let did_nothing =
            done.fired + done.claimed.len() + done.deliveries.len() == 0 && self.unsaved.is_empty();
        if !done.claimed.is_empty() {
            self.dispatcher.dispatch(&done.claimed);
            self.hang_watch.note_dispatch(began);
            self.prefetch.note_dispatch(&done.claimed, self.dispatcher.clock.steady());
        }
        for request in &mut self.run_due {
            done.claimed.iter().for_each(|attempt| request.started(attempt));
        }
        done.hung.iter().for_each(|attempt| attempt.note_hang());
        let saved = std::mem::take(&mut self.unsaved);
        let ended_a_job = saved.reports.iter().any(|(it, _)| it.executor != Executor::Listener);
        self.deliveries.note_step(ended_a_job, &self.next_work, self.dispatcher.clock.now());
        if !done.deliveries.is_empty() {
            self.deliveries.begin(&done.deliveries);
            self.dispatcher.deliver(&done.deliveries);
        }
        let mut settled = done.settled.iter();
        for (position, (attempt, report)) in saved.reports.iter().enumerate() {
            let counts = !matches!(report.outcome, Outcome::NotStarted | Outcome::Released);
            let run = if done.accepted[position] { settled.next() } else { None };
            for request in &mut self.run_due {
                request.settled(attempt, run.filter(|_| counts));
            }
            if !done.accepted[position] && counts && position >= saved.maybe_saved {
                let (schedule, run) = (subject(attempt.owner, &attempt.schedule), attempt.run.id);
                let message = format!(
                    "{schedule}: the result of run {run} was refused, since this process \
                     had lost its lease on it"
                );
                self.dispatcher.log(Level::Warning, message);
            }
        }

        self.is_stale |=
            done.moved_keys || did_nothing || self.next_start().is_some_and(|at| at <= began);
        if did_nothing {
            self.prefetch.note_locked(began, self.dispatcher.clock.steady());
        } else {
            self.prefetch.try_again();
        }
    }

    /// Gives back claims that slow handlers have left waiting, for other processes to take.
    pub fn hand_back_stranded(&mut self) {
        let dispatcher = &self.dispatcher;
        if self.prefetch.is_stranded(dispatcher.pool.head(), dispatcher.clock.steady()) {
            dispatcher.relieve_threads();
        } else if !self.next_work.queues.is_empty() && dispatcher.pool.lacks_threads() {
            dispatcher.keep_a_thread_ready();
        }
    }

    pub fn run_due(&mut self, request: RunDueRequest) {
        self.run_due.push(request);
        self.refresh();
    }

    pub fn fail_run_due(&mut self, error: &Error) {
        self.run_due.drain(..).for_each(|request| request.answer(Err(error.clone())));
    }

    /// Answers the requests for which all that was due has had one attempt.
    pub fn answer_run_due(&mut self, is_running: bool) {
        for position in (0..self.run_due.len()).rev() {
            let request = &self.run_due[position];
            let goes_on = request.is_waiting()
                || (is_running && (self.is_stale || self.firing.is_none()))
                || self.next_start().is_some_and(|at| at <= request.cutoff)
                || self.lacks_capacity_for(request.cutoff);
            if !goes_on {
                self.run_due.remove(position).answer(Ok(()));
            }
        }
    }

    /// Whether runs that were ready by `cutoff` only wait for this process to have capacity.
    fn lacks_capacity_for(&self, cutoff: Time) -> bool {
        let capacity = self.capacity();
        let waits = |queue: &Queue| queue.ready <= cutoff && capacity.of(queue.executor) == 0;
        self.horizon().is_some() && self.next_work.queues.iter().any(waits)
    }
}

/// How long new output waits to be saved. Each save rewrites all of it, so much output waits longer.
fn output_delay(bytes: usize) -> Span {
    Span::millis(100 + bytes as i64 / 72)
}

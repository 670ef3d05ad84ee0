//! One attempt at a run, shared by the engine and the handler.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use crate::clock::Clock;
use crate::definition::Definition;
use crate::lock;
use crate::policy::abort::{self, Abort, Ending, Reason};
use crate::policy::settle::Report;
use crate::run::{Cause, RunId, ScheduleId};
use crate::schedule::{LiveRun, Schedule};
use crate::time::{Span, Time};
use crate::worker::Executor;

/// Names a claim: its schedule and its fencing token.
pub type Key = (ScheduleId, i64);

pub struct Attempt {
    pub id: RunId,
    pub token: i64,
    pub schedule: Arc<str>,
    pub definition: Arc<Definition>,
    pub args: Option<Arc<str>>,
    pub cause: Cause,
    pub number: u32,
    pub scheduled_at: Time,
    pub fired_at: Time,
    pub ready_at: Time,
    /// Since when its work has been due. That is before `ready_at` if older ticks were missed.
    pub owed_since: Time,
    pub executor: Executor,
    started_at: OnceLock<Time>,
    /// The same moment by `Clock::elapsed`, if there is a timeout.
    timed_from: OnceLock<Time>,
    /// Whether it takes up one of the pool's threads.
    pub(crate) on_thread: AtomicBool,
    finished: AtomicBool,
    reason: OnceLock<Reason>,
    /// Whether the handler has looked at the signal since it was aborted.
    was_seen: AtomicBool,
    /// Under the test clock, the times that the handler is waiting for.
    parks: Mutex<Vec<Time>>,
    /// Under the test clock, when it was last started, woken or aborted, by the steady clock.
    active_at: AtomicI64,
    wake_up: Condvar,
}

impl Attempt {
    pub(crate) fn new(
        schedule: &Schedule,
        run: &LiveRun,
        executor: Executor,
        owed_since: Time,
    ) -> Attempt {
        Attempt {
            id: RunId { schedule: schedule.id, seq: run.seq },
            token: schedule.state.last_token,
            schedule: schedule.name.clone().unwrap_or_default(),
            definition: schedule.definition.clone(),
            args: schedule.args.clone(),
            cause: run.cause,
            number: run.attempt,
            scheduled_at: run.scheduled_at,
            fired_at: run.fired_at,
            ready_at: run.ready_at,
            owed_since: if run.cause == Cause::Manual {
                run.fired_at
            } else {
                owed_since.min(run.ready_at)
            },
            executor,
            started_at: OnceLock::new(),
            timed_from: OnceLock::new(),
            on_thread: AtomicBool::new(false),
            finished: AtomicBool::new(false),
            reason: OnceLock::new(),
            was_seen: AtomicBool::new(false),
            parks: Mutex::default(),
            active_at: AtomicI64::new(i64::MAX),
            wake_up: Condvar::new(),
        }
    }

    pub fn key(&self) -> Key {
        (self.id.schedule, self.token)
    }

    pub(crate) fn start(&self, at: Time, clock: &Clock) {
        let _ = self.started_at.set(at);
        self.note_activity(clock);
        if self.definition.options.timeout.is_some() {
            let _ = self.timed_from.set(clock.elapsed());
        }
    }

    pub(crate) fn note_activity(&self, clock: &Clock) {
        if clock.is_manual() {
            self.active_at.store(clock.steady().0, SeqCst);
        }
    }

    pub(crate) fn active_at(&self) -> Time {
        Time(self.active_at.load(SeqCst))
    }

    pub fn is_on_thread(&self) -> bool {
        self.on_thread.load(Relaxed)
    }

    pub(crate) fn timed_from(&self) -> Option<Time> {
        self.timed_from.get().copied()
    }

    /// Why it was aborted, if it was. The handler does not count as having seen it.
    pub fn reason(&self) -> Option<Reason> {
        self.reason.get().copied()
    }

    /// The same, as the handler asks it.
    pub fn observe(&self) -> Option<Reason> {
        self.reason().inspect(|_| self.was_seen.store(true, Relaxed))
    }

    /// The first reason stands. Returns whether this was it.
    pub(crate) fn abort(&self, reason: Reason) -> bool {
        let first = !self.is_finished() && self.reason.set(reason).is_ok();
        self.wake();
        first
    }

    pub(crate) fn wake(&self) {
        let _waiters_are_asleep = lock(&self.parks);
        self.wake_up.notify_all();
    }

    pub fn is_finished(&self) -> bool {
        self.finished.load(SeqCst)
    }

    /// Blocks until it is aborted or `done`. A `limit` is in real time.
    pub fn block(&self, limit: Option<Span>, done: impl Fn() -> bool) {
        let goes_on = |_: &mut Vec<Time>| self.reason().is_none() && !done();
        let parks = lock(&self.parks);
        match limit {
            Some(limit) => drop(self.wake_up.wait_timeout_while(parks, limit.to_std(), goes_on)),
            None => drop(
                self.wake_up.wait_while(parks, goes_on).unwrap_or_else(PoisonError::into_inner),
            ),
        }
    }

    pub(crate) fn park(&self, until: Time) {
        lock(&self.parks).push(until);
    }

    pub fn unpark(&self, until: Time, clock: &Clock) {
        self.note_activity(clock);
        let mut parks = lock(&self.parks);
        if let Some(position) = parks.iter().position(|park| *park == until) {
            parks.swap_remove(position);
        }
    }

    pub(crate) fn parked_until(&self) -> Option<Time> {
        lock(&self.parks).iter().min().copied()
    }

    /// Only the first call returns a report.
    pub(crate) fn report(&self, ending: Ending, clock: &Clock) -> Option<Report> {
        if self.finished.swap(true, SeqCst) {
            return None;
        }
        let was_seen = self.was_seen.load(Relaxed);
        let abort = self.reason().map(|reason| Abort { reason, was_seen });
        let outcome = abort::outcome(ending, abort, self.definition.options.timeout);
        let finished_at = clock.now();
        Some(Report {
            outcome,
            started_at: self.started_at.get().copied().unwrap_or(finished_at),
            finished_at,
        })
    }
}

//! One attempt at a run, shared by the engine and the handler.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use super::output::Output;
use crate::clock::Clock;
use crate::definition::Definition;
use crate::lock;
use crate::policy::abort::{self, Abort, Ending, Reason, Stopwatch};
use crate::policy::settle::Report;
use crate::run::{Cause, ClaimId, Run};
use crate::schedule::{Owner, Schedule};
use crate::time::{Span, Time};
use crate::worker::Executor;

pub struct Attempt {
    pub owner: Owner,
    /// The name of its schedule or, for a one-off, of its handler.
    pub schedule: Arc<str>,
    pub definition: Arc<Definition>,
    /// As it was claimed.
    pub run: Run,
    /// Since when its work has been due. That is before `ready_at` if older ticks were missed.
    pub owed_since: Time,
    pub executor: Executor,
    output: OnceLock<Box<Mutex<Output>>>,
    /// Whether the engine knows that it has output to save.
    has_told: AtomicBool,
    started_at: OnceLock<Time>,
    /// By `Clock::elapsed`. It is used only if there is a timeout.
    stopwatch: Mutex<Stopwatch>,
    /// Whether its handler is on one of the pool's threads.
    pub(super) on_thread: AtomicBool,
    /// Whether it counts against `tasks` rather than `threads`.
    pub(super) is_task: AtomicBool,
    finished: AtomicBool,
    hangs: AtomicBool,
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
        position: usize,
        executor: Executor,
        owed_since: Time,
    ) -> Attempt {
        let run = &schedule.runs[position];
        Attempt {
            owner: schedule.id,
            schedule: schedule.name.clone(),
            definition: schedule.definition.clone(),
            run: run.clone(),
            owed_since: if run.cause == Cause::Manual {
                run.fired_at
            } else {
                owed_since.min(run.ready_at)
            },
            executor,
            output: OnceLock::new(),
            has_told: AtomicBool::new(false),
            started_at: OnceLock::new(),
            stopwatch: Mutex::default(),
            on_thread: AtomicBool::new(executor == Executor::Thread),
            is_task: AtomicBool::new(executor == Executor::Loop),
            finished: AtomicBool::new(false),
            hangs: AtomicBool::new(false),
            reason: OnceLock::new(),
            was_seen: AtomicBool::new(false),
            parks: Mutex::default(),
            active_at: AtomicI64::new(i64::MAX),
            wake_up: Condvar::new(),
        }
    }

    pub fn claim_id(&self) -> ClaimId {
        self.run.claim_id()
    }

    /// Adds to its output. Returns whether the engine must be told.
    pub(super) fn write(&self, text: &str) -> bool {
        if text.is_empty() || !self.definition.options.capture || self.is_finished() {
            return false;
        }
        lock(self.output.get_or_init(Box::default)).push(text);
        !self.has_told.swap(true, SeqCst)
    }

    /// All its output so far, if it has any. The engine is told again of the next write.
    pub(crate) fn output(&self) -> Option<String> {
        let output = self.output.get()?;
        self.has_told.store(false, SeqCst);
        Some(lock(output).text())
    }

    pub(crate) fn output_size(&self) -> usize {
        self.output.get().map_or(0, |output| lock(output).size())
    }

    pub(crate) fn start(&self, at: Time, clock: &Clock) {
        let _ = self.started_at.set(at);
        self.set_stopwatch(Stopwatch::Running, clock);
    }

    pub fn set_stopwatch(&self, state: fn(Time) -> Stopwatch, clock: &Clock) {
        self.note_activity(clock);
        if self.definition.options.timeout.is_some() {
            *lock(&self.stopwatch) = state(clock.elapsed());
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

    pub(crate) fn stopwatch(&self) -> Stopwatch {
        *lock(&self.stopwatch)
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

    pub(crate) fn is_known_to_hang(&self) -> bool {
        self.hangs.load(Relaxed)
    }

    pub(crate) fn note_hang(&self) {
        self.hangs.store(true, Relaxed);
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

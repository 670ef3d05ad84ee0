//! One attempt at a run, shared by the engine and the handler.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use crate::clock::Clock;
use crate::definition::Definition;
use crate::job::{Job, LiveRun};
use crate::ledger::registry::Kind;
use crate::lock;
use crate::policy::settle::{Outcome, Report};
use crate::run::{Cause, JobId, RunId};
use crate::text::storable_error;
use crate::time::{Span, Time};

/// A claim: its job and its fencing token.
pub type Key = (JobId, i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Timeout,
    Shutdown,
    Cancelled,
    LeaseLost,
}

impl Reason {
    pub fn word(self) -> &'static str {
        match self {
            Reason::Timeout => "timeout",
            Reason::Shutdown => "shutdown",
            Reason::Cancelled => "cancelled",
            Reason::LeaseLost => "lease_lost",
        }
    }
}

/// How a handler ended.
#[derive(Debug, Clone)]
pub enum Ending {
    Returned,
    Raised(String),
    /// The event loop that it ran on was closed.
    Abandoned,
    NeverCalled,
}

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
    /// Earlier than that if it stands for older ticks that were found due with it.
    pub owed_since: Time,
    pub kind: Kind,
    started_at: OnceLock<Time>,
    /// The same moment by `Clock::elapsed`, if there is a timeout.
    timed_from: OnceLock<Time>,
    /// Whether it takes up one of the pool's threads.
    pub(super) on_thread: AtomicBool,
    finished: AtomicBool,
    reason: OnceLock<Reason>,
    /// Whether the handler has looked at the signal since it was aborted.
    noticed: AtomicBool,
    /// Under the test clock, the times that the handler is waiting for.
    parks: Mutex<Vec<Time>>,
    /// Under the test clock, when it was last started, woken or aborted, by the steady clock.
    prompted_at: AtomicI64,
    bell: Condvar,
}

impl Attempt {
    pub(super) fn new(job: &Job, run: &LiveRun, kind: Kind, owed_since: Time) -> Attempt {
        Attempt {
            id: RunId { job: job.id, seq: run.seq },
            token: job.state.last_token,
            schedule: job.name.clone().unwrap_or_default(),
            definition: job.definition.clone(),
            args: job.args.clone(),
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
            kind,
            started_at: OnceLock::new(),
            timed_from: OnceLock::new(),
            on_thread: AtomicBool::new(false),
            finished: AtomicBool::new(false),
            reason: OnceLock::new(),
            noticed: AtomicBool::new(false),
            parks: Mutex::default(),
            prompted_at: AtomicI64::new(i64::MAX),
            bell: Condvar::new(),
        }
    }

    pub fn key(&self) -> Key {
        (self.id.job, self.token)
    }

    pub(super) fn start(&self, at: Time, clock: &Clock) {
        let _ = self.started_at.set(at);
        self.note_prompt(clock);
        if self.definition.options.timeout.is_some() {
            let _ = self.timed_from.set(clock.elapsed());
        }
    }

    pub(super) fn note_prompt(&self, clock: &Clock) {
        if clock.is_manual() {
            self.prompted_at.store(clock.steady().0, SeqCst);
        }
    }

    pub(super) fn prompted_at(&self) -> Time {
        Time(self.prompted_at.load(SeqCst))
    }

    pub fn is_on_thread(&self) -> bool {
        self.on_thread.load(Relaxed)
    }

    pub(super) fn timed_from(&self) -> Option<Time> {
        self.timed_from.get().copied()
    }

    /// Why it was aborted, if it was. The handler does not count as having seen it.
    pub fn reason(&self) -> Option<Reason> {
        self.reason.get().copied()
    }

    /// The same, as the handler asks it.
    pub fn observe(&self) -> Option<Reason> {
        self.reason().inspect(|_| self.noticed.store(true, Relaxed))
    }

    /// The first reason stands. Returns whether this was it.
    pub(super) fn abort(&self, reason: Reason) -> bool {
        let first = !self.is_finished() && self.reason.set(reason).is_ok();
        self.rouse();
        first
    }

    pub(super) fn rouse(&self) {
        let _waiters_are_asleep = lock(&self.parks);
        self.bell.notify_all();
    }

    pub fn is_finished(&self) -> bool {
        self.finished.load(SeqCst)
    }

    /// Blocks until it is aborted or `done`. A `limit` is in real time.
    pub fn block(&self, limit: Option<Span>, done: impl Fn() -> bool) {
        let goes_on = |_: &mut Vec<Time>| self.reason().is_none() && !done();
        let parks = lock(&self.parks);
        match limit {
            Some(limit) => drop(self.bell.wait_timeout_while(parks, limit.to_std(), goes_on)),
            None => {
                drop(self.bell.wait_while(parks, goes_on).unwrap_or_else(PoisonError::into_inner))
            }
        }
    }

    pub(super) fn park(&self, until: Time) {
        lock(&self.parks).push(until);
    }

    pub fn unpark(&self, until: Time, clock: &Clock) {
        self.note_prompt(clock);
        let mut parks = lock(&self.parks);
        if let Some(position) = parks.iter().position(|park| *park == until) {
            parks.swap_remove(position);
        }
    }

    pub(super) fn parked_until(&self) -> Option<Time> {
        lock(&self.parks).iter().min().copied()
    }

    /// What `ending` amounts to, given any abort. Only the first call returns a report.
    pub(super) fn report(&self, ending: Ending, clock: &Clock) -> Option<Report> {
        if self.finished.swap(true, SeqCst) {
            return None;
        }
        let outcome = match (self.reason(), ending) {
            (_, Ending::NeverCalled) => Outcome::NotStarted,
            (Some(Reason::Cancelled), _) => Outcome::Cancelled,
            (Some(Reason::Timeout), ending) => {
                let limit = self.definition.options.timeout.unwrap_or_default();
                let traceback =
                    if let Ending::Raised(error) = ending { error + "\n" } else { String::new() };
                Outcome::Failed(
                    storable_error(&format!("{traceback}TimeoutError: timed out after {limit}"))
                        .into(),
                )
            }
            (Some(_), Ending::Returned) if !self.noticed.load(Relaxed) => Outcome::Succeeded,
            (Some(Reason::Shutdown | Reason::LeaseLost), _) => Outcome::Released,
            (None, Ending::Returned) => Outcome::Succeeded,
            (None, Ending::Raised(error)) => Outcome::Failed(storable_error(&error).into()),
            (None, Ending::Abandoned) => Outcome::Lost("the event loop that it ran on was closed"),
        };
        let finished_at = clock.now();
        Some(Report {
            outcome,
            started_at: self.started_at.get().copied().unwrap_or(finished_at),
            finished_at,
        })
    }
}

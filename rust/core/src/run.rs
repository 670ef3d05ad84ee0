//! A run: one piece of work, from its creation until it leaves history.

use std::hash::Hasher;
use std::sync::Arc;

use siphasher::sip128::{Hasher128, SipHasher13};
use strum::{FromRepr, IntoStaticStr, VariantArray};
use uuid::Uuid;

use crate::note::Notes;
use crate::time::Time;
use crate::timing::zone::Zone;
use crate::worker::WorkerId;

/// Ids count up over the whole store.
pub type RunId = i64;

/// Names one claim: its run, and its fencing token. A result counts only while the token matches.
pub type ClaimId = (RunId, u32);

/// The numbers are its codes in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, FromRepr, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    Succeeded = 0,
    Failed = 1,
    Cancelled = 2,
    Skipped = 3,
    Missed = 4,
    Pending = 5,
    Running = 6,
}

/// The numbers are its codes in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, FromRepr, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Timer = 0,
    Catchup = 1,
    Manual = 2,
    Backfill = 3,
    Enqueued = 4,
    /// It delivers an event or a message. Users never see such a run.
    Delivery = 5,
    /// The schedules that it follows have succeeded.
    After = 6,
    /// The same, for an old date, so it is treated as a backfill.
    #[strum(serialize = "after")]
    AfterBackfill = 7,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub state: RunState,
    pub cause: Cause,
    pub scheduled_at: Time,
    pub fired_at: Time,
    /// Of its latest attempt.
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub attempt: u32,
    /// The ticks that a skipped or missed row stands for, from `scheduled_at` on.
    pub count: u64,
    /// What went wrong, or why nothing ran.
    pub error: Option<Arc<str>>,
    /// A JSON object, or `None` for an empty one.
    pub args: Option<Arc<str>>,
    /// What its handler returned, as JSON.
    pub result: Option<Arc<str>>,
    /// See [`Run::key`].
    pub key_seed: u64,
    /// When its next attempt may start.
    pub ready_at: Time,
    /// When it becomes late, until that has been reported.
    pub late_at: Option<Time>,
    pub failures: u32,
    /// Lost claims that count against `recoveries`.
    pub crashes: u32,
    /// Whether any claim on it has been lost, counted or not.
    pub was_lost: bool,
    /// Whether its last attempt failed, so that it only waits to retry.
    pub retrying: bool,
    /// The fencing token of its latest claim.
    pub token: u32,
    /// Set while it is running.
    pub claim: Option<Claim>,
    /// Where its latest attempt ran, unless that attempt has a record of its own.
    pub place: Option<Arc<Place>>,
    /// Whether it has records of attempts, or output.
    pub has_details: bool,
    /// It finishes unrecorded, as when its schedule was removed while it ran.
    pub is_orphan: bool,
    pub notes: Option<Arc<Notes>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Claim {
    pub worker: WorkerId,
    pub is_retry: bool,
    /// It was claimed ahead of need, to wait for a thread or for the event loop.
    pub is_queued: bool,
    /// The run's `started_at` before this claim, in case its handler is never called.
    pub previous_start: Option<Time>,
    pub timed_out: Option<Time>,
    pub cancelled: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Place {
    pub host: String,
    pub pid: u32,
}

/// The numbers are its codes in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, FromRepr, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum AttemptState {
    Succeeded = 0,
    Failed = 1,
    Cancelled = 2,
    Skipped = 3,
    Running = 6,
    /// It stopped early because its process was stopping.
    Released = 7,
    /// Its process died, or lost its lease.
    Lost = 8,
}

/// One call of a run's handler, as it is remembered.
#[derive(Debug, Clone, PartialEq)]
pub struct AttemptRecord {
    pub claim: ClaimId,
    pub number: u32,
    pub state: AttemptState,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    pub error: Option<Arc<str>>,
    pub place: Arc<Place>,
}

/// A run with what is needed to show it.
#[derive(Debug, Clone)]
pub struct Record {
    /// Its schedule's name or, for a one-off, its handler's.
    pub schedule: Arc<str>,
    pub zone: Zone,
    pub run: Run,
}

impl RunState {
    pub fn is_finished(self) -> bool {
        !matches!(self, RunState::Pending | RunState::Running)
    }
}

impl Cause {
    /// Whether the run stands for a tick that fell due, as opposed to one that somebody asked for.
    pub fn is_tick(self) -> bool {
        matches!(self, Cause::Timer | Cause::Catchup | Cause::After)
    }
}

impl Run {
    /// A pending run that may start at once.
    pub fn new(id: RunId, cause: Cause, scheduled_at: Time, now: Time) -> Run {
        Run {
            id,
            state: RunState::Pending,
            cause,
            scheduled_at,
            fired_at: now,
            started_at: None,
            finished_at: None,
            attempt: 0,
            count: 1,
            error: None,
            args: None,
            result: None,
            key_seed: 0,
            ready_at: now,
            late_at: None,
            failures: 0,
            crashes: 0,
            was_lost: false,
            retrying: false,
            token: 0,
            claim: None,
            place: None,
            has_details: false,
            is_orphan: false,
            notes: None,
        }
    }

    pub fn notes_mut(&mut self) -> &mut Notes {
        Arc::make_mut(self.notes.get_or_insert_default())
    }

    pub fn is_pending(&self) -> bool {
        self.state == RunState::Pending
    }

    /// Pending, and never yet started.
    pub fn is_fresh(&self) -> bool {
        self.is_pending() && self.started_at.is_none()
    }

    pub fn claim_id(&self) -> ClaimId {
        (self.id, self.token)
    }

    /// What to say of a run that was told to stop and has not.
    pub fn stuck(&self) -> Option<&'static str> {
        let claim = self.claim?;
        let timed_out = claim.timed_out.map(|_| "timed out, but its handler is still running");
        timed_out.or(claim.cancelled.map(|_| "cancelled, but its handler is still running"))
    }

    /// The attempt that the run itself describes. Most runs have no other.
    pub fn own_attempt(&self) -> Option<AttemptRecord> {
        Some(AttemptRecord {
            claim: self.claim_id(),
            number: self.attempt,
            state: AttemptState::from_repr(self.state as usize)?,
            started_at: self.started_at?,
            finished_at: self.finished_at,
            error: self.error.clone().filter(|_| self.claim.is_none()),
            place: self.place.clone()?,
        })
    }

    /// Its idempotency key. How it is computed is part of the store format.
    ///
    /// The ticks of a schedule share its random seed, so a tick that fires again from a restored
    /// backup has the key that it had before. Every other run has a seed of its own.
    pub fn key(&self) -> Uuid {
        let mut hasher = SipHasher13::new_with_keys(self.key_seed, self.scheduled_at.0 as u64);
        hasher.write(self.args.as_deref().unwrap_or_default().as_bytes());
        uuid::Builder::from_custom_bytes(hasher.finish128().as_bytes()).into_uuid()
    }
}

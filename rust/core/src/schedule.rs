//! A stored schedule with its unfinished runs: the unit that is locked, decided on and saved.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::definition::Definition;
use crate::run::{Cause, Run, RunId, RunState, ScheduleId};
use crate::time::{Span, Time};
use crate::timing::tzdb::Version;
use crate::worker::WorkerId;

#[derive(Debug, Clone)]
pub struct Schedule {
    pub id: ScheduleId,
    /// `None` once it is removed, while its last runs finish.
    pub name: Option<Arc<str>>,
    pub definition: Arc<Definition>,
    pub args: Option<Arc<str>>,
    pub state: State,
}

/// Stored in postcard form, so the order and types of these fields are part of the store format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The next tick. It is kept during a pause and past `end`, where it does not fire.
    pub plan: Option<Plan>,
    /// The latest tick that was used up.
    pub used: Option<Used>,
    pub paused: bool,
    /// Running runs, and the first pending ones of each lane, by `seq`.
    pub live: Vec<LiveRun>,
    /// How many more pending runs each lane has in the backlog table.
    pub backlog: [u32; Lane::ALL.len()],
    pub last_seq: i64,
    pub last_token: i64,
    /// The skipped row that further skips are added to.
    pub skips: Option<Skips>,
    pub ring: Ring,
    pub last_fired: Option<Time>,
    pub last_started: Option<Time>,
    pub last_finished: Option<Time>,
    pub last_success: Option<Time>,
    pub last_duration: Option<Span>,
    pub failures: u32,
    pub last_error: Option<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub tick: Time,
    pub jitter: Span,
    /// For cron in a zone: what the rules said, so that other rules can keep the civil time.
    pub basis: Option<Basis>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    pub rules: Version,
    pub offset: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Used {
    pub tick: Time,
    pub at: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Skips {
    pub seq: i64,
    pub first: Time,
    pub since: Time,
    pub count: u64,
    /// Where the ring put the row.
    pub slot: Option<u32>,
}

/// History is a ring of rows per schedule: a new row overwrites the oldest in place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Ring {
    pub size: u32,
    pub filled: u32,
    pub next: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LiveRun {
    pub seq: i64,
    pub cause: Cause,
    pub scheduled_at: Time,
    pub fired_at: Time,
    /// When its next attempt may start.
    pub ready_at: Time,
    pub started_at: Option<Time>,
    pub attempt: u32,
    pub failures: u32,
    pub crashes: u32,
    /// Whether its last attempt failed, so that it only waits to retry.
    pub retrying: bool,
    pub error: Option<Arc<str>>,
    pub claim: Option<Claim>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub worker: WorkerId,
    /// The fencing token: a result counts only while it matches.
    pub token: i64,
    pub at: Time,
    pub is_retry: bool,
    pub timed_out: Option<Time>,
    pub cancelled: Option<Time>,
}

/// Pending runs keep their order within a lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Ticks,
    Manual,
    Backfill,
    /// Backfilled ticks that were yet to come, which must not hold up those that are past.
    Ahead,
}

impl Lane {
    pub const ALL: [Lane; 4] = [Lane::Ticks, Lane::Manual, Lane::Backfill, Lane::Ahead];
}

impl Plan {
    pub fn due(self) -> Time {
        self.tick + self.jitter
    }
}

impl LiveRun {
    pub fn lane(&self) -> Lane {
        match self.cause {
            Cause::Timer | Cause::Catchup => Lane::Ticks,
            Cause::Manual => Lane::Manual,
            Cause::Backfill if self.scheduled_at > self.fired_at => Lane::Ahead,
            Cause::Backfill => Lane::Backfill,
        }
    }

    /// Pending, and never yet started.
    pub fn is_fresh(&self) -> bool {
        self.claim.is_none() && self.started_at.is_none()
    }

    pub fn to_run(&self, schedule: ScheduleId) -> Run {
        Run {
            id: RunId { schedule, seq: self.seq },
            state: if self.claim.is_some() { RunState::Running } else { RunState::Pending },
            cause: self.cause,
            scheduled_at: self.scheduled_at,
            fired_at: self.fired_at,
            started_at: self.claim.map(|claim| claim.at).or(self.started_at),
            finished_at: None,
            attempt: self.attempt,
            count: 1,
            error: self.claim.and_then(Claim::stuck).map(Arc::from).or_else(|| self.error.clone()),
        }
    }
}

impl Claim {
    /// What to say of an attempt that was told to stop and has not.
    pub fn stuck(self) -> Option<&'static str> {
        let timed_out = self.timed_out.map(|_| "timed out, but its handler is still running");
        timed_out.or(self.cancelled.map(|_| "cancelled, but its handler is still running"))
    }
}

impl Schedule {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("(removed)")
    }

    /// The next tick, if it will fire.
    pub fn next(&self) -> Option<Plan> {
        let end = self.definition.options.end;
        self.state.plan.filter(|plan| !self.state.paused && end.is_none_or(|end| plan.tick <= end))
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.state.live.iter().filter_map(|run| run.claim)
    }

    pub fn running(&self) -> usize {
        self.claims().count()
    }

    pub fn pending(&self) -> usize {
        self.state.live.len() - self.running() + self.state.backlog.iter().sum::<u32>() as usize
    }

    /// Unfinished runs of one lane, running ones included.
    pub fn in_lane(&self, lane: Lane) -> usize {
        let live = self.state.live.iter().filter(|run| run.lane() == lane).count();
        live + self.state.backlog[lane as usize] as usize
    }

    pub fn has_parked(&self) -> bool {
        self.state.backlog.iter().any(|parked| *parked > 0)
    }

    pub fn next_seq(&mut self) -> i64 {
        self.state.last_seq += 1;
        self.state.last_seq
    }
}

//! A run as history shows it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{FromRepr, IntoStaticStr, VariantArray};

use crate::time::Time;
use crate::timing::zone::Zone;

pub type ScheduleId = i64;

/// A run is the `seq`th of its schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId {
    pub schedule: ScheduleId,
    pub seq: i64,
}

impl RunId {
    /// One number for both parts (Szudzik's pairing): small, and reversible without an index.
    pub fn number(self) -> u128 {
        let (schedule, seq) = (self.schedule as u128, self.seq as u128);
        if schedule >= seq { schedule * schedule + schedule + seq } else { seq * seq + schedule }
    }

    pub fn from_number(number: u128) -> Option<RunId> {
        let root = number.isqrt();
        let rest = number - root * root;
        let (schedule, seq) = if rest < root { (rest, root) } else { (root, rest - root) };
        Some(RunId { schedule: schedule.try_into().ok()?, seq: seq.try_into().ok()? })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}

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
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, FromRepr, IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Timer = 0,
    Catchup = 1,
    Manual = 2,
    Backfill = 3,
}

impl RunState {
    pub fn is_finished(self) -> bool {
        !matches!(self, RunState::Pending | RunState::Running)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub state: RunState,
    pub cause: Cause,
    pub scheduled_at: Time,
    pub fired_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub attempt: u32,
    /// The ticks that a skipped or missed row stands for, from `scheduled_at` on.
    pub count: u64,
    /// What went wrong, or why nothing ran.
    pub error: Option<Arc<str>>,
}

/// A run with what is needed to show it.
#[derive(Debug, Clone)]
pub struct Record {
    pub schedule: Arc<str>,
    pub zone: Zone,
    pub run: Run,
}

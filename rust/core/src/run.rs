//! A run as history shows it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::time::Time;
use crate::timing::zone::Zone;

pub type JobId = i64;

/// A run is the `seq`th of its schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId {
    pub job: JobId,
    pub seq: i64,
}

impl RunId {
    /// One number for both parts (Szudzik's pairing): small, and reversible without an index.
    pub fn number(self) -> u128 {
        let (job, seq) = (self.job as u128, self.seq as u128);
        if job >= seq { job * job + job + seq } else { seq * seq + job }
    }

    pub fn from_number(number: u128) -> Option<RunId> {
        let root = number.isqrt();
        let rest = number - root * root;
        let (job, seq) = if rest < root { (rest, root) } else { (root, rest - root) };
        Some(RunId { job: job.try_into().ok()?, seq: seq.try_into().ok()? })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}

/// An enum whose position is its code in the store, and whose name is its word in the API.
macro_rules! coded {
    ($name:ident { $($variant:ident = $word:literal,)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant,)*];

            pub fn word(self) -> &'static str {
                match self {
                    $($name::$variant => $word,)*
                }
            }

            pub fn from_code(code: i64) -> Option<$name> {
                $name::ALL.get(usize::try_from(code).ok()?).copied()
            }
        }
    };
}

coded!(RunState {
    Succeeded = "succeeded",
    Failed = "failed",
    Cancelled = "cancelled",
    Skipped = "skipped",
    Missed = "missed",
    Pending = "pending",
    Running = "running",
});

coded!(Cause {
    Timer = "timer",
    Catchup = "catchup",
    Manual = "manual",
    Backfill = "backfill",
});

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

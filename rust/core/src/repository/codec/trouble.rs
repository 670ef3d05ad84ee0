//! The part of a schedule's state that is about its trouble.

use prost::Message;

use crate::schedule::{Failing, Missed, Trouble};
use crate::time::Time;

#[derive(Message)]
pub(super) struct StoredTrouble {
    #[prost(message, optional, tag = "1")]
    failing: Option<StoredFailing>,
    #[prost(message, optional, tag = "2")]
    missed: Option<StoredMissed>,
    #[prost(sfixed64, optional, tag = "3")]
    late: Option<i64>,
    #[prost(sfixed64, optional, tag = "4")]
    unfired: Option<i64>,
    #[prost(sfixed64, optional, tag = "5")]
    remind_at: Option<i64>,
    #[prost(sfixed64, optional, tag = "6")]
    quiet_at: Option<i64>,
}

#[derive(Message)]
struct StoredFailing {
    #[prost(int64, tag = "1")]
    run: i64,
    #[prost(sfixed64, tag = "2")]
    tick: i64,
    #[prost(bool, tag = "3")]
    is_final: bool,
    #[prost(bool, tag = "4")]
    was_told: bool,
}

#[derive(Message)]
struct StoredMissed {
    #[prost(sfixed64, tag = "1")]
    first: i64,
    #[prost(sfixed64, tag = "2")]
    end: i64,
    #[prost(uint64, tag = "3")]
    count: u64,
    #[prost(bool, tag = "4")]
    has_failed: bool,
}

impl From<&Trouble> for StoredTrouble {
    fn from(trouble: &Trouble) -> StoredTrouble {
        let micros = |at: Option<Time>| at.map(|at| at.0);
        StoredTrouble {
            failing: trouble.failing.map(|Failing { run, tick, is_final, was_told }| {
                StoredFailing { run, tick: tick.0, is_final, was_told }
            }),
            missed: trouble.missed.map(|Missed { first, end, count, has_failed }| StoredMissed {
                first: first.0,
                end: end.0,
                count,
                has_failed,
            }),
            late: micros(trouble.late),
            unfired: micros(trouble.unfired),
            remind_at: micros(trouble.remind_at),
            quiet_at: micros(trouble.quiet_at),
        }
    }
}

impl From<StoredTrouble> for Trouble {
    fn from(stored: StoredTrouble) -> Trouble {
        Trouble {
            failing: stored.failing.map(|StoredFailing { run, tick, is_final, was_told }| {
                Failing { run, tick: Time(tick), is_final, was_told }
            }),
            missed: stored.missed.map(|StoredMissed { first, end, count, has_failed }| Missed {
                first: Time(first),
                end: Time(end),
                count,
                has_failed,
            }),
            late: stored.late.map(Time),
            unfired: stored.unfired.map(Time),
            remind_at: stored.remind_at.map(Time),
            quiet_at: stored.quiet_at.map(Time),
        }
    }
}

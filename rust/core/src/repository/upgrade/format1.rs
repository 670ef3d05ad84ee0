//! What format 1 stored. These types never change: their field order is that format.

use serde::Deserialize;

use crate::time::{Span, Time};

#[derive(Default, Deserialize)]
pub struct State {
    pub plan: Option<Plan>,
    pub used: Option<(Time, Time)>,
    pub paused: bool,
    pub live: Vec<LiveRun>,
    pub backlog: [u32; 4],
    pub last_seq: i64,
    _last_token: i64,
    pub skips: Option<Skips>,
    pub ring: Ring,
    _last_fired: Option<Time>,
    pub last_started: Option<Time>,
    pub last_finished: Option<Time>,
    pub last_success: Option<Time>,
    pub last_duration: Option<Span>,
    pub failures: u32,
    pub last_error: Option<String>,
}

#[derive(Deserialize)]
pub struct Plan {
    pub tick: Time,
    pub jitter: Span,
    /// The release of the zone rules, and the offset that they gave.
    pub basis: Option<(u32, i32)>,
}

#[derive(Deserialize)]
pub struct Skips {
    pub seq: i64,
    pub first: Time,
    pub since: Time,
    pub count: u64,
    /// `None` once the ring has overwritten its row.
    pub slot: Option<u32>,
}

#[derive(Default, Deserialize)]
pub struct Ring {
    pub size: u32,
    pub filled: u32,
    pub next: u32,
}

#[derive(Deserialize)]
pub struct LiveRun {
    pub seq: i64,
    pub cause: u32,
    pub scheduled_at: Time,
    pub fired_at: Time,
    pub ready_at: Time,
    pub started_at: Option<Time>,
    pub attempt: u32,
    pub failures: u32,
    pub crashes: u32,
    pub retrying: bool,
    pub error: Option<String>,
    pub claim: Option<Claim>,
}

#[derive(Deserialize)]
pub struct Claim {
    pub worker: i64,
    _token: i64,
    pub at: Time,
    pub is_retry: bool,
    pub timed_out: Option<Time>,
    pub cancelled: Option<Time>,
}

/// Beside a worker's info, in the same JSON.
#[derive(Deserialize)]
pub struct LeaseLength {
    pub lease: Span,
}

/// The low bits of a history row's key name its schedule.
pub const SCHEDULE_BITS: u32 = 40;

/// The id of a schedule's `seq`th run, by Szudzik's pairing.
pub fn run_id(schedule: i64, seq: i64) -> Option<i64> {
    let (larger, rest) =
        if schedule >= seq { (schedule, schedule.checked_add(seq)?) } else { (seq, schedule) };
    larger.checked_mul(larger)?.checked_add(rest).filter(|id| *id < 1 << 61)
}

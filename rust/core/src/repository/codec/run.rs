//! What a run holds besides its columns, and the records of its attempts.

use std::sync::Arc;

use prost::Message;

use super::note::StoredNote;
use super::{decode, encode};
use crate::error::Checked;
use crate::note::Notes;
use crate::run::{AttemptRecord, AttemptState, Claim, ClaimId, Place, Run, RunState};
use crate::time::Time;

#[derive(Message)]
struct StoredRun {
    #[prost(fixed64, required, tag = "1")]
    key_seed: u64,
    /// After the run's `fired_at`.
    #[prost(sint64, tag = "2")]
    ready_at: i64,
    #[prost(uint32, tag = "3")]
    token: u32,
    #[prost(string, optional, tag = "4")]
    host: Option<String>,
    #[prost(uint32, tag = "5")]
    pid: u32,
    #[prost(message, optional, tag = "6")]
    claim: Option<StoredClaim>,
    #[prost(uint32, tag = "7")]
    failures: u32,
    #[prost(uint32, tag = "8")]
    crashes: u32,
    #[prost(bool, tag = "9")]
    retrying: bool,
    #[prost(bool, tag = "10")]
    has_details: bool,
    #[prost(bool, tag = "11")]
    is_orphan: bool,
    #[prost(bool, tag = "12")]
    was_lost: bool,
    #[prost(message, optional, boxed, tag = "13")]
    requested: Option<Box<StoredNote>>,
    #[prost(message, optional, boxed, tag = "14")]
    cancelled: Option<Box<StoredNote>>,
}

#[derive(Message)]
struct StoredClaim {
    #[prost(int64, tag = "1")]
    worker: i64,
    #[prost(bool, tag = "2")]
    is_retry: bool,
    #[prost(sfixed64, optional, tag = "3")]
    previous_start: Option<i64>,
    #[prost(sfixed64, optional, tag = "4")]
    timed_out: Option<i64>,
    #[prost(sfixed64, optional, tag = "5")]
    cancelled: Option<i64>,
    #[prost(bool, tag = "6")]
    is_queued: bool,
}

#[derive(Message)]
struct StoredAttempt {
    #[prost(uint32, tag = "1")]
    number: u32,
    #[prost(uint32, tag = "2")]
    state: u32,
    #[prost(sfixed64, tag = "3")]
    started_at: i64,
    #[prost(sfixed64, optional, tag = "4")]
    finished_at: Option<i64>,
    #[prost(string, optional, tag = "5")]
    error: Option<String>,
    #[prost(string, tag = "6")]
    host: String,
    #[prost(uint32, tag = "7")]
    pid: u32,
}

/// Appends the bytes to `out`.
pub fn encode_run(run: &Run, out: &mut Vec<u8>) {
    let micros = |at: Option<Time>| at.map(|at| at.0);
    let stored = StoredRun {
        key_seed: run.key_seed,
        ready_at: run.ready_at.0.wrapping_sub(run.fired_at.0),
        token: run.token,
        host: run.place.as_ref().map(|place| place.host.clone()),
        pid: run.place.as_ref().map_or(0, |place| place.pid),
        claim: run.claim.map(|claim| StoredClaim {
            worker: claim.worker,
            is_retry: claim.is_retry,
            is_queued: claim.is_queued,
            previous_start: micros(claim.previous_start),
            timed_out: micros(claim.timed_out),
            cancelled: micros(claim.cancelled),
        }),
        failures: run.failures,
        crashes: run.crashes,
        was_lost: run.was_lost,
        retrying: run.retrying,
        has_details: run.has_details,
        is_orphan: run.is_orphan,
        requested: run.notes.as_ref().and_then(|it| it.requested.as_ref()).map(StoredNote::of),
        cancelled: run.notes.as_ref().and_then(|it| it.cancelled.as_ref()).map(StoredNote::of),
    };
    encode(&stored, out);
}

/// Completes a run that has the values of its columns.
pub fn decode_run(columns: Run, bytes: &[u8]) -> Checked<Run> {
    let stored: StoredRun = decode(bytes)?;
    if stored.claim.is_some() != (columns.state == RunState::Running) {
        return Err("its state and its claim disagree".into());
    }
    let [requested, cancelled] = [stored.requested, stored.cancelled].map(|it| Some(it?.note()));
    let has_notes = requested.is_some() || cancelled.is_some();
    Ok(Run {
        notes: has_notes.then(|| Arc::new(Notes { requested, cancelled })),
        key_seed: stored.key_seed,
        ready_at: Time(columns.fired_at.0.wrapping_add(stored.ready_at)),
        token: stored.token,
        place: stored.host.map(|host| Arc::new(Place { host, pid: stored.pid })),
        claim: stored.claim.map(|claim| Claim {
            worker: claim.worker,
            is_retry: claim.is_retry,
            is_queued: claim.is_queued,
            previous_start: claim.previous_start.map(Time),
            timed_out: claim.timed_out.map(Time),
            cancelled: claim.cancelled.map(Time),
        }),
        failures: stored.failures,
        crashes: stored.crashes,
        was_lost: stored.was_lost,
        retrying: stored.retrying,
        has_details: stored.has_details,
        is_orphan: stored.is_orphan,
        ..columns
    })
}

pub fn encode_attempt(attempt: &AttemptRecord, out: &mut Vec<u8>) {
    let stored = StoredAttempt {
        number: attempt.number,
        state: attempt.state as u32,
        started_at: attempt.started_at.0,
        finished_at: attempt.finished_at.map(|at| at.0),
        error: attempt.error.as_deref().map(String::from),
        host: attempt.place.host.clone(),
        pid: attempt.place.pid,
    };
    encode(&stored, out);
}

pub fn decode_attempt(claim: ClaimId, bytes: &[u8]) -> Checked<AttemptRecord> {
    let stored: StoredAttempt = decode(bytes)?;
    Ok(AttemptRecord {
        claim,
        number: stored.number,
        state: AttemptState::from_repr(stored.state as usize).ok_or("its state is unknown")?,
        started_at: Time(stored.started_at),
        finished_at: stored.finished_at.map(Time),
        error: stored.error.map(Arc::from),
        place: Arc::new(Place { host: stored.host, pid: stored.pid }),
    })
}

//! What a delivery carries. It is stored as the delivery's args, and so is JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Checked;
use crate::event::{Digest, Event, EventKind};
use crate::run::{Cause, Record, Run, RunState};
use crate::time::Time;
use crate::timing::zone::Zone;

#[derive(Serialize, Deserialize)]
struct StoredEvent {
    kind: String,
    is_reminder: bool,
    schedule: Arc<str>,
    zone: String,
    id: i64,
    state: usize,
    cause: usize,
    scheduled_at: Time,
    fired_at: Time,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    attempt: u32,
    count: u64,
    key_seed: u64,
    error: Option<Arc<str>>,
    args: Option<Arc<str>>,
    result: Option<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
struct StoredDigest {
    notices: Vec<StoredEvent>,
    names: Vec<Arc<str>>,
    counts: BTreeMap<String, u64>,
}

impl StoredEvent {
    fn of(Event { kind, record, is_reminder }: Event) -> StoredEvent {
        let Record { schedule, zone, run } = record;
        StoredEvent {
            kind: <&str>::from(kind).into(),
            is_reminder,
            schedule,
            zone: zone.name().into(),
            id: run.id,
            state: run.state as usize,
            cause: run.cause as usize,
            scheduled_at: run.scheduled_at,
            fired_at: run.fired_at,
            started_at: run.started_at,
            finished_at: run.finished_at,
            attempt: run.attempt,
            count: run.count,
            key_seed: run.key_seed,
            error: run.error,
            args: run.args,
            result: run.result,
        }
    }

    fn read(self) -> Checked<Event> {
        let cause = Cause::from_repr(self.cause).ok_or("its cause is unknown")?;
        let run = Run {
            state: RunState::from_repr(self.state).ok_or("its state is unknown")?,
            started_at: self.started_at,
            finished_at: self.finished_at,
            attempt: self.attempt,
            count: self.count,
            key_seed: self.key_seed,
            error: self.error,
            args: self.args,
            result: self.result,
            ..Run::new(self.id, cause, self.scheduled_at, self.fired_at)
        };
        // The zone only says how times are shown, so one that this host lacks loses nothing.
        let zone = Zone::named(&self.zone).unwrap_or(Zone::UTC);
        let record = Record { schedule: self.schedule, zone, run };
        Ok(Event { kind: kind(&self.kind)?, record, is_reminder: self.is_reminder })
    }
}

fn kind(name: &str) -> Checked<EventKind> {
    name.parse().map_err(|_| "its kind is unknown".into())
}

pub fn encode_event(event: Event) -> String {
    serde_json::to_string(&StoredEvent::of(event)).expect("it is plain data")
}

pub fn decode_event(json: &str) -> Checked<Event> {
    serde_json::from_str::<StoredEvent>(json).map_err(|error| error.to_string())?.read()
}

pub fn encode_digest(Digest { notices, names, counts }: Digest) -> String {
    let notices = notices.into_iter().map(StoredEvent::of).collect();
    let counts =
        counts.into_iter().map(|(kind, count)| (<&str>::from(kind).into(), count)).collect();
    serde_json::to_string(&StoredDigest { notices, names, counts }).expect("it is plain data")
}

pub fn decode_digest(json: &str) -> Checked<Digest> {
    let stored: StoredDigest = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let counts = stored.counts.iter().map(|(name, count)| Ok((kind(name)?, *count)));
    Ok(Digest {
        notices: stored.notices.into_iter().map(StoredEvent::read).collect::<Checked<_>>()?,
        names: stored.names,
        counts: counts.collect::<Checked<_>>()?,
    })
}

//! What is stored for schedules that follow others. Both are JSON.

use serde::{Deserialize, Serialize};

use crate::policy::chain::{Ending, Heard};
use crate::time::Time;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredEnding {
    schedule: String,
    tick: i64,
    count: u64,
    is_current: bool,
    ready_at: i64,
    obstacle: Option<String>,
    is_restart: bool,
}

pub fn encode_ending(ending: &Ending) -> String {
    let stored = StoredEnding {
        schedule: ending.schedule.to_string(),
        tick: ending.tick.0,
        count: ending.count,
        is_current: ending.is_current,
        ready_at: ending.ready_at.0,
        obstacle: ending.obstacle.as_deref().map(String::from),
        is_restart: ending.is_restart,
    };
    serde_json::to_string(&stored).expect("it is plain data")
}

pub fn decode_ending(text: &str) -> Option<Ending> {
    let stored: StoredEnding = serde_json::from_str(text).ok()?;
    Some(Ending {
        schedule: stored.schedule.into(),
        tick: Time(stored.tick).in_range().ok()?,
        count: stored.count,
        is_current: stored.is_current,
        ready_at: Time(stored.ready_at).in_range().ok()?,
        obstacle: stored.obstacle.map(Into::into),
        is_restart: stored.is_restart,
    })
}

pub fn encode_heard(heard: &Heard) -> String {
    serde_json::to_string(heard).expect("it is plain data")
}

pub fn decode_heard(text: &str) -> Option<Heard> {
    serde_json::from_str(text).ok()
}

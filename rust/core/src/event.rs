//! What people are told: events for listeners, digests for messages, and pings for monitors.

use std::collections::BTreeMap;
use std::sync::Arc;

use strum::{EnumString, IntoStaticStr};
use uuid::Uuid;

use crate::run::Record;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
pub enum EventKind {
    #[strum(serialize = "run:failed")]
    Failed,
    #[strum(serialize = "run:recovered")]
    Recovered,
    #[strum(serialize = "run:missed")]
    Missed,
    #[strum(serialize = "run:late")]
    Late,
    /// It is stuck, or blocks its schedule. Only messages tell of this.
    #[strum(serialize = "run:hung")]
    Hung,
}

#[derive(Debug, Clone)]
pub struct Event {
    pub kind: EventKind,
    /// The run as it was then. It may leave history before the event is delivered.
    pub record: Record,
    pub is_reminder: bool,
}

/// The events that one message tells of.
#[derive(Debug, Clone, Default)]
pub struct Digest {
    /// The first few, in full.
    pub notices: Vec<Event>,
    /// The schedules of some more.
    pub names: Vec<Arc<str>>,
    pub counts: BTreeMap<EventKind, u64>,
}

/// Whom a delivery is for. A delivery is a one-off, with a handler's name that no user can give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Listeners(EventKind),
    Messages,
}

/// It holds no URL. Those are secrets, which only the host knows.
#[derive(Debug, Clone, PartialEq)]
pub struct Ping {
    pub schedule: Arc<str>,
    pub signal: Signal,
    pub key: Uuid,
    pub error: Option<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Signal {
    Start,
    Success,
    Fail,
}

impl Channel {
    const MARK: char = '\u{1f}';

    /// An event's kind, or "notify".
    pub fn named(name: &str) -> Option<Channel> {
        let listeners = name.parse().ok().map(Channel::Listeners);
        listeners.or((name == "notify").then_some(Channel::Messages))
    }

    pub fn name(self) -> &'static str {
        if let Channel::Listeners(kind) = self { kind.into() } else { "notify" }
    }

    pub fn handler(self) -> String {
        format!("{}{}", Channel::MARK, self.name())
    }

    pub fn of_handler(handler: &str) -> Option<Channel> {
        Channel::named(handler.strip_prefix(Channel::MARK)?)
    }
}

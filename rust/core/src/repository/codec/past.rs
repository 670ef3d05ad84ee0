//! The part of a schedule's state that is about its earlier definitions.

use std::sync::Arc;

use prost::Message;

use crate::schedule::{Added, Dropped, Past};
use crate::time::Time;

#[derive(Message)]
pub(super) struct StoredPast {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(message, repeated, tag = "2")]
    dropped: Vec<StoredDropped>,
    #[prost(bool, tag = "3")]
    is_postponed: bool,
    #[prost(sfixed64, repeated, tag = "4")]
    fired_once: Vec<i64>,
    #[prost(message, optional, tag = "5")]
    added: Option<StoredAdded>,
}

#[derive(Message)]
struct StoredDropped {
    #[prost(string, tag = "1")]
    spec: String,
    #[prost(sfixed64, optional, tag = "2")]
    start: Option<i64>,
    #[prost(sfixed64, tag = "3")]
    tick: i64,
}

#[derive(Message)]
struct StoredAdded {
    #[prost(string, tag = "1")]
    definition: String,
    #[prost(string, optional, tag = "2")]
    args: Option<String>,
}

impl From<&Past> for StoredPast {
    fn from(past: &Past) -> StoredPast {
        StoredPast {
            name: past.name.as_deref().map(String::from),
            dropped: past
                .dropped
                .iter()
                .map(|dropped| StoredDropped {
                    spec: dropped.spec.clone(),
                    start: dropped.start.map(|start| start.0),
                    tick: dropped.tick.0,
                })
                .collect(),
            is_postponed: past.is_postponed,
            fired_once: past.fired_once.iter().map(|at| at.0).collect(),
            added: past.added.as_ref().map(|added| StoredAdded {
                definition: added.definition.clone(),
                args: added.args.as_deref().map(String::from),
            }),
        }
    }
}

impl From<StoredPast> for Past {
    fn from(stored: StoredPast) -> Past {
        Past {
            name: stored.name.map(Arc::from),
            dropped: stored
                .dropped
                .into_iter()
                .map(|StoredDropped { spec, start, tick }| Dropped {
                    spec,
                    start: start.map(Time),
                    tick: Time(tick),
                })
                .collect(),
            is_postponed: stored.is_postponed,
            fired_once: stored.fired_once.into_iter().map(Time).collect(),
            added: stored.added.map(|StoredAdded { definition, args }| Added {
                definition,
                args: args.map(Arc::from),
            }),
        }
    }
}

//! A worker: one started app, as the other processes see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::os::Process;
use crate::time::{Span, Time};

pub type WorkerId = i64;

#[derive(Debug, Clone)]
pub struct Worker {
    pub id: WorkerId,
    /// By the store's clock.
    pub lease_until: Time,
    pub lease: Span,
    /// Goes up each time that one of its runs is cancelled.
    pub cancellations: i64,
    pub info: Arc<WorkerInfo>,
    /// Why its row cannot be read. It then has the default `info`, and its lease alone counts.
    pub damage: Option<Arc<str>>,
}

/// What does not change while a worker lives.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerInfo {
    pub process: Process,
    /// The file on which it holds its lock, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locked_file: Option<u64>,
    pub started_at: Time,
    pub threads: u32,
    pub timer: bool,
    pub limits: BTreeMap<String, u32>,
    pub version: String,
}

/// Where a worker calls a handler. The numbers are codes in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::FromRepr)]
pub enum Executor {
    Thread = 0,
    Loop = 1,
    /// Deliveries have threads of their own, so that they and the jobs never wait for each other.
    Listener = 2,
}

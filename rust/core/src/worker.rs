//! A worker: one started app, as the other processes see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::os::{Liveness, Process};
use crate::policy::lease::{self, Lease};
use crate::store::WorkerLocks;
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

/// A process that asks which workers are alive. Engines and clients get the same answer.
pub struct Observer {
    pub process: Process,
    pub locks: Option<WorkerLocks>,
}

impl Observer {
    pub fn lease_of(&self, worker: &Worker) -> Lease {
        Lease { until: worker.lease_until, length: worker.lease, holder: self.liveness_of(worker) }
    }

    fn liveness_of(&self, Worker { id, info, .. }: &Worker) -> Liveness {
        let lock = self.locks.as_ref().zip(info.locked_file);
        let is_held = lock.and_then(|(is_held, file)| is_held(*id, file));
        lease::liveness(is_held, || self.process.liveness_of(&info.process))
    }
}

/// Where a worker calls a handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Executor {
    Thread = 0,
    Loop = 1,
}

//! The table of workers and their leases.

use super::unreadable::Unreadable;
use crate::error::Result;
use crate::os::{Liveness, Process};
use crate::policy::lease::{self, Lease};
use crate::store::{Lock, Param, Query, Row, Txn, Verb, WorkerLocks, Write};
use crate::time::{Span, Time};
use crate::worker::{Worker, WorkerId, WorkerInfo};

static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_worker",
    keys: &["id"],
    columns: &["lease_until", "lease", "cancellations", "info"],
};
static DELETE: Write = Write { verb: Verb::Delete, columns: &[], ..PUT };
static SET_UNREADABLE: Write = Write { verb: Verb::Update, columns: &["unreadable"], ..PUT };
static SET_COMPLAINT: Write = Write { verb: Verb::Update, columns: &["complaint"], ..PUT };

pub(super) const COLUMNS: &str = "id, lease_until, lease, cancellations, info";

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

/// Reads `COLUMNS`. A worker's info never changes, so that of a `known` one is not parsed again.
pub(super) fn read(row: &dyn Row, known: &[Worker]) -> Result<Worker> {
    let id = row.int(0)?;
    let parse = || serde_json::from_str::<WorkerInfo>(row.text(4).unwrap_or_default());
    let (info, damage) = match known.iter().find(|worker| worker.id == id) {
        Some(known) => (known.info.clone(), known.damage.clone()),
        None => match parse() {
            Ok(info) => (info.into(), None),
            Err(error) => (Default::default(), Some(error.to_string().into())),
        },
    };
    // With its numbers damaged too, its lease counts as over.
    let number = |column| row.int(column).unwrap_or_default();
    let (lease_until, lease, cancellations) = (Time(number(1)), Span(number(2)), number(3));
    Ok(Worker { id, lease_until, lease, cancellations, info, damage })
}

/// Every registered worker. Their leases may have run out.
pub fn all(txn: &mut dyn Txn) -> Result<Vec<Worker>> {
    txn.collect(Query::new(&format!("SELECT {COLUMNS} FROM cron_worker"), &[]), |row| {
        read(row, &[])
    })
}

/// Reads the clock that leases follow.
pub fn store_time(txn: &mut dyn Txn) -> Result<Time> {
    Ok(Time(txn.number("SELECT cron_now()", &[])?.unwrap_or_default()))
}

pub fn register(txn: &mut dyn Txn, id: WorkerId, info: &WorkerInfo, lease: Span) -> Result<()> {
    let until = store_time(txn)? + lease;
    put(txn, id, info, lease, until)
}

pub(super) fn put(
    txn: &mut dyn Txn,
    id: WorkerId,
    info: &WorkerInfo,
    lease: Span,
    until: Time,
) -> Result<()> {
    let info = serde_json::to_string(info).expect("it is plain data");
    txn.write(&PUT, &[id.into(), until.into(), lease.0.into(), 0_i64.into(), info.as_str().into()])
}

pub fn evict(txn: &mut dyn Txn, id: WorkerId) -> Result<()> {
    txn.write(&DELETE, &[id.into()])
}

/// Extends a lease. Returns false if the worker has been evicted.
pub fn renew(txn: &mut dyn Txn, id: WorkerId, lease: Span) -> Result<bool> {
    let sql = "UPDATE cron_worker SET lease_until = cron_now() + $2 WHERE id = $1 RETURNING id";
    Ok(txn.number(sql, &[id.into(), lease.0.into()])?.is_some())
}

/// Locks a worker's row and returns the end of its lease, or `None` if it has been evicted.
pub fn lease_until(txn: &mut dyn Txn, id: WorkerId, lock: Lock) -> Result<Option<Time>> {
    let params = [id.into()];
    let query = Query::new("SELECT lease_until FROM cron_worker WHERE id = $1", &params);
    Ok(txn.collect(query.locking(lock), |row| Ok(Time(row.int(0).unwrap_or_default())))?.pop())
}

/// Tells a worker that one of its runs has been cancelled.
pub fn note_cancellation(txn: &mut dyn Txn, id: WorkerId) -> Result<()> {
    txn.announce();
    let sql = "UPDATE cron_worker SET cancellations = cancellations + 1 WHERE id = $1";
    txn.number(sql, &[id.into()]).map(drop)
}

/// Says which rows a worker cannot read, for `health` in any process to report.
pub fn report_unreadable(txn: &mut dyn Txn, id: WorkerId, rows: &[&Unreadable]) -> Result<()> {
    let json = (!rows.is_empty()).then(|| serde_json::to_string(rows).expect("it is plain data"));
    txn.write(&SET_UNREADABLE, &[id.into(), Param::Text(json.as_deref())])
}

pub fn reported_unreadable(txn: &mut dyn Txn) -> Result<Vec<(WorkerId, Vec<Unreadable>)>> {
    let sql = "SELECT id, unreadable FROM cron_worker WHERE unreadable IS NOT NULL";
    txn.collect(Query::new(sql, &[]), |row| {
        Ok((row.int(0)?, serde_json::from_str(row.text(1).unwrap_or_default()).unwrap_or_default()))
    })
}

pub fn complain(txn: &mut dyn Txn, id: WorkerId, complaint: Option<&str>) -> Result<()> {
    txn.write(&SET_COMPLAINT, &[id.into(), Param::Text(complaint)])
}

pub fn complaints(txn: &mut dyn Txn) -> Result<Vec<(WorkerId, String)>> {
    let sql = "SELECT id, complaint FROM cron_worker WHERE complaint IS NOT NULL";
    txn.collect(Query::new(sql, &[]), |row| {
        Ok((row.int(0)?, row.text(1).unwrap_or_default().into()))
    })
}

/// What every step needs to know of the store.
#[derive(Clone, Copy)]
pub struct Outset {
    /// Whether any schedule follows another.
    pub has_chains: bool,
    pub maintenance_ends: Option<Time>,
}

/// Keeps a worker's row from being evicted, and returns `None` if it has been.
pub fn begin_step(txn: &mut dyn Txn, id: WorkerId) -> Result<Option<Outset>> {
    let sql = "SELECT (SELECT follower FROM cron_link LIMIT 1), \
               (SELECT max(ends_at) FROM cron_maintenance) FROM cron_worker WHERE id = $1";
    let params = [id.into()];
    let mut found = txn.collect(Query::new(sql, &params).locking(Lock::Keep), |row| {
        Ok(Outset { has_chains: row.maybe_int(0)?.is_some(), maintenance_ends: row.time(1)? })
    })?;
    Ok(found.pop())
}

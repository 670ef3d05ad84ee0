//! The table of workers and their leases.

use crate::error::{Error, Result};
use crate::store::{Lock, Query, Txn, Verb, Write};
use crate::time::{Span, Time};
use crate::worker::{Worker, WorkerId, WorkerInfo};

static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_worker",
    keys: &["id"],
    columns: &["lease_until", "mail", "about"],
};
static DELETE: Write = Write { verb: Verb::Delete, columns: &[], ..PUT };

pub(super) fn parse_info(json: &str) -> Result<WorkerInfo> {
    serde_json::from_str(json).map_err(|error| {
        Error::Unusable(format!("the store is damaged: a process's row cannot be read: {error}"))
    })
}

/// Every registered worker. Their leases may have run out.
pub fn all(txn: &mut dyn Txn) -> Result<Vec<Worker>> {
    txn.collect(Query::new("SELECT id, lease_until, mail, about FROM cron_worker", &[]), |row| {
        Ok(Worker {
            id: row.int(0)?,
            lease_until: Time(row.int(1)?),
            cancellations: row.int(2)?,
            info: parse_info(row.text(3)?)?.into(),
        })
    })
}

/// Reads the clock that leases follow.
pub fn store_time(txn: &mut dyn Txn) -> Result<Time> {
    Ok(Time(txn.number("SELECT cron_now()", &[])?.unwrap_or_default()))
}

pub fn register(txn: &mut dyn Txn, id: WorkerId, info: &WorkerInfo) -> Result<()> {
    let lease_until = store_time(txn)? + info.lease;
    let info = serde_json::to_string(info).expect("it is plain data");
    txn.write(&PUT, &[id.into(), lease_until.into(), 0_i64.into(), info.as_str().into()])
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
    Ok(txn.collect(query.locking(lock), |row| row.time(0))?.pop().flatten())
}

/// Tells a worker that one of its runs has been cancelled.
pub fn note_cancellation(txn: &mut dyn Txn, id: WorkerId) -> Result<()> {
    txn.announce();
    txn.number("UPDATE cron_worker SET mail = mail + 1 WHERE id = $1 RETURNING id", &[id.into()])
        .map(drop)
}

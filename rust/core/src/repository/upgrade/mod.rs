//! Brings a store of format 1 to the present format, in the caller's one transaction.

mod format1;
mod schedules;

use super::routes;
use super::{Batch, totals, workers};
use crate::counters::Counters;
use crate::error::{Error, Result};
use crate::os::{Liveness, Process};
use crate::policy::{Level, Log};
use crate::repository::workers::Observer;
use crate::store::{FORMAT, Param, Query, Sequence, Txn};
use crate::text::quoted;
use crate::time::{Span, Time};
use crate::worker::{Worker, WorkerInfo};

pub(super) fn run(batch: &mut Batch<'_>, is_server: bool) -> Result<()> {
    // Another process may have done it while this one waited for the lock.
    if batch.txn.format()? == FORMAT {
        return Ok(());
    }
    if is_server {
        batch.txn.script("LOCK TABLE cron_worker")?;
    }
    let old_workers = read_workers(batch.txn)?;
    let clock = match is_server {
        true => "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
        false => "SELECT cron_now()",
    };
    refuse_if_any_is_alive(&old_workers, Time(batch.txn.number(clock, &[])?.unwrap_or_default()))?;

    let (routes, counters) = (read_routes(batch.txn)?, totals::read(batch.txn, "cron_tally")?);
    let last_schedule = batch.txn.number(
        if is_server {
            "SELECT last_value FROM cron_job_id"
        } else {
            "SELECT last_job FROM cron_meta"
        },
        &[],
    )?;
    batch.txn.script(
        "ALTER TABLE cron_run RENAME TO cron_run_1;
         DROP TABLE cron_worker; DROP TABLE cron_route; DROP TABLE cron_tally; DROP TABLE cron_meta",
    )?;
    batch.txn.create_tables()?;

    write_small_tables(batch.txn, &old_workers, &routes, &counters)?;
    let last_schedule = last_schedule.unwrap_or_default();
    // Programs use run ids as idempotency keys, so no new run may have one that was ever given out.
    // The second term covers schedules that were removed.
    let last_run = schedules::convert_all(batch, &old_workers)?
        .max(format1::run_id(last_schedule, last_schedule).unwrap_or_default());
    batch.txn.use_ids_up_to(Sequence::Schedules, last_schedule)?;
    batch.txn.use_ids_up_to(Sequence::Runs, last_run)?;
    batch.txn.number("UPDATE cron_meta SET first_ordered_run = $1", &[(last_run + 1).into()])?;
    batch.txn.script("DROP TABLE cron_job; DROP TABLE cron_backlog; DROP TABLE cron_run_1")?;
    if is_server {
        batch.txn.script("DROP SEQUENCE cron_job_id; DROP ROUTINE cron_now")?;
    }
    batch.txn.make_durable();
    let message = format!("the store was upgraded from format 1 to {FORMAT}");
    batch.cx.logs.push(Log { level: Level::Info, message });
    Ok(())
}

fn read_workers(txn: &mut dyn Txn) -> Result<Vec<Worker>> {
    txn.collect(Query::new("SELECT id, lease_until, about FROM cron_worker", &[]), |row| {
        let about = row.text(2).unwrap_or_default();
        let length = serde_json::from_str::<format1::LeaseLength>(about);
        Ok(Worker {
            id: row.int(0)?,
            lease_until: Time(row.int(1).unwrap_or_default()),
            lease: length.map_or(Span::MINUTE, |length| length.lease),
            cancellations: 0,
            info: serde_json::from_str::<WorkerInfo>(about).unwrap_or_default().into(),
            damage: None,
        })
    })
}

/// A format 1 process never looks at the format again, so it cannot be told to stop.
fn refuse_if_any_is_alive(old_workers: &[Worker], now: Time) -> Result<()> {
    let observer = Observer { process: Process::current(), locks: None };
    let alive = old_workers.iter().filter(|worker| {
        let lease = observer.lease_of(worker);
        lease.is_live(now) || lease.holder == Liveness::Alive
    });
    let names = alive.map(|worker| {
        let (process, version) = (&worker.info.process, &worker.info.version);
        format!("process {} on {} (zenzip {version})", process.pid, quoted(&process.host))
    });
    match Vec::from_iter(names).join(", ") {
        none if none.is_empty() => Ok(()),
        names => Err(Error::Unusable(format!(
            "the store has format 1, and cannot be upgraded to {FORMAT} while an older zenzip is \
             running it; stop {names}, and start again. One that was killed on another host counts \
             until its lease runs out"
        ))),
    }
}

fn read_routes(txn: &mut dyn Txn) -> Result<Vec<[Option<i64>; 4]>> {
    let sql = "SELECT worker, route, on_loop, left_at FROM cron_route";
    txn.collect(Query::new(sql, &[]), |row| {
        Ok([row.maybe_int(0)?, row.maybe_int(1)?, row.maybe_int(2)?, row.maybe_int(3)?])
    })
}

/// The dead workers stay registered, so that the next one to start recovers their runs.
fn write_small_tables(
    txn: &mut dyn Txn,
    old_workers: &[Worker],
    routes: &[[Option<i64>; 4]],
    counters: &Counters,
) -> Result<()> {
    let ended = workers::store_time(txn)? - Span::MILLISECOND;
    for worker in old_workers {
        workers::put(txn, worker.id, &worker.info, worker.lease, worker.lease_until.min(ended))?;
    }
    // Format 1 did not know why a schedule was dormant, and called none of them trouble.
    let rest = [Some(0), Some(routes::SUPERSEDED)];
    let rows = routes.iter().flat_map(|route| route.iter().copied().chain(rest));
    txn.write(&routes::PUT, &Vec::from_iter(rows.map(Param::Int)))?;
    totals::add(txn, counters, 0)
}

/// A failed upgrade is often met by a command that only meant to look.
pub(super) fn explain(error: Error) -> Error {
    match error {
        Error::Unavailable(cause) => Error::Unavailable(format!(
            "{cause}; this was in upgrading the store to format {FORMAT}, which needs the role that \
             owns its tables, room for a second copy, and no views of your own on those tables"
        )),
        other => other,
    }
}

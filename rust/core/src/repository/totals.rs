//! Figures about the whole store.

use super::find::{PAUSED, REMOVED};
use super::routes::Route;
use super::runs::{IS_WORK, PENDING, RUNNING};
use crate::counters::Counters;
use crate::error::Result;
use crate::store::{Param, Query, Txn, Verb, Write};

/// Writers spread over this many sets of rows, so that they seldom wait for one another.
pub const SHARDS: i64 = 8;

pub(super) static ADD: Write = Write {
    verb: Verb::InsertOr(
        "value = CASE WHEN kept.key <> 0 THEN kept.value + excluded.value \
         WHEN kept.value > excluded.value THEN kept.value ELSE excluded.value END",
    ),
    table: "cron_counter",
    keys: &["shard", "key"],
    columns: &["value"],
};

pub fn add(txn: &mut dyn Txn, counters: &Counters, shard: i64) -> Result<()> {
    let values =
        counters.entries().flat_map(|(key, value)| [shard.into(), key.into(), value.into()]);
    txn.write(&ADD, &Vec::from_iter(values))
}

pub fn counters(txn: &mut dyn Txn) -> Result<Counters> {
    read(txn, ADD.table)
}

pub(super) fn read(txn: &mut dyn Txn, table: &str) -> Result<Counters> {
    let mut counters = Counters::default();
    txn.select(Query::new(&format!("SELECT key, value FROM {table}"), &[]), &mut |row| {
        counters.add(row.int(0)? as usize, row.int(1)?);
        Ok(())
    })?;
    Ok(counters)
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub schedules: i64,
    pub paused: i64,
    pub running: i64,
    pub pending: i64,
}

pub fn totals(txn: &mut dyn Txn) -> Result<Totals> {
    // Most rows are at rest, and the filter passes over those cheaply.
    let sql = format!(
        "SELECT (SELECT count(*) FROM cron_schedule) - count(*) FILTER (WHERE flags & {REMOVED} <> 0),
                count(*) FILTER (WHERE flags & {PAUSED} <> 0),                (SELECT count(*) FROM cron_run WHERE {RUNNING} AND {IS_WORK}), (SELECT count(*) FROM cron_run WHERE {PENDING} AND {IS_WORK})
         FROM cron_schedule WHERE flags > 0"
    );
    let rows = txn.collect(Query::new(&sql, &[]), |row| {
        Ok(Totals {
            schedules: row.int(0)?,
            paused: row.int(1)?,
            running: row.int(2)?,
            pending: row.int(3)?,
        })
    })?;
    Ok(rows.first().copied().unwrap_or_default())
}

/// How many schedules are on `route`.
pub fn on_route(txn: &mut dyn Txn, route: Route) -> Result<i64> {
    Ok(txn
        .number("SELECT count(*) FROM cron_schedule WHERE route = $1", &[route.into()])?
        .unwrap_or(0))
}

/// Each group that a schedule names, with a route on which it does.
pub fn groups(txn: &mut dyn Txn) -> Result<Vec<(String, Route)>> {
    let sql = "SELECT DISTINCT grp, route FROM cron_schedule WHERE grp <> ''";
    txn.collect(Query::new(sql, &[]), |row| Ok((row.text(0)?.into(), Route(row.int(1)?))))
}

/// How many runs of `group` are running, over all processes.
/// In the same order.
pub fn running_in_groups(txn: &mut dyn Txn, groups: &[&str]) -> Result<Vec<i64>> {
    let sql = "SELECT count(*) FROM cron_run WHERE grp = $1 AND ready IS NULL";
    let (params, mut counts) =
        (Vec::from_iter(groups.iter().map(|it| Param::from(*it))), Vec::new());
    txn.select_each(sql, &Vec::from_iter(params.chunks(1)), &mut |row| {
        row.int(0).map(|it| counts.push(it))
    })?;
    Ok(counts)
}

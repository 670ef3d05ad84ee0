//! Figures about the whole store.

use super::find::{FAILING, PAUSED};
use super::routes::Route;
use crate::counters::Counters;
use crate::error::Result;
use crate::store::{Query, Txn, Verb, Write};
use crate::time::Time;

/// Writers spread over this many sets of rows, so that they seldom wait for one another.
pub const SHARDS: i64 = 8;

static ADD: Write = Write {
    verb: Verb::InsertOr(
        "value = CASE WHEN kept.key <> 0 THEN kept.value + excluded.value \
         WHEN kept.value > excluded.value THEN kept.value ELSE excluded.value END",
    ),
    table: "cron_tally",
    keys: &["shard", "key"],
    columns: &["value"],
};

pub fn add(txn: &mut dyn Txn, counters: &Counters, shard: i64) -> Result<()> {
    let values =
        counters.entries().flat_map(|(key, value)| [shard.into(), key.into(), value.into()]);
    txn.write(&ADD, &Vec::from_iter(values))
}

pub fn counters(txn: &mut dyn Txn) -> Result<Counters> {
    let mut counters = Counters::default();
    txn.select(Query::new("SELECT key, value FROM cron_tally", &[]), &mut |row| {
        counters.add(row.int(0)? as usize, row.int(1)?);
        Ok(())
    })?;
    Ok(counters)
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub schedules: i64,
    pub paused: i64,
    pub failing: i64,
    pub running: i64,
    pub pending: i64,
}

pub fn counts(txn: &mut dyn Txn) -> Result<Counts> {
    // Most rows are at rest, and the filter passes over those cheaply.
    let sql = format!(
        "SELECT (SELECT count(*) FROM cron_job) - count(*) FILTER (WHERE name IS NULL),
                count(*) FILTER (WHERE flags & {PAUSED} <> 0), count(*) FILTER (WHERE flags & {FAILING} <> 0),
                CAST(sum(running) AS bigint), CAST(sum(pending) AS bigint)
         FROM cron_job WHERE running + pending + flags > 0"
    );
    let rows = txn.collect(Query::new(&sql, &[]), |row| {
        Ok(Counts {
            schedules: row.int(0)?,
            paused: row.int(1)?,
            failing: row.int(2)?,
            running: row.int(3)?,
            pending: row.int(4)?,
        })
    })?;
    Ok(rows.first().copied().unwrap_or_default())
}

/// How many schedules on `route` were due by `by`, or with `None`, how many it has at all.
pub fn on_route(txn: &mut dyn Txn, route: Route, by: Option<Time>) -> Result<i64> {
    let count = match by {
        Some(by) => txn.number(
            "SELECT count(*) FROM cron_job WHERE route = $1 AND due <= $2",
            &[route.into(), by.into()],
        ),
        None => txn.number("SELECT count(*) FROM cron_job WHERE route = $1", &[route.into()]),
    };
    Ok(count?.unwrap_or(0))
}

/// Each group that a schedule names, with a route on which it does.
pub fn groups(txn: &mut dyn Txn) -> Result<Vec<(String, Route)>> {
    let sql = "SELECT DISTINCT grp, route FROM cron_job WHERE grp <> ''";
    txn.collect(Query::new(sql, &[]), |row| Ok((row.text(0)?.into(), Route(row.int(1)?))))
}

/// How many slots of `group` are taken, over all processes.
pub fn slots_taken(txn: &mut dyn Txn, group: &str) -> Result<i64> {
    let sql =
        "SELECT CAST(sum(slots) AS bigint) FROM cron_job WHERE grp = $1 AND slots IS NOT NULL";
    Ok(txn.number(sql, &[group.into()])?.unwrap_or(0))
}

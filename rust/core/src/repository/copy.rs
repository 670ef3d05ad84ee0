//! Copies every row from one store to another, without reading what the rows mean.

use super::runs::{self, first_ordered_run};
use super::{
    attempts, calendars, chains, failures, history, maintenance, retired, routes, save, totals,
    workers,
};
use crate::error::Result;
use crate::store::{Param, Query, Row, Sequence, Txn, Write};
use crate::time::Span;

const ROWS_AT_ONCE: usize = 1_000;
const BINARY: [&str; 3] = ["cron_schedule.state", "record", "runs"];
#[rustfmt::skip]
const TEXT: [&str; 17] = [
    "name", "definition", "grp", "args", "handler", "unique_key", "error", "result", "output", "info",
    "unreadable", "former_name", "upstream", "ending", "heard", "holidays", "dates",
];

enum Cell {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

impl Cell {
    fn read(row: &dyn Row, column: usize, table: &str, name: &str) -> Result<Cell> {
        let is_binary = |it: &&str| *it == name || it.split_once('.') == Some((table, name));
        Ok(if BINARY.iter().any(is_binary) {
            Cell::Bytes(row.bytes(column)?.into())
        } else if TEXT.contains(&name) {
            Cell::Text(row.maybe_text(column)?.map(String::from))
        } else {
            Cell::Int(row.maybe_int(column)?)
        })
    }

    fn param(&self) -> Param<'_> {
        match self {
            Cell::Int(value) => Param::Int(*value),
            Cell::Text(text) => Param::Text(text.as_deref()),
            Cell::Bytes(bytes) => Param::Bytes(bytes),
        }
    }
}

pub fn is_empty(txn: &mut dyn Txn) -> Result<bool> {
    let sql = "SELECT CAST(1 AS bigint) \
               WHERE EXISTS (SELECT 1 FROM cron_schedule) OR EXISTS (SELECT 1 FROM cron_run)";
    Ok(txn.number(sql, &[])?.is_none())
}

/// Workers are copied too, with their leases ended, so that the next one recovers their runs.
pub fn everything(from: &mut dyn Txn, to: &mut dyn Txn) -> Result<()> {
    let runs = [runs::INSERT_FULL, &attempts::PUT, &attempts::PUT_OUTPUT, &history::INSERT];
    for write in runs.into_iter().chain([
        save::INSERT,
        &routes::PUT,
        &retired::PUT,
        &failures::PUT,
        &totals::ADD,
        &calendars::PUT,
        &chains::LINK,
        &chains::POST,
        &chains::JOIN,
        &maintenance::PUT,
    ]) {
        table(from, to, write)?;
    }
    let now = workers::store_time(to)?;
    for worker in workers::all(from)? {
        let until = worker.lease_until.min(now - Span::MILLISECOND);
        workers::put(to, worker.id, &worker.info, worker.lease, until)?;
    }
    for sequence in [Sequence::Schedules, Sequence::Runs] {
        to.use_ids_up_to(sequence, from.last_id(sequence)?)?;
    }
    let first_ordered = first_ordered_run(from)?.into();
    to.number("UPDATE cron_meta SET first_ordered_run = $1", &[first_ordered]).map(drop)
}

/// Goes through the table by ranges of its first key.
fn table(from: &mut dyn Txn, to: &mut dyn Txn, write: &'static Write) -> Result<()> {
    let (table, key, names) = (write.table, write.keys[0], Vec::from_iter(write.names()));
    let find_end = format!(
        "SELECT {key} FROM {table} WHERE {key} > $1 ORDER BY {key} LIMIT 1 OFFSET {ROWS_AT_ONCE}"
    );
    let select =
        format!("SELECT {} FROM {table} WHERE {key} > $1 AND {key} <= $2", names.join(", "));
    let mut after = i64::MIN;
    while after < i64::MAX {
        let (end, mut cells) =
            (from.number(&find_end, &[after.into()])?.unwrap_or(i64::MAX), Vec::new());
        from.select(Query::new(&select, &[after.into(), end.into()]), &mut |row| {
            let mut columns = names.iter().enumerate();
            columns.try_for_each(|(at, name)| {
                Cell::read(row, at, table, name).map(|it| cells.push(it))
            })
        })?;
        to.write(write, &Vec::from_iter(cells.iter().map(Cell::param)))?;
        after = end;
    }
    Ok(())
}

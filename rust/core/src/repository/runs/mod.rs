//! The table of runs. A run is one row, from its creation until it is deleted.

mod pending;
mod save;
mod search;

use std::sync::Arc;

pub(super) use self::save::INSERT_FULL;
pub use self::search::Filter;
pub(super) use self::search::first_ordered_run;
use super::routes::Route;
use super::unreadable::{RowId, Unreadable, UnreadableRows, except};
use super::{Batch, codec};
use crate::definition::{Definition, Definitions, OneOff};
use crate::error::{Error, Result};
use crate::run::{Cause, Run, RunId, RunState};
use crate::schedule::Owner;
use crate::store::{Lock, Param, Query, Row, Txn};
use crate::time::Time;

/// SQLite uses a partial index only if the query repeats the index's own condition.
pub(super) const RUNNING: &str = "state = 6 AND state <> 0";
pub(super) const PENDING: &str = "state = 5 AND state <> 0";

/// Leaves out deliveries, which users never see.
pub(super) const IS_WORK: &str = "cause <> 5";
const SELECT: &str = "SELECT id, schedule, state, cause, scheduled_at, fired_at, started_at, \
    finished_at, attempt, record, ticks, error, args, result, definition, lane, \
                      check_at \
    FROM cron_run WHERE ";
const LANE_COLUMN: usize = 15;

pub struct StoredRun {
    pub owner: Owner,
    pub run: Run,
    /// Its handler and its options, if it has no schedule.
    pub one_off: Option<(Arc<str>, Arc<Definition>)>,
}

/// The one-off that is first in line among those of one handler and group.
pub struct FirstInLine {
    pub route: Route,
    pub group: String,
    pub handler: String,
    pub ready: Time,
}

impl Batch<'_> {
    /// `query` holds only what follows `WHERE`. Rows that cannot be read are noted, and left out.
    pub(super) fn runs_where(&mut self, query: Query<'_>) -> Result<Vec<StoredRun>> {
        let (sql, mut found) = ([SELECT, query.sql].concat(), Vec::new());
        self.txn.select(Query { sql: &sql, ..query }, &mut |row| {
            found.extend(read(row, self.definitions, self.unreadable)?);
            Ok(())
        })?;
        Ok(found)
    }

    pub fn runs_by_id(&mut self, ids: &[RunId], lock: Lock) -> Result<Vec<StoredRun>> {
        match ids {
            [] => Ok(Vec::new()),
            _ => self.runs_where(Query::new("id = ANY($1)", &[Param::Ints(ids)]).locking(lock)),
        }
    }

    pub fn run_by_id(&mut self, id: RunId) -> Result<StoredRun> {
        let found = self.runs_by_id(&[id], Lock::None)?.pop();
        found.filter(|it| it.run.cause != Cause::Delivery).ok_or_else(|| self.missing_run(id))
    }

    /// Why a run was not found.
    pub fn missing_run(&self, id: RunId) -> Error {
        let unknown =
            || Error::UnknownRun(format!("there is no run {id}, or it is no longer in history"));
        self.unreadable.get(RowId::Run(id)).map_or_else(unknown, Unreadable::error)
    }

    /// Why the owner of a run was not found.
    pub fn missing_owner(&self, owner: Owner, run: RunId) -> Error {
        let row = owner.schedule().and_then(|id| self.unreadable.get(RowId::Schedule(id)));
        row.map_or_else(|| self.missing_run(run), Unreadable::error)
    }

    /// Loads what a run belongs to, with the run in view if it is unfinished.
    pub fn owner_of(
        &mut self,
        StoredRun { owner, run, .. }: &StoredRun,
        lock: Lock,
    ) -> Result<usize> {
        self.load_runs(&[(*owner, run.id)], lock)?;
        self.position(*owner).ok_or_else(|| self.missing_owner(*owner, run.id))
    }

    /// Every running run, over all workers.
    pub fn running(&mut self) -> Result<Vec<StoredRun>> {
        self.runs_where(Query::new(RUNNING, &[]))
    }

    pub fn running_one_offs(&mut self) -> Result<Vec<StoredRun>> {
        self.runs_where(Query::new(&[RUNNING, " AND schedule IS NULL"].concat(), &[]))
    }

    /// The kept one-offs that have these unique keys. Those that have expired are deleted.
    pub fn runs_by_unique_key(&mut self, keys: &[&str]) -> Result<Vec<(String, RunId)>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "SELECT unique_key, id, check_at FROM cron_run WHERE unique_key = ANY($1)";
        let (params, now) = ([Param::Texts(keys)], self.cx.now);
        let rows = self.txn.collect(Query::new(sql, &params).locking(Lock::Wait), |row| {
            Ok((row.text(0)?.to_owned(), row.int(1)?, row.time(2)?.is_some_and(|at| at <= now)))
        })?;
        let expired = Vec::from_iter(rows.iter().filter(|row| row.2).map(|row| row.1));
        super::delete::runs_with_details(self.txn, &expired)?;
        Ok(rows.into_iter().filter(|row| !row.2).map(|(key, id, _)| (key, id)).collect())
    }
}

/// What no two kept one-offs may share. A name never holds a line break.
pub fn unique_key(one_off: &OneOff) -> Option<String> {
    one_off.unique.as_ref().map(|unique| key_of(&one_off.handler, unique))
}

pub fn key_of(handler: &str, unique: &str) -> String {
    format!("{handler}\n{unique}")
}

/// The first one-off of each handler and group. It hops along the index, past the rest.
pub fn first_in_each_line(
    txn: &mut dyn Txn,
    unreadable: &UnreadableRows,
    most: usize,
) -> Result<Vec<FirstInLine>> {
    let sql = &format!(
        "SELECT route, grp, handler, ready FROM cron_run
         WHERE ready IS NOT NULL AND (route, grp) > ($1, $2) {} ORDER BY route, grp, ready LIMIT 1",
        except(&unreadable.runs())
    );
    let mut found = Vec::<FirstInLine>::new();
    while found.len() < most {
        let (route, group) = found.last().map_or((Route(i64::MIN), ""), |it| (it.route, &it.group));
        let mut next = txn.collect(Query::new(sql, &[route.into(), group.into()]), |row| {
            let (group, handler) = (row.text(1)?.into(), row.text(2)?.into());
            Ok(FirstInLine { route: Route(row.int(0)?), group, handler, ready: Time(row.int(3)?) })
        })?;
        let Some(next) = next.pop() else { break };
        found.push(next);
    }
    Ok(found)
}

fn read(
    row: &dyn Row,
    definitions: &mut Definitions,
    unreadable: &mut UnreadableRows,
) -> Result<Option<StoredRun>> {
    let id = row.int(0)?;
    let note = |cause: Error| unreadable.note(RowId::Run(id), None, cause.to_string());
    Ok(decode(id, row, definitions).map_err(note).ok())
}

/// An error here is about this one row.
fn decode(id: RunId, row: &dyn Row, definitions: &mut Definitions) -> Result<StoredRun> {
    let unknown = || Error::Unusable("its state or cause is unknown".into());
    let cause = Cause::from_repr(row.int(3)? as usize).ok_or_else(unknown)?;
    let text = |column| row.maybe_text(column).map(|text| text.map(Arc::from));
    let columns = Run {
        state: RunState::from_repr(row.int(2)? as usize).ok_or_else(unknown)?,
        started_at: row.time(6)?,
        finished_at: row.time(7)?,
        attempt: row.int(8)? as u32,
        late_at: row.time(16)?.filter(|_| cause.is_tick()),
        count: row.maybe_int(10)?.unwrap_or(1) as u64,
        error: text(11)?,
        args: text(12)?,
        result: text(13)?,
        ..Run::new(id, cause, Time(row.int(4)?), Time(row.int(5)?))
    };
    let run = codec::decode_run(columns, row.bytes(9)?).map_err(Error::Unusable)?;
    Ok(match row.maybe_int(1)? {
        Some(schedule) => StoredRun { owner: Owner::Schedule(schedule), run, one_off: None },
        None => {
            let definition = definitions.parse(row.text(14)?).map_err(Error::Unusable)?;
            let handler = definition.options.handler.clone().unwrap_or_default();
            StoredRun { owner: Owner::OneOff(id), run, one_off: Some((handler, definition)) }
        }
    })
}

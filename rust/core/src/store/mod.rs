//! Where rows are kept. A store locks, loads and writes them atomically, and decides nothing.
//!
//! Queries are written once, in [`crate::repository`], in the SQL that both back ends understand:
//! parameters are `$1`, a list is `= ANY($1)`, and `cron_now()` reads the store's clock.

mod address;
pub mod postgres;
pub mod sqlite;

use std::path::Path;
use std::sync::Arc;

pub use self::address::{Address, Role};
use crate::error::Result;
use crate::time::Time;
use crate::worker::WorkerId;

/// The layout that this version reads and writes. `repository::upgrade` converts older ones.
pub const FORMAT: i64 = 2;

pub type WaitCallback = Arc<dyn Fn() + Send + Sync>;

/// Shows that a worker is alive, until it is dropped or the process dies.
pub struct WorkerLock {
    /// Which file it is on. A copy of that file knows nothing of it.
    pub file: u64,
    _held: Box<dyn Send + Sync>,
}

/// Says whether a worker still holds the lock that it took on a file, if that is the store's file.
/// It can be called inside a transaction.
pub type WorkerLocks = Box<dyn Fn(WorkerId, u64) -> Option<bool> + Send + Sync>;

pub trait Store: Send {
    /// Opens the store, creating it if it may, and returns its format.
    fn format(&mut self) -> Result<i64>;

    /// Runs `work` once, in one transaction. The store is opened, or reopened, as needed.
    /// Unless it is an upgrade, it fails without writing if the store has another format.
    fn transact(
        &mut self,
        access: Access,
        work: &mut dyn FnMut(&mut dyn Txn) -> Result<()>,
    ) -> Result<()>;

    /// Whether another connection may have written since the last call. It must be cheap.
    fn changed(&mut self) -> Result<bool>;

    /// Housekeeping between transactions. What can wait is done only when `idle`. It may return
    /// a warning to log.
    fn tidy(&mut self, _idle: bool) -> Option<String> {
        None
    }

    /// Has all that any connection has committed survive power loss, within about a second.
    fn flush_soon(&mut self) {}

    /// Takes a worker's lock, where the store has such locks.
    fn lock_worker(&mut self, _worker: WorkerId) -> Result<Option<WorkerLock>> {
        Ok(None)
    }

    fn worker_locks(&self) -> Option<WorkerLocks> {
        None
    }

    /// Gives it something to call now and then while it waits for a server.
    fn while_waiting(&mut self, _callback: WaitCallback) {}

    /// Whether other processes can go on using it while this one cannot.
    fn is_remote(&self) -> bool;

    fn back_up(&mut self, to: &Path) -> Result<()>;
}

impl dyn Store {
    pub fn with<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut dyn Txn) -> Result<T>,
    ) -> Result<T> {
        let (mut work, mut value) = (Some(work), None);
        self.transact(access, &mut |txn| {
            value = work.take().map(|work| work(txn)).transpose()?;
            Ok(())
        })?;
        Ok(value.expect("a transaction that succeeded has run its work"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// One consistent snapshot.
    Read,
    Write,
    /// A single statement, which saves a server two round trips.
    ReadOnce,
    WriteOnce,
    /// A write that excludes other upgrades, on a store of any format.
    Upgrade,
}

impl Access {
    pub fn writes(self) -> bool {
        !matches!(self, Access::Read | Access::ReadOnce)
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Sequence {
    Schedules,
    Runs,
}

impl Sequence {
    fn name(self) -> &'static str {
        match self {
            Sequence::Schedules => "last_schedule",
            Sequence::Runs => "last_run",
        }
    }
}

pub trait Txn {
    fn select(
        &mut self,
        query: Query<'_>,
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()>;

    /// `values` holds the rows end to end, each with its keys first.
    fn write(&mut self, write: &'static Write, values: &[Param<'_>]) -> Result<()>;

    /// Runs one statement with each set of parameters, in a single round trip.
    fn select_each(
        &mut self,
        sql: &str,
        params: &[&[Param<'_>]],
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()>;

    /// Ids that have never been used, in rising order.
    fn new_ids(&mut self, sequence: Sequence, count: usize) -> Result<Vec<i64>>;

    /// No id above this has been used.
    fn last_id(&mut self, sequence: Sequence) -> Result<i64>;

    fn use_ids_up_to(&mut self, sequence: Sequence, last: i64) -> Result<()>;

    /// For an upgrade: the store's format now that it is locked.
    fn format(&mut self) -> Result<i64>;

    /// For an upgrade: runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;

    /// For an upgrade: creates the tables of the present format, and marks the store with it.
    fn create_tables(&mut self) -> Result<()>;

    /// Takes a named lock until the transaction ends. Without `wait`, it may say no.
    fn lock(&mut self, name: &str, wait: bool) -> Result<bool>;

    /// Tries for many named locks in one round trip, and says which it got.
    fn try_locks(&mut self, names: &[String]) -> Result<Vec<bool>> {
        names.iter().map(|name| self.lock(name, false)).collect()
    }

    /// A number that stays the same until another connection writes, where the store can tell.
    fn epoch(&self) -> Option<u64>;

    /// Has other processes look at the store once this commits.
    fn announce(&mut self);

    /// Has this commit survive power loss.
    fn make_durable(&mut self);
}

impl dyn Txn + '_ {
    pub fn collect<T>(
        &mut self,
        query: Query<'_>,
        read: impl Fn(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.select(query, &mut |row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }

    /// The first column of the first row, if there is one.
    pub fn number(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Option<i64>> {
        Ok(self.collect(Query::new(sql, params), |row| row.maybe_int(0))?.pop().flatten())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Query<'a> {
    pub sql: &'a str,
    pub params: &'a [Param<'a>],
    pub lock: Lock,
}

impl<'a> Query<'a> {
    pub fn new(sql: &'a str, params: &'a [Param<'a>]) -> Query<'a> {
        Query { sql, params, lock: Lock::None }
    }

    pub fn locking(self, lock: Lock) -> Query<'a> {
        Query { lock, ..self }
    }
}

/// How selected rows are held. A store with one writer at a time holds them all anyway.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    None,
    /// Against deletion only.
    Keep,
    Wait,
    /// Leaves out rows that others hold.
    Skip,
}

#[derive(Debug, Clone, Copy)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
    /// A list is a query's only parameter.
    Ints(&'a [i64]),
    Texts(&'a [&'a str]),
}

impl Param<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Param::Int(None) | Param::Text(None))
    }
}

impl From<i64> for Param<'_> {
    fn from(value: i64) -> Self {
        Param::Int(Some(value))
    }
}

impl From<usize> for Param<'_> {
    fn from(count: usize) -> Self {
        i64::try_from(count).unwrap_or(i64::MAX).into()
    }
}

impl From<Time> for Param<'_> {
    fn from(at: Time) -> Self {
        at.0.into()
    }
}

impl From<Option<Time>> for Param<'_> {
    fn from(at: Option<Time>) -> Self {
        Param::Int(at.map(|at| at.0))
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Param::Text(Some(text))
    }
}

pub trait Row {
    fn maybe_int(&self, column: usize) -> Result<Option<i64>>;
    fn maybe_text(&self, column: usize) -> Result<Option<&str>>;
    fn bytes(&self, column: usize) -> Result<&[u8]>;

    fn int(&self, column: usize) -> Result<i64> {
        Ok(self.maybe_int(column)?.unwrap_or_default())
    }

    fn text(&self, column: usize) -> Result<&str> {
        Ok(self.maybe_text(column)?.unwrap_or_default())
    }

    fn time(&self, column: usize) -> Result<Option<Time>> {
        Ok(self.maybe_int(column)?.map(Time))
    }
}

/// One change, to be made to many rows of a table.
#[derive(Debug)]
pub struct Write {
    pub verb: Verb,
    pub table: &'static str,
    pub keys: &'static [&'static str],
    pub columns: &'static [&'static str],
}

#[derive(Debug, Clone, Copy)]
pub enum Verb {
    Insert,
    Update,
    Delete,
    Upsert,
    /// Inserts, or else makes this assignment.
    InsertOr(&'static str),
}

impl Write {
    fn width(&self) -> usize {
        self.keys.len() + self.columns.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.keys.iter().chain(self.columns).copied()
    }

    /// The statement, given how a back end spells a column's new value, a source of whole rows to
    /// insert, and the clause that joins them to an update or a delete.
    fn sql(
        &self,
        value: impl Fn(usize) -> String,
        rows: &str,
        join: impl Fn(&str) -> String,
    ) -> String {
        let Write { table, keys, columns, .. } = self;
        let equal = |names: &[&str], first: usize, link: &str| {
            let pairs = names
                .iter()
                .enumerate()
                .map(|(at, name)| format!("{name} = {}", value(first + at)));
            pairs.collect::<Vec<_>>().join(link)
        };
        let insert = format!(
            "INSERT INTO {table} AS kept ({}) {rows}",
            self.names().collect::<Vec<_>>().join(", ")
        );
        let or_else =
            |set: &str| format!("{insert} ON CONFLICT ({}) DO UPDATE SET {set}", keys.join(", "));
        let matching = equal(keys, 0, " AND ");
        match self.verb {
            Verb::Insert => insert.clone(),
            Verb::InsertOr(set) => or_else(set),
            Verb::Upsert => {
                let set: Vec<_> =
                    columns.iter().map(|name| format!("{name} = excluded.{name}")).collect();
                or_else(&set.join(", "))
            }
            Verb::Update => {
                let set = equal(columns, keys.len(), ", ");
                format!("UPDATE {table} SET {set} {} WHERE {matching}", join("FROM"))
            }
            Verb::Delete => format!("DELETE FROM {table} {} WHERE {matching}", join("USING")),
        }
    }
}

fn wrong_format(found: i64) -> String {
    match found {
        ..FORMAT => {
            format!("it was replaced by a store of format {found}; start again to upgrade it")
        }
        _ => format!("it has format {found}, newer than this zenzip's {FORMAT}; upgrade zenzip"),
    }
}

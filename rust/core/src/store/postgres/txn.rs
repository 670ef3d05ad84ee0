//! Statements inside a PostgreSQL transaction.
//!
//! Writes are held back and sent in one flight with whatever comes next. No statement is prepared
//! under a name, and no setting outlives the transaction, so a transaction pooler does no harm.

use std::time::Duration;

use futures_util::future::{try_join_all, try_join3};
use tokio_postgres::types::{FromSql, ToSql, Type};

use super::link::Link;
use super::{Failure, Server, schema};
use crate::error::{Error, Result};
use crate::store::{Lock, Param, Query, Row, Sequence, Txn, Write};

/// Rows in one statement, so that no single call comes near its time limit.
const ROWS_AT_ONCE: usize = 5_000;

/// Has this transaction's commit wait for the disk. Any setting but `off` does so already.
pub const DURABLE: &str = "SELECT set_config('synchronous_commit', \
    coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true)";

type Value = (Box<dyn ToSql + Sync>, Type);

pub struct Transaction<'a> {
    link: &'a Link,
    server: &'a Server,
    limit: Duration,
    /// The `BEGIN` and its settings, until they are sent.
    opening: Option<&'a str>,
    unsent: Vec<(String, Vec<Value>)>,
    /// Makes each flight a durable transaction of its own.
    pub autocommit: bool,
    pub announces: bool,
    pub new_rows: usize,
    /// Set when the connection can no longer be trusted.
    pub broken: bool,
}

impl<'a> Transaction<'a> {
    pub fn new(
        link: &'a Link,
        server: &'a Server,
        limit: Duration,
        opening: Option<&'a str>,
    ) -> Self {
        Transaction {
            link,
            server,
            limit,
            opening,
            unsent: Vec::new(),
            autocommit: false,
            announces: false,
            new_rows: 0,
            broken: false,
        }
    }

    /// Sends all that was held back, then `sql`, and returns the latter's rows.
    pub fn send(&mut self, sql: &str, values: Vec<Value>) -> Result<Vec<tokio_postgres::Row>> {
        self.unsent.push((sql.into(), values));
        Ok(self.flush()?.pop().unwrap_or_default())
    }

    /// Sends all that was held back, and returns the rows of each statement.
    pub fn flush(&mut self) -> Result<Vec<Vec<tokio_postgres::Row>>> {
        let (opening, statements) = (self.opening.take(), std::mem::take(&mut self.unsent));
        let schema = self.server.schema.as_str();
        let begin =
            (self.autocommit && !statements.is_empty()).then(|| format!("BEGIN; {DURABLE}"));
        let (opening, closing) = (opening.or(begin.as_deref()), begin.as_ref().map(|_| "END"));
        let sent = self.link.call(self.limit, |client| {
            let run = |script| async move {
                match script {
                    Some(script) => client.batch_execute(script).await,
                    None => Ok(()),
                }
            };
            try_join3(
                run(opening),
                try_join_all(statements.iter().map(|(sql, values)| async move {
                    let params: Vec<_> =
                        values.iter().map(|(value, kind)| (&**value, kind.clone())).collect();
                    client.query_typed(&schema::qualify(sql, schema), &params).await
                })),
                run(closing),
            )
        });
        sent.map(|((), answers, ())| answers).map_err(|failure| self.explain(failure))
    }

    fn explain(&mut self, failure: Failure) -> Error {
        self.broken |= matches!(failure, Failure::Broken(_));
        failure.explain(self.server)
    }
}

fn value(param: Param<'_>) -> Value {
    match param {
        Param::Int(value) => (Box::new(value), Type::INT8),
        Param::Text(text) => (Box::new(text.map(String::from)), Type::TEXT),
        Param::Bytes(bytes) => (Box::new(bytes.to_vec()), Type::BYTEA),
        Param::Ints(all) => (Box::new(all.to_vec()), Type::INT8_ARRAY),
        Param::Texts(all) => (
            Box::new(all.iter().map(|text| text.to_string()).collect::<Vec<_>>()),
            Type::TEXT_ARRAY,
        ),
    }
}

/// One column of many rows, as an array.
fn array<'a>(cells: impl Iterator<Item = &'a Param<'a>> + Clone) -> Value {
    macro_rules! gather {
        ($variant:ident, $convert:expr) => {
            Box::new(Vec::from_iter(cells.filter_map(|cell| match *cell {
                Param::$variant(value) => Some($convert(value)),
                _ => None,
            })))
        };
    }
    match cells.clone().next() {
        Some(Param::Text(_)) => {
            (gather!(Text, |text: Option<&str>| text.map(String::from)), Type::TEXT_ARRAY)
        }
        Some(Param::Bytes(_)) => (gather!(Bytes, <[u8]>::to_vec), Type::BYTEA_ARRAY),
        _ => (gather!(Int, std::convert::identity), Type::INT8_ARRAY),
    }
}

impl Txn for Transaction<'_> {
    fn select(
        &mut self,
        query: Query<'_>,
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        let locking = match query.lock {
            Lock::None => "",
            Lock::Keep => " FOR KEY SHARE",
            Lock::Wait => " FOR UPDATE",
            Lock::Skip => " FOR UPDATE SKIP LOCKED",
        };
        let values = query.params.iter().copied().map(value).collect();
        let rows = self.send(&[query.sql, locking].concat(), values)?;
        rows.iter().try_for_each(|row| each(&Cells { row, server: self.server }))
    }

    fn write(&mut self, write: &'static Write, values: &[Param<'_>]) -> Result<()> {
        let width = write.width();
        for rows in values.chunks(ROWS_AT_ONCE * width) {
            let list = |prefix| {
                (1..=width).map(|at| format!("{prefix}{at}")).collect::<Vec<_>>().join(", ")
            };
            let given = format!("unnest({}) AS given ({})", list("$"), list("c"));
            let sql = write.sql(
                |at| format!("c{}", at + 1),
                &format!("SELECT * FROM {given}"),
                |join| format!("{join} {given}"),
            );
            self.unsent.push((
                sql,
                (0..width).map(|at| array(rows[at..].iter().step_by(width))).collect(),
            ));
            if rows.len() == ROWS_AT_ONCE * width {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn select_each(
        &mut self,
        sql: &str,
        params: &[&[Param<'_>]],
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        if params.is_empty() {
            return Ok(());
        }
        let held_back = self.unsent.len();
        let values = params.iter().map(|params| params.iter().copied().map(value).collect());
        self.unsent.extend(values.map(|values| (sql.into(), values)));
        let answers = self.flush()?;
        let mut rows = answers[held_back..].iter().flatten();
        rows.try_for_each(|row| each(&Cells { row, server: self.server }))
    }

    fn new_ids(&mut self, sequence: Sequence, count: usize) -> Result<Vec<i64>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        self.new_rows += count;
        // One array is far cheaper to send than a row for each.
        let sql = format!(
            "SELECT array_agg(nextval(' cron_{}')) FROM generate_series(1, $1)",
            sequence.name()
        );
        let rows = self.send(&sql, vec![value(count.into())])?;
        rows.first().map_or(Ok(Vec::new()), |row| Cells { row, server: self.server }.get(0))
    }

    fn last_id(&mut self, sequence: Sequence) -> Result<i64> {
        let sql = format!("SELECT last_value - (NOT is_called)::int FROM cron_{}", sequence.name());
        Ok((self as &mut dyn Txn).number(&sql, &[])?.unwrap_or_default())
    }

    fn use_ids_up_to(&mut self, sequence: Sequence, last: i64) -> Result<()> {
        if last > self.last_id(sequence)? {
            self.send(
                &format!("SELECT setval(' cron_{}', $1)", sequence.name()),
                vec![value(last.into())],
            )?;
        }
        Ok(())
    }

    fn format(&mut self) -> Result<i64> {
        let server = self.server;
        schema::format_of(self, &server.schema)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.flush()?;
        let sent = self.link.call(self.limit, |client| client.batch_execute(sql));
        sent.map_err(|failure| self.explain(failure))
    }

    fn create_tables(&mut self) -> Result<()> {
        self.script(include_str!("schema.sql"))
    }

    fn lock(&mut self, name: &str, wait: bool) -> Result<bool> {
        let key = format!("zenzip {} {name}", self.server.schema);
        let sql = match wait {
            true => "SELECT 1::bigint FROM pg_advisory_xact_lock(hashtextextended($1, 0))",
            false => "SELECT 1::bigint WHERE pg_try_advisory_xact_lock(hashtextextended($1, 0))",
        };
        Ok((self as &mut dyn Txn).number(sql, &[key.as_str().into()])?.is_some())
    }

    fn try_locks(&mut self, names: &[String]) -> Result<Vec<bool>> {
        let (prefix, names) = (
            format!("zenzip {} ", self.server.schema),
            Vec::from_iter(names.iter().map(String::as_str)),
        );
        let sql = "SELECT pg_try_advisory_xact_lock(hashtextextended($1 || name, 0))::int::bigint \
                   FROM unnest(CAST($2 AS text[])) WITH ORDINALITY AS it (name, place) ORDER BY place";
        let params = [prefix.as_str().into(), Param::Texts(&names)];
        (self as &mut dyn Txn).collect(Query::new(sql, &params), |row| Ok(row.int(0)? == 1))
    }

    fn epoch(&self) -> Option<u64> {
        None
    }

    fn announce(&mut self) {
        self.announces = true;
    }

    /// Every commit is, since a server's crash must not undo a fire either.
    fn make_durable(&mut self) {}
}

struct Cells<'a> {
    row: &'a tokio_postgres::Row,
    server: &'a Server,
}

impl<'a> Cells<'a> {
    fn get<T: FromSql<'a>>(&self, column: usize) -> Result<T> {
        let misfit = |error| Failure::Lasting(format!("it was altered: {}", super::causes(&error)));
        self.row.try_get(column).map_err(|error| misfit(error).explain(self.server))
    }
}

impl Row for Cells<'_> {
    fn maybe_int(&self, column: usize) -> Result<Option<i64>> {
        self.get(column)
    }

    fn maybe_text(&self, column: usize) -> Result<Option<&str>> {
        self.get(column)
    }

    fn bytes(&self, column: usize) -> Result<&[u8]> {
        self.get(column)
    }
}

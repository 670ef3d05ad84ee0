//! Statements inside a SQLite transaction.

use foldhash::HashMap;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement};

use super::{Failure, open};
use crate::error::{Error, Result};
use crate::store::{Param, Query, Row, Sequence, Txn, Verb, Write};

/// The SQL of each write, by the address of its description and its number of rows.
pub type Spellings = HashMap<(usize, usize), String>;

pub struct Transaction<'a> {
    pub connection: &'a Connection,
    pub label: &'a str,
    pub spellings: &'a mut Spellings,
    pub epoch: u64,
    pub durable: bool,
}

fn bind(statement: &mut Statement<'_>, params: &[Param<'_>]) -> rusqlite::Result<()> {
    for (position, param) in params.iter().enumerate() {
        let value = match *param {
            Param::Int(Some(value)) => ValueRef::Integer(value),
            Param::Text(Some(text)) => ValueRef::Text(text.as_bytes()),
            Param::Bytes(bytes) => ValueRef::Blob(bytes),
            Param::Int(None) | Param::Text(None) | Param::Ints(_) | Param::Texts(_) => {
                ValueRef::Null
            }
        };
        statement.raw_bind_parameter(position + 1, value)?;
    }
    Ok(())
}

impl Transaction<'_> {
    fn select_rows<'p>(
        &self,
        sql: &str,
        params: impl IntoIterator<Item = impl AsRef<[Param<'p>]>>,
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        let explain = |error| Failure::from(error).explain(self.label);
        let sql = sql.replace("ANY($1)", "$1").replace('$', "?");
        let mut statement = self.connection.prepare_cached(&sql).map_err(explain)?;
        for params in params {
            bind(&mut statement, params.as_ref()).map_err(explain)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next().map_err(explain)? {
                each(&Cells { row, label: self.label })?;
            }
        }
        Ok(())
    }

    fn write_rows(
        &mut self,
        write: &'static Write,
        together: usize,
        values: &[Param<'_>],
    ) -> rusqlite::Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let sql = self
            .spellings
            .entry((std::ptr::from_ref(write) as usize, together))
            .or_insert_with(|| {
                let row = format!("({})", vec!["?"; write.width()].join(", "));
                let rows = format!("VALUES {}", vec![row; together].join(", "));
                // Any error ends the transaction, so no statement needs a journal to undo itself.
                (write.sql(|position| format!("?{}", position + 1), &rows, |_| String::new()))
                    .replacen("UPDATE cron_", "UPDATE OR FAIL cron_", 1)
                    .replacen("INSERT INTO", "INSERT OR FAIL INTO", 1)
            });
        let mut statement = self.connection.prepare_cached(sql)?;
        values.chunks(together * write.width()).try_for_each(|rows| {
            bind(&mut statement, rows)?;
            statement.raw_execute().map(drop)
        })
    }
}

impl Txn for Transaction<'_> {
    fn select(
        &mut self,
        query: Query<'_>,
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        // A list becomes one look-up per item, which costs no more here than a join.
        match query.params {
            [Param::Ints(all)] => {
                self.select_rows(query.sql, all.iter().map(|it| [(*it).into()]), each)
            }
            [Param::Texts(all)] => {
                self.select_rows(query.sql, all.iter().map(|it| [(*it).into()]), each)
            }
            params => self.select_rows(query.sql, [params], each),
        }
    }

    fn select_each(
        &mut self,
        sql: &str,
        params: &[&[Param<'_>]],
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        if params.is_empty() { Ok(()) } else { self.select_rows(sql, params, each) }
    }

    fn write(&mut self, write: &'static Write, values: &[Param<'_>]) -> Result<()> {
        // Rows inserted by one statement share its set-up, and its place in the tree.
        let together = if matches!(write.verb, Verb::Update | Verb::Delete) { 1 } else { 32 };
        let (many, rest) =
            values.split_at(values.len() - values.len() % (together * write.width()));
        (self.write_rows(write, together, many).and_then(|()| self.write_rows(write, 1, rest)))
            .map_err(|error| Failure::from(error).explain(self.label))
    }

    fn new_ids(&mut self, sequence: Sequence, count: usize) -> Result<Vec<i64>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let last = self.last_id(sequence)?;
        self.use_ids_up_to(sequence, last + count as i64)?;
        Ok((last + 1..=last + count as i64).collect())
    }

    fn last_id(&mut self, sequence: Sequence) -> Result<i64> {
        let last = (self as &mut dyn Txn)
            .number(&["SELECT ", sequence.name(), " FROM cron_meta"].concat(), &[])?;
        last.ok_or_else(|| Failure::refused("it is damaged: no id counter").explain(self.label))
    }

    fn use_ids_up_to(&mut self, sequence: Sequence, last: i64) -> Result<()> {
        let sql = format!("UPDATE cron_meta SET {0} = max({0}, $1)", sequence.name());
        (self as &mut dyn Txn).number(&sql, &[last.into()]).map(drop)
    }

    fn format(&mut self) -> Result<i64> {
        open::format_of(self.connection).map_err(|failure| failure.explain(self.label))
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(|error| Failure::from(error).explain(self.label))
    }

    fn create_tables(&mut self) -> Result<()> {
        open::create_tables(self.connection)
            .map_err(|error| Failure::from(error).explain(self.label))
    }

    fn lock(&mut self, _name: &str, _wait: bool) -> Result<bool> {
        Ok(true)
    }

    fn epoch(&self) -> Option<u64> {
        Some(self.epoch)
    }

    fn announce(&mut self) {}

    fn make_durable(&mut self) {
        self.durable = true;
    }
}

struct Cells<'a> {
    row: &'a rusqlite::Row<'a>,
    label: &'a str,
}

impl Cells<'_> {
    fn misfit(&self) -> Error {
        Failure::refused("it is damaged: a column holds the wrong type").explain(self.label)
    }
}

impl Row for Cells<'_> {
    fn maybe_int(&self, column: usize) -> Result<Option<i64>> {
        let value = self.row.get_ref(column).ok();
        value.and_then(|value| value.as_i64_or_null().ok()).ok_or_else(|| self.misfit())
    }

    fn maybe_text(&self, column: usize) -> Result<Option<&str>> {
        let value = self.row.get_ref(column).ok();
        value.and_then(|value| value.as_str_or_null().ok()).ok_or_else(|| self.misfit())
    }

    fn bytes(&self, column: usize) -> Result<&[u8]> {
        let value = self.row.get_ref(column).ok();
        value.and_then(|value| value.as_bytes().ok()).ok_or_else(|| self.misfit())
    }
}

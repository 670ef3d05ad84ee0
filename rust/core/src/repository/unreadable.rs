//! Rows that this version cannot read. They are left exactly as they are, since another process
//! may be able to, and queries for work leave them out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::run::RunId;
use crate::schedule::ScheduleId;
use crate::store::Txn;
use crate::text::quoted;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowId {
    Schedule(ScheduleId),
    Run(RunId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unreadable {
    pub row: RowId,
    /// Of a schedule.
    pub name: Option<String>,
    pub cause: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct UnreadableRows(BTreeMap<RowId, Unreadable>);

impl RowId {
    pub fn exists(self, txn: &mut dyn Txn) -> Result<bool> {
        let (sql, id) = match self {
            RowId::Schedule(id) => ("SELECT id FROM cron_schedule WHERE id = $1", id),
            RowId::Run(id) => ("SELECT id FROM cron_run WHERE id = $1", id),
        };
        Ok(txn.number(sql, &[id.into()])?.is_some())
    }
}

impl Unreadable {
    /// What is wrong and what to do, to follow a schedule's name.
    pub fn detail(&self) -> String {
        let (subject, remedy) = match self.row {
            RowId::Schedule(_) => (String::new(), "remove it to start afresh"),
            RowId::Run(id) => (format!("run {id} "), "cancel it to delete it"),
        };
        format!(
            "{subject}cannot be read from the store, and is left as it is ({}); {remedy}",
            self.cause
        )
    }

    pub fn message(&self) -> String {
        match &self.name {
            Some(name) => format!("schedule {} {}", quoted(name), self.detail()),
            None => self.detail(),
        }
    }

    pub fn error(&self) -> Error {
        Error::Unusable(self.message())
    }
}

impl UnreadableRows {
    pub fn note(&mut self, row: RowId, name: Option<&str>, cause: String) {
        self.0.insert(row, Unreadable { row, name: name.map(String::from), cause });
    }

    pub fn extend(&mut self, rows: Vec<Unreadable>) {
        self.0.extend(rows.into_iter().map(|row| (row.row, row)));
    }

    pub fn get(&self, row: RowId) -> Option<&Unreadable> {
        self.0.get(&row)
    }

    pub fn named(&self, name: &str) -> Option<&Unreadable> {
        self.iter().find(|row| row.name.as_deref() == Some(name))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Unreadable> {
        self.0.values()
    }

    pub fn schedules(&self) -> Vec<ScheduleId> {
        let id = |row: &RowId| if let RowId::Schedule(id) = row { Some(*id) } else { None };
        self.0.keys().filter_map(id).collect()
    }

    pub fn runs(&self) -> Vec<RunId> {
        let id = |row: &RowId| if let RowId::Run(id) = row { Some(*id) } else { None };
        self.0.keys().filter_map(id).collect()
    }
}

/// SQL to follow a condition, which leaves these ids out.
pub(super) fn except(ids: &[i64]) -> String {
    match ids {
        [] => String::new(),
        _ => {
            format!("AND id NOT IN ({})", Vec::from_iter(ids.iter().map(i64::to_string)).join(","))
        }
    }
}

//! Finds zenzip's tables, or creates them once however many hosts start together.

use std::time::Duration;

use super::link::Link;
use super::txn::{DURABLE, Transaction};
use super::{Failure, Server};
use crate::error::Result;
use crate::store::{FORMAT, Txn, wrong_format};

pub const LIMIT: Duration = Duration::from_secs(30);

/// Begins a transaction that creates or upgrades the tables. No two of those overlap.
pub fn begin_change(schema: &str) -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s'; \
         SET LOCAL lock_timeout = '10s'; {DURABLE}; SET LOCAL search_path = \"{schema}\"; \
         SELECT pg_advisory_xact_lock(hashtextextended('zenzip {schema} migration', 0))"
    )
}

/// Returns the store's format.
pub fn prepare(link: &Link, server: &Server, may_create: bool) -> Result<i64> {
    let refuse = |cause: String| Err(Failure::Lasting(cause).explain(server));
    let schema = &server.schema;
    let txn: &mut dyn Txn = &mut Transaction::new(link, server, LIMIT, None);
    if !matches!(link.encoding(), None | Some("UTF8" | "SQL_ASCII")) {
        return refuse("its encoding cannot hold every name and error; use a UTF8 database".into());
    }
    match txn.format()? {
        0 if may_create => create(link, server),
        0 => refuse(format!("the database has no zenzip store in schema {schema}")),
        format @ ..=FORMAT => Ok(format),
        newer => refuse(wrong_format(newer)),
    }
}

fn create(link: &Link, server: &Server) -> Result<i64> {
    let (schema, opening) = (&server.schema, begin_change(&server.schema));
    let txn: &mut dyn Txn = &mut Transaction::new(link, server, LIMIT, Some(&opening));
    // Another process may have done it while this one waited.
    if txn.format()? == 0 {
        // Asking first spares a role that was given the schema from needing the right to create one.
        let sql = "SELECT count(*) FROM pg_namespace WHERE nspname = $1";
        if txn.number(sql, &[schema.as_str().into()])? == Some(0) {
            txn.script(&format!("CREATE SCHEMA \"{schema}\""))?;
        }
        txn.create_tables()?;
    }
    let format = txn.format()?;
    txn.script("COMMIT").map(|()| format)
}

/// 0 if there are no tables.
pub fn format_of(txn: &mut dyn Txn, schema: &str) -> Result<i64> {
    let sql = "SELECT count(*) FROM pg_tables WHERE schemaname = $1 AND tablename = 'cron_meta'";
    match txn.number(sql, &[schema.into()])? {
        Some(0) => Ok(0),
        _ => Ok(txn.number("SELECT format FROM cron_meta", &[])?.unwrap_or(0)),
    }
}

/// Spells a statement for this server: `cron_now()` also checks the format, and tables get their
/// schema.
pub fn qualify(sql: &str, schema: &str) -> String {
    let now = format!("cron_clock((SELECT format FROM cron_meta), {FORMAT})");
    sql.replace("cron_now()", &now).replace(" cron_", &format!(" \"{schema}\".cron_"))
}

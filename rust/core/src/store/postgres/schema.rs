//! Creates or upgrades zenzip's tables, once however many hosts start together.

use std::time::Duration;

use super::link::Link;
use super::txn::{DURABLE, Transaction};
use super::{Failure, Server};
use crate::error::Result;
use crate::store::{FORMAT, Txn, too_new};

const MIGRATIONS: [&str; FORMAT as usize] = [include_str!("migrations/1.sql")];
const LIMIT: Duration = Duration::from_secs(30);

pub fn prepare(link: &Link, server: &Server, may_create: bool) -> Result<()> {
    let refuse = |cause: String| Err(Failure::Lasting(cause).explain(server));
    let schema = &server.schema;
    let txn: &mut dyn Txn = &mut Transaction::new(link, server, LIMIT, None);
    if !matches!(link.encoding(), None | Some("UTF8" | "SQL_ASCII")) {
        return refuse("its encoding cannot hold every name and error; use a UTF8 database".into());
    }
    match format_of(txn, schema)? {
        FORMAT => return Ok(()),
        0 if !may_create => {
            return refuse(format!("the database has no zenzip store in schema {schema}"));
        }
        _ => {}
    }

    let opening = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'";
    let txn: &mut dyn Txn = &mut Transaction::new(link, server, LIMIT, Some(opening));
    txn.lock("migration", true)?;
    let format = format_of(txn, schema)?;
    if format > FORMAT {
        return refuse(too_new(format));
    }
    // Asking first spares a role that was given the schema from needing the right to create one.
    let sql = "SELECT count(*) FROM pg_namespace WHERE nspname = $1";
    let create = match txn.number(sql, &[schema.as_str().into()])? {
        Some(0) => format!("CREATE SCHEMA \"{schema}\";"),
        _ => String::new(),
    };
    let script = format!(
        "{create} SET LOCAL search_path = \"{schema}\"; {} UPDATE cron_meta SET format = {FORMAT}; {DURABLE}; COMMIT",
        MIGRATIONS[format.max(0) as usize..].concat()
    );
    link.call(LIMIT, |client| client.batch_execute(&script))
        .map_err(|failure| failure.explain(server))
}

fn format_of(txn: &mut dyn Txn, schema: &str) -> Result<i64> {
    let sql = "SELECT count(*) FROM pg_tables WHERE schemaname = $1 AND tablename = 'cron_meta'";
    match txn.number(sql, &[schema.into()])? {
        Some(0) => Ok(0),
        _ => Ok(txn.number("SELECT format FROM cron_meta", &[])?.unwrap_or(0)),
    }
}

//! The inbox on PostgreSQL, into which callers write from their own transactions.
//!
//! A caller only inserts, so it holds no lock that anyone needs. As it commits, a trigger numbers
//! its rows in `cron_commit`, which puts them in the order of the commits.

use super::codec::{self, Request};
use super::{Batch, CHUNK};
use crate::error::{Checked, Result};
use crate::policy::trouble::LAPSES_AFTER;
use crate::store::{Param, Query, Txn, Verb, Write};
use crate::time::Time;

static DELETE: Write =
    Write { verb: Verb::Delete, table: "cron_request", keys: &["id"], columns: &[] };
static REFUSE: Write = Write { verb: Verb::Update, columns: &["refused_at", "error"], ..DELETE };

/// It is null if nothing waits.
pub(super) const ANY_WAITING: &str = "(SELECT min(position) FROM cron_commit)";

/// Equal for two connections only if they reach the same database on the same server.
pub const IDENTITY: &str =
    "SELECT current_database() || ' ' || extract(epoch FROM pg_postmaster_start_time())";
/// Takes a JSON array of pairs of a schedule's name and a request.
pub const POST: &str = "INSERT INTO cron_request (name, request) SELECT it->>0, it->>1 \
    FROM json_array_elements(CAST(CAST($1 AS text) AS json)) AS it WHERE cron_now() IS NOT NULL";
/// Whether the last change that waits for this name, the caller's own included, adds a schedule.
pub const IS_BEING_ADDED: &str = "SELECT request LIKE '{\"add\"%' FROM cron_request \
    WHERE name = $1 AND error IS NULL ORDER BY id DESC LIMIT 1";

pub fn identity(txn: &mut dyn Txn) -> Result<String> {
    Ok(txn.collect(Query::new(IDENTITY, &[]), |row| Ok(row.text(0)?.to_owned()))?.concat())
}

/// Why requests of the last day could not be carried out.
pub fn refusals(txn: &mut dyn Txn, now: Time) -> Result<Vec<String>> {
    let sql = "SELECT error FROM cron_request WHERE refused_at > $1 ORDER BY id DESC LIMIT 100";
    txn.collect(Query::new(sql, &[(now - LAPSES_AFTER).into()]), |row| Ok(row.text(0)?.into()))
}

pub fn forget_old(txn: &mut dyn Txn, now: Time) -> Result<()> {
    let sql = "DELETE FROM cron_request WHERE refused_at <= $1";
    txn.number(sql, &[(now - LAPSES_AFTER).into()]).map(drop)
}

impl Batch<'_> {
    /// Takes the oldest out of line. Each must then be ended. The caller holds the inbox's lock.
    pub fn take_requests(&mut self) -> Result<Vec<(i64, Checked<Request>)>> {
        let sql = "WITH taken AS (DELETE FROM cron_commit WHERE position IN \
                       (SELECT position FROM cron_commit ORDER BY position LIMIT $1) RETURNING position, request) \
                   SELECT id, r.request FROM taken JOIN cron_request r ON id = taken.request ORDER BY position";
        let mut taken = Vec::new();
        self.txn.select(Query::new(sql, &[CHUNK.into()]), &mut |row| {
            taken.push((row.int(0)?, codec::decode_request(row.text(1)?, self.definitions)));
            Ok(())
        })?;
        Ok(taken)
    }

    /// One with an error is kept, for `health` to report.
    pub fn end_requests(&mut self, ended: &[(i64, Option<String>)]) -> Result<()> {
        let (mut done, mut refused) = (Vec::<Param<'_>>::new(), Vec::new());
        for (id, error) in ended {
            match error {
                Some(error) => {
                    refused.extend([(*id).into(), self.cx.now.into(), Param::from(error.as_str())])
                }
                None => done.push((*id).into()),
            }
        }
        self.txn.write(&DELETE, &done)?;
        self.txn.write(&REFUSE, &refused)
    }
}

//! The store in a PostgreSQL schema.

mod connect;
mod link;
mod schema;
mod txn;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

pub use self::connect::{Server, is_option};
use self::link::Link;
pub use self::schema::qualify;
use self::txn::{DURABLE, Transaction};
use super::{Access, Role, Store, Txn, WaitCallback, wrong_format};
use crate::error::{Error, Result};
use crate::time::Span;

/// Notifications can be lost, and never pass a transaction pooler, so look this often regardless.
/// With lease renewals it stays under one query a second.
const BACKSTOP: Duration = Duration::from_millis(1_200);
/// How long to keep asking what became of a commit whose answer was lost.
const INQUIRY: Duration = Duration::from_secs(10);

pub struct Postgres {
    server: Arc<Server>,
    role: Role,
    link: Option<Link>,
    on_wait: WaitCallback,
    /// The format that the store had when it was first reached.
    format: Option<i64>,
    /// Rows created through this connection, and how many make the next analysis worthwhile.
    new_rows: usize,
    analyse_at: usize,
    limit: Duration,
    begin_write: String,
    begin_read: String,
    /// When the server was last asked anything; `None` after a reconnection.
    looked: Option<Instant>,
}

impl Postgres {
    pub fn new(server: Arc<Server>, role: Role) -> Postgres {
        let (limit, lock_wait, frozen) = match role {
            Role::Engine { lease } => (
                (lease / 3).clamp(Span::SECOND * 2, Span::SECOND * 10),
                Span::millis(250),
                (lease / 2).clamp(Span::millis(500), Span::MINUTE),
            ),
            Role::Control { .. } | Role::Reader => {
                (Span::SECOND * 30, Span::SECOND * 2, Span::SECOND * 5)
            }
        };
        // The server ends the transaction of a host that freezes inside it.
        let settings = format!(
            "SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL jit = off",
            frozen.0 / 1_000
        );
        let check_format = schema::qualify("SELECT cron_now()", &server.schema);
        Postgres {
            server,
            role,
            link: None,
            on_wait: Arc::new(|| {}),
            format: None,
            new_rows: 0,
            analyse_at: 10_000,
            limit: limit.to_std(),
            // Plans are pinned to the indexes, since a burst outdates the statistics at once.
            begin_write: format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; {settings}; SET LOCAL lock_timeout = {}; \
                 SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
                 SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; {DURABLE}; {check_format}",
                lock_wait.0 / 1_000
            ),
            begin_read: format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {settings}; {check_format}"
            ),
            looked: None,
        }
    }

    /// Takes the connection, making a new one if need be. The caller puts it back if it is sound.
    fn link(&mut self) -> Result<Link> {
        if let Some(link) = self.link.take().filter(Link::is_usable) {
            return Ok(link);
        }
        let server = &*self.server;
        let link = Link::connect(server, self.role, self.on_wait.clone())
            .map_err(|failure| failure.explain(server))?;
        if self.format.is_none() {
            self.format = Some(schema::prepare(&link, server, self.role.may_create())?);
        }
        if matches!(self.role, Role::Engine { .. }) {
            // Where it is refused, the backstop serves alone.
            let _ = link.listen(server, self.limit);
        }
        self.looked = None;
        Ok(link)
    }

    /// Sends the last writes, and returns the transaction's id if it has written anything.
    fn prepare_commit(&self, txn: &mut Transaction<'_>, link: &Link) -> Result<Option<i64>> {
        let txn_id = "SELECT txid_current_if_assigned()";
        if !txn.announces {
            return (txn as &mut dyn Txn).number(txn_id, &[]);
        }
        let params = [self.server.schema.as_str().into(), link.signature.as_str().into()];
        (txn as &mut dyn Txn).number(&format!("{txn_id} FROM pg_notify($1, $2)"), &params)
    }

    /// Asks the server, on a new connection, whether a transaction committed.
    fn inquire(&mut self, txn_id: i64, lost: Error) -> Result<()> {
        // The engine must get back to its lease, and can undo a claim whose fate it does not know.
        let patience =
            if matches!(self.role, Role::Engine { .. }) { Duration::ZERO } else { INQUIRY };
        let sql =
            "SELECT CASE txid_status($1) WHEN 'committed' THEN 1 WHEN 'aborted' THEN 0 END::bigint";
        let asked = Instant::now();
        while asked.elapsed() < patience {
            match (self as &mut dyn Store)
                .with(Access::ReadOnce, |txn| txn.number(sql, &[txn_id.into()]))
            {
                Ok(Some(1)) => return Ok(()),
                Ok(Some(_)) => return Err(Error::Busy(format!("{lost}; nothing was written"))),
                _ => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        Err(Error::Unavailable(format!("{lost}; whether the last change was saved is unknown")))
    }
}

impl Store for Postgres {
    fn format(&mut self) -> Result<i64> {
        self.link = Some(self.link()?);
        Ok(self.format.unwrap_or_default())
    }

    fn transact(
        &mut self,
        access: Access,
        work: &mut dyn FnMut(&mut dyn Txn) -> Result<()>,
    ) -> Result<()> {
        let link = self.link()?;
        let begin_upgrade =
            (access == Access::Upgrade).then(|| schema::begin_change(&self.server.schema));
        let limit = if begin_upgrade.is_some() { schema::LIMIT } else { self.limit };
        let opening = match access {
            Access::Upgrade => begin_upgrade.as_deref(),
            Access::Read => Some(self.begin_read.as_str()),
            Access::Write => Some(self.begin_write.as_str()),
            Access::ReadOnce | Access::WriteOnce => None,
        };
        let mut txn = Transaction::new(&link, &self.server, limit, opening);
        txn.autocommit = access == Access::WriteOnce;
        let done = work(&mut txn).and_then(|()| match access {
            Access::Write | Access::Upgrade => self.prepare_commit(&mut txn, &link),
            _ => txn.flush().map(|_| None),
        });
        self.new_rows += txn.new_rows;
        if txn.broken {
            return done.map(drop);
        }
        let ending = if done.is_ok() { "COMMIT" } else { "ROLLBACK" };
        let ended =
            opening.map_or(Ok(()), |_| link.call(limit, |client| client.batch_execute(ending)));
        if access == Access::ReadOnce {
            self.looked = Some(Instant::now());
        }
        let Err(failure) = ended else {
            self.link = Some(link);
            return done.map(drop);
        };
        drop(link);
        done?.map_or(Ok(()), |txn_id| self.inquire(txn_id, failure.explain(&self.server)))
    }

    fn changed(&mut self) -> Result<bool> {
        let link = self.link()?;
        let notified = self.link.insert(link).take_notification();
        Ok(notified || self.looked.is_none_or(|at| at.elapsed() >= BACKSTOP))
    }

    /// Without statistics a large table looks costly enough to compile each query just in time,
    /// and autovacuum takes up to a minute to gather them.
    fn tidy(&mut self, _idle: bool) -> Option<String> {
        if let Some(link) = self.link.take_if(|_| self.new_rows >= self.analyse_at) {
            let sql = "ANALYZE (SKIP_LOCKED) cron_schedule (route, grp, due, ready), cron_run (route, grp, ready)";
            let sql = schema::qualify(sql, &self.server.schema);
            self.link =
                link.call(self.limit, |client| client.batch_execute(&sql)).is_ok().then_some(link);
            self.analyse_at = self.new_rows.saturating_mul(100);
        }
        None
    }

    fn while_waiting(&mut self, on_wait: WaitCallback) {
        self.on_wait = on_wait;
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn back_up(&mut self, _to: &Path) -> Result<()> {
        let remedy = format!(
            "back up PostgreSQL with its own tool: pg_dump --schema={}",
            self.server.schema
        );
        Err(Failure::Lasting(remedy).explain(&self.server))
    }
}

/// An error, before it is told which store it is about.
enum Failure {
    /// The connection is lost, or in an unknown state.
    Broken(String),
    Conflict(String),
    Passing(String),
    Lasting(String),
}

impl Failure {
    fn into_cause(self) -> String {
        let (Failure::Broken(cause)
        | Failure::Conflict(cause)
        | Failure::Passing(cause)
        | Failure::Lasting(cause)) = self;
        cause
    }

    fn explain(self, server: &Server) -> Error {
        let class = match self {
            Failure::Conflict(_) => Error::Busy,
            Failure::Broken(_) | Failure::Passing(_) => Error::Unavailable,
            Failure::Lasting(_) => Error::Unusable,
        };
        class(format!("store {server}: {}", self.into_cause()))
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Failure {
        let Some(reported) = error.as_db_error() else { return Failure::Broken(causes(&error)) };
        let cause = reported.message().to_string();
        match *reported.code() {
            SqlState::LOCK_NOT_AVAILABLE
            | SqlState::T_R_DEADLOCK_DETECTED
            | SqlState::T_R_SERIALIZATION_FAILURE
            | SqlState::UNIQUE_VIOLATION => Failure::Conflict(cause),
            SqlState::UNDEFINED_TABLE
            | SqlState::UNDEFINED_COLUMN
            | SqlState::UNDEFINED_FUNCTION
            | SqlState::INVALID_SCHEMA_NAME
            | SqlState::DUPLICATE_TABLE => {
                Failure::Lasting(format!("it is damaged, or not zenzip's: {cause}"))
            }
            // `cron_clock` raises this, with the format as its message.
            _ if reported.code().code() == "ZZ001" => {
                Failure::Lasting(wrong_format(cause.parse().unwrap_or_default()))
            }
            // After a failover, a new connection may find the new primary.
            SqlState::READ_ONLY_SQL_TRANSACTION => Failure::Broken(cause),
            _ if reported.severity() == "FATAL" => Failure::Broken(cause),
            // The same data would be refused again.
            _ if reported.code().code().starts_with("22") => Failure::Lasting(cause),
            _ => Failure::Passing(cause),
        }
    }
}

/// An error with all that led to it.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

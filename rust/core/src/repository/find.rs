//! Every way in which schedules are looked up.

use super::routes::Route;
use crate::error::Result;
use crate::run::ScheduleId;
use crate::store::{Lock, Param, Query, Row, Txn};
use crate::time::Time;
use crate::timing::tzdb::Version;

pub(super) const COLUMNS: &str = "id, name, definition, state, args, route, due, ready, slots";

/// Bits of the `flags` column.
pub const PAUSED: i64 = 1;
pub const FAILING: i64 = 2;
/// It has a run that was told to stop, or its row cannot be read.
pub const STUCK: i64 = 4;
/// It has failed `STREAK` times in a row, or more.
pub const ON_A_STREAK: i64 = 8;
pub const STREAK: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub enum Find<'a> {
    Ids(&'a [ScheduleId]),
    Names(&'a [&'a str]),
    Due {
        route: Route,
        by: Time,
        limit: usize,
    },
    Ready {
        route: Route,
        group: &'a str,
        by: Time,
        limit: usize,
    },
    /// By name. `pattern` is a lower-case `LIKE` pattern, and `flags` selects any of its bits.
    Page {
        from: &'a str,
        after: &'a str,
        before: &'a str,
        pattern: &'a str,
        flags: Option<i64>,
        limit: usize,
    },
    /// Those that fired last come first.
    Recent {
        limit: usize,
    },
    Running,
    Pending,
    Flagged {
        flags: i64,
        limit: usize,
    },
    OnRoute(Route),
    /// With no next tick, and untouched since.
    Idle {
        since: Time,
    },
    /// Written at a time that is yet to come, or planned under older zone rules.
    Outdated {
        now: Time,
        rules: Version,
    },
    After {
        id: ScheduleId,
        limit: usize,
    },
}

impl Find<'_> {
    /// Their ids alone, without locking them.
    pub fn ids(self, txn: &mut dyn Txn) -> Result<Vec<ScheduleId>> {
        let mut ids = Vec::new();
        self.select(txn, "id", Lock::None, &mut |row| row.int(0).map(|id| ids.push(id)))?;
        Ok(ids)
    }

    pub(super) fn select(
        self,
        txn: &mut dyn Txn,
        columns: &str,
        lock: Lock,
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        let (clause, params): (&str, &[Param<'_>]) = match self {
            Find::Ids([]) | Find::Names([]) => return Ok(()),
            // Locking in one order keeps deadlocks rare.
            Find::Ids(ids) => ("id = ANY($1) ORDER BY id", &[Param::Ints(ids)]),
            Find::Names(names) => ("name = ANY($1)", &[Param::Texts(names)]),
            // A limit that is a bare parameter would make SQLite plan the statement anew each time.
            Find::Due { route, by, limit } => (
                "route = $1 AND due <= $2 ORDER BY due LIMIT $3 + 0",
                &[route.into(), by.into(), limit.into()],
            ),
            Find::Ready { route, group, by, limit } => (
                "route = $1 AND grp = $2 AND ready <= $3 ORDER BY ready LIMIT $4 + 0",
                &[route.into(), group.into(), by.into(), limit.into()],
            ),
            Find::Page { from, after, before, pattern, flags, limit } => (
                "name >= $1 AND name <> $2 AND name < $3 AND ($4 = '%%' OR lower(name) LIKE $4 ESCAPE '!') \
                 AND ($5 IS NULL OR flags & $5 <> 0) ORDER BY name LIMIT $6",
                &[
                    from.into(),
                    after.into(),
                    before.into(),
                    pattern.into(),
                    Param::Int(flags),
                    limit.into(),
                ],
            ),
            Find::Recent { limit } => (
                "id IN (SELECT id FROM cron_job WHERE fired IS NOT NULL ORDER BY fired DESC, id DESC LIMIT $1)",
                &[limit.into()],
            ),
            Find::Running => ("running > 0", &[]),
            Find::Pending => ("pending > 0", &[]),
            Find::Flagged { flags, limit } => {
                ("flags & $1 <> 0 LIMIT $2", &[flags.into(), limit.into()])
            }
            Find::OnRoute(route) => ("route = $1", &[route.into()]),
            Find::Idle { since } => (
                "due IS NULL AND flags & $1 = 0 AND (fired IS NULL OR fired <= $2)",
                &[PAUSED.into(), since.into()],
            ),
            Find::Outdated { now, rules } => {
                ("touched > $1 OR rules < $2", &[now.into(), i64::from(rules).into()])
            }
            Find::After { id, limit } => {
                ("id > $1 ORDER BY id LIMIT $2", &[id.into(), limit.into()])
            }
        };
        let sql = ["SELECT ", columns, " FROM cron_job WHERE ", clause].concat();
        txn.select(Query::new(&sql, params).locking(lock), each)
    }
}

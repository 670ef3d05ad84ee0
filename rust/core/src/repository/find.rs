//! Every way in which schedules are looked up.

use super::routes::Route;
use super::unreadable::except;
use crate::error::Result;
use crate::schedule::ScheduleId;
use crate::store::{Lock, Param, Query, Row, Txn};
use crate::time::Time;
use crate::timing::tzdb::Version;

/// Bits of the `flags` column. The `schedules` view uses `PAUSED` and `REMOVED` too.
pub const PAUSED: i64 = 1;
pub const FAILING: i64 = 2;
/// It has a run that was told to stop.
pub const STUCK: i64 = 4;
/// It has failed `STREAK` times in a row, or more.
pub const ON_A_STREAK: i64 = 8;
pub const REMOVED: i64 = 16;
pub const STREAK: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub enum Find<'a> {
    Ids(&'a [ScheduleId]),
    Names(&'a [&'a str]),
    FormerNames(&'a [&'a str]),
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
    /// With finished runs that have expired.
    ToTrim {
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
    Flagged {
        flags: i64,
        limit: usize,
    },
    OnRoute(Route),
    /// Not paused, and with no next tick.
    Idle,
    /// Written at a time that is yet to come, or planned under older zone rules.
    Outdated {
        now: Time,
        rules: Version,
    },
}

impl Find<'_> {
    /// Their ids alone, without locking them.
    pub fn ids(self, txn: &mut dyn Txn) -> Result<Vec<ScheduleId>> {
        let mut ids = Vec::new();
        self.select(txn, "id", &[], Lock::None, &mut |row| row.int(0).map(|id| ids.push(id)))?;
        Ok(ids)
    }

    /// A search with a limit leaves out the `unreadable` ones, or they could fill it for ever.
    pub(super) fn select(
        self,
        txn: &mut dyn Txn,
        columns: &str,
        unreadable: &[ScheduleId],
        lock: Lock,
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        // A limit that is a bare parameter would make SQLite plan the statement anew each time.
        let (clause, order, params): (&str, &str, &[Param<'_>]) = match self {
            Find::Ids([]) | Find::Names([]) | Find::FormerNames([]) => return Ok(()),
            // Locking in one order keeps deadlocks rare.
            Find::Ids(ids) => ("id = ANY($1)", "ORDER BY id", &[Param::Ints(ids)]),
            Find::Names(names) => ("name = ANY($1)", "", &[Param::Texts(names)]),
            Find::FormerNames(names) => ("former_name = ANY($1)", "", &[Param::Texts(names)]),
            Find::Due { route, by, limit } => (
                "route = $1 AND due <= $2",
                "ORDER BY due LIMIT $3 + 0",
                &[route.into(), by.into(), limit.into()],
            ),
            Find::Ready { route, group, by, limit } => (
                "route = $1 AND grp = $2 AND ready <= $3",
                "ORDER BY ready LIMIT $4 + 0",
                &[route.into(), group.into(), by.into(), limit.into()],
            ),
            Find::ToTrim { by, limit } => {
                ("trim_at <= $1", "ORDER BY trim_at LIMIT $2 + 0", &[by.into(), limit.into()])
            }
            Find::Page { from, after, before, pattern, flags, limit } => (
                "name >= $1 AND name <> $2 AND name < $3 AND ($4 = '%%' OR lower(name) LIKE $4 ESCAPE '!') \
                 AND ($5 IS NULL OR flags & $5 <> 0) AND flags & $6 = 0",
                "ORDER BY name LIMIT $7",
                &[
                    from.into(),
                    after.into(),
                    before.into(),
                    pattern.into(),
                    Param::Int(flags),
                    REMOVED.into(),
                    limit.into(),
                ],
            ),
            Find::Flagged { flags, limit } => {
                ("flags & $1 <> 0", "LIMIT $2", &[flags.into(), limit.into()])
            }
            Find::OnRoute(route) => ("route = $1", "", &[route.into()]),
            Find::Idle => ("due IS NULL AND flags & $1 = 0", "", &[(PAUSED | REMOVED).into()]),
            Find::Outdated { now, rules } => {
                ("touched > $1 OR rules < $2", "", &[now.into(), i64::from(rules).into()])
            }
        };
        let readable = except(if order.contains("LIMIT") { unreadable } else { &[] });
        let sql =
            ["SELECT", columns, "FROM cron_schedule WHERE", clause, &readable, order].join(" ");
        txn.select(Query::new(&sql, params).locking(lock), each)
    }
}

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
/// It has a run that is running, one that has waited past a later tick, trouble on record, a
/// calendar near its end, or other schedules that it follows.
pub const WATCHED: i64 = 2;
pub const REMOVED: i64 = 16;

/// Narrows a search to the schedules that may be in trouble. The rules say which of them are.
#[derive(Debug, Clone, Copy)]
pub struct Suspects<'a> {
    pub now: Time,
    pub overdue_by: Time,
    pub served: &'a [Route],
    pub dropped: &'a [Route],
}

impl Suspects<'_> {
    /// Its times are the parameters `$first` and the next.
    fn sql(&self, first: usize) -> String {
        let list = |routes: &[Route]| {
            Vec::from_iter([Route::NONE].iter().chain(routes).map(|it| it.0.to_string())).join(",")
        };
        let (served, dropped, by) = (list(self.served), list(self.dropped), first + 1);
        format!(
            "AND (flags & {WATCHED} <> 0 OR check_at <= ${first} OR due <= ${by} \
             OR (ready <= ${by} AND (grp = '' OR route NOT IN ({served})))) \
             AND flags & {PAUSED} = 0 AND route NOT IN ({dropped})"
        )
    }
}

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
    /// With finished runs that have expired, a tick that is late, a reminder that is due, or a pause
    /// that is over.
    ToCheck {
        by: Time,
        limit: usize,
    },
    /// By name. `pattern` is a lower-case `LIKE` pattern.
    Page {
        from: &'a str,
        after: &'a str,
        before: &'a str,
        pattern: &'a str,
        is_added: Option<bool>,
        suspects: Option<Suspects<'a>>,
        limit: usize,
    },
    Suspects(Suspects<'a>),
    OnRoute(Route),
    /// With all of these flags.
    Flagged(i64),
    /// By a `LIKE` pattern for the definition.
    Defined(&'a str),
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
        let clause;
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
            Find::ToCheck { by, limit } => {
                ("check_at <= $1", "ORDER BY check_at LIMIT $2 + 0", &[by.into(), limit.into()])
            }
            Find::Page { from, after, before, pattern, is_added, suspects, limit } => {
                let only = suspects.map_or("AND $8 = $9 + 0".into(), |it| it.sql(8));
                let (now, by) =
                    suspects.map_or_else(Default::default, |it| (it.now, it.overdue_by));
                clause = [
                    "name >= $1 AND name <> $2 AND name < $3 AND ($4 = '%%' OR lower(name) LIKE $4 \
                     ESCAPE '!') AND ($5 IS NULL OR route & 1 = $5) AND flags & $6 = 0",
                    &only,
                ]
                .join(" ");
                (
                    &clause,
                    "ORDER BY name LIMIT $7",
                    &[
                        from.into(),
                        after.into(),
                        before.into(),
                        pattern.into(),
                        Param::Int(is_added.map(i64::from)),
                        REMOVED.into(),
                        limit.into(),
                        now.into(),
                        by.into(),
                    ],
                )
            }
            Find::Suspects(suspects) => {
                clause = ["true", &suspects.sql(1)].join(" ");
                (&clause, "", &[suspects.now.into(), suspects.overdue_by.into()])
            }
            Find::Defined(pattern) => ("definition LIKE $1", "", &[pattern.into()]),
            Find::Flagged(flags) => ("flags & $1 = $1", "ORDER BY id", &[flags.into()]),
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

//! All that an engine needs to know in order to sleep, from one query.

use super::maintenance::ENDS_AT;
use super::requests::ANY_WAITING;
use super::routes::{MUST_DECLARE, Route, STANDBY, executor_from};
use super::unreadable::{UnreadableRows, except};
use super::workers;
use crate::error::Result;
use crate::store::{Query, Txn};
use crate::time::Time;
use crate::worker::{Executor, Worker, WorkerId};

#[derive(Debug, Default)]
pub struct NextWork {
    pub store_time: Time,
    pub workers: Vec<Worker>,
    /// The routes that this worker serves, soonest due first.
    pub routes: Vec<Served>,
    /// Longest waiting first.
    pub queues: Vec<Queue>,
    /// The same for the events and messages that this worker listens for.
    pub deliveries: Vec<Queue>,
    /// When a run next expires or becomes late, a reminder is due, or a chain needs attention.
    pub check_at: Option<Time>,
    /// Whether this worker must declare schedules again, because a later declarer has left.
    pub must_declare: bool,
    pub has_requests: bool,
    /// The query, and the unreadable rows that it leaves out.
    sql: Option<(String, UnreadableRows)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Served {
    pub route: Route,
    pub executor: Executor,
    pub due: Option<Time>,
}

/// The pending runs of one route and group: either those of schedules, or one-offs.
#[derive(Debug, Clone)]
pub struct Queue {
    pub route: Route,
    pub executor: Executor,
    pub group: String,
    pub is_of_one_offs: bool,
    pub ready: Time,
    pub running_in_group: i64,
}

/// What each row of the query is, in its sixth column.
const WORKER: i64 = 0;
const ROUTE: i64 = 1;
const SCHEDULES: i64 = 2;
const ONE_OFFS: i64 = 3;
const CHECK: i64 = 4;
const INHERITANCE: i64 = 5;
const WHOLE_STORE: i64 = 6;

/// A table that finds the queues, and a query for their rows. The recursion hops from group to
/// group along the index, without reading the rows between.
fn queues(table: &str, kind: i64, routes: &str, readable: &str) -> (String, String) {
    let waiting =
        format!("FROM {table} j WHERE j.route = q.route AND ready IS NOT NULL {readable}");
    let with = format!(
        "queue{kind} (route, executor, grp) AS (
            SELECT route, executor, (SELECT grp {waiting} ORDER BY grp LIMIT 1) FROM served q {routes}
          UNION ALL
            SELECT route, executor, (SELECT grp {waiting} AND j.grp > q.grp ORDER BY grp LIMIT 1)
            FROM queue{kind} q WHERE grp IS NOT NULL)"
    );
    let select = format!(
        "SELECT route, (SELECT ready {waiting} AND j.grp = q.grp ORDER BY ready LIMIT 1), executor,
                (SELECT count(*) FROM cron_run r WHERE r.grp = q.grp AND ready IS NULL), grp, {kind}, NULL
         FROM queue{kind} q WHERE grp IS NOT NULL"
    );
    (with, select)
}

fn query(unreadable: &UnreadableRows) -> String {
    let readable = except(&unreadable.schedules());
    let (with_schedules, schedules) = queues("cron_schedule", SCHEDULES, "", &readable);
    let (with_one_offs, one_offs) =
        queues("cron_run", ONE_OFFS, "WHERE route & 1 = 1", &except(&unreadable.runs()));
    let worker = workers::COLUMNS;
    format!(
        "WITH RECURSIVE served AS (SELECT route, executor FROM cron_route WHERE worker = $1 AND left_at IS NULL AND flags & {STANDBY} = 0),
         {with_schedules}, {with_one_offs}
         SELECT {worker}, CAST({WORKER} AS bigint), cron_now() FROM cron_worker
         UNION ALL
         SELECT route, (SELECT due FROM cron_schedule j WHERE j.route = q.route AND due IS NOT NULL {readable}
                        ORDER BY due LIMIT 1), executor, NULL, NULL, {ROUTE}, NULL
         FROM served q
         UNION ALL {schedules}
         UNION ALL {one_offs}
         UNION ALL
         SELECT NULL, (SELECT check_at FROM cron_run WHERE check_at IS NOT NULL ORDER BY check_at LIMIT 1),
                (SELECT check_at FROM cron_schedule WHERE check_at IS NOT NULL {readable} ORDER BY check_at LIMIT 1),
                NULL, NULL, {CHECK}, NULL
         UNION ALL
         SELECT NULL, (SELECT min(posted_at) FROM cron_ending), (SELECT min(expires_at) FROM cron_join),
                NULL, NULL, {CHECK}, NULL
         UNION ALL
         SELECT NULL, {ANY_WAITING}, {ENDS_AT}, NULL, NULL, {WHOLE_STORE}, NULL
         UNION ALL
         SELECT NULL, NULL, NULL, NULL, NULL, {INHERITANCE}, NULL
         FROM cron_route WHERE worker = $1 AND flags & {MUST_DECLARE} <> 0"
    )
}

impl NextWork {
    pub fn worker(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.iter().find(|worker| worker.id == id)
    }

    pub fn refresh(
        &mut self,
        txn: &mut dyn Txn,
        worker: WorkerId,
        unreadable: &UnreadableRows,
    ) -> Result<()> {
        let known = self.sql.take().filter(|(_, left_out)| left_out == unreadable);
        let sql = known.unwrap_or_else(|| (query(unreadable), unreadable.clone()));
        let (mut new, mut held_until) = (NextWork::default(), None);
        txn.select(Query::new(&sql.0, &[worker.into()]), &mut |row| {
            match row.int(5)? {
                WORKER => {
                    new.workers.push(workers::read(row, &self.workers)?);
                    new.store_time = Time(row.int(6)?);
                }
                CHECK => {
                    new.check_at =
                        [new.check_at, row.time(1)?, row.time(2)?].into_iter().flatten().min()
                }
                WHOLE_STORE => {
                    (new.has_requests, held_until) = (row.maybe_int(1)?.is_some(), row.time(2)?)
                }
                INHERITANCE => new.must_declare = true,
                ROUTE => {
                    let (route, executor) = (Route(row.int(0)?), executor_from(row.int(2)?));
                    new.routes.push(Served { route, executor, due: row.time(1)? });
                }
                kind => new.queues.push(Queue {
                    route: Route(row.int(0)?),
                    executor: executor_from(row.int(2)?),
                    group: row.text(4)?.into(),
                    is_of_one_offs: kind == ONE_OFFS,
                    ready: Time(row.int(1)?),
                    running_in_group: row.int(3)?,
                }),
            }
            Ok(())
        })?;
        new.routes.retain(|served| served.executor != Executor::Listener);
        new.deliveries.extend(new.queues.extract_if(.., |it| it.executor == Executor::Listener));
        for queue in new.queues.iter_mut().filter(|queue| queue.is_of_one_offs) {
            queue.ready = queue.ready.max(held_until.unwrap_or(queue.ready));
        }
        new.routes.sort_by_key(|served| served.due.unwrap_or(Time::MAX));
        new.queues.sort_by_key(|queue| queue.ready);
        *self = NextWork { sql: Some(sql), ..new };
        Ok(())
    }
}

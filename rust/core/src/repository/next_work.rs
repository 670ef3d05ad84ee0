//! All that an engine needs to know in order to sleep, from one query.

use super::routes::{Route, executor_from};
use super::workers::parse_info;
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
}

#[derive(Debug, Clone, Copy)]
pub struct Served {
    pub route: Route,
    pub executor: Executor,
    pub due: Option<Time>,
}

/// The pending runs of one route and group.
#[derive(Debug, Clone)]
pub struct Queue {
    pub route: Route,
    pub executor: Executor,
    pub group: String,
    pub ready: Time,
    pub running_in_group: i64,
}

/// The recursion hops from group to group along the index, without reading the rows between.
const SQL: &str = "
    WITH RECURSIVE queue (route, on_loop, grp) AS (
        SELECT route, on_loop,
               (SELECT grp FROM cron_job j WHERE j.route = r.route AND ready IS NOT NULL ORDER BY grp LIMIT 1)
        FROM cron_route r WHERE worker = $1 AND left_at IS NULL
      UNION ALL
        SELECT route, on_loop,
               (SELECT grp FROM cron_job j WHERE j.route = q.route AND j.grp > q.grp AND ready IS NOT NULL
                ORDER BY grp LIMIT 1)
        FROM queue q WHERE grp IS NOT NULL
    )
    SELECT CAST(0 AS bigint), route, on_loop,
           (SELECT ready FROM cron_job j WHERE j.route = q.route AND j.grp = q.grp AND ready IS NOT NULL
            ORDER BY ready LIMIT 1),
           (SELECT CAST(sum(slots) AS bigint) FROM cron_job j WHERE j.grp = q.grp AND slots IS NOT NULL),
           grp
    FROM queue q WHERE grp IS NOT NULL
    UNION ALL
    SELECT 1, route, on_loop,
           (SELECT due FROM cron_job j WHERE j.route = r.route AND due IS NOT NULL ORDER BY due LIMIT 1), NULL, NULL
    FROM cron_route r WHERE worker = $1 AND left_at IS NULL
    UNION ALL
    SELECT 2, id, mail, lease_until, cron_now(), about FROM cron_worker";

impl NextWork {
    pub fn worker(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.iter().find(|worker| worker.id == id)
    }

    /// A worker's description never changes, so those in `self` are not parsed again.
    pub fn refresh(&mut self, txn: &mut dyn Txn, worker: WorkerId) -> Result<()> {
        let mut new = NextWork::default();
        txn.select(Query::new(SQL, &[worker.into()]), &mut |row| {
            let (id, detail, at) = (row.int(1)?, row.int(2)?, row.time(3)?);
            let (route, executor) = (Route(id), executor_from(detail));
            match (row.int(0)?, at) {
                (0, Some(ready)) => {
                    new.queues.push(Queue {
                        route,
                        executor,
                        group: row.text(5)?.into(),
                        ready,
                        running_in_group: row.int(4)?,
                    });
                }
                (1, due) => new.routes.push(Served { route, executor, due }),
                (2, Some(lease_until)) => {
                    let info = match self.workers.iter().find(|known| known.id == id) {
                        Some(known) => known.info.clone(),
                        None => parse_info(row.text(5)?)?.into(),
                    };
                    new.workers.push(Worker { id, lease_until, cancellations: detail, info });
                    new.store_time = Time(row.int(4)?);
                }
                _ => {}
            }
            Ok(())
        })?;
        new.routes.sort_by_key(|served| served.due.unwrap_or(Time::MAX));
        new.queues.sort_by_key(|queue| queue.ready);
        *self = new;
        Ok(())
    }
}

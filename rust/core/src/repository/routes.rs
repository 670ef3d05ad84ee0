//! Which workers can run which schedules.
//!
//! Every schedule is on one *route*, and a worker serves a few routes. An added schedule's route is
//! its handler. A declared one's is the set of workers that declare it. So a worker finds its due
//! work with one index probe a route, however many schedules are dormant or belong to others.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use foldhash::HashMap;
use siphasher::sip::SipHasher13;

use crate::error::Result;
use crate::store::{Param, Query, Txn, Verb, Write};
use crate::time::Time;
use crate::worker::{Executor, WorkerId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route(pub i64);

pub(super) fn executor_from(on_loop: i64) -> Executor {
    if on_loop == 0 { Executor::Thread } else { Executor::Loop }
}

impl Route {
    pub const NONE: Route = Route(0);

    pub fn of_handler(name: &str) -> Route {
        Route(SipHasher13::new().hash(name.as_bytes()) as i64 | 1)
    }

    fn of_workers(members: impl IntoIterator<Item = (WorkerId, Option<Executor>)>) -> Route {
        let mut hasher = SipHasher13::new();
        for (worker, executor) in members {
            hasher.write(&worker.to_le_bytes());
            hasher.write(&[executor.map_or(2, |executor| executor as u8)]);
        }
        Route(hasher.finish() as i64 & !1)
    }

    fn is_of_handler(self) -> bool {
        self.0 & 1 == 1
    }
}

impl From<Route> for Param<'_> {
    fn from(route: Route) -> Self {
        route.0.into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Service {
    executor: Executor,
    left_at: Option<Time>,
}

pub(super) static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_route",
    keys: &["worker", "route"],
    columns: &["on_loop", "left_at"],
};
static DELETE: Write = Write { verb: Verb::Delete, columns: &[], ..PUT };

type Services = BTreeMap<(Route, WorkerId), Service>;

pub struct Routes {
    services: Services,
    stored: Services,
    /// For each route that schedules have left, and the executor that they now have, their new route.
    moves: HashMap<(Route, Option<Executor>), Route>,
}

impl Routes {
    pub fn read(txn: &mut dyn Txn) -> Result<Routes> {
        let services = txn.collect(
            Query::new("SELECT route, worker, on_loop, left_at FROM cron_route", &[]),
            |row| {
                let service =
                    Service { executor: executor_from(row.int(2)?), left_at: row.time(3)? };
                Ok(((Route(row.int(0)?), row.int(1)?), service))
            },
        )?;
        let services = Services::from_iter(services);
        Ok(Routes { stored: services.clone(), services, moves: HashMap::default() })
    }

    /// Reads it in order to change it.
    pub fn lock(txn: &mut dyn Txn) -> Result<Routes> {
        txn.lock("registry", true)?;
        txn.announce();
        Routes::read(txn)
    }

    fn on(&self, route: Route) -> impl Iterator<Item = (WorkerId, Service)> {
        let services = self.services.range((route, WorkerId::MIN)..=(route, WorkerId::MAX));
        services.map(|((_, worker), service)| (*worker, *service))
    }

    /// The workers that serve `route`. Their leases may have run out.
    pub fn servers(&self, route: Route) -> impl Iterator<Item = WorkerId> {
        self.on(route).filter(|(_, service)| service.left_at.is_none()).map(|(id, _)| id)
    }

    pub fn all(&self) -> BTreeSet<Route> {
        self.services.keys().map(|(route, _)| *route).collect()
    }

    /// For a route of declared schedules, when the last worker to have left it did so.
    pub fn last_left(&self, route: Route) -> Option<Time> {
        let left = self.on(route).filter_map(|(_, service)| service.left_at).max();
        (!route.is_of_handler()).then(|| left.unwrap_or(Time::MIN))
    }

    pub fn serve_handler(&mut self, worker: WorkerId, handler: &str, executor: Executor) {
        self.services
            .insert((Route::of_handler(handler), worker), Service { executor, left_at: None });
    }

    /// The route for a schedule on `old` that `worker` now declares, or with `None`, no longer does.
    pub fn reroute(
        &mut self,
        old: Route,
        worker: WorkerId,
        executor: Option<Executor>,
        now: Time,
    ) -> Route {
        if let Some(new) = self.moves.get(&(old, executor)) {
            return *new;
        }
        let serving = self.on(old).filter(|(_, service)| service.left_at.is_none());
        let mut members: BTreeMap<_, _> =
            serving.map(|(id, service)| (id, Some(service.executor))).collect();
        members.insert(worker, executor);
        let new = Route::of_workers(members.clone());
        for (id, executor) in members {
            let service = Service {
                executor: executor.unwrap_or(Executor::Thread),
                left_at: executor.is_none().then_some(now),
            };
            self.services.insert((new, id), service);
        }
        self.moves.insert((old, executor), new);
        new
    }

    /// Notes that schedules were deleted from `route`, so that it goes too if it is now empty.
    pub fn vacate(&mut self, route: Route) {
        self.moves.insert((route, None), Route::NONE);
    }

    /// Ends all that `worker` serves. The time is kept for declared schedules, for `prune`.
    pub fn withdraw(&mut self, worker: WorkerId, at: Time) {
        self.services.retain(|(route, id), service| {
            if *id == worker {
                service.left_at.get_or_insert(at);
            }
            *id != worker || !route.is_of_handler()
        });
    }

    /// Call it after the schedules are saved, since it drops the routes that they have emptied.
    pub fn save(mut self, txn: &mut dyn Txn) -> Result<()> {
        for (old, _) in
            std::mem::take(&mut self.moves).into_keys().filter(|(old, _)| !old.is_of_handler())
        {
            if txn
                .number("SELECT id FROM cron_schedule WHERE route = $1 LIMIT 1", &[old.into()])?
                .is_none()
            {
                self.services.retain(|(route, _), _| *route != old);
            }
        }
        let gone = self.stored.keys().filter(|key| !self.services.contains_key(key));
        txn.write(
            &DELETE,
            &Vec::from_iter(gone.flat_map(|(route, worker)| [(*worker).into(), (*route).into()])),
        )?;
        let changed =
            self.services.iter().filter(|(key, service)| self.stored.get(key) != Some(service));
        let values = changed.flat_map(|((route, worker), service)| {
            [
                (*worker).into(),
                (*route).into(),
                (service.executor as i64).into(),
                service.left_at.into(),
            ]
        });
        txn.write(&PUT, &Vec::from_iter(values))
    }
}

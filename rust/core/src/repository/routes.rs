//! Which workers can run which schedules.
//!
//! Every schedule is on one *route*, and a worker serves a few routes. An added schedule's route is
//! its handler. A declared one's is the set of workers that declare it. So a worker finds its due
//! work with one index probe a route, however many schedules are dormant or belong to others.
//!
//! The workers of a route are in the order in which they declared its schedules, and the store has
//! the definitions of the last. When that one leaves, the one before it must declare them again.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use foldhash::HashMap;
use siphasher::sip::SipHasher13;

use crate::definition::Definition;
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

    pub fn of_added(definition: &Definition) -> Route {
        Route::of_handler(definition.options.handler.as_deref().unwrap_or_default())
    }

    fn of_workers(members: &[(WorkerId, Service)]) -> Route {
        let mut hasher = SipHasher13::new();
        for (worker, Service { executor, left_at, stands_by, .. }) in members {
            hasher.write(&worker.to_le_bytes());
            hasher.write(&[*executor as u8, left_at.is_some().into(), (*stands_by).into()]);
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

/// One worker's place on one route.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Service {
    executor: Executor,
    left_at: Option<Time>,
    position: i64,
    /// It knows the schedules under other names, or as added ones, and so cannot run them.
    stands_by: bool,
    must_declare: bool,
}

impl Service {
    fn new(executor: Executor) -> Service {
        Service { executor, left_at: None, position: 0, stands_by: false, must_declare: false }
    }
}

/// What a worker does to a declared schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Move {
    /// It has stored its own definition. If that `replaces` the name or the kind, the other workers
    /// can no longer run it.
    Declare {
        executor: Executor,
        replaces: bool,
    },
    /// It is back after an eviction, and leaves the definition to those that stayed.
    Rejoin {
        executor: Executor,
        stands_by: bool,
    },
    Retract,
}

pub(super) static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_route",
    keys: &["worker", "route"],
    columns: &["on_loop", "left_at", "position", "stands_by", "must_declare"],
};
static DELETE: Write = Write { verb: Verb::Delete, columns: &[], ..PUT };

type Services = BTreeMap<(Route, WorkerId), Service>;

pub struct Routes {
    services: Services,
    stored: Services,
    /// For each route that schedules have left, and why, their new route.
    moves: HashMap<(Route, Move), Route>,
}

impl Routes {
    pub fn read(txn: &mut dyn Txn) -> Result<Routes> {
        let sql = "SELECT route, worker, on_loop, left_at, position, stands_by, must_declare \
                   FROM cron_route";
        let services = txn.collect(Query::new(sql, &[]), |row| {
            let service = Service {
                executor: executor_from(row.int(2)?),
                left_at: row.time(3)?,
                position: row.int(4)?,
                stands_by: row.int(5)? != 0,
                must_declare: row.int(6)? != 0,
            };
            Ok(((Route(row.int(0)?), row.int(1)?), service))
        })?;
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

    /// The workers that have not left `route`, in order.
    fn members(&self, route: Route) -> Vec<(WorkerId, Service)> {
        let mut members = Vec::from_iter(self.on(route).filter(|(_, it)| it.left_at.is_none()));
        members.sort_by_key(|(_, service)| service.position);
        members
    }

    /// The workers that serve `route`, or are about to. Their leases may have run out.
    pub fn servers(&self, route: Route) -> impl Iterator<Item = WorkerId> {
        let serves = |it: &Service| it.left_at.is_none() && (!it.stands_by || it.must_declare);
        self.on(route).filter(move |(_, service)| serves(service)).map(|(id, _)| id)
    }

    /// Whether `worker` declares the schedules of `route` under their present names.
    pub fn is_declared_by(&self, route: Route, worker: WorkerId) -> bool {
        let service = self.services.get(&(route, worker)).filter(|_| !route.is_of_handler());
        service.is_some_and(|it| it.left_at.is_none() && !it.stands_by)
    }

    /// The routes whose schedules `worker` must declare again. It is then taken to have done so.
    pub fn take_inherited(&mut self, worker: WorkerId) -> Vec<Route> {
        let own = self.services.iter_mut().filter(|((_, id), _)| *id == worker);
        let inherited = own.filter_map(|((route, _), service)| {
            std::mem::take(&mut service.must_declare).then_some(*route)
        });
        let mut routes = Vec::from_iter(inherited);
        routes.retain(|route| self.is_last(*route, worker));
        routes
    }

    fn is_last(&self, route: Route, worker: WorkerId) -> bool {
        self.members(route).last().is_some_and(|(last, _)| *last == worker)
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
        self.services.insert((Route::of_handler(handler), worker), Service::new(executor));
    }

    /// The route for a schedule on `old` after `worker` has made this move.
    pub fn reroute(&mut self, old: Route, worker: WorkerId, how: Move, now: Time) -> Route {
        if let Some(new) = self.moves.get(&(old, how)) {
            return *new;
        }
        let was_last = self.is_last(old, worker);
        let mut members = self.members(old);
        let own = members.iter().position(|(id, _)| *id == worker).map(|at| members.remove(at).1);
        match how {
            // Staying spares rewriting the rows whose definitions are the same.
            Move::Declare { executor, replaces: false }
                if was_last && own.is_some_and(|it| it.executor == executor && !it.stands_by) =>
            {
                self.moves.insert((old, how), old);
                return old;
            }
            Move::Declare { executor, replaces } => {
                for (_, other) in &mut members {
                    (other.stands_by, other.must_declare) = (other.stands_by || replaces, false);
                }
                members.push((worker, Service::new(executor)));
            }
            Move::Rejoin { executor, stands_by } => {
                let must_declare = members.is_empty();
                members.insert(
                    0,
                    (worker, Service { stands_by, must_declare, ..Service::new(executor) }),
                );
            }
            Move::Retract => {
                members.last_mut().into_iter().for_each(|(_, heir)| heir.must_declare |= was_last);
                members.push((
                    worker,
                    Service { left_at: Some(now), ..Service::new(Executor::Thread) },
                ));
            }
        }
        let new = Route::of_workers(&members);
        for ((id, mut service), position) in members.into_iter().zip(0..) {
            service.must_declare |= self.services.get(&(new, id)).is_some_and(|it| it.must_declare);
            self.services.insert((new, id), Service { position, ..service });
        }
        self.moves.insert((old, how), new);
        new
    }

    /// Notes that schedules have left `route`, so that it goes too if it is now empty.
    pub fn vacate(&mut self, route: Route) {
        self.moves.insert((route, Move::Retract), Route::NONE);
    }

    /// Ends all that `worker` serves. The time is kept for declared schedules, for `prune`.
    pub fn withdraw(&mut self, worker: WorkerId, at: Time) {
        self.services.retain(|(route, id), _| *id != worker || !route.is_of_handler());
        let own = self.services.keys().filter(|(_, id)| *id == worker);
        for route in Vec::from_iter(own.map(|(route, _)| *route)) {
            if let [.., (heir, _), (last, _)] = self.members(route)[..]
                && last == worker
            {
                self.services.entry((route, heir)).and_modify(|it| it.must_declare = true);
            }
            self.services.entry((route, worker)).and_modify(|service| {
                (service.left_at, service.must_declare) = (service.left_at.or(Some(at)), false);
            });
        }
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
                service.position.into(),
                i64::from(service.stands_by).into(),
                i64::from(service.must_declare).into(),
            ]
        });
        txn.write(&PUT, &Vec::from_iter(values))
    }
}

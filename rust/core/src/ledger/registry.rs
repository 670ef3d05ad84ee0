//! Which processes exist, and which schedules each can run.
//!
//! Every schedule is on one *route*, and a worker serves a few routes. An added schedule's route is
//! its handler. A declared one's is the set of workers that declare it. So a worker finds its due
//! work with one index probe a route, however many schedules are dormant or belong to others.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::error::{Error, Result};
use crate::job::WorkerId;
use crate::os::Process;
use crate::policy::lease::Lease;
use crate::store::{Lock, Param, Query, Txn, Verb, Write};
use crate::time::{Span, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route(pub i64);

/// Where a worker calls a handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Thread,
    Loop,
}

impl Kind {
    pub(super) fn from_column(on_loop: i64) -> Kind {
        if on_loop == 0 { Kind::Thread } else { Kind::Loop }
    }
}

impl Route {
    pub const NONE: Route = Route(0);

    pub fn of_handler(name: &str) -> Route {
        Route(SipHasher13::new().hash(name.as_bytes()) as i64 | 1)
    }

    fn of_workers(members: impl IntoIterator<Item = (WorkerId, Option<Kind>)>) -> Route {
        let mut hasher = SipHasher13::new();
        for (worker, kind) in members {
            hasher.write(&worker.to_le_bytes());
            hasher.write(&[kind.map_or(2, |kind| kind as u8)]);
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

#[derive(Debug, Clone)]
pub struct Worker {
    pub id: WorkerId,
    /// By the store's clock.
    pub lease_until: Time,
    /// Changes when one of its runs has been cancelled.
    pub mail: i64,
    pub about: Arc<About>,
}

impl Worker {
    pub fn lease(&self, observer: &Process) -> Lease {
        Lease {
            until: self.lease_until,
            length: self.about.lease,
            holder: observer.liveness_of(&self.about.process),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub process: Process,
    pub started_at: Time,
    pub lease: Span,
    pub threads: u32,
    pub timer: bool,
    pub limits: BTreeMap<String, u32>,
    pub version: String,
}

impl About {
    pub(super) fn parse(json: &str) -> Result<About> {
        serde_json::from_str(json).map_err(|error| {
            Error::Unusable(format!(
                "the store is damaged: a process's row cannot be read: {error}"
            ))
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Service {
    kind: Kind,
    left_at: Option<Time>,
}

static PUT_WORKER: Write = Write {
    verb: Verb::Upsert,
    table: "cron_worker",
    keys: &["id"],
    columns: &["lease_until", "mail", "about"],
};
static DELETE_WORKER: Write = Write { verb: Verb::Delete, columns: &[], ..PUT_WORKER };
static PUT_SERVICE: Write = Write {
    verb: Verb::Upsert,
    table: "cron_route",
    keys: &["worker", "route"],
    columns: &["on_loop", "left_at"],
};
static DELETE_SERVICE: Write = Write { verb: Verb::Delete, columns: &[], ..PUT_SERVICE };

type Services = BTreeMap<(Route, WorkerId), Service>;

pub struct Registry {
    pub workers: Vec<Worker>,
    services: Services,
    stored: Services,
    /// Routes that jobs have left, and where a worker's change sends them.
    moves: HashMap<(Route, Option<Kind>), Route>,
}

impl Registry {
    pub fn read(txn: &mut dyn Txn) -> Result<Registry> {
        let workers = txn.collect(
            Query::new("SELECT id, lease_until, mail, about FROM cron_worker", &[]),
            |row| {
                let about = About::parse(row.text(3)?)?.into();
                Ok(Worker {
                    id: row.int(0)?,
                    lease_until: Time(row.int(1)?),
                    mail: row.int(2)?,
                    about,
                })
            },
        )?;
        let services = txn.collect(
            Query::new("SELECT route, worker, on_loop, left_at FROM cron_route", &[]),
            |row| {
                let service =
                    Service { kind: Kind::from_column(row.int(2)?), left_at: row.time(3)? };
                Ok(((Route(row.int(0)?), row.int(1)?), service))
            },
        )?;
        let services = Services::from_iter(services);
        Ok(Registry { workers, stored: services.clone(), services, moves: HashMap::default() })
    }

    /// Reads it in order to change it.
    pub fn lock(txn: &mut dyn Txn) -> Result<Registry> {
        txn.lock("registry", true)?;
        txn.announce();
        Registry::read(txn)
    }

    pub fn worker(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.iter().find(|worker| worker.id == id)
    }

    fn on(&self, route: Route) -> impl Iterator<Item = (WorkerId, Service)> {
        let services = self.services.range((route, WorkerId::MIN)..=(route, WorkerId::MAX));
        services.map(|((_, worker), service)| (*worker, *service))
    }

    /// The registered workers that serve `route`. Their leases may have run out.
    pub fn servers(&self, route: Route) -> impl Iterator<Item = &Worker> {
        self.on(route)
            .filter(|(_, service)| service.left_at.is_none())
            .filter_map(|(id, _)| self.worker(id))
    }

    pub fn routes(&self) -> BTreeSet<Route> {
        self.services.keys().map(|(route, _)| *route).collect()
    }

    /// For a route of declared schedules, when the last worker to have left it did so.
    pub fn last_left(&self, route: Route) -> Option<Time> {
        let left = self.on(route).filter_map(|(_, service)| service.left_at).max();
        (!route.is_of_handler()).then(|| left.unwrap_or(Time::MIN))
    }

    pub fn serve_handler(&mut self, worker: WorkerId, handler: &str, kind: Kind) {
        self.services.insert((Route::of_handler(handler), worker), Service { kind, left_at: None });
    }

    /// The route for a schedule on `old` that `worker` now declares, or with `None`, no longer does.
    pub fn reroute(
        &mut self,
        old: Route,
        worker: WorkerId,
        kind: Option<Kind>,
        now: Time,
    ) -> Route {
        if let Some(new) = self.moves.get(&(old, kind)) {
            return *new;
        }
        let serving = self.on(old).filter(|(_, service)| service.left_at.is_none());
        let mut members: BTreeMap<_, _> =
            serving.map(|(id, service)| (id, Some(service.kind))).collect();
        members.insert(worker, kind);
        let new = Route::of_workers(members.clone());
        for (id, kind) in members {
            let service = Service {
                kind: kind.unwrap_or(Kind::Thread),
                left_at: kind.is_none().then_some(now),
            };
            self.services.insert((new, id), service);
        }
        self.moves.insert((old, kind), new);
        new
    }

    /// Notes that jobs were deleted from `route`, so that it goes too if it is now empty.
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

    /// Takes over another store's record of who left what, and when.
    pub fn adopt(&mut self, other: &Registry) {
        self.services.extend(&other.services);
    }

    /// Call it after the jobs are saved, since it drops the routes that they have emptied.
    pub fn save(mut self, txn: &mut dyn Txn) -> Result<()> {
        for (old, _) in
            std::mem::take(&mut self.moves).into_keys().filter(|(old, _)| !old.is_of_handler())
        {
            if txn
                .number("SELECT id FROM cron_job WHERE route = $1 LIMIT 1", &[old.into()])?
                .is_none()
            {
                self.services.retain(|(route, _), _| *route != old);
            }
        }
        let gone = self.stored.keys().filter(|key| !self.services.contains_key(key));
        txn.write(
            &DELETE_SERVICE,
            &Vec::from_iter(gone.flat_map(|(route, worker)| [(*worker).into(), (*route).into()])),
        )?;
        let changed =
            self.services.iter().filter(|(key, service)| self.stored.get(key) != Some(service));
        let values = changed.flat_map(|((route, worker), service)| {
            [
                (*worker).into(),
                (*route).into(),
                (service.kind as i64).into(),
                service.left_at.into(),
            ]
        });
        txn.write(&PUT_SERVICE, &Vec::from_iter(values))
    }
}

/// Reads the clock that leases follow.
pub fn store_time(txn: &mut dyn Txn) -> Result<Time> {
    Ok(Time(txn.number("SELECT cron_now()", &[])?.unwrap_or_default()))
}

pub fn enrol(txn: &mut dyn Txn, id: WorkerId, about: &About) -> Result<()> {
    let lease_until = store_time(txn)? + about.lease;
    let about = serde_json::to_string(about).expect("it is plain data");
    txn.write(&PUT_WORKER, &[id.into(), lease_until.into(), 0_i64.into(), about.as_str().into()])
}

pub fn strike_off(txn: &mut dyn Txn, id: WorkerId) -> Result<()> {
    txn.write(&DELETE_WORKER, &[id.into()])
}

/// Extends a lease. False if the worker has been struck off.
pub fn renew(txn: &mut dyn Txn, id: WorkerId, lease: Span) -> Result<bool> {
    let sql = "UPDATE cron_worker SET lease_until = cron_now() + $2 WHERE id = $1 RETURNING id";
    Ok(txn.number(sql, &[id.into(), lease.0.into()])?.is_some())
}

/// Locks a worker's row and returns the end of its lease, unless it has been struck off.
pub fn hold(txn: &mut dyn Txn, id: WorkerId, lock: Lock) -> Result<Option<Time>> {
    let params = [id.into()];
    let query = Query::new("SELECT lease_until FROM cron_worker WHERE id = $1", &params);
    Ok(txn.collect(query.locking(lock), |row| row.time(0))?.pop().flatten())
}

/// Has a worker check its runs for cancellations.
pub fn post_mail(txn: &mut dyn Txn, id: WorkerId) -> Result<()> {
    txn.announce();
    txn.number("UPDATE cron_worker SET mail = mail + 1 WHERE id = $1 RETURNING id", &[id.into()])
        .map(drop)
}

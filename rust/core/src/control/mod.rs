//! Looking at a store and steering it, from any process. Nothing here runs a handler.

mod added;
mod connection;
mod health;
mod history;
mod pausing;
mod plan;
mod prune;
pub(crate) mod requests;
mod runs;
mod status;
mod survey;
mod transfer;

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

pub use self::connection::{Connection, retry_while_busy};
pub use self::pausing::Until;
pub use self::prune::Pruning;
pub use self::requests::Prepared;
pub use self::status::{Page, Status, Summary};
pub use self::survey::Problem;
use crate::error::Result;
use crate::lock;
use crate::os::Process;
use crate::policy::lease::Lease;
use crate::policy::trouble::Staffing;
use crate::repository::Batch;
use crate::repository::find::Find;
use crate::repository::routes::{Route, Routes};
use crate::repository::runs::StoredRun;
use crate::repository::session::Session;
use crate::repository::workers;
use crate::repository::workers::Observer;
use crate::run::Record;
use crate::store::{Access, Lock};
use crate::time::Time;
use crate::worker::{Worker, WorkerId};

pub struct Control {
    session: Mutex<Session>,
    observer: Observer,
}

impl Control {
    pub fn new(session: Session, process: Process) -> Control {
        let observer = Observer { process, locks: session.store.worker_locks() };
        Control { session: Mutex::new(session), observer }
    }

    /// Each call reads rows afresh, and has nobody to log to.
    fn session(&self) -> MutexGuard<'_, Session> {
        let mut session = lock(&self.session);
        (session.unreadable, session.logs, session.pings) = Default::default();
        session
    }

    fn read<T>(&self, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        self.transact(Access::Read, work)
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        self.transact(Access::Write, work)
    }

    /// What callers have committed in their own transactions is carried out first, so that every
    /// call sees it even if no worker is running.
    fn transact<T>(
        &self,
        access: Access,
        work: impl FnOnce(&mut Batch<'_>) -> Result<T>,
    ) -> Result<T> {
        let (mut session, mut work) = (self.session(), Some(work));
        let mut attempt = |session: &mut Session, may_defer: bool| {
            session.aligned(access, |batch| {
                work.take_if(|_| !(may_defer && batch.has_requests))
                    .map(|work| work(batch))
                    .transpose()
            })
        };
        let mut result = attempt(&mut session, true);
        if let Ok(None) = result {
            loop {
                match requests::carry_out_waiting(&mut session, true) {
                    Ok(true) => {}
                    // A role that may only read can still look.
                    Err(error) if access == Access::Write => return Err(error),
                    _ => break,
                }
            }
            result = attempt(&mut session, false);
        }
        if access == Access::Write {
            session.store.tidy(true);
        }
        Ok(result?.expect("the work is not put off twice"))
    }

    /// A write that survives power loss once it has returned.
    fn commit<T>(&self, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        self.write(|batch| {
            batch.txn.make_durable();
            let value = work(batch)?;
            batch.save().map(|_| value)
        })
    }

    /// One of many transactions of a call. It waits here for a busy store, since starting the call
    /// over would lose what it has found so far.
    fn in_turn<T>(&self, work: impl Fn(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        let Ok(result) = retry_while_busy(|| self.commit(&work), || Ok::<_, Infallible>(()));
        result
    }

    pub fn back_up(&self, to: &Path) -> Result<()> {
        self.session().store.back_up(to)
    }

    /// The processes that are running now.
    pub fn workers(&self) -> Result<Vec<Worker>> {
        self.read(|batch| {
            Ok(self.presence(batch)?.live().filter(|it| it.damage.is_none()).cloned().collect())
        })
    }

    fn presence(&self, batch: &mut Batch<'_>) -> Result<Presence> {
        let (routes, all) = (Routes::read(batch.txn)?, workers::all(batch.txn)?);
        let leases = all.into_iter().map(|worker| (self.observer.lease_of(&worker), worker));
        Ok(Presence {
            routes,
            workers: leases.collect(),
            store_time: workers::store_time(batch.txn)?,
        })
    }
}

/// Which workers there are, and what they serve.
struct Presence {
    routes: Routes,
    workers: Vec<(Lease, Worker)>,
    store_time: Time,
}

impl Presence {
    fn live(&self) -> impl Iterator<Item = &Worker> {
        let live = self.workers.iter().filter(|(lease, _)| lease.is_live(self.store_time));
        live.map(|(_, worker)| worker)
    }

    fn is_live(&self, id: WorkerId) -> bool {
        self.live().any(|worker| worker.id == id)
    }

    fn is_empty(&self) -> bool {
        self.live().next().is_none()
    }

    fn servers(&self, route: Route) -> impl Iterator<Item = &Worker> {
        self.routes.servers(route).filter_map(|id| self.live().find(|worker| worker.id == id))
    }

    fn serves(&self, route: Route) -> bool {
        self.servers(route).next().is_some()
    }

    fn staffing(&self, route: Route) -> Staffing {
        match self.serves(route) {
            true => Staffing::Served,
            false if self.routes.is_superseded(route) => Staffing::Dropped,
            false => Staffing::Unserved,
        }
    }

    /// When a route was last served, on a clock that reads `now`. It is `None` while it may be served,
    /// and for a handler's route, since added schedules wait for their handler for ever.
    fn unserved_since(&self, route: Route, now: Time) -> Option<Time> {
        let left = self.routes.last_left(route)?;
        let mut registered =
            self.workers.iter().filter(|(_, it)| self.routes.servers(route).any(|id| id == it.id));
        registered.try_fold(left, |left, (lease, _)| {
            let last_seen = lease.last_seen(self.store_time, now);
            (!lease.may_resume(self.store_time)).then_some(left.max(last_seen))
        })
    }
}

/// Gives runs their names and zones, leaving out those whose schedule cannot be read.
fn records(batch: &mut Batch<'_>, runs: Vec<StoredRun>) -> Result<Vec<Record>> {
    let mut ids = Vec::from_iter(runs.iter().filter_map(|stored| stored.owner.schedule()));
    ids.sort_unstable();
    ids.dedup();
    batch.load(Find::Ids(&ids), Lock::None)?;
    let record = |StoredRun { owner, run, one_off }| match one_off {
        Some((schedule, definition)) => {
            Some(Record { schedule, zone: definition.timing.zone, run })
        }
        None => Some(batch.entries[batch.position(owner)?].schedule.record(run)),
    };
    Ok(runs.into_iter().filter_map(record).collect())
}

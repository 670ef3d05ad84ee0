//! Looking at a store and steering it, from any process. Nothing here runs a handler.

mod connection;
mod health;
mod history;
mod prune;
mod status;
mod transfer;

use std::path::Path;
use std::sync::Mutex;

use foldhash::HashSet;

pub use self::connection::{Connection, retry_while_busy};
pub use self::health::Problem;
pub use self::status::{Page, Status, Summary};
use crate::definition::Declaration;
use crate::error::{Error, Result};
use crate::lock;
use crate::os::Process;
use crate::policy::lease::Lease;
use crate::policy::{Context, manage};
use crate::repository::find::Find;
use crate::repository::routes::{Route, Routes};
use crate::repository::session::Session;
use crate::repository::workers;
use crate::repository::{Batch, CHUNK};
use crate::run::{Record, Run, RunId};
use crate::schedule::Schedule;
use crate::store::{Access, Lock};
use crate::text::quoted;
use crate::time::Time;
use crate::worker::{Worker, WorkerId};

pub struct Control {
    session: Mutex<Session>,
    process: Process,
}

impl Control {
    pub fn new(session: Session, process: Process) -> Control {
        Control { session: Mutex::new(session), process }
    }

    fn read<T>(&self, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        lock(&self.session).aligned(Access::Read, work)
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        let mut session = lock(&self.session);
        let result = session.aligned(Access::Write, work);
        session.logs.clear();
        session.store.tidy(true);
        result
    }

    /// A write that survives power loss once it has returned.
    fn commit<T>(&self, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        self.write(|batch| {
            batch.txn.make_durable();
            let value = work(batch)?;
            batch.save(None).map(|_| value)
        })
    }

    fn edit<T>(
        &self,
        name: &str,
        change: impl FnOnce(&mut Schedule, &mut Context) -> Result<T>,
    ) -> Result<T> {
        self.commit(|batch| {
            let position = batch.named(name, Lock::Wait)?;
            change(&mut batch.entries[position].schedule, &mut batch.cx)
        })
    }

    pub fn trigger(&self, name: &str) -> Result<Record> {
        self.edit(name, |schedule, cx| {
            manage::trigger(schedule, cx).map(|run| record(schedule, run))
        })
    }

    pub fn pause(&self, name: &str) -> Result<()> {
        self.edit(name, |schedule, _| {
            manage::pause(schedule);
            Ok(())
        })
    }

    pub fn resume(&self, name: &str) -> Result<()> {
        self.edit(name, |schedule, cx| {
            manage::resume(schedule, cx);
            Ok(())
        })
    }

    pub fn backfill(&self, name: &str, start: Time, end: Time) -> Result<usize> {
        self.edit(name, |schedule, cx| manage::backfill(schedule, start, end, cx))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.edit(name, |schedule, _| {
            if !schedule.definition.is_added() {
                return Err(Error::Invalid(format!(
                    "schedule {} is declared in code; delete it there and prune, or pause it",
                    quoted(name)
                )));
            }
            manage::remove(schedule);
            Ok(())
        })
    }

    /// Returns false if the run had already finished.
    pub fn cancel(&self, id: RunId) -> Result<bool> {
        self.commit(|batch| {
            let position = schedule_of(batch, id, Lock::Wait)?;
            batch.fetch_run(position, id.seq)?;
            let schedule = &mut batch.entries[position].schedule;
            let unfinished = schedule.state.live.iter().any(|run| run.seq == id.seq);
            if let Some(worker) = manage::cancel(schedule, id.seq, &mut batch.cx) {
                workers::note_cancellation(batch.txn, worker)?;
            }
            Ok(unfinished)
        })
    }

    /// Adds or replaces schedules, all or nothing.
    pub fn add(&self, declarations: &[Declaration]) -> Result<()> {
        let mut names = HashSet::default();
        if let Some(again) =
            declarations.iter().find(|declaration| !names.insert(&*declaration.name))
        {
            return Err(Error::Invalid(format!(
                "schedule {} is given twice; keep one",
                quoted(&again.name)
            )));
        }
        drop(names);
        self.commit(|batch| {
            for chunk in declarations.chunks(CHUNK) {
                for position in batch.define(&Vec::from_iter(chunk), true)?.into_iter().flatten() {
                    let entry = &mut batch.entries[position];
                    entry.route = Route::of_handler(
                        entry.schedule.definition.options.handler.as_deref().unwrap_or_default(),
                    );
                }
                batch.save(None)?;
            }
            Ok(())
        })
    }

    pub fn back_up(&self, to: &Path) -> Result<()> {
        lock(&self.session).store.back_up(to)
    }

    /// The processes that are running now.
    pub fn workers(&self) -> Result<Vec<Worker>> {
        self.read(|batch| Ok(self.presence(batch)?.live().cloned().collect()))
    }

    fn presence(&self, batch: &mut Batch<'_>) -> Result<Presence> {
        let (routes, all) = (Routes::read(batch.txn)?, workers::all(batch.txn)?);
        let leases = all.into_iter().map(|worker| (Lease::of(&worker, &self.process), worker));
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

    /// When a route was last served, on a clock that reads `now`. It is `None` while it is served,
    /// and for a handler's route, since added schedules wait for their handler for ever.
    fn unserved_since(&self, route: Route, now: Time) -> Option<Time> {
        let left = self.routes.last_left(route).filter(|_| !self.serves(route))?;
        let dead =
            self.workers.iter().filter(|(_, it)| self.routes.servers(route).any(|id| id == it.id));
        Some(dead.map(|(lease, _)| lease.last_seen(self.store_time, now)).fold(left, Time::max))
    }
}

fn record(schedule: &Schedule, run: Run) -> Record {
    Record {
        schedule: schedule.name.clone().unwrap_or_else(|| schedule.name().into()),
        zone: schedule.definition.timing.zone,
        run,
    }
}

fn schedule_of(batch: &mut Batch<'_>, id: RunId, lock: Lock) -> Result<usize> {
    let found = batch.load(Find::Ids(&[id.schedule]), lock)?.pop();
    found
        .filter(|position| (1..=batch.entries[*position].schedule.state.last_seq).contains(&id.seq))
        .ok_or_else(|| {
            Error::UnknownRun(format!("there is no run {id}, or its schedule has been removed"))
        })
}

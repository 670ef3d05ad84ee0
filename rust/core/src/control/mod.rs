//! Looking at a store and steering it, from any process. Nothing here runs a handler.

mod health;
mod history;
mod prune;
mod status;
mod transfer;

use std::path::Path;
use std::sync::Mutex;

use foldhash::HashSet;

pub use self::health::Problem;
pub use self::status::{Page, Status, Summary};
use crate::definition::Declaration;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::ledger::find::Find;
use crate::ledger::registry::{self, Registry, Route, Worker};
use crate::ledger::session::Session;
use crate::ledger::{CHUNK, Ledger};
use crate::lock;
use crate::os::Process;
use crate::policy::{Context, manage};
use crate::run::{Record, Run, RunId};
use crate::store::{Access, Lock};
use crate::text::quoted;
use crate::time::Time;

pub struct Control {
    session: Mutex<Session>,
    process: Process,
}

impl Control {
    pub fn new(session: Session, process: Process) -> Control {
        Control { session: Mutex::new(session), process }
    }

    fn read<T>(&self, work: impl FnOnce(&mut Ledger<'_>) -> Result<T>) -> Result<T> {
        lock(&self.session).aligned(Access::Read, work)
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&mut Ledger<'_>) -> Result<T>) -> Result<T> {
        let mut session = lock(&self.session);
        let result = session.aligned(Access::Write, work);
        session.logs.clear();
        session.store.tidy(true);
        result
    }

    /// A write that survives power loss once it has returned.
    fn commit<T>(&self, work: impl FnOnce(&mut Ledger<'_>) -> Result<T>) -> Result<T> {
        self.write(|ledger| {
            ledger.txn.make_durable();
            let value = work(ledger)?;
            ledger.save(None).map(|_| value)
        })
    }

    fn edit<T>(
        &self,
        name: &str,
        change: impl FnOnce(&mut Job, &mut Context) -> Result<T>,
    ) -> Result<T> {
        self.commit(|ledger| {
            let position = ledger.named(name, Lock::Wait)?;
            change(&mut ledger.entries[position].job, &mut ledger.cx)
        })
    }

    pub fn trigger(&self, name: &str) -> Result<Record> {
        self.edit(name, |job, cx| manage::trigger(job, cx).map(|run| record(job, run)))
    }

    pub fn pause(&self, name: &str) -> Result<()> {
        self.edit(name, |job, _| {
            manage::pause(job);
            Ok(())
        })
    }

    pub fn resume(&self, name: &str) -> Result<()> {
        self.edit(name, |job, cx| {
            manage::resume(job, cx);
            Ok(())
        })
    }

    pub fn backfill(&self, name: &str, start: Time, end: Time) -> Result<usize> {
        self.edit(name, |job, cx| manage::backfill(job, start, end, cx))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.edit(name, |job, _| {
            if !job.definition.is_added() {
                return Err(Error::Invalid(format!(
                    "schedule {} is declared in code; delete it there and prune, or pause it",
                    quoted(name)
                )));
            }
            manage::remove(job);
            Ok(())
        })
    }

    /// Returns false if the run had already finished.
    pub fn cancel(&self, id: RunId) -> Result<bool> {
        self.commit(|ledger| {
            let position = job_of(ledger, id, Lock::Wait)?;
            ledger.fetch_run(position, id.seq)?;
            let job = &mut ledger.entries[position].job;
            let unfinished = job.state.live.iter().any(|run| run.seq == id.seq);
            if let Some(worker) = manage::cancel(job, id.seq, &mut ledger.cx) {
                registry::post_mail(ledger.txn, worker)?;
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
        self.commit(|ledger| {
            for chunk in declarations.chunks(CHUNK) {
                for position in ledger.define(&Vec::from_iter(chunk), true)?.into_iter().flatten() {
                    let entry = &mut ledger.entries[position];
                    entry.route = Route::of_handler(
                        entry.job.definition.options.handler.as_deref().unwrap_or_default(),
                    );
                }
                ledger.save(None)?;
            }
            Ok(())
        })
    }

    pub fn back_up(&self, to: &Path) -> Result<()> {
        lock(&self.session).store.back_up(to)
    }

    /// The processes that are running now.
    pub fn workers(&self) -> Result<Vec<Worker>> {
        self.read(|ledger| Ok(self.presence(ledger)?.live))
    }

    fn presence(&self, ledger: &mut Ledger<'_>) -> Result<Presence> {
        let (registry, store_time) =
            (Registry::read(ledger.txn)?, registry::store_time(ledger.txn)?);
        let live = registry
            .workers
            .iter()
            .filter(|worker| worker.lease(&self.process).is_live(store_time));
        Ok(Presence { live: live.cloned().collect(), registry, store_time })
    }
}

/// Who is there to run things.
struct Presence {
    registry: Registry,
    live: Vec<Worker>,
    store_time: Time,
}

impl Presence {
    fn servers(&self, route: Route) -> impl Iterator<Item = &Worker> {
        self.registry
            .servers(route)
            .filter(|server| self.live.iter().any(|live| live.id == server.id))
    }

    fn serves(&self, route: Route) -> bool {
        self.servers(route).next().is_some()
    }
}

fn record(job: &Job, run: Run) -> Record {
    Record {
        schedule: job.name.clone().unwrap_or_else(|| job.name().into()),
        zone: job.definition.timing.zone,
        run,
    }
}

fn job_of(ledger: &mut Ledger<'_>, id: RunId, lock: Lock) -> Result<usize> {
    let found = ledger.load(Find::Ids(&[id.job]), lock)?.pop();
    found
        .filter(|position| (1..=ledger.entries[*position].job.state.last_seq).contains(&id.seq))
        .ok_or_else(|| {
            Error::UnknownRun(format!("there is no run {id}, or its schedule has been removed"))
        })
}

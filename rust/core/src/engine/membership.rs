//! This worker among the others: registering, renewing its lease, evicting the dead, and leaving.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Drive, Remote, Settings};
use crate::error::Result;
use crate::policy::abort::Reason;
use crate::policy::lease::{Lease, Uptime};
use crate::policy::{Level, settle};
use crate::repository::routes::Routes;
use crate::repository::session::Session;
use crate::repository::workers::Observer;
use crate::repository::{Batch, CHUNK, workers};
use crate::run::Run;
use crate::store::{Access, Lock, WorkerLock};
use crate::text::quoted;
use crate::time::Time;
use crate::worker::{Executor, Worker, WorkerId, WorkerInfo};

pub struct Membership {
    remote: Remote,
    settings: Arc<Settings>,
    info: WorkerInfo,
    observer: Observer,
    /// Taken before it registers, so that its row is never seen without it.
    pub lock: Option<WorkerLock>,
    is_registered: bool,
    /// When it first registered, by the schedules' clock.
    joined_at: Option<Time>,
    has_withdrawn: bool,
    /// By the steady clock.
    renew_at: Time,
    /// When it joined or last stalled, by the steady clock.
    up_since: Time,
    has_stalled: bool,
    seen_cancellations: i64,
}

impl Membership {
    pub fn new(remote: Remote, settings: Arc<Settings>, observer: Observer) -> Membership {
        let info = WorkerInfo {
            process: observer.process.clone(),
            locked_file: None,
            started_at: remote.dispatcher.clock.now(),
            threads: settings.threads as u32,
            timer: settings.drive == Drive::Timer,
            limits: settings.limits.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        Membership {
            remote,
            settings,
            info,
            observer,
            lock: None,
            is_registered: false,
            joined_at: None,
            has_withdrawn: false,
            renew_at: Time::MIN,
            up_since: Time::MIN,
            has_stalled: false,
            seen_cancellations: 0,
        }
    }

    fn steady(&self) -> Time {
        self.remote.dispatcher.clock.steady()
    }

    pub fn note_stall(&mut self) {
        (self.up_since, self.has_stalled, self.renew_at) = (self.steady(), true, Time::MIN);
    }

    /// Stores the declarations and takes out a lease, unless it has one. If it did so, it returns
    /// when this worker first joined.
    pub fn register(&mut self, session: &mut Session) -> Result<Option<Time>> {
        if self.is_registered {
            return Ok(None);
        }
        // Another thread may be storing a declaration. The next turn tries again.
        let Ok(declarations) = self.remote.declarations.try_lock() else { return Ok(None) };
        if self.lock.is_none() {
            self.lock = session.store.lock_worker(self.remote.worker)?;
            self.info.locked_file = self.lock.as_ref().map(|lock| lock.file);
        }
        let (asked, is_first) = (self.steady(), self.joined_at.is_none());
        let now = session.aligned(Access::Write, |batch| {
            batch.cx.has_timer = self.info.timer;
            declarations.publish(batch, self.remote.worker, is_first)?;
            workers::register(batch.txn, self.remote.worker, &self.info, self.settings.lease)?;
            if let Some(complaint) = &*crate::lock(&self.remote.complaint) {
                workers::complain(batch.txn, self.remote.worker, Some(complaint))?;
            }
            Ok(batch.cx.now)
        })?;
        drop(declarations);
        self.note_renewal(session, asked);
        (self.is_registered, self.seen_cancellations) = (true, 0);
        if is_first {
            (self.joined_at, self.up_since) = (Some(now), self.steady());
        }
        Ok(self.joined_at)
    }

    /// Puts this worker's definitions back where one that had replaced them has left.
    pub fn restore_declarations(&self, session: &mut Session) -> Result<()> {
        // Another thread may be storing a declaration. The next turn tries again.
        let Ok(declarations) = self.remote.declarations.try_lock() else { return Ok(()) };
        let (worker, declared_at) = (self.remote.worker, self.info.started_at);
        session.with(Access::Write, |batch| declarations.restore(batch, worker, declared_at))
    }

    /// Renews the lease if that is due. Returns false if this worker has been evicted.
    pub fn renew(&mut self, session: &mut Session) -> Result<bool> {
        let (asked, worker, lease) = (self.steady(), self.remote.worker, self.settings.lease);
        if !self.is_registered || asked < self.renew_at {
            return Ok(true);
        }
        let renewed =
            session.store.with(Access::WriteOnce, |txn| workers::renew(txn, worker, lease))?;
        if renewed {
            self.note_renewal(session, asked);
        }
        Ok(renewed)
    }

    fn note_renewal(&mut self, session: &Session, asked: Time) {
        let lease = self.settings.lease;
        self.renew_at = asked + lease / 3;
        // While a file is out of reach, it is for every process, so nobody can take these runs.
        self.remote.dispatcher.active().lease_ends =
            session.store.is_remote().then(|| asked + lease);
    }

    /// Returns whether this is news.
    pub fn note_eviction(&mut self) -> bool {
        let was_registered = std::mem::take(&mut self.is_registered);
        if was_registered {
            let message = "this process lost its lease, and any runs that it held";
            self.remote.dispatcher.log(Level::Warning, message.into());
        }
        was_registered
    }

    /// Aborts this worker's attempts that were cancelled from any process.
    pub fn abort_cancelled(&mut self, session: &mut Session, own: &Worker) -> Result<()> {
        if own.cancellations == self.seen_cancellations {
            return Ok(());
        }
        let dispatcher = &self.remote.dispatcher;
        let attempts = Vec::from_iter(dispatcher.active().iter().cloned());
        let ids = Vec::from_iter(attempts.iter().map(|attempt| attempt.run.id));
        let stored = session.with(Access::Read, |batch| batch.runs_by_id(&ids, Lock::None))?;
        let is_cancelled =
            |run: &&Run| run.claim.is_some_and(|it| it.worker == own.id && it.cancelled.is_some());
        let cancelled: HashSet<_> =
            stored.iter().map(|it| &it.run).filter(is_cancelled).map(Run::claim_id).collect();
        for attempt in attempts.iter().filter(|attempt| cancelled.contains(&attempt.claim_id())) {
            dispatcher.abort(attempt, Reason::Cancelled);
        }
        self.seen_cancellations = own.cancellations;
        Ok(())
    }

    /// Evicts the workers that are gone, and recovers their runs. Returns whether any seemed gone.
    pub fn evict_dead(&self, session: &mut Session, known: &[Worker]) -> Result<bool> {
        let (dispatcher, observer) = (&self.remote.dispatcher, &self.observer);
        let uptime =
            Uptime { length: self.steady() - self.up_since, follows_stall: self.has_stalled };
        let now = dispatcher.clock.store_time();
        let others = known.iter().filter(|worker| worker.id != self.remote.worker);
        let suspects =
            Vec::from_iter(others.filter(|it| observer.lease_of(it).may_be_taken(now, uptime)));
        if suspects.is_empty() {
            return Ok(false);
        }
        let gone = session.with(Access::Write, |batch| {
            let mut routes = Routes::lock(batch.txn)?;
            let mut gone = Vec::new();
            for suspect in suspects {
                // It may have renewed, or been evicted, since the last look.
                let Some(until) = workers::lease_until(batch.txn, suspect.id, Lock::Wait)? else {
                    continue;
                };
                let lease = Lease { until, ..observer.lease_of(suspect) };
                let now = workers::store_time(batch.txn)?;
                if lease.may_be_taken(now, uptime) {
                    routes.withdraw(suspect.id, lease.last_seen(now, batch.cx.now), true, |_| true);
                    workers::evict(batch.txn, suspect.id)?;
                    gone.push(suspect);
                }
            }
            recover(batch, &Vec::from_iter(gone.iter().map(|worker| worker.id)))?;
            routes.save(batch.txn).map(|()| gone)
        })?;
        for process in gone.iter().map(|worker| &worker.info.process) {
            let message = format!("process {} on {} is gone", process.pid, quoted(&process.host));
            dispatcher.log(Level::Info, message);
        }
        Ok(true)
    }

    /// Stops serving schedules, but keeps the lease for the handlers that are still at work.
    pub fn withdraw(&mut self, session: &mut Session) -> Result<()> {
        if !self.has_withdrawn {
            session.with(Access::Write, |batch| {
                self.give_up_routes(batch, |executor| executor != Executor::Listener)
            })?;
            self.has_withdrawn = true;
        }
        Ok(())
    }

    pub fn leave(&self, session: &mut Session) -> Result<()> {
        session.with(Access::Write, |batch| {
            self.give_up_routes(batch, |_| true)?;
            workers::evict(batch.txn, self.remote.worker)
        })
    }

    fn give_up_routes(&self, batch: &mut Batch<'_>, ends: fn(Executor) -> bool) -> Result<()> {
        let mut routes = Routes::lock(batch.txn)?;
        routes.withdraw(self.remote.worker, batch.cx.now, false, ends);
        routes.save(batch.txn)
    }
}

fn recover(batch: &mut Batch<'_>, gone: &[WorkerId]) -> Result<()> {
    // Reading first avoids locking the schedules that live workers are busy with.
    let running = if gone.is_empty() { Vec::new() } else { batch.running()? };
    let lost =
        running.iter().filter(|it| it.run.claim.is_some_and(|claim| gone.contains(&claim.worker)));
    let mut lost = Vec::from_iter(lost.map(|it| (it.owner, it.run.id)));
    lost.sort_unstable();
    for chunk in lost.chunks(CHUNK) {
        batch.load_runs(chunk, Lock::Wait)?;
        for entry in &mut batch.entries {
            settle::recover(&mut entry.schedule, |worker| gone.contains(&worker), &mut batch.cx);
        }
        batch.save()?;
    }
    Ok(())
}

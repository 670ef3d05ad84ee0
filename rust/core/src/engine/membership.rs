//! This process among the others: joining, keeping its lease, taking over from the dead, leaving.

use super::attempt::Reason;
use super::{Engine, Phase};
use crate::error::Result;
use crate::job::WorkerId;
use crate::ledger::find::Find;
use crate::ledger::registry::{self, Registry};
use crate::ledger::{CHUNK, Ledger};
use crate::policy::lease::Calm;
use crate::policy::{Level, settle};
use crate::store::{Access, Lock};
use crate::text::quoted;
use crate::time::{Span, Time};

/// Times here are by the steady clock.
#[derive(Debug, Default)]
pub struct Membership {
    pub enrolled: bool,
    has_published: bool,
    renewed_at: Time,
    must_renew: bool,
    calm_since: Time,
    has_stalled: bool,
    seen_mail: i64,
}

impl Membership {
    pub fn note_stall(&mut self, at: Time) {
        (self.calm_since, self.has_stalled, self.must_renew) = (at, true, true);
    }
}

impl Engine {
    /// Stores the roster and takes out a lease, all or nothing.
    pub(super) fn enrol(&mut self) -> Result<()> {
        // If a declaration is on its way to the store, it must be waited for, but not here.
        let Ok(roster) = self.roster.try_lock() else { return Ok(()) };
        let (asked, first) = (self.hub.clock.steady(), !self.membership.has_published);
        self.session.aligned(Access::Write, |ledger| {
            if first {
                self.finder.running_since = ledger.cx.now;
            }
            roster.publish(ledger, self.worker, first)?;
            registry::enrol(ledger.txn, self.worker, &self.about)
        })?;
        drop(roster);
        self.note_renewal(asked);
        let membership = &mut self.membership;
        (membership.enrolled, membership.has_published) = (true, true);
        (membership.seen_mail, self.is_stale) = (0, true);
        if first {
            membership.calm_since = self.hub.clock.steady();
        }
        Ok(())
    }

    pub(super) fn keep_lease(&mut self) -> Result<()> {
        let (asked, lease) = (self.hub.clock.steady(), self.settings.lease);
        let membership = &self.membership;
        if membership.enrolled
            && (membership.must_renew || asked - membership.renewed_at >= lease / 3)
        {
            if self
                .session
                .store
                .with(Access::WriteOnce, |txn| registry::renew(txn, self.worker, lease))?
            {
                self.note_renewal(asked);
            } else {
                self.was_struck_off();
            }
        }
        if !self.membership.enrolled && self.phase == Phase::Running {
            self.enrol()
        } else {
            Ok(())
        }
    }

    fn note_renewal(&mut self, asked: Time) {
        (self.membership.renewed_at, self.membership.must_renew) = (asked, false);
        // Only a server lets others take this process's runs while it cannot ask.
        self.hub.held().lease_ends =
            self.session.store.is_remote().then(|| asked + self.settings.lease);
    }

    pub(super) fn was_struck_off(&mut self) {
        if std::mem::take(&mut self.membership.enrolled) {
            self.hub.log(
                Level::Warning,
                "this process lost its lease, and any runs that it held".into(),
            );
            let held = self.hub.held();
            held.abort_all(&self.hub, Reason::LeaseLost);
            self.disowned.extend(held.iter().map(|attempt| (attempt.key(), attempt.id)));
        }
    }

    /// Aborts the runs that were cancelled from any process.
    pub(super) fn read_mail(&mut self) -> Result<()> {
        let mail = self
            .outlook
            .workers
            .iter()
            .find(|worker| worker.id == self.worker)
            .map(|worker| worker.mail);
        match mail {
            None => self.was_struck_off(),
            Some(mail) if mail != self.membership.seen_mail => {
                let held = Vec::from_iter(self.hub.held().iter().cloned());
                let ids = Vec::from_iter(held.iter().map(|attempt| attempt.id.job));
                self.session.with(Access::Read, |ledger| {
                    ledger.load(Find::Ids(&ids), Lock::None)?;
                    for attempt in &held {
                        let job =
                            ledger.position(attempt.id.job).map(|at| &mut ledger.entries[at].job);
                        let claim =
                            job.and_then(|job| settle::own_claim(job, self.worker, attempt.token));
                        if claim.is_some_and(|claim| claim.cancelled.is_some()) {
                            self.hub.abort(attempt, Reason::Cancelled);
                        }
                    }
                    Ok(())
                })?;
                self.membership.seen_mail = mail;
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Strikes off the workers that are gone, and re-runs what they held.
    pub(super) fn reap(&mut self) -> Result<()> {
        let (me, observer) = (self.worker, &self.about.process);
        let calm = Calm {
            length: self.hub.clock.steady() - self.membership.calm_since,
            follows_stall: self.membership.has_stalled,
        };
        let now = self.hub.clock.store_time();
        let suspects = self.outlook.workers.iter().filter(|worker| worker.id != me);
        let suspects =
            Vec::from_iter(suspects.filter(|worker| worker.lease(observer).is_forfeit(now, calm)));
        if suspects.is_empty() {
            return Ok(());
        }
        self.is_stale = true;
        let gone = self.session.with(Access::Write, |ledger| {
            let mut registry = Registry::lock(ledger.txn)?;
            let mut gone = Vec::new();
            for suspect in suspects {
                // It may have renewed, or been struck off, since the last look.
                let Some(until) = registry::hold(ledger.txn, suspect.id, Lock::Wait)? else {
                    continue;
                };
                let lease = crate::policy::lease::Lease { until, ..suspect.lease(observer) };
                let now = registry::store_time(ledger.txn)?;
                if lease.is_forfeit(now, calm) {
                    registry.withdraw(suspect.id, lease.last_seen(now, ledger.cx.now));
                    registry::strike_off(ledger.txn, suspect.id)?;
                    gone.push(suspect);
                }
            }
            recover(
                ledger,
                &Vec::from_iter(gone.iter().map(|worker| worker.id)),
                self.settings.history,
            )?;
            registry.save(ledger.txn).map(|()| gone)
        })?;
        for process in gone.iter().map(|worker| &worker.about.process) {
            self.hub.log(
                Level::Info,
                format!("process {} on {} is gone", process.pid, quoted(&process.host)),
            );
        }
        Ok(())
    }

    /// Gives up this process's schedules and, `for_good`, its lease.
    pub(super) fn leave(&mut self, for_good: bool) -> Result<()> {
        self.session.with(Access::Write, |ledger| {
            let mut registry = Registry::lock(ledger.txn)?;
            registry.withdraw(self.worker, ledger.cx.now);
            if for_good {
                registry::strike_off(ledger.txn, self.worker)?;
            }
            registry.save(ledger.txn)
        })
    }

    /// How long a silence of this thread, or of the store, counts as a stall.
    pub(super) fn stall_threshold(&self) -> Span {
        (self.settings.lease / 3).min(Span::SECOND)
    }
}

fn recover(ledger: &mut Ledger<'_>, gone: &[WorkerId], history: u32) -> Result<()> {
    let running = if gone.is_empty() { Vec::new() } else { Find::Running.ids(ledger.txn)? };
    for ids in running.chunks(CHUNK) {
        // Reading first spares locking the jobs that live workers are busy with.
        ledger.load(Find::Ids(ids), Lock::None)?;
        let jobs = ledger.entries.iter().map(|entry| &entry.job);
        let orphaned = jobs.filter(|job| job.claims().any(|claim| gone.contains(&claim.worker)));
        let orphaned = Vec::from_iter(orphaned.map(|job| job.id));
        ledger.clear();
        for position in ledger.load(Find::Ids(&orphaned), Lock::Wait)? {
            settle::reap(
                &mut ledger.entries[position].job,
                |worker| gone.contains(&worker),
                &mut ledger.cx,
            );
        }
        ledger.save(Some(history))?;
    }
    Ok(())
}

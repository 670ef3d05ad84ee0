//! Deletes schedules that nobody will miss.

use std::sync::Arc;

use super::{Control, Presence};
use crate::error::Result;
use crate::job::Job;
use crate::ledger::find::Find;
use crate::ledger::registry::{Registry, Route};
use crate::ledger::{CHUNK, Ledger};
use crate::policy::manage;
use crate::store::Lock;
use crate::time::{Span, Time};

impl Control {
    /// Returns the names of those that were deleted.
    pub fn prune(&self, older_than: Span) -> Result<Vec<Arc<str>>> {
        self.commit(|ledger| {
            Registry::lock(ledger.txn)?;
            let (mut presence, cutoff) = (self.presence(ledger)?, ledger.cx.now - older_than);
            let mut names = Vec::new();
            for route in presence.registry.routes() {
                if self
                    .unserved_since(&presence, route, ledger.cx.now)
                    .is_some_and(|since| since <= cutoff)
                {
                    let is_idle = |job: &Job| {
                        job.claims()
                            .all(|claim| presence.live.iter().all(|live| live.id != claim.worker))
                    };
                    delete(ledger, Find::OnRoute(route), is_idle, &mut names)?;
                    presence.registry.vacate(route);
                }
            }
            // A declared one-off that was deleted would fire again at the next start.
            let is_spent = |job: &Job| job.definition.is_added() && manage::is_spent(job, cutoff);
            delete(ledger, Find::Idle { since: cutoff }, is_spent, &mut names)?;
            presence.registry.save(ledger.txn)?;
            names.sort();
            Ok(names)
        })
    }

    /// `None` while it is served, and for added schedules, which wait for their handler for ever.
    fn unserved_since(&self, presence: &Presence, route: Route, now: Time) -> Option<Time> {
        let left = presence.registry.last_left(route).filter(|_| !presence.serves(route))?;
        let not_yet_struck_off = presence.registry.servers(route);
        Some(
            not_yet_struck_off
                .map(|worker| worker.lease(&self.process).last_seen(presence.store_time, now))
                .fold(left, Time::max),
        )
    }
}

fn delete(
    ledger: &mut Ledger<'_>,
    find: Find<'_>,
    goes: impl Fn(&Job) -> bool,
    names: &mut Vec<Arc<str>>,
) -> Result<()> {
    for ids in find.ids(ledger.txn)?.chunks(CHUNK) {
        ledger.load(Find::Ids(ids), Lock::Wait)?;
        for job in ledger
            .entries
            .iter_mut()
            .map(|entry| &mut entry.job)
            .filter(|job| !job.state.paused && goes(job))
        {
            names.extend(job.name.clone());
            job.state.live.clear();
            manage::remove(job);
        }
        ledger.save(None)?;
    }
    Ok(())
}

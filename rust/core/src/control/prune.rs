//! Deletes schedules that nobody will miss.

use std::sync::Arc;

use super::Control;
use crate::error::Result;
use crate::policy::{manage, prune};
use crate::repository::find::Find;
use crate::repository::routes::Routes;
use crate::repository::{Batch, CHUNK};
use crate::schedule::Schedule;
use crate::store::Lock;
use crate::time::Span;

impl Control {
    /// Returns the names of those that were deleted.
    pub fn prune(&self, older_than: Span) -> Result<Vec<Arc<str>>> {
        self.commit(|batch| {
            Routes::lock(batch.txn)?;
            let (mut presence, cutoff) = (self.presence(batch)?, batch.cx.now - older_than);
            let mut names = Vec::new();
            for route in presence.routes.all() {
                let since = presence.unserved_since(route, batch.cx.now);
                if since.is_some_and(|since| since <= cutoff) {
                    let goes = |it: &Schedule| {
                        prune::is_abandoned(it, since, |id| presence.is_live(id), cutoff)
                    };
                    delete(batch, Find::OnRoute(route), goes, &mut names)?;
                    presence.routes.vacate(route);
                }
            }
            delete(
                batch,
                Find::Idle { since: cutoff },
                |it| prune::is_spent(it, cutoff),
                &mut names,
            )?;
            presence.routes.save(batch.txn)?;
            names.sort();
            Ok(names)
        })
    }
}

fn delete(
    batch: &mut Batch<'_>,
    find: Find<'_>,
    goes: impl Fn(&Schedule) -> bool,
    names: &mut Vec<Arc<str>>,
) -> Result<()> {
    for ids in find.ids(batch.txn)?.chunks(CHUNK) {
        batch.load(Find::Ids(ids), Lock::Wait)?;
        for schedule in batch
            .entries
            .iter_mut()
            .map(|entry| &mut entry.schedule)
            .filter(|schedule| goes(schedule))
        {
            names.extend(schedule.name.clone());
            schedule.state.live.clear();
            manage::remove(schedule);
        }
        batch.save(None)?;
    }
    Ok(())
}

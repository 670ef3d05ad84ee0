//! Deletes schedules that nobody will miss, in transactions that are short enough not to hold up
//! the running processes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::{Control, retry_while_busy};
use crate::error::Result;
use crate::policy::prune;
use crate::repository::find::Find;
use crate::repository::routes::Routes;
use crate::repository::{Batch, calendars, failures, requests, retired};
use crate::schedule::{History, ScheduleId};
use crate::store::Lock;
use crate::time::{Span, Time};

const SCHEDULES_AT_ONCE: usize = 500;
/// A transaction ends once it has deleted this many runs.
const RUNS_AT_ONCE: usize = 5_000;
/// Between transactions, so that other writers get the lock.
const PAUSE: Duration = Duration::from_millis(2);

impl Control {
    /// Returns the names of the schedules that were deleted.
    pub fn prune(&self, older_than: Span) -> Result<Vec<Arc<str>>> {
        let (cutoff, candidates) = self.read(|batch| {
            let (presence, now) = (self.presence(batch)?, batch.cx.now);
            let (cutoff, mut ids) = (now - older_than, Find::Idle.ids(batch.txn)?);
            for route in presence.routes.all() {
                if presence.unserved_since(route, now).is_some_and(|since| since <= cutoff) {
                    ids.extend(Find::OnRoute(route).ids(batch.txn)?);
                }
            }
            ids.sort_unstable();
            ids.dedup();
            Ok((cutoff, ids))
        })?;
        let (mut names, mut rest) = (Vec::new(), &candidates[..]);
        while !rest.is_empty() {
            let ids = &rest[..rest.len().min(SCHEDULES_AT_ONCE)];
            let (last, deleted) = self.in_turn(|batch| self.prune_some(batch, ids, cutoff))?;
            names.extend(deleted);
            rest = &rest[rest.partition_point(|id| *id <= last)..];
            std::thread::sleep(if rest.is_empty() { Duration::ZERO } else { PAUSE });
        }
        self.in_turn(|batch| {
            let mut routes = Routes::lock(batch.txn)?;
            Vec::from_iter(routes.all()).into_iter().for_each(|route| routes.vacate(route));
            routes.save(batch.txn)?;
            retired::forget_old(batch.txn, batch.cx.now)?;
            requests::forget_old(batch.txn, batch.cx.now)?;
            failures::forget_old(batch.txn, batch.cx.now)
        })?;
        self.in_turn(|batch| calendars::forget_unused(batch.txn))?;
        // Running processes do this too, but there may be none.
        while self.in_turn(|batch| batch.make_checks())? {
            std::thread::sleep(PAUSE);
        }
        names.sort();
        Ok(names)
    }

    /// Waits here for a busy store, since starting over would lose the names so far.
    fn in_turn<T>(&self, work: impl Fn(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        let Ok(result) = retry_while_busy(|| self.commit(&work), || Ok::<_, Infallible>(()));
        result
    }

    /// Returns the last id that it dealt with, and the names that it deleted.
    fn prune_some(
        &self,
        batch: &mut Batch<'_>,
        ids: &[ScheduleId],
        cutoff: Time,
    ) -> Result<(ScheduleId, Vec<Arc<str>>)> {
        let mut routes = Routes::lock(batch.txn)?;
        let (presence, now) = (self.presence(batch)?, batch.cx.now);
        let (mut last, mut names, mut runs) = (ids[ids.len() - 1], Vec::new(), 0);
        for position in batch.load(Find::Ids(ids), Lock::Wait)? {
            batch.load_running(position)?;
            let (schedule, route) =
                (&batch.entries[position].schedule, batch.entries[position].route);
            let since = presence.unserved_since(route, now);
            let goes = prune::is_spent(schedule, cutoff)
                || prune::is_abandoned(schedule, since, |id| presence.is_live(id), cutoff);
            if !goes || schedule.state.removed {
                continue;
            }
            let id = schedule.id.schedule();
            runs += schedule.state.history.iter().map(History::count).sum::<usize>();
            runs += schedule.counts().pending();
            names.push(schedule.name.clone());
            if !schedule.definition.is_added() {
                retired::note(batch.txn, &schedule.name, now)?;
            }
            routes.vacate(route);
            batch.remove(position)?;
            if runs >= RUNS_AT_ONCE {
                last = id.unwrap_or(last);
                break;
            }
        }
        batch.save()?;
        routes.save(batch.txn).map(|()| (last, names))
    }
}

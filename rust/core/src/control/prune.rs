//! Deletes schedules that nobody will miss, in transactions that are short enough not to hold up
//! the running processes.

use std::sync::Arc;
use std::time::Duration;

use super::Control;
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

#[derive(Debug, Clone, Copy)]
pub struct Pruning<'a> {
    pub older_than: Span,
    /// Only schedules whose names start with this.
    pub prefix: &'a str,
    pub is_dry_run: bool,
}

impl Control {
    /// Returns the names of the schedules that were deleted, or would be.
    pub fn prune(&self, how: Pruning<'_>) -> Result<Vec<Arc<str>>> {
        let (cutoff, candidates) = self.read(|batch| {
            let (presence, now) = (self.presence(batch)?, batch.cx.now);
            let (cutoff, mut ids) = (now - how.older_than, Find::Idle.ids(batch.txn)?);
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
            let work = |batch: &mut Batch<'_>| self.prune_some(batch, ids, cutoff, how);
            let (last, deleted) =
                if how.is_dry_run { self.read(work) } else { self.in_turn(work) }?;
            names.extend(deleted);
            rest = &rest[rest.partition_point(|id| *id <= last)..];
            std::thread::sleep(if rest.is_empty() { Duration::ZERO } else { PAUSE });
        }
        names.sort();
        if how.is_dry_run {
            return Ok(names);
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
        Ok(names)
    }

    /// Returns the last id that it dealt with, and the names that it deleted.
    fn prune_some(
        &self,
        batch: &mut Batch<'_>,
        ids: &[ScheduleId],
        cutoff: Time,
        how: Pruning<'_>,
    ) -> Result<(ScheduleId, Vec<Arc<str>>)> {
        let (mut routes, lock) = match how.is_dry_run {
            true => (Routes::read(batch.txn)?, Lock::None),
            false => (Routes::lock(batch.txn)?, Lock::Wait),
        };
        let (presence, now) = (self.presence(batch)?, batch.cx.now);
        let (mut last, mut names, mut runs) = (ids[ids.len() - 1], Vec::new(), 0);
        for position in batch.load(Find::Ids(ids), lock)? {
            batch.load_running(position)?;
            let (schedule, route) =
                (&batch.entries[position].schedule, batch.entries[position].route);
            let since = presence.unserved_since(route, now);
            let goes = prune::is_spent(schedule, cutoff)
                || prune::is_abandoned(schedule, since, |id| presence.is_live(id), cutoff);
            if !goes || schedule.state.removed || !schedule.name.starts_with(how.prefix) {
                continue;
            }
            names.push(schedule.name.clone());
            if how.is_dry_run {
                continue;
            }
            let id = schedule.id.schedule();
            runs += schedule.state.history.iter().map(History::count).sum::<usize>();
            runs += schedule.counts().pending();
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
        if !how.is_dry_run {
            batch.save()?;
            routes.save(batch.txn)?;
        }
        Ok((last, names))
    }
}

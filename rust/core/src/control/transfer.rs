//! Copies a whole store into an empty one of either kind.

use super::Control;
use crate::error::{Error, Result};
use crate::policy::settle;
use crate::repository::find::Find;
use crate::repository::routes::Routes;
use crate::repository::{Batch, CHUNK, backlog, history, totals};
use crate::store::Lock;
use crate::text::counted;

impl Control {
    /// Copies all or nothing, keeping every id, and returns the number of schedules.
    pub fn copy_to(&self, target: &Control) -> Result<usize> {
        // Checked apart, since a store copied onto itself would wait for its own lock.
        target.read(refuse_unless_empty)?;
        // A write transaction keeps a SQLite source still. Nothing in it is changed.
        self.write(|source| {
            Routes::lock(source.txn)?;
            let presence = self.presence(source)?;
            if !presence.is_empty() {
                let running = counted(presence.live().count() as u64, "live worker");
                return Err(Error::Unusable(format!(
                    "the store to copy has {running}; stop every process first"
                )));
            }
            target.commit(|target| {
                let mut routes = Routes::lock(target.txn)?;
                refuse_unless_empty(target)?;
                history::copy(source.txn, target.txn)?;
                backlog::copy(source.txn, target.txn)?;
                totals::add(target.txn, &totals::counters(source.txn)?, 0)?;
                routes.adopt(&presence.routes);
                for (lease, worker) in &presence.workers {
                    routes.withdraw(worker.id, lease.last_seen(presence.store_time, source.cx.now));
                }
                routes.save(target.txn)?;
                target.txn.use_ids_up_to(source.txn.use_ids_up_to(0)?)?;
                copy_schedules(source, target)
            })
        })
    }
}

fn refuse_unless_empty(target: &mut Batch<'_>) -> Result<()> {
    match (Find::After { id: 0, limit: 1 }).ids(target.txn)?.len() {
        0 => Ok(()),
        _ => Err(Error::Unusable(
            "the store to copy into already has schedules; it must be empty".into(),
        )),
    }
}

fn copy_schedules(source: &mut Batch<'_>, target: &mut Batch<'_>) -> Result<usize> {
    let (mut copied, mut id) = (0, 0);
    loop {
        source.load(Find::After { id, limit: CHUNK }, Lock::None)?;
        if let Some(row) = source.unreadable().first() {
            return Err(Error::Unusable(row.message()));
        }
        if source.entries.is_empty() {
            return Ok(copied);
        }
        for mut entry in source.entries.drain(..) {
            (copied, id) = (copied + usize::from(entry.schedule.name.is_some()), entry.schedule.id);
            // No worker is copied, so nobody could recover these later.
            settle::reap(&mut entry.schedule, |_| true, &mut target.cx);
            target.insert(entry.schedule, entry.route);
        }
        source.clear();
        target.save(None)?;
    }
}

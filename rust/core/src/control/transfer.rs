//! Copies a whole store into an empty one of either kind.

use super::Control;
use crate::error::{Error, Result};
use crate::ledger::find::Find;
use crate::ledger::registry::Registry;
use crate::ledger::{CHUNK, Ledger, backlog, history, totals};
use crate::policy::settle;
use crate::store::Lock;
use crate::text::counted;

impl Control {
    /// Copies all or nothing, keeping every id, and returns the number of schedules.
    pub fn copy_to(&self, target: &Control) -> Result<usize> {
        // Checked apart, since a store copied onto itself would wait for its own lock.
        target.read(refuse_unless_empty)?;
        // A write transaction keeps a SQLite source still. Nothing in it is changed.
        self.write(|source| {
            Registry::lock(source.txn)?;
            let presence = self.presence(source)?;
            if !presence.live.is_empty() {
                let running = counted(presence.live.len() as u64, "live worker");
                return Err(Error::Unusable(format!(
                    "the store to copy has {running}; stop every process first"
                )));
            }
            target.commit(|target| {
                let mut registry = Registry::lock(target.txn)?;
                refuse_unless_empty(target)?;
                history::copy(source.txn, target.txn)?;
                backlog::copy(source.txn, target.txn)?;
                totals::add(target.txn, &totals::tally(source.txn)?, 0)?;
                registry.adopt(&presence.registry);
                for worker in &presence.registry.workers {
                    registry.withdraw(
                        worker.id,
                        worker.lease(&self.process).last_seen(presence.store_time, source.cx.now),
                    );
                }
                registry.save(target.txn)?;
                target.txn.use_ids_up_to(source.txn.use_ids_up_to(0)?)?;
                copy_jobs(source, target)
            })
        })
    }
}

fn refuse_unless_empty(target: &mut Ledger<'_>) -> Result<()> {
    match (Find::After { id: 0, limit: 1 }).ids(target.txn)?.len() {
        0 => Ok(()),
        _ => Err(Error::Unusable(
            "the store to copy into already has schedules; it must be empty".into(),
        )),
    }
}

fn copy_jobs(source: &mut Ledger<'_>, target: &mut Ledger<'_>) -> Result<usize> {
    let (mut copied, mut id) = (0, 0);
    loop {
        source.load(Find::After { id, limit: CHUNK }, Lock::None)?;
        if let Some(row) = source.unreadable().first() {
            return Err(Error::Unusable(row.complaint()));
        }
        if source.entries.is_empty() {
            return Ok(copied);
        }
        for mut entry in source.entries.drain(..) {
            (copied, id) = (copied + usize::from(entry.job.name.is_some()), entry.job.id);
            // No worker is copied, so nobody could recover these later.
            settle::reap(&mut entry.job, |_| true, &mut target.cx);
            target.insert(entry.job, entry.route);
        }
        source.clear();
        target.save(None)?;
    }
}

//! What this process can run, and how that gets into the store.

use std::collections::BTreeMap;

use crate::definition::Declaration;
use crate::error::Result;
use crate::job::WorkerId;
use crate::ledger::registry::{Kind, Registry};
use crate::ledger::{CHUNK, Ledger};
use crate::store::Lock;

#[derive(Debug, Clone, Default)]
pub struct Roster {
    pub declared: Vec<(Declaration, Kind)>,
    pub handlers: BTreeMap<String, Kind>,
}

impl Roster {
    pub fn extend(&mut self, more: Roster) {
        self.declared.extend(more.declared);
        self.handlers.extend(more.handlers);
    }

    pub fn forget(&mut self, name: &str) {
        self.declared.retain(|(declaration, _)| *declaration.name != *name);
    }

    /// Stores the schedules as served by `worker`. The last process to declare one sets it, but
    /// one that only rejoins must not undo a later deploy, so it does not `overwrite`.
    pub fn publish(
        &self,
        ledger: &mut Ledger<'_>,
        worker: WorkerId,
        overwrite: bool,
    ) -> Result<()> {
        let mut registry = Registry::lock(ledger.txn)?;
        for (handler, kind) in &self.handlers {
            registry.serve_handler(worker, handler, *kind);
        }
        for chunk in self.declared.chunks(CHUNK) {
            let declarations = Vec::from_iter(chunk.iter().map(|(declaration, _)| declaration));
            for (position, (_, kind)) in
                ledger.define(&declarations, overwrite)?.into_iter().zip(chunk)
            {
                let Some(entry) = position.map(|at| &mut ledger.entries[at]) else { continue };
                if !entry.job.definition.is_added() {
                    entry.route = registry.reroute(entry.route, worker, Some(*kind), ledger.cx.now);
                }
            }
            ledger.save(None)?;
        }
        registry.save(ledger.txn)
    }
}

/// Leaves one declared schedule to other processes, or dormant.
pub fn retract(ledger: &mut Ledger<'_>, worker: WorkerId, name: &str) -> Result<()> {
    let mut registry = Registry::lock(ledger.txn)?;
    let position = ledger.named(name, Lock::Wait)?;
    let entry = &mut ledger.entries[position];
    entry.route = registry.reroute(entry.route, worker, None, ledger.cx.now);
    ledger.save(None)?;
    registry.save(ledger.txn)
}

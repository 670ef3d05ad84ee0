//! What this process can run, and how that gets into the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use crate::definition::Declaration;
use crate::error::Result;
use crate::repository::routes::Routes;
use crate::repository::{Batch, CHUNK};
use crate::store::Lock;
use crate::worker::{Executor, WorkerId};

#[derive(Debug, Clone, Default)]
pub struct Declarations {
    pub declared: Vec<(Declaration, Executor)>,
    pub handlers: BTreeMap<String, Executor>,
}

impl Declarations {
    pub fn extend(&mut self, more: Declarations) {
        self.declared.extend(more.declared);
        self.handlers.extend(more.handlers);
    }

    /// Those of its declared schedules that have these names.
    pub(super) fn only(&self, names: &HashSet<Arc<str>>) -> Declarations {
        let declared =
            self.declared.iter().filter(|(declaration, _)| names.contains(&declaration.name));
        Declarations { declared: declared.cloned().collect(), handlers: BTreeMap::new() }
    }

    pub fn forget(&mut self, name: &str) {
        self.declared.retain(|(declaration, _)| *declaration.name != *name);
    }

    /// Stores the schedules as served by `worker`. The last process to declare one sets it, but
    /// one that only rejoins must not undo a later deploy, so it does not `overwrite`.
    pub fn publish(&self, batch: &mut Batch<'_>, worker: WorkerId, overwrite: bool) -> Result<()> {
        let mut routes = Routes::lock(batch.txn)?;
        for (handler, executor) in &self.handlers {
            routes.serve_handler(worker, handler, *executor);
        }
        for chunk in self.declared.chunks(CHUNK) {
            let declarations = Vec::from_iter(chunk.iter().map(|(declaration, _)| declaration));
            for (position, (_, executor)) in
                batch.define(&declarations, overwrite)?.into_iter().zip(chunk)
            {
                let Some(entry) = position.map(|at| &mut batch.entries[at]) else { continue };
                if !entry.schedule.definition.is_added() {
                    entry.route =
                        routes.reroute(entry.route, worker, Some(*executor), batch.cx.now);
                }
            }
            batch.save()?;
        }
        routes.save(batch.txn)
    }
}

/// Leaves one declared schedule to other processes, or dormant.
pub fn retract(batch: &mut Batch<'_>, worker: WorkerId, name: &str) -> Result<()> {
    let mut routes = Routes::lock(batch.txn)?;
    let position = batch.named(name, Lock::Wait)?;
    let entry = &mut batch.entries[position];
    entry.route = routes.reroute(entry.route, worker, None, batch.cx.now);
    batch.save()?;
    routes.save(batch.txn)
}

//! What this process can run, and how that gets into the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::definition::Declaration;
use crate::error::Result;
use crate::policy::define::{self, Occasion};
use crate::repository::define::Found;
use crate::repository::find::Find;
use crate::repository::routes::{Move, Routes};
use crate::repository::{Batch, CHUNK};
use crate::store::Lock;
use crate::time::Time;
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
            let found =
                batch.find_or_create(&declarations, |it| routes.is_declared_by(it, worker))?;
            for (found, (declaration, executor)) in found.into_iter().zip(chunk) {
                let (position, how) = match found {
                    Found::Unreadable => continue,
                    Found::Created(at) => {
                        (at, Move::Declare { executor: *executor, replaces: false })
                    }
                    Found::Stored(at) => {
                        let schedule = &batch.entries[at].schedule;
                        if overwrite || schedule.state.removed {
                            (at, declare(batch, at, declaration, *executor, Occasion::New)?)
                        } else if schedule.definition.is_added() {
                            continue;
                        } else {
                            let stands_by = schedule.name != declaration.name;
                            (at, Move::Rejoin { executor: *executor, stands_by })
                        }
                    }
                };
                let entry = &mut batch.entries[position];
                entry.route = routes.reroute(entry.route, worker, how, batch.cx.now);
            }
            batch.save()?;
        }
        routes.save(batch.txn)
    }

    /// Stores this worker's definitions again wherever a later worker had set them and has left.
    pub fn restore(
        &self,
        batch: &mut Batch<'_>,
        worker: WorkerId,
        declared_at: Time,
    ) -> Result<()> {
        let (mut routes, occasion) = (Routes::lock(batch.txn)?, Occasion::Restored(declared_at));
        let old_names =
            self.declared.iter().filter_map(|it| Some((it.0.renamed_from.as_deref()?, it)));
        let by_name: HashMap<_, _> =
            old_names.chain(self.declared.iter().map(|it| (&*it.0.name, it))).collect();
        for route in routes.take_inherited(worker) {
            for ids in Find::OnRoute(route).ids(batch.txn)?.chunks(CHUNK) {
                for at in batch.load(Find::Ids(ids), Lock::Wait)? {
                    let schedule = &batch.entries[at].schedule;
                    let names = [Some(&*schedule.name), schedule.state.former_name()];
                    let own =
                        names.into_iter().flatten().find_map(|name| by_name.get(name).copied());
                    match own {
                        Some((declaration, executor))
                            if batch.may_rename(at, &declaration.name)? =>
                        {
                            let how = declare(batch, at, declaration, *executor, occasion)?;
                            batch.entries[at].route =
                                routes.reroute(route, worker, how, batch.cx.now);
                        }
                        Some(_) => {}
                        None => batch.restore_added(at, occasion)?,
                    }
                }
                batch.save()?;
            }
            routes.vacate(route);
        }
        routes.save(batch.txn)
    }
}

/// Gives a stored schedule this worker's definition.
fn declare(
    batch: &mut Batch<'_>,
    position: usize,
    declaration: &Declaration,
    executor: Executor,
    occasion: Occasion,
) -> Result<Move> {
    let schedule = &batch.entries[position].schedule;
    let replaces = schedule.name != declaration.name || define::changes_kind(schedule, declaration);
    batch.redefine(position, declaration, occasion, false)?;
    Ok(Move::Declare { executor, replaces })
}

/// Leaves one declared schedule to other processes, or dormant.
pub fn retract(batch: &mut Batch<'_>, worker: WorkerId, name: &str) -> Result<()> {
    let mut routes = Routes::lock(batch.txn)?;
    let position = batch.named(name, Lock::Wait)?;
    let entry = &mut batch.entries[position];
    entry.route = routes.reroute(entry.route, worker, Move::Retract, batch.cx.now);
    batch.save()?;
    routes.save(batch.txn)
}

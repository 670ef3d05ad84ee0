//! What this process can run, and how that gets into the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::definition::Declaration;
use crate::error::Result;
use crate::policy::define::{self, Occasion, tells_programs_apart};
use crate::policy::members::Move;
use crate::repository::define::{Found, ONCE_ADDED};
use crate::repository::find::Find;
use crate::repository::routes::Routes;
use crate::repository::{Batch, CHUNK};
use crate::store::Lock;
use crate::time::Time;
use crate::timing::Rule;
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

    pub(super) fn forget(&mut self, names: &HashSet<&str>) {
        self.declared.retain(|(declaration, _)| !names.contains(&*declaration.name));
    }

    /// The names of the schedules that run at each start.
    pub(super) fn at_start(&self) -> Vec<Arc<str>> {
        let all = self.declared.iter().map(|(declaration, _)| declaration);
        let wanted = all.filter(|it| matches!(it.definition.timing.rule, Rule::Startup));
        wanted.map(|declaration| declaration.name.clone()).collect()
    }

    /// Stores the schedules as served by `worker`. The last process to declare one sets it, but
    /// one that only rejoins must not undo a later deploy, so it does not `overwrite`.
    pub fn publish(&self, batch: &mut Batch<'_>, worker: WorkerId, overwrite: bool) -> Result<()> {
        let mut routes = Routes::lock(batch.txn)?;
        let is_newcomer = !routes.all().any(|route| routes.is_declared_by(route, worker));
        for (handler, executor) in &self.handlers {
            routes.serve_handler(worker, handler, *executor);
        }
        self.stand_by_for_added(batch, &mut routes, worker)?;
        let mut shared = BTreeSet::new();
        let renames = self.declared.iter().any(|(it, _)| it.renamed_from.is_some());
        let own =
            HashSet::from_iter(self.declared.iter().filter(|_| renames).map(|it| &*it.0.name));
        for chunk in self.declared.chunks(CHUNK) {
            let stored = batch.with_stored_calendars(chunk.iter().map(|(it, _)| it))?;
            let declarations = Vec::from_iter(stored.iter().map(|declaration| &**declaration));
            let is_own =
                |name: &str, route| own.contains(name) || routes.is_declared_by(route, worker);
            let found = batch.find_or_create(&declarations, is_own)?;
            for ((found, declaration), (_, executor)) in
                found.into_iter().zip(declarations).zip(chunk)
            {
                let executor = *executor;
                let (position, how) = match found {
                    Found::Unreadable => continue,
                    Found::Created(at) => (at, Move::Declare { executor, replaces: false }),
                    Found::Stored(at) => {
                        let (schedule, route) =
                            (&batch.entries[at].schedule, batch.entries[at].route);
                        shared.extend(tells_programs_apart(schedule).then_some(route));
                        if overwrite || schedule.state.removed {
                            (at, declare(batch, at, declaration, executor, Occasion::New)?)
                        } else if schedule.definition.is_added() {
                            continue;
                        } else {
                            let is_standby = schedule.name != declaration.name;
                            (at, Move::Join { executor, is_standby })
                        }
                    }
                };
                let entry = &mut batch.entries[position];
                entry.route = routes.reroute(entry.route, worker, how, batch.cx.now);
            }
            batch.save()?;
        }
        if overwrite {
            batch.refuse_cycles(self.declared.iter().map(|(declaration, _)| declaration))?;
        }
        let has_only_handlers = self.declared.is_empty() && !self.handlers.is_empty();
        if overwrite && shared.is_empty() && is_newcomer && !has_only_handlers {
            routes.supersede_stopped();
        } else if overwrite {
            routes.supersede(worker, &shared, true);
        }
        routes.save(batch.txn)
    }

    /// Where a declaration has taken the place of an added schedule whose handler is here, this
    /// worker gets in line to bring that schedule back.
    fn stand_by_for_added(
        &self,
        batch: &mut Batch<'_>,
        routes: &mut Routes,
        worker: WorkerId,
    ) -> Result<()> {
        if self.handlers.is_empty() {
            return Ok(());
        }
        for at in batch.load(Find::FormerNames(&[ONCE_ADDED]), Lock::Wait)? {
            let added = batch.displaced(at).map(|it| it.definition);
            let handler = added.as_ref().and_then(|it| it.options.handler.as_deref());
            let entry = &mut batch.entries[at];
            if let Some(executor) = handler.and_then(|handler| self.handlers.get(handler))
                && !routes.is_declared_by(entry.route, worker)
            {
                let how = Move::Join { executor: *executor, is_standby: true };
                entry.route = routes.reroute(entry.route, worker, how, batch.cx.now);
            }
        }
        batch.save().map(drop)
    }

    /// Stores this worker's definitions again wherever a later worker had set them and has left.
    pub fn restore(
        &self,
        batch: &mut Batch<'_>,
        worker: WorkerId,
        declared_at: Time,
    ) -> Result<()> {
        let (mut routes, occasion) = (Routes::lock(batch.txn)?, Occasion::Restored(declared_at));
        let declarations = batch.with_stored_calendars(self.declared.iter().map(|(it, _)| it))?;
        let all = || declarations.iter().map(|it| &**it).zip(self.declared.iter().map(|it| &it.1));
        let old_names = all().filter_map(|it| Some((it.0.renamed_from.as_deref()?, it)));
        let by_name: HashMap<_, _> = old_names.chain(all().map(|it| (&*it.0.name, it))).collect();
        let mut shared = BTreeSet::new();
        for route in routes.take_inherited(worker) {
            for ids in Find::OnRoute(route).ids(batch.txn)?.chunks(CHUNK) {
                for at in batch.load(Find::Ids(ids), Lock::Wait)? {
                    let schedule = &batch.entries[at].schedule;
                    shared.extend(tells_programs_apart(schedule).then_some(route));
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
        routes.supersede(worker, &shared, false);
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

/// Leaves declared schedules to other processes, or dormant.
pub fn retract(batch: &mut Batch<'_>, worker: WorkerId, names: &[&str]) -> Result<()> {
    let mut routes = Routes::lock(batch.txn)?;
    for names in names.chunks(CHUNK) {
        for position in batch.load(Find::Names(names), Lock::Wait)? {
            let entry = &mut batch.entries[position];
            if routes.is_declared_by(entry.route, worker) {
                entry.route = routes.reroute(entry.route, worker, Move::Retract, batch.cx.now);
            }
        }
        batch.save()?;
    }
    routes.save(batch.txn)
}

//! Finds the stored schedule that a declaration stands for, and gives it the new definition.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::find::Find;
use super::routes::Route;
use super::{Batch, maintenance, retired};
use crate::definition::Declaration;
use crate::error::Result;
use crate::policy::define::{self, Occasion, Rival};
use crate::policy::pause;
use crate::schedule::Owner;
use crate::store::{Lock, Sequence};

/// The `former_name` column has this, which is no name, where a declaration has displaced an added
/// schedule.
pub const ONCE_ADDED: &str = "";

/// With its position in the batch.
#[derive(Debug, Clone, Copy)]
pub enum Found {
    /// It may have another name, and still has its old definition.
    Stored(usize),
    Created(usize),
    Unreadable,
}

impl Batch<'_> {
    /// Answers in the same order. A schedule that `is_own`, by its name and route, is never renamed,
    /// since the caller still declares it.
    pub fn find_or_create(
        &mut self,
        declarations: &[&Declaration],
        is_own: impl Fn(&str, Route) -> bool,
    ) -> Result<Vec<Found>> {
        let found = self.find_stored(declarations, is_own, Lock::Wait)?;
        let missing = found.iter().filter(|found| found.is_none()).count();
        let maintenance = match missing {
            0 => None,
            _ => maintenance::current(self.txn, self.cx.now, Lock::Keep)?,
        };
        let mut ids = self.txn.new_ids(Sequence::Schedules, missing)?.into_iter();
        self.entries.reserve(missing);
        let mut create = |declaration: &Declaration| {
            let id = Owner::Schedule(ids.next().unwrap_or_default());
            let mut schedule = define::create(id, declaration, &mut self.cx);
            maintenance.iter().for_each(|it| pause::begin_maintenance(&mut schedule, it));
            Found::Created(self.insert(schedule, Route::NONE))
        };
        Ok(found
            .iter()
            .zip(declarations)
            .map(|(it, new)| it.unwrap_or_else(|| create(new)))
            .collect())
    }

    /// The same, but it creates nothing.
    pub fn find_stored(
        &mut self,
        declarations: &[&Declaration],
        is_own: impl Fn(&str, Route) -> bool,
        lock: Lock,
    ) -> Result<Vec<Option<Found>>> {
        let mut found = self.find_by_name(declarations, lock)?;
        if found.iter().any(Option::is_none) {
            self.find_renamed(declarations, &mut found, is_own, lock)?;
        }
        Ok(found)
    }

    fn find_by_name(
        &mut self,
        declarations: &[&Declaration],
        lock: Lock,
    ) -> Result<Vec<Option<Found>>> {
        let names = Vec::from_iter(declarations.iter().map(|declaration| &*declaration.name));
        let stored = self.load(Find::Names(&names), lock)?.into_iter();
        let stored = stored.map(|at| (&*self.entries[at].schedule.name, Found::Stored(at)));
        let unreadable = self.unreadable.iter().filter_map(|row| row.name.as_deref());
        let by_name: HashMap<_, _> =
            unreadable.map(|name| (name, Found::Unreadable)).chain(stored).collect();
        Ok(names.iter().map(|name| by_name.get(name).copied()).collect())
    }

    /// Looks for those that were not found under their own names. Old code finds its schedule by
    /// the name that it used to have, and new code by `renamed_from`.
    fn find_renamed(
        &mut self,
        declarations: &[&Declaration],
        found: &mut [Option<Found>],
        is_own: impl Fn(&str, Route) -> bool,
        lock: Lock,
    ) -> Result<()> {
        let missing =
            || declarations.iter().zip(&*found).filter(|it| it.1.is_none()).map(|it| it.0);
        let declared = missing().filter(|it| !it.definition.is_added());
        let mut former_names = Vec::from_iter(declared.map(|it| &*it.name));
        let any = "SELECT id FROM cron_schedule WHERE former_name IS NOT NULL LIMIT 1";
        if !former_names.is_empty() && self.txn.number(any, &[])?.is_none() {
            former_names.clear();
        }
        let old_names = Vec::from_iter(missing().filter_map(|it| it.renamed_from.as_deref()));
        let mut candidates = self.load(Find::FormerNames(&former_names), lock)?;
        candidates.extend(self.load(Find::Names(&old_names), lock)?);
        if candidates.is_empty() {
            return Ok(());
        }

        let (mut by_former_name, mut by_name) = (HashMap::default(), HashMap::default());
        for at in candidates {
            let (schedule, route) = (&self.entries[at].schedule, self.entries[at].route);
            if !schedule.state.removed && !is_own(&schedule.name, route) {
                by_former_name.extend(schedule.state.former_name().map(|name| (name, at)));
                by_name.insert(&*schedule.name, at);
            }
        }
        let position = |found: &Option<Found>| match found {
            Some(Found::Stored(at)) => Some(*at),
            _ => None,
        };
        let mut taken = HashSet::from_iter(found.iter().filter_map(position));
        for (declaration, found) in declarations.iter().zip(found).filter(|it| it.1.is_none()) {
            let as_old_code = by_former_name.get(&*declaration.name);
            let as_new_code = declaration.renamed_from.as_deref().and_then(|it| by_name.get(it));
            let at = as_old_code.filter(|_| !declaration.definition.is_added()).or(as_new_code);
            *found = at.copied().filter(|at| taken.insert(*at)).map(Found::Stored);
        }
        Ok(())
    }

    /// `is_served` matters only where an addition would replace a declared schedule.
    pub fn redefine(
        &mut self,
        position: usize,
        declaration: &Declaration,
        occasion: Occasion,
        is_served: bool,
    ) -> Result<()> {
        let entry = &mut self.entries[position];
        let schedule = &mut entry.schedule;
        if define::changes_kind(schedule, declaration) {
            let was_once_declared =
                occasion != Occasion::New || retired::contains(self.txn, &schedule.name)?;
            define::check_change_of_kind(schedule, Rival { is_served, was_once_declared })?;
            retired::note(self.txn, &declaration.name, self.cx.now)?;
        }
        let names = (schedule.name.clone(), schedule.state.former_name().map(Arc::<str>::from));
        let was_removed = schedule.state.removed;
        define::redefine(schedule, declaration, occasion, &mut self.cx);
        if was_removed && let Some(it) = maintenance::current(self.txn, self.cx.now, Lock::Keep)? {
            pause::begin_maintenance(schedule, &it);
        }
        entry.is_renamed |=
            (&names.0, names.1.as_deref()) != (&schedule.name, schedule.state.former_name());
        Ok(())
    }

    /// Whether the schedule has this name, or no other has.
    pub fn may_rename(&mut self, position: usize, name: &str) -> Result<bool> {
        Ok(*self.entries[position].schedule.name == *name
            || Find::Names(&[name]).ids(self.txn)?.is_empty())
    }

    /// The added schedule whose place a declaration has taken, if there is one.
    pub fn displaced(&mut self, position: usize) -> Option<Declaration> {
        let schedule = &self.entries[position].schedule;
        let added = schedule.state.past.as_ref()?.added.as_ref()?;
        let (name, added) = (schedule.name.clone(), added.clone());
        if self.definitions.parse(&added.definition).is_err() {
            self.load_wanted_calendars().ok()?;
        }
        let definition = self.definitions.parse(&added.definition).ok()?;
        Some(Declaration {
            name,
            args: added.args,
            retention: definition.options.history,
            renamed_from: None,
            ping: None,
            definition,
        })
    }

    pub fn restore_added(&mut self, position: usize, occasion: Occasion) -> Result<()> {
        let Some(declaration) = self.displaced(position) else { return Ok(()) };
        self.entries[position].route = Route::of_added(&declaration.definition);
        self.redefine(position, &declaration, occasion, false)
    }
}

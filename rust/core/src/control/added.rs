//! Adding schedules at run time, changing them, and removing them.

use std::sync::Arc;

use foldhash::HashSet;

use super::Control;
use crate::definition::{Declaration, Declarer, Given};
use crate::error::{Error, Result};
use crate::policy::define::{self, Occasion};
use crate::repository::define::Found;
use crate::repository::routes::Route;
use crate::repository::unreadable::RowId;
use crate::repository::{Batch, CHUNK};
use crate::store::Lock;
use crate::text::quoted;
use crate::timing::calendar::Holidays;

/// Says whether a live process serves a route.
pub(super) type IsServed<'a> = &'a dyn Fn(&mut Batch<'_>, Route) -> Result<bool>;

impl Control {
    /// Removes an added schedule, or any that cannot be read.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.commit(|batch| remove(batch, name))
    }

    /// Adds or replaces schedules, all or nothing.
    pub fn add(&self, declarations: &[Declaration]) -> Result<()> {
        refuse_repeats(declarations)?;
        self.commit(|batch| add(batch, declarations, &|batch, route| self.is_served(batch, route)))
    }

    /// Changes some options of an added schedule, and returns it as it now is.
    pub fn update(&self, name: &str, changes: &Given, declarer: &Declarer) -> Result<Declaration> {
        self.commit(|batch| {
            let new = changed(batch, name, changes, declarer, Lock::Wait)?;
            batch.clear();
            add(batch, std::slice::from_ref(&new), &|_, _| Ok(false)).map(|()| new)
        })
    }

    /// What `update` would make of it.
    pub fn preview_update(
        &self,
        name: &str,
        changes: &Given,
        declarer: &Declarer,
    ) -> Result<Declaration> {
        self.read(|batch| changed(batch, name, changes, declarer, Lock::None))
    }

    /// Brings the calendars with this place's holidays up to date.
    pub fn update_holidays(&self, holidays: &Arc<Holidays>) -> Result<()> {
        self.write(|batch| batch.update_holidays(holidays))
    }

    pub(super) fn is_served(&self, batch: &mut Batch<'_>, route: Route) -> Result<bool> {
        Ok(self.presence(batch)?.serves(route))
    }
}

/// Loads a schedule, and refuses one that code declares.
pub(super) fn added(batch: &mut Batch<'_>, name: &str, lock: Lock, remedy: &str) -> Result<usize> {
    let position = batch.named(name, lock)?;
    match batch.entries[position].schedule.definition.is_added() {
        true => Ok(position),
        false => {
            Err(Error::Invalid(format!("schedule {} is declared in code; {remedy}", quoted(name))))
        }
    }
}

pub(super) const INSTEAD_OF_REMOVING: &str = "delete it there and prune, or pause it";

pub(super) fn remove(batch: &mut Batch<'_>, name: &str) -> Result<()> {
    let found = added(batch, name, Lock::Wait, INSTEAD_OF_REMOVING);
    match batch.unreadable.named(name).map(|row| row.row) {
        Some(RowId::Schedule(id)) => batch.remove_unreadable(id),
        _ => batch.remove(found?),
    }
}

pub(super) fn changed(
    batch: &mut Batch<'_>,
    name: &str,
    changes: &Given,
    declarer: &Declarer,
    lock: Lock,
) -> Result<Declaration> {
    let position = added(batch, name, lock, "change it there")?;
    let schedule = &batch.entries[position].schedule;
    let (name, definition, args) =
        (schedule.name.clone(), schedule.definition.clone(), schedule.args.clone());
    let old =
        Declaration { name, definition, args, retention: None, renamed_from: None, ping: None };
    let mut new = declarer.twin().change(&old, changes)?;
    if changes.0.iter().all(|(option, _)| option != "history") {
        new.retention = schedule.state.retention;
    }
    Ok(new)
}

pub(super) fn refuse_repeats(declarations: &[Declaration]) -> Result<()> {
    let mut names = HashSet::default();
    let again = declarations.iter().find(|declaration| !names.insert(&*declaration.name));
    let refuse =
        |it: &Declaration| format!("schedule {} is given twice; keep one", quoted(&it.name));
    again.map_or(Ok(()), |again| Err(Error::Invalid(refuse(again))))
}

/// Their names must differ.
pub(super) fn add(
    batch: &mut Batch<'_>,
    declarations: &[Declaration],
    is_served: IsServed<'_>,
) -> Result<()> {
    for chunk in declarations.chunks(CHUNK) {
        let stored = batch.with_stored_calendars(chunk.iter())?;
        let chunk = Vec::from_iter(stored.iter().map(|declaration| &**declaration));
        let found = batch.find_or_create(&chunk, |_, _| false)?;
        for (found, declaration) in found.into_iter().zip(chunk) {
            let position = match found {
                Found::Created(at) => at,
                Found::Stored(at) => {
                    let (schedule, route) = (&batch.entries[at].schedule, batch.entries[at].route);
                    let is_served =
                        define::changes_kind(schedule, declaration) && is_served(batch, route)?;
                    batch.redefine(at, declaration, Occasion::New, is_served).map(|()| at)?
                }
                Found::Unreadable => batch.named(&declaration.name, Lock::None)?,
            };
            batch.entries[position].route = Route::of_added(&declaration.definition);
        }
        batch.save()?;
    }
    batch.refuse_cycles(declarations.iter())
}

//! Adding schedules at run time, and removing them.

use std::sync::Arc;

use foldhash::HashSet;

use super::Control;
use crate::definition::Declaration;
use crate::error::{Error, Result};
use crate::policy::define::{self, Occasion};
use crate::repository::define::Found;
use crate::repository::routes::Route;
use crate::repository::unreadable::RowId;
use crate::repository::{Batch, CHUNK};
use crate::store::Lock;
use crate::text::quoted;
use crate::timing::calendar::Holidays;

impl Control {
    /// Removes an added schedule, or any that cannot be read.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.commit(|batch| {
            let found = batch.named(name, Lock::Wait);
            if let Some(RowId::Schedule(id)) = batch.unreadable.named(name).map(|row| row.row) {
                return batch.remove_unreadable(id);
            }
            let position = found?;
            if !batch.entries[position].schedule.definition.is_added() {
                return Err(Error::Invalid(format!(
                    "schedule {} is declared in code; delete it there and prune, or pause it",
                    quoted(name)
                )));
            }
            batch.remove(position)
        })
    }

    /// Adds or replaces schedules, all or nothing.
    pub fn add(&self, declarations: &[Declaration]) -> Result<()> {
        let mut names = HashSet::default();
        if let Some(again) =
            declarations.iter().find(|declaration| !names.insert(&*declaration.name))
        {
            return Err(Error::Invalid(format!(
                "schedule {} is given twice; keep one",
                quoted(&again.name)
            )));
        }
        drop(names);
        self.commit(|batch| {
            for chunk in declarations.chunks(CHUNK) {
                let stored = batch.with_stored_calendars(chunk.iter())?;
                let chunk = Vec::from_iter(stored.iter().map(|declaration| &**declaration));
                let found = batch.find_or_create(&chunk, |_, _| false)?;
                for (found, declaration) in found.into_iter().zip(chunk) {
                    let position = match found {
                        Found::Created(at) => at,
                        Found::Stored(at) => self.replace(batch, at, declaration).map(|()| at)?,
                        Found::Unreadable => batch.named(&declaration.name, Lock::None)?,
                    };
                    batch.entries[position].route = Route::of_added(&declaration.definition);
                }
                batch.save()?;
            }
            batch.refuse_cycles(declarations.iter())
        })
    }

    /// Brings the calendars with this place's holidays up to date.
    pub fn update_holidays(&self, holidays: &Arc<Holidays>) -> Result<()> {
        self.write(|batch| batch.update_holidays(holidays))
    }

    fn replace(&self, batch: &mut Batch<'_>, position: usize, new: &Declaration) -> Result<()> {
        let (schedule, route) = (&batch.entries[position].schedule, batch.entries[position].route);
        let is_served = define::changes_kind(schedule, new) && self.presence(batch)?.serves(route);
        batch.redefine(position, new, Occasion::New, is_served)
    }
}

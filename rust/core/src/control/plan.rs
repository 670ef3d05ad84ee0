//! Compares declarations with the store, and changes nothing.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::Control;
use crate::definition::Declaration;
use crate::error::Result;
use crate::policy::Context;
use crate::policy::define::{self, Rival, tells_programs_apart};
use crate::policy::preview::Preview;
use crate::repository::define::Found;
use crate::repository::find::Find;
use crate::repository::{Batch, CHUNK, maintenance, retired};
use crate::store::Lock;

impl Control {
    /// What a process that started now with these would do to each schedule of its program.
    pub fn plan(&self, declarations: &[Declaration], has_timer: bool) -> Result<Vec<Preview>> {
        let own = HashSet::from_iter(declarations.iter().map(|it| &*it.name));
        self.read(|batch| {
            let (mut previews, mut shared, mut kept) =
                (Vec::new(), BTreeSet::new(), BTreeSet::new());
            let is_in_maintenance =
                maintenance::current(batch.txn, batch.cx.now, Lock::None)?.is_some();
            for chunk in declarations.chunks(CHUNK) {
                let chunk = Vec::from_iter(chunk);
                let found = batch.find_stored(&chunk, |name, _| own.contains(name), Lock::None)?;
                for (declaration, found) in chunk.into_iter().zip(found) {
                    let position = match found {
                        Some(Found::Unreadable) => continue,
                        Some(Found::Stored(at)) if !batch.entries[at].schedule.state.removed => {
                            Some(at)
                        }
                        _ => None,
                    };
                    if let Some(entry) = position.map(|at| &batch.entries[at]) {
                        kept.extend(entry.schedule.id.schedule());
                        shared.extend(tells_programs_apart(&entry.schedule).then_some(entry.route));
                    }
                    let mut preview = preview(batch, position, declaration, has_timer)?;
                    if let Some(new) =
                        preview.new.as_mut().filter(|_| is_in_maintenance && position.is_none())
                    {
                        (new.paused, new.next_fire, preview.caught_up, preview.missed) =
                            (true, None, 0, 0);
                    }
                    previews.push(preview);
                }
                batch.clear();
            }
            for route in self.presence(batch)?.routes.of_the_same_program(&shared) {
                let mut ids = Find::OnRoute(route).ids(batch.txn)?;
                ids.retain(|id| !kept.contains(id));
                for ids in ids.chunks(CHUNK) {
                    batch.load(Find::Ids(ids), Lock::None)?;
                    let all = batch.entries.iter().map(|entry| &entry.schedule);
                    previews
                        .extend(all.filter(|it| tells_programs_apart(it)).map(Preview::dropped));
                    batch.clear();
                }
            }
            Ok(previews)
        })
    }
}

fn preview(
    batch: &mut Batch<'_>,
    position: Option<usize>,
    declaration: &Declaration,
    has_timer: bool,
) -> Result<Preview> {
    let stored = position.map(|at| &batch.entries[at].schedule);
    if let Some(stored) = stored.filter(|it| define::changes_kind(it, declaration)) {
        let was_once_declared = retired::contains(batch.txn, &stored.name)?;
        let rival = Rival { is_served: false, was_once_declared };
        if let Err(refusal) = define::check_change_of_kind(stored, rival) {
            return Ok(Preview::refused(stored, refusal.to_string()));
        }
    }
    let mut cx = Context { has_timer, ..Context::new(batch.cx.now, batch.cx.rng.fork()) };
    Ok(Preview::of(stored, declaration, &mut cx))
}

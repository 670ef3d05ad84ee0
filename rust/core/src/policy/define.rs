//! Storing a schedule for the first time, and changing one that is stored.

use super::fire::grace;
use super::{Context, Level, plan, retention, retime};
use crate::definition::{Declaration, TIME_EVENTS};
use crate::error::{Error, Result};
use crate::schedule::{Added, Owner, Schedule, State};
use crate::text::quoted;
use crate::time::{Span, Time};

/// How long a name that code has stopped declaring can still be taken back by that code.
pub const ROLLBACK_WITHIN: Span = Span(Span::DAY.0 * 90);

/// Why a definition is being stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Occasion {
    /// It has just been declared or added.
    New,
    /// The process that had replaced it is gone. It was first declared at this time.
    Restored(Time),
}

/// What is known of a stored schedule that is of the other kind, declared or added.
#[derive(Debug, Clone, Copy)]
pub struct Rival {
    pub is_served: bool,
    pub was_once_declared: bool,
}

pub fn create(id: Owner, declaration: &Declaration, cx: &mut Context) -> Schedule {
    let mut schedule = Schedule::new(id, declaration.name.clone(), declaration.definition.clone());
    start_afresh(&mut schedule, declaration, cx);
    schedule
}

/// Runs that a removed schedule left running still count, so the new one does not overlap them.
fn start_afresh(schedule: &mut Schedule, declaration: &Declaration, cx: &mut Context) {
    (schedule.definition, schedule.args) =
        (declaration.definition.clone(), declaration.args.clone());
    let (key_seed, stuck) = (cx.rng.u64(..), schedule.state.stuck);
    schedule.state =
        State { key_seed, stuck, retention: declaration.retention, ..State::default() };
    take_names(schedule, declaration);
    // `start=now()` is a little in the past by the time that it is stored.
    let is_recent =
        |start: &Time| *start <= cx.now && cx.now - *start <= grace(schedule, *start, false);
    let start = schedule.definition.options.start.filter(is_recent);
    plan::start_over(schedule, start.map_or(cx.now, |start| start - Span::MICROSECOND), cx);
}

/// Only code can be rolled back, so an added schedule does not answer to its former name.
fn take_names(schedule: &mut Schedule, declaration: &Declaration) {
    let former = declaration.renamed_from.as_ref().filter(|_| !declaration.definition.is_added());
    if schedule.state.former_name() != former.map(|name| &**name) {
        schedule.state.change_past(|past| past.name = former.cloned());
    }
    schedule.name = declaration.name.clone();
}

/// Any two programs may listen to the same time event.
pub fn tells_programs_apart(schedule: &Schedule) -> bool {
    !TIME_EVENTS.contains(&&*schedule.name) && !schedule.state.removed
}

/// Whether the declaration would turn an added schedule into a declared one, or the reverse.
pub fn changes_kind(schedule: &Schedule, declaration: &Declaration) -> bool {
    !schedule.state.removed && schedule.definition.is_added() != declaration.definition.is_added()
}

/// An addition may take the place of a declared schedule that no process has any more. A
/// declaration may take its own name back, as after a rollback. Any other clash is a mistake.
pub fn check_change_of_kind(schedule: &Schedule, rival: Rival) -> Result<()> {
    let remedy = match schedule.definition.is_added() {
        true if !rival.was_once_declared => {
            "an added schedule has that name; remove it first, or choose another"
        }
        false if rival.is_served => {
            "a declared schedule has that name; choose another, or add it once no running \
             process declares it"
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("schedule {}: {remedy}", quoted(&schedule.name))))
}

/// Replaces the definition. The pause, the history and the unfinished runs stay.
pub fn redefine(
    schedule: &mut Schedule,
    declaration: &Declaration,
    occasion: Occasion,
    cx: &mut Context,
) {
    if schedule.state.removed {
        return start_afresh(schedule, declaration, cx);
    }
    if schedule.name != declaration.name {
        cx.log(Level::Info, schedule, format_args!("it is now {}", quoted(&declaration.name)));
    }
    take_names(schedule, declaration);
    if changes_kind(schedule, declaration) {
        let added = schedule.definition.is_added().then(|| Added {
            definition: schedule.definition.stored().into(),
            args: schedule.args.clone(),
        });
        if added.is_some() {
            cx.log(Level::Warning, schedule, "it had been added, and is now declared again");
        }
        schedule.state.change_past(|past| past.added = added);
    }
    // A tick that is overdue runs the code that is here now, so it needs that code's args.
    if !declaration.definition.is_added() {
        schedule.args = declaration.args.clone();
    }
    retime::change_definition(schedule, &declaration.definition, occasion, cx);
    schedule.args = declaration.args.clone();
    schedule.state.retention = retention::declared(schedule.state.retention, declaration);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::Case;

    #[test]
    fn a_name_changes_kind_only_where_a_deploy_explains_it() {
        for (stored, is_served, was_once_declared, is_allowed) in [
            ("every=1h", true, true, false),
            ("every=1h", false, true, true),
            ("every=1h handler=h", false, false, false),
            ("every=1h handler=h", true, true, true),
        ] {
            let rival = Rival { is_served, was_once_declared };
            let checked = check_change_of_kind(&Case::new(stored).schedule, rival);
            assert_eq!(checked.is_ok(), is_allowed, "{stored} {rival:?}");
        }
    }

    #[test]
    fn a_new_definition_keeps_the_pause_and_the_runs() {
        let mut case = Case::new("every=1h");
        case.at(60).fire().schedule.state.paused = true;
        case.redefine("every=1h handler=h retries=2");
        assert_eq!((case.schedule.state.paused, &*case.runs()), (true, "pending@60"));
    }
}

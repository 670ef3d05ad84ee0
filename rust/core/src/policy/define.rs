//! Storing a schedule for the first time, and changing one that is stored.

use super::{Context, manage, plan, retention};
use crate::definition::Declaration;
use crate::error::{Error, Result};
use crate::schedule::{Owner, Schedule, State};
use crate::text::quoted;
use crate::time::Span;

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
    plan::start_over(schedule, cx.now, cx);
}

/// The same timing keeps its next tick; other timing starts from now.
pub fn redefine(
    schedule: &mut Schedule,
    declaration: &Declaration,
    cx: &mut Context,
) -> Result<()> {
    if schedule.state.removed {
        start_afresh(schedule, declaration, cx);
        return Ok(());
    }
    let (old, new) = (schedule.definition.clone(), &declaration.definition);
    if old.is_added() != new.is_added() {
        let remedy = match old.is_added() {
            true => "an added schedule has that name; remove it first, or choose another",
            false => "a declared schedule has that name; choose another, or prune it once dormant",
        };
        return Err(Error::Invalid(format!("schedule {}: {remedy}", quoted(&schedule.name))));
    }
    (schedule.definition, schedule.args) = (new.clone(), declaration.args.clone());
    schedule.state.retention = retention::declared(schedule.state.retention, declaration);
    let (was, is, planned) = (&old.options, &new.options, schedule.state.plan);
    let restarts_at = schedule.state.used.map_or(cx.now, |used| used.tick.max(cx.now));
    if !old.timing.same_as(&new.timing) {
        plan::start_over(schedule, cx.now, cx);
    } else if let Some(planned) = planned {
        let came_from_start = was.start != is.start && was.start > Some(cx.now);
        let had_ended = was.end != is.end && was.end.is_some_and(|end| planned.tick > end);
        if came_from_start || had_ended {
            plan::start_over(schedule, restarts_at, cx);
        } else if let Some(start) = is.start.filter(|start| *start > planned.tick) {
            let before = start - Span::MICROSECOND;
            manage::skip_due(schedule, before, "they were before the schedule's new start", cx);
            plan::start_over(schedule, before, cx);
        } else if (was.jitter, was.jitter_mode) != (is.jitter, is.jitter_mode) {
            plan::set(schedule, Some(planned.tick), cx);
        }
    }
    Ok(())
}

//! What people do to a schedule: define, pause, trigger, backfill, cancel, remove.

use super::overlap::{self, BACKLOG_CAP};
use super::{CANCELLED_ON_REQUEST, Context, plan};
use crate::definition::{Declaration, Overlap};
use crate::error::{Error, Result};
use crate::run::{Cause, Run, RunState, ScheduleId};
use crate::schedule::{Lane, Schedule, State};
use crate::text::quoted;
use crate::time::{Span, Time};
use crate::timing::Rule;
use crate::worker::WorkerId;

/// A manual run is ready before anything else, whatever any host's clock says.
pub const AT_ONCE: Time = Time::MIN;

pub fn create(id: ScheduleId, declaration: &Declaration, cx: &mut Context) -> Schedule {
    let Declaration { name, definition, args } = declaration.clone();
    let mut schedule = Schedule { id, name: Some(name), definition, args, state: State::default() };
    plan::start_over(&mut schedule, cx.now, cx);
    schedule
}

/// The same timing keeps its next tick; other timing starts from now.
pub fn redefine(
    schedule: &mut Schedule,
    declaration: &Declaration,
    cx: &mut Context,
) -> Result<()> {
    let (old, new) = (schedule.definition.clone(), &declaration.definition);
    if old.is_added() != new.is_added() {
        let remedy = match old.is_added() {
            true => "an added schedule has that name; remove it first, or choose another",
            false => "a declared schedule has that name; choose another, or prune it once dormant",
        };
        return Err(Error::Invalid(format!("schedule {}: {remedy}", quoted(schedule.name()))));
    }
    (schedule.definition, schedule.args) = (new.clone(), declaration.args.clone());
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
            pass_over_due(schedule, before, "they were before the schedule's new start", cx);
            plan::start_over(schedule, before, cx);
        } else if (was.jitter, was.jitter_mode) != (is.jitter, is.jitter_mode) {
            plan::set(schedule, Some(planned.tick), cx);
        }
    }
    Ok(())
}

pub fn pause(schedule: &mut Schedule) {
    schedule.state.paused = true;
}

/// Continues from now. The ticks of the pause are recorded, but never caught up.
pub fn resume(schedule: &mut Schedule, cx: &mut Context) {
    if !std::mem::take(&mut schedule.state.paused) {
        return;
    }
    plan::follow_newer_rules(schedule);
    let Some(first) = schedule.next().filter(|plan| plan.due() <= cx.now) else { return };
    let (definition, after) = (schedule.definition.clone(), cx.now.max(first.tick));
    let next = match definition.timing.rule {
        // It has no later tick to continue with, so it runs late instead of never.
        Rule::Once(_) => return,
        Rule::Cron(_) => definition.timing.after(after),
        Rule::Every(interval) => Some(plan::on_beat(first.tick, interval, after)),
        Rule::AfterFinish(interval) => Some(cx.now + interval),
    };
    pass_over_due(schedule, cx.now, "the schedule was paused", cx);
    plan::set(schedule, next, cx);
}

/// Records the ticks that are due, up to `until`, as skipped.
fn pass_over_due(schedule: &mut Schedule, until: Time, why: &str, cx: &mut Context) {
    if let Some(first) = schedule.next().filter(|plan| plan.due() <= cx.now) {
        let until = until.min(cx.now).min(schedule.definition.options.end.unwrap_or(Time::MAX));
        let count = 1 + schedule.definition.timing.count_after(first.tick, until);
        cx.pass_over(schedule, RunState::Skipped, first.tick, count, why);
    }
}

pub fn trigger(schedule: &mut Schedule, cx: &mut Context) -> Result<Run> {
    let name = quoted(schedule.name());
    if schedule.definition.options.overlap == Overlap::Skip {
        let paused = schedule.state.paused;
        let active = schedule.state.live.iter().any(|run| match run.lane() {
            _ if run.claim.is_some() => true,
            Lane::Manual => !run.retrying,
            Lane::Ticks => !run.retrying && !paused,
            Lane::Backfill | Lane::Ahead => false,
        });
        if active {
            return Err(Error::AlreadyRunning(format!(
                "schedule {name} already has a run pending or running; wait for it, or cancel it"
            )));
        }
        overlap::end_retries(schedule, cx);
    }
    if schedule.in_lane(Lane::Manual) >= BACKLOG_CAP {
        return Err(Error::AlreadyRunning(format!(
            "schedule {name} has 10,000 manual runs waiting"
        )));
    }
    overlap::enqueue(schedule, cx.now, AT_ONCE, Cause::Manual, cx.now);
    plan::after_settling(schedule, cx.now, cx);
    Ok(schedule.state.live[schedule.state.live.len() - 1].to_run(schedule.id))
}

/// Queues one run for each tick in `[start, end)`, and returns how many.
pub fn backfill(
    schedule: &mut Schedule,
    start: Time,
    end: Time,
    cx: &mut Context,
) -> Result<usize> {
    let definition = schedule.definition.clone();
    let refuse =
        |cause: String| Error::Invalid(format!("backfill of {}: {cause}", quoted(schedule.name())));
    if end < start {
        return Err(refuse(format!("end, {end}, is before start, {start}")));
    }
    let first = match definition.timing.rule {
        Rule::Cron(_) => definition.timing.after(start - Span::MICROSECOND),
        Rule::Once(at) => Some(at).filter(|at| *at >= start),
        Rule::Every(interval) => {
            let beat = schedule.state.plan.map_or(start, |plan| plan.tick);
            Some(start + Span((beat - start).0.rem_euclid(interval.0)))
        }
        Rule::AfterFinish(_) => {
            return Err(refuse(
                "an interval counted from the finish has no fixed ticks; use trigger".into(),
            ));
        }
    };
    let ticks = first.into_iter().flat_map(|first| definition.timing.ticks_from(first));
    let ticks: Vec<Time> = ticks.take_while(|tick| *tick < end).take(BACKLOG_CAP + 1).collect();
    if ticks.len() > BACKLOG_CAP {
        return Err(refuse("one backfill is 10,000 ticks at most; split the range".into()));
    }
    for tick in &ticks {
        overlap::enqueue(schedule, *tick, cx.now.max(*tick), Cause::Backfill, cx.now);
    }
    Ok(ticks.len())
}

/// Ends a pending run at once. For a running one, returns the worker that must be told.
pub fn cancel(schedule: &mut Schedule, seq: i64, cx: &mut Context) -> Option<WorkerId> {
    let position = schedule.state.live.iter().position(|run| run.seq == seq)?;
    if let Some(claim) = &mut schedule.state.live[position].claim {
        claim.cancelled.get_or_insert(cx.now);
        return Some(claim.worker);
    }
    let run = schedule.state.live.remove(position);
    cx.finish(schedule, &run, RunState::Cancelled, cx.now, Some(CANCELLED_ON_REQUEST.into()));
    plan::after_settling(schedule, cx.now, cx);
    None
}

/// Frees the name and drops all that is pending. Running runs finish, and keep their group slots.
pub fn remove(schedule: &mut Schedule) {
    schedule.name = None;
    schedule.state.plan = None;
    schedule.state.live.retain(|run| run.claim.is_some());
}

//! What people ask for: trigger, rerun, enqueue, backfill, cancel, remove.

use std::sync::Arc;

use super::overlap::{self, BACKLOG_CAP};
use super::{CANCELLED_ON_REQUEST, Context, chain, plan};
use crate::definition::{Due, OneOff, Overlap, overlay_args};
use crate::error::{Error, Result};
use crate::run::{Cause, Run, RunId, RunState};
use crate::schedule::{Lane, Owner, Schedule, Stage};
use crate::text::quoted;
use crate::time::{Span, Time};
use crate::timing::Rule;
use crate::worker::WorkerId;

/// A manual run is ready before anything else, whatever any host's clock says.
pub const AT_ONCE: Time = Time::MIN;

/// Adds a manual run, which is then the last of `runs`. `args` are laid over the schedule's.
pub fn trigger(schedule: &mut Schedule, args: Option<&str>, cx: &mut Context) -> Result<()> {
    let name = quoted(&schedule.name);
    let args = overlay_args(&schedule.args, args)
        .map_err(|cause| Error::Invalid(format!("schedule {name}: {cause}")))?;
    if schedule.definition.options.overlap == Overlap::Skip {
        let can_start = |run: &Run| {
            run.cause == Cause::Manual || (run.cause.is_tick() && !schedule.state.paused)
        };
        let is_waiting = |run: &Run| run.is_pending() && !run.retrying && can_start(run);
        if schedule.counts().running() > 0 || schedule.runs.iter().any(is_waiting) {
            return Err(Error::AlreadyRunning(format!(
                "schedule {name} already has a run pending or running; wait for it, or cancel it"
            )));
        }
        overlap::end_retries(schedule, cx);
    }
    add_manual(schedule, cx.now, args, cx)
}

/// Adds a manual run with the time and args of a finished one. It waits for its turn.
pub fn rerun(schedule: &mut Schedule, run: &Run, cx: &mut Context) -> Result<()> {
    chain::restart(schedule, run.scheduled_at, cx);
    add_manual(schedule, run.scheduled_at, run.args.clone(), cx)
}

fn add_manual(
    schedule: &mut Schedule,
    tick: Time,
    args: Option<Arc<str>>,
    cx: &mut Context,
) -> Result<()> {
    if schedule.in_lanes(&[Lane::Manual]) >= BACKLOG_CAP {
        let name = quoted(&schedule.name);
        return Err(Error::AlreadyRunning(format!(
            "schedule {name} has 10,000 manual runs waiting"
        )));
    }
    let run = cx.add_run(schedule, Cause::Manual, tick);
    (run.ready_at, run.args) = (AT_ONCE, args);
    plan::after_settling(schedule, cx.now, cx);
    Ok(())
}

pub fn enqueue(id: RunId, one_off: &OneOff, cx: &mut Context) -> Schedule {
    let scheduled_at = match one_off.due {
        Due::At(at) => at,
        Due::After(delay) => cx.now + delay,
    };
    let mut run = Run::new(id, Cause::Enqueued, scheduled_at, cx.now);
    (run.ready_at, run.args) = (scheduled_at.max(cx.now), one_off.args.clone());
    run.key_seed = one_off.promised.map_or_else(|| cx.rng.u64(..), |(_, seed)| seed);
    let (name, definition) = (one_off.handler.clone(), one_off.definition.clone());
    Schedule { runs: vec![run], ..Schedule::new(Owner::OneOff(id), name, definition) }
}

/// Adds one run for each tick in `[start, end)`, and returns how many.
pub fn backfill(
    schedule: &mut Schedule,
    start: Time,
    end: Time,
    cx: &mut Context,
) -> Result<usize> {
    let definition = schedule.definition.clone();
    let refuse =
        |cause: String| Error::Invalid(format!("backfill of {}: {cause}", quoted(&schedule.name)));
    if end < start {
        return Err(refuse(format!("end, {end}, is before start, {start}")));
    }
    let first = match definition.timing.rule {
        Rule::Civil(_) => definition.timing.after(start - Span::MICROSECOND),
        Rule::Manual | Rule::Startup => return Err(refuse("it has no ticks; use trigger".into())),
        Rule::After(_) => {
            return Err(refuse(
                "its ticks are those of the schedules that it follows; backfill them".into(),
            ));
        }
        Rule::Once(at) => Some(at).filter(|at| *at >= start),
        Rule::Every(interval) => {
            let known = schedule.state.plan.map_or(start, |plan| plan.tick);
            Some(start + Span((known - start).0.rem_euclid(interval.0)))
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
        chain::restart(schedule, *tick, cx);
        cx.add_run(schedule, Cause::Backfill, *tick).ready_at = cx.now.max(*tick);
    }
    Ok(ticks.len())
}

/// Ends a pending run at once. For a running one, returns the worker that must be told.
pub fn cancel(schedule: &mut Schedule, position: usize, cx: &mut Context) -> Option<WorkerId> {
    let run = &mut schedule.runs[position];
    let was_stuck = run.stuck().is_some();
    if let Some(claim) = &mut run.claim {
        claim.cancelled.get_or_insert(cx.now);
        schedule.state.stuck += u32::from(!was_stuck);
        return Some(claim.worker);
    }
    cx.finish(schedule, position, RunState::Cancelled, cx.now, Some(CANCELLED_ON_REQUEST.into()));
    plan::after_settling(schedule, cx.now, cx);
    None
}

/// Drops all that is pending. Its running runs, which must be in view, finish unrecorded.
pub fn remove(schedule: &mut Schedule) {
    (schedule.state.removed, schedule.state.plan) = (true, None);
    (schedule.state.paused, schedule.state.pauses) = (false, None);
    schedule.runs.retain(|run| run.claim.is_some());
    schedule.runs.iter_mut().for_each(|run| run.is_orphan = true);
    schedule.unloaded.clear(Stage::PENDING);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::{Case, failed, minute};

    #[test]
    fn a_trigger_under_skip_is_refused_beside_a_run_but_ends_a_retry() {
        let mut case = Case::new("every=1h retries=1");
        case.at(60).fire();
        let refused = trigger(&mut case.schedule, None, &mut case.cx);
        assert!(matches!(refused, Err(Error::AlreadyRunning(_))));
        case.attempt(failed());
        trigger(&mut case.schedule, None, &mut case.cx).unwrap();
        assert_eq!(case.states(), [RunState::Failed, RunState::Pending]);
    }

    #[test]
    fn a_backfill_covers_its_start_but_not_its_end() {
        for (timing, expected) in [
            ("every=1h", "pending@-120 pending@-60"),
            ("every=50m", "pending@-100 pending@-50"),
            ("once=@0", ""),
        ] {
            let mut case = Case::new(timing);
            backfill(&mut case.schedule, minute(-120), minute(0), &mut case.cx).unwrap();
            assert_eq!(case.runs(), expected, "{timing}");
        }
    }
}

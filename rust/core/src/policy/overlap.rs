//! Whether a new run joins the schedule's queue, given the runs already there.

use super::{Context, Level, deadline};
use crate::definition::{Catchup, Overlap};
use crate::run::{Cause, Run, RunState};
use crate::schedule::{Lane, Schedule, Skips};
use crate::text::counted;
use crate::time::Time;
use crate::timing::Rule;

pub const BACKLOG_CAP: usize = 10_000;

/// Turns a tick into a pending run, or counts it as skipped.
pub(super) fn admit(
    schedule: &mut Schedule,
    tick: Time,
    due: Time,
    cause: Cause,
    cx: &mut Context,
) {
    let options = &schedule.definition.options;
    let (skips, keeps_all) = (options.overlap == Overlap::Skip, options.catchup == Catchup::All);
    // A `once` has no later tick, so it waits where another tick would be skipped or superseded.
    let is_once = matches!(schedule.definition.timing.rule, Rule::Once(_));
    if skips {
        end_retries(schedule, cx);
        if cause == Cause::Catchup && !keeps_all && !is_once {
            supersede_catchup(schedule, cx);
        }
    }
    let earlier_ticks = schedule.in_lanes(Lane::TICKS);
    if skips && cause == Cause::Timer && earlier_ticks > 0 && !is_once {
        skip(schedule, tick, "an earlier run was still pending or running (overlap='skip')", cx);
    } else if earlier_ticks >= BACKLOG_CAP {
        skip(schedule, tick, "the backlog is full, at 10,000 runs", cx);
    } else {
        let late_at = deadline::of_tick(schedule, tick);
        let run = cx.add_run(schedule, cause, tick);
        (run.ready_at, run.late_at) = (due, late_at);
    }
}

/// Under `overlap="skip"`, a run that only waits to retry gives way to a new one.
pub(super) fn end_retries(schedule: &mut Schedule, cx: &mut Context) {
    for position in 0..schedule.runs.len() {
        let run = &schedule.runs[position];
        if run.retrying && !matches!(run.cause, Cause::Backfill | Cause::AfterBackfill) {
            cx.finish(schedule, position, RunState::Failed, cx.now, run.error.clone());
        }
    }
}

/// Whether a run that has just failed gets no retry, because a later tick is already waiting.
/// Catch-up runs that came together each get their retries.
pub(super) fn must_give_way(schedule: &Schedule, failed: &Run) -> bool {
    let is_sibling = |run: &Run| (run.cause, run.fired_at) == (failed.cause, failed.fired_at);
    let waits = |run: &Run| {
        !run.state.is_finished() && run.cause.is_tick() && run.id > failed.id && !is_sibling(run)
    };
    schedule.definition.options.overlap == Overlap::Skip
        && failed.cause != Cause::Backfill
        && schedule.runs.iter().any(waits)
}

/// Only the newest catch-up run waits. Otherwise they would pile up wherever a run takes longer
/// than the time between two calls of `run_due`.
fn supersede_catchup(schedule: &mut Schedule, cx: &mut Context) {
    for position in 0..schedule.runs.len() {
        let run = &schedule.runs[position];
        if run.cause == Cause::Catchup && run.is_fresh() {
            let why = "it was still waiting to catch up when a newer tick fell due";
            cx.finish(schedule, position, RunState::Missed, cx.now, Some(why.into()));
            cx.log(Level::Warning, schedule, format_args!("missed 1 tick: {why}"));
        }
    }
}

/// Consecutive skips share one row, and are logged at the 1st, 10th, 100th and so on.
fn skip(schedule: &mut Schedule, tick: Time, why: &str, cx: &mut Context) {
    let mut skips = schedule.state.skips.unwrap_or_else(|| {
        let run = cx.add_run(schedule, Cause::Timer, tick).id;
        Skips { run, first: tick, since: cx.now, count: 0 }
    });
    skips.count += 1;
    schedule.state.skips = Some(skips);
    if 10_u64.pow(skips.count.ilog10()) == skips.count {
        let ticks = counted(skips.count, "tick");
        cx.log(
            Level::Warning,
            schedule,
            format_args!("skipped {ticks} from {}: {why}", skips.first),
        );
    }

    // The row is the schedule's newest, and `skips` knows all about it, so it is never loaded.
    schedule.runs.pop_if(|run| run.id == skips.run);
    let mut row = Run::new(skips.run, Cause::Timer, skips.first, skips.since);
    (row.key_seed, row.args) = (schedule.state.key_seed, schedule.args.clone());
    let position = schedule.runs.len();
    schedule.runs.push(row);
    cx.finish(schedule, position, RunState::Skipped, cx.now, Some(why.into()));
    schedule.runs[position].count = skips.count;
    if let Some(ending) = cx.endings.as_mut().and_then(|endings| endings.last_mut()) {
        ending.tick = tick;
    }
}

#[cfg(test)]
mod tests {
    use crate::policy::fixture::{Case, failed};

    #[test]
    fn ticks_that_fall_during_a_run() {
        for (overlap, expected) in [
            ("skip", "running@60 skipped@120x2"),
            ("queue", "running@60 pending@120 pending@180"),
            ("allow", "running@60 running@120 running@180"),
        ] {
            let mut case = Case::new(&format!("every=1h overlap={overlap}"));
            for now in [60, 120, 180] {
                case.at(now).fire().claim();
            }
            assert_eq!(case.runs(), expected, "{overlap}");
        }
    }

    #[test]
    fn a_tick_that_falls_while_a_run_waits_to_retry() {
        for (overlap, expected) in
            [("skip", "failed@10 pending@20"), ("queue", "pending@10 pending@20")]
        {
            let mut case = Case::new(&format!("every=10m retries=1 backoff=1h overlap={overlap}"));
            case.at(10).fire().attempt(failed()).at(20).fire();
            assert_eq!(case.runs(), expected, "{overlap}");
        }
    }

    #[test]
    fn only_the_newest_catch_up_run_waits() {
        for (catchup, expected) in
            [("run_once", "missed@60 pending@120"), ("all", "pending@60 pending@120")]
        {
            let mut case = Case::new(&format!("every=1h catchup={catchup}"));
            case.at(90).fire().at(150).fire();
            assert_eq!(case.runs(), expected, "{catchup}");
        }
    }
}

//! Whether a new run joins the schedule's queue, given the runs already there.

use super::{Context, Level};
use crate::definition::{Catchup, Overlap};
use crate::run::{Cause, RunId, RunState};
use crate::schedule::{Lane, LiveRun, Schedule, Skips};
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
    if skips {
        end_retries(schedule, cx);
        if cause == Cause::Catchup && !keeps_all {
            supersede_catchup(schedule, cx);
        }
    }
    // One tick may wait for a manual or a backfill run. A one-off has no later tick, so it waits too.
    let is_one_off = matches!(schedule.definition.timing.rule, Rule::Once(_));
    let waiting = schedule.in_lane(Lane::Ticks);
    if skips && cause == Cause::Timer && waiting > 0 && !is_one_off {
        skip(schedule, tick, "an earlier run was still pending or running (overlap='skip')", cx);
    } else if waiting >= BACKLOG_CAP {
        skip(schedule, tick, "the backlog is full, at 10,000 runs", cx);
    } else {
        enqueue(schedule, tick, due, cause, cx.now);
    }
}

pub(super) fn enqueue(
    schedule: &mut Schedule,
    tick: Time,
    ready_at: Time,
    cause: Cause,
    now: Time,
) {
    let seq = schedule.next_seq();
    (schedule.state.skips, schedule.state.last_fired) = (None, Some(now));
    schedule.state.live.push(LiveRun {
        seq,
        cause,
        scheduled_at: tick,
        fired_at: now,
        ready_at,
        started_at: None,
        attempt: 0,
        failures: 0,
        crashes: 0,
        retrying: false,
        error: None,
        claim: None,
    });
}

/// Under `overlap="skip"`, a run that only waits to retry gives way to a new one.
pub(super) fn end_retries(schedule: &mut Schedule, cx: &mut Context) {
    let gives_way = |run: &mut LiveRun| run.retrying && run.cause != Cause::Backfill;
    for run in schedule.state.live.extract_if(.., gives_way).collect::<Vec<_>>() {
        cx.finish(schedule, &run, RunState::Failed, cx.now, run.error.clone());
    }
}

/// The same, for a run that fails while a tick is already waiting for it. Catch-up runs that came
/// together each get their retries.
pub(super) fn must_give_way(schedule: &Schedule, failed: &LiveRun) -> bool {
    let is_sibling = |run: &LiveRun| (run.cause, run.fired_at) == (failed.cause, failed.fired_at);
    let waits =
        |run: &LiveRun| run.lane() == Lane::Ticks && run.seq > failed.seq && !is_sibling(run);
    schedule.definition.options.overlap == Overlap::Skip
        && failed.cause != Cause::Backfill
        && schedule.state.live.iter().any(waits)
}

/// Only the newest catch-up run waits, or a schedule slower than its heartbeat would pile them up.
fn supersede_catchup(schedule: &mut Schedule, cx: &mut Context) {
    let waits = |run: &mut LiveRun| run.cause == Cause::Catchup && run.is_fresh();
    for run in schedule.state.live.extract_if(.., waits).collect::<Vec<_>>() {
        let why = "it was still waiting to catch up when a newer tick fell due";
        cx.log(Level::Warning, schedule, format_args!("missed 1 tick: {why}"));
        cx.finish(schedule, &run, RunState::Missed, cx.now, Some(why.into()));
    }
}

/// Consecutive skips share one row, and are logged at the 1st, 10th, 100th and so on.
fn skip(schedule: &mut Schedule, tick: Time, why: &str, cx: &mut Context) {
    let mut skips = schedule.state.skips.unwrap_or_else(|| Skips {
        seq: schedule.next_seq(),
        first: tick,
        since: cx.now,
        count: 0,
        slot: None,
    });
    skips.count += 1;
    (schedule.state.skips, schedule.state.last_fired) = (Some(skips), Some(skips.since));
    if 10_u64.pow(skips.count.ilog10()) == skips.count {
        let ticks = counted(skips.count, "tick");
        cx.log(
            Level::Warning,
            schedule,
            format_args!("skipped {ticks} from {}: {why}", skips.first),
        );
    }
    cx.counters.count(RunState::Skipped, 1, cx.now);
    let id = RunId { schedule: schedule.id, seq: skips.seq };
    cx.finished.pop_if(|row| row.id == id);
    cx.absence(id, RunState::Skipped, skips.first, skips.count, why);
    if let Some(row) = cx.finished.last_mut() {
        row.fired_at = skips.since;
    }
}

//! What the end of an attempt means for its run.

use std::sync::Arc;

use super::{CANCELLED_ON_REQUEST, Context, Level, overlap, plan};
use crate::counters::Measure;
use crate::definition::{FOREVER, Options};
use crate::run::{Run, RunId, RunState};
use crate::schedule::{Claim, LiveRun, Schedule};
use crate::text::{counted, last_line};
use crate::time::{Span, Time};
use crate::worker::WorkerId;

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Succeeded,
    Failed(Arc<str>),
    Cancelled,
    /// It was claimed, but its handler was never called.
    NotStarted,
    /// Its handler stopped early because its process is stopping.
    Released,
    /// Whatever ran it went away; the text says what.
    Lost(&'static str),
}

#[derive(Debug, Clone)]
pub struct Report {
    pub outcome: Outcome,
    pub started_at: Time,
    pub finished_at: Time,
}

fn position_of(schedule: &Schedule, worker: WorkerId, token: i64) -> Option<usize> {
    let matches = |claim: Claim| claim.worker == worker && claim.token == token;
    schedule.state.live.iter().position(|run| run.claim.is_some_and(matches))
}

/// The claim with this token, unless it has been lost.
pub fn own_claim(schedule: &mut Schedule, worker: WorkerId, token: i64) -> Option<&mut Claim> {
    let position = position_of(schedule, worker, token)?;
    schedule.state.live[position].claim.as_mut()
}

/// Applies a report and returns the run as it now stands. `None` means the claim was lost, and
/// the report is refused.
pub fn settle(
    schedule: &mut Schedule,
    worker: WorkerId,
    token: i64,
    report: &Report,
    cx: &mut Context,
) -> Option<Run> {
    let position = position_of(schedule, worker, token)?;
    let mut run = schedule.state.live.remove(position);
    let claim = run.claim.take()?;
    let (at, definition) = (report.finished_at, schedule.definition.clone());
    if report.outcome != Outcome::NotStarted {
        run.started_at = Some(report.started_at);
        schedule.state.last_started = run.started_at;
    }

    let cancelled = || (Some(RunState::Cancelled), Some(CANCELLED_ON_REQUEST.into()));
    let (end, error) = match &report.outcome {
        Outcome::Succeeded => (Some(RunState::Succeeded), None),
        _ if claim.cancelled.is_some() => cancelled(),
        Outcome::Cancelled => cancelled(),
        Outcome::Failed(error) => {
            let is_last =
                overlap::must_give_way(schedule, &run) || fail(&mut run, &definition.options, at);
            (is_last.then_some(RunState::Failed), Some(error.clone()))
        }
        Outcome::Released if definition.options.recoveries == 0 => {
            let why = "its process stopped, and recoveries=0 rules out running it again";
            (Some(RunState::Cancelled), Some(why.into()))
        }
        Outcome::NotStarted | Outcome::Released => {
            run.attempt -= 1;
            (None, run.error.clone())
        }
        Outcome::Lost(what) => recover(schedule, &mut run, what, cx),
    };
    if end.is_some() || run.retrying {
        note_attempt(schedule, &run, report, end, &error, cx);
    }

    run.retrying |= claim.is_retry && report.outcome == Outcome::NotStarted;

    let outcome = match end.or(schedule.name.is_none().then_some(RunState::Cancelled)) {
        Some(state) => {
            cx.finish(schedule, &run, state, at, error);
            cx.finished.last().cloned()
        }
        None => {
            // They all share one row, so only a few keep a whole traceback while they wait.
            let is_crowded =
                schedule.state.live.iter().filter(|run| run.error.is_some()).nth(3).is_some();
            run.error = error.map(|error| {
                if is_crowded {
                    last_line(&error).chars().take(200).collect::<String>().into()
                } else {
                    error
                }
            });
            schedule.state.live.insert(position, run);
            Some(schedule.state.live[position].to_run(schedule.id))
        }
    };
    plan::after_settling(schedule, at, cx);
    outcome
}

/// Re-runs or fails every run that `is_dead` workers hold.
pub fn reap(schedule: &mut Schedule, is_dead: impl Fn(WorkerId) -> bool, cx: &mut Context) {
    for claim in schedule.claims().filter(|claim| is_dead(claim.worker)).collect::<Vec<_>>() {
        let outcome = Outcome::Lost("its process died or lost its lease");
        let report = Report { outcome, started_at: claim.at, finished_at: cx.now };
        settle(schedule, claim.worker, claim.token, &report, cx);
    }
}

/// Counts a failed attempt, and returns whether it was the last.
fn fail(run: &mut LiveRun, options: &Options, at: Time) -> bool {
    run.failures = run.failures.saturating_add(1);
    if options.retries != FOREVER && run.failures > options.retries {
        return true;
    }
    let doubled = options.backoff * (1 << (run.failures - 1).min(62));
    (run.retrying, run.ready_at) = (true, at + doubled.min(options.max_backoff));
    false
}

fn recover(
    schedule: &Schedule,
    run: &mut LiveRun,
    what: &str,
    cx: &mut Context,
) -> (Option<RunState>, Option<Arc<str>>) {
    let (id, allowed) =
        (RunId { schedule: schedule.id, seq: run.seq }, schedule.definition.options.recoveries);
    run.crashes += 1;
    if run.crashes <= allowed {
        cx.log(Level::Warning, schedule, format_args!("run {id} will run again: {what}"));
        return (None, Some(what.into()));
    }
    let why = format!("{what}, {} in all (recoveries={allowed})", counted(run.crashes, "time"));
    cx.log(Level::Error, schedule, format_args!("run {id} failed: {why}"));
    (Some(RunState::Failed), Some(why.into()))
}

/// Updates what status and metrics say of the latest attempt.
fn note_attempt(
    schedule: &mut Schedule,
    run: &LiveRun,
    report: &Report,
    end: Option<RunState>,
    error: &Option<Arc<str>>,
    cx: &mut Context,
) {
    let state = &mut schedule.state;
    let duration = (report.finished_at - report.started_at).max(Span::ZERO);
    (state.last_finished, state.last_duration) = (Some(report.finished_at), Some(duration));
    cx.counters.observe(Measure::Duration, duration);
    match end {
        Some(RunState::Succeeded) => {
            (state.last_success, state.failures, state.last_error) = (state.last_finished, 0, None);
        }
        Some(RunState::Cancelled) => {}
        _ => (state.failures, state.last_error) = (state.failures.saturating_add(1), error.clone()),
    }
    if run.retrying {
        cx.counters.count_retry();
    }
}

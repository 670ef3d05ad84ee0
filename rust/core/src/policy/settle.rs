//! What the end of an attempt means for its run.

use std::sync::Arc;

use super::{CANCELLED_ON_REQUEST, CUT_OFF, Context, Level, alerts, overlap, plan};
use crate::counters::Measure;
use crate::definition::{Definition, FOREVER, Overlap};
use crate::run::{AttemptRecord, AttemptState, Cause, ClaimId, Run, RunState};
use crate::schedule::{Schedule, State};
use crate::text::counted;
use crate::time::{Span, Time};
use crate::timing::Rule;
use crate::worker::WorkerId;

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// With the handler's result as JSON, if that is kept.
    Succeeded(Option<Arc<str>>),
    Failed(Arc<str>),
    /// The handler found nothing to do, for this reason.
    Skipped(Arc<str>),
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

/// How a run ends, or with `None`, that it goes on; and its error either way.
type Verdict = (Option<RunState>, Option<Arc<str>>);

/// Where the run with this claim is, unless the claim has been lost.
pub fn claimed(schedule: &Schedule, worker: WorkerId, (id, token): ClaimId) -> Option<usize> {
    schedule.find(id).filter(|position| {
        let run = &schedule.runs[*position];
        run.token == token && run.claim.is_some_and(|claim| claim.worker == worker)
    })
}

/// Notes that a running run's handler has timed out, and has not yet returned.
pub fn time_out(schedule: &mut Schedule, position: usize, now: Time) {
    let run = &mut schedule.runs[position];
    schedule.state.stuck += u32::from(run.stuck().is_none());
    if let Some(claim) = &mut run.claim {
        claim.timed_out.get_or_insert(now);
    }
}

/// Applies a report, and returns its run's position. `None` means that the claim was lost, and the
/// report is refused.
pub fn settle(
    schedule: &mut Schedule,
    worker: WorkerId,
    claim: ClaimId,
    report: &Report,
    cx: &mut Context,
) -> Option<usize> {
    let position = claimed(schedule, worker, claim)?;
    let (end, error) = judge(schedule, position, report, cx);
    let is_current = alerts::is_current(schedule, &schedule.runs[position]);
    let (state, run) = (&mut schedule.state, &mut schedule.runs[position]);
    state.stuck = state.stuck.saturating_sub(run.stuck().is_some().into());
    let claim = run.claim.take()?;

    if report.outcome == Outcome::NotStarted {
        (run.started_at, run.retrying, run.place) = (claim.previous_start, claim.is_retry, None);
    } else {
        run.started_at = Some(report.started_at);
        record_attempt(run, report, end, cx);
        if !run.is_orphan && run.cause != Cause::Delivery {
            note_in_status(state, run, report, &(end, error.clone()), is_current, cx);
        }
    }
    if matches!(report.outcome, Outcome::NotStarted | Outcome::Released) && end.is_none() {
        run.attempt = run.attempt.saturating_sub(1);
    }
    match end.or(run.is_orphan.then_some(RunState::Cancelled)) {
        Some(end) => cx.finish(schedule, position, end, report.finished_at, error),
        None => {
            (run.state, run.error) = (RunState::Pending, error);
            if matches!(report.outcome, Outcome::Failed(_)) {
                alerts::note_retry(schedule, position, cx);
            }
        }
    }
    if schedule.counts().running() == 0 {
        schedule.state.last_claimed = None;
    }
    plan::after_settling(schedule, report.finished_at, cx);
    Some(position)
}

/// Re-runs or fails the runs in view that `is_dead` workers hold.
pub fn recover(schedule: &mut Schedule, is_dead: impl Fn(WorkerId) -> bool, cx: &mut Context) {
    for position in 0..schedule.runs.len() {
        let run = &schedule.runs[position];
        if let Some(claim) = run.claim.filter(|claim| is_dead(claim.worker)) {
            let outcome = Outcome::Lost("its process died or lost its lease");
            let started_at = run.started_at.unwrap_or(cx.now);
            let report = Report { outcome, started_at, finished_at: cx.now };
            settle(schedule, claim.worker, run.claim_id(), &report, cx);
        }
    }
}

fn judge(schedule: &mut Schedule, position: usize, report: &Report, cx: &mut Context) -> Verdict {
    let gives_way = matches!(report.outcome, Outcome::Failed(_))
        && overlap::must_give_way(schedule, &schedule.runs[position]);
    let (definition, run) = (&schedule.definition, &mut schedule.runs[position]);
    let options = &definition.options;
    let cancelled = || (Some(RunState::Cancelled), Some(CANCELLED_ON_REQUEST.into()));
    match &report.outcome {
        Outcome::Succeeded(result) => {
            run.result = result.clone();
            (Some(RunState::Succeeded), None)
        }
        Outcome::Skipped(why) => (Some(RunState::Skipped), Some(why.clone())),
        _ if run.claim.is_some_and(|claim| claim.cancelled.is_some()) => cancelled(),
        Outcome::Cancelled => cancelled(),
        Outcome::Failed(error) => {
            let is_last = gives_way || !plan_retry(run, definition, report.finished_at);
            (is_last.then_some(RunState::Failed), Some(error.clone()))
        }
        Outcome::Released if options.recoveries == 0 => {
            (Some(RunState::Cancelled), Some(CUT_OFF.into()))
        }
        Outcome::NotStarted | Outcome::Released => (None, run.error.clone()),
        Outcome::Lost(what) => {
            // A claim that was waiting its turn may never have started, so it is not counted.
            run.crashes += u32::from(run.claim.is_some_and(|claim| !claim.is_queued));
            run.was_lost = true;
            let (id, crashes, allowed) = (run.id, run.crashes, options.recoveries);
            if crashes <= allowed {
                cx.log(Level::Warning, schedule, format_args!("run {id} will run again: {what}"));
                return (None, Some((*what).into()));
            }
            let why = format!("{what}, {} in all (recoveries={allowed})", counted(crashes, "time"));
            cx.log(Level::Error, schedule, format_args!("run {id} failed: {why}"));
            (Some(RunState::Failed), Some(why.into()))
        }
    }
}

/// Counts a failed attempt, and returns whether the run gets another.
fn plan_retry(run: &mut Run, Definition { timing, options, .. }: &Definition, at: Time) -> bool {
    run.failures = run.failures.saturating_add(1);
    run.retrying = options.retries == FOREVER || run.failures <= options.retries;
    if run.retrying {
        let doubled = options.backoff * (1 << (run.failures - 1).min(62));
        // Where the next tick waits for this run, a longer wait would slow the schedule down.
        let period = match timing.rule {
            _ if !run.cause.is_tick() => None,
            Rule::AfterFinish(interval) => Some(interval),
            _ if options.overlap != Overlap::Queue => None,
            _ => timing.period(run.scheduled_at).map(|period| period.max(options.backoff)),
        };
        let longest = period.map_or(options.max_backoff, |period| period.min(options.max_backoff));
        run.ready_at = at + doubled.min(longest);
    }
    run.retrying
}

/// A final attempt is stored in its run's own row. Any other gets a record.
fn record_attempt(run: &mut Run, report: &Report, end: Option<RunState>, cx: &mut Context) {
    let (state, error) = match &report.outcome {
        Outcome::Succeeded(_) | Outcome::Skipped(_) | Outcome::Cancelled => return,
        Outcome::Failed(_) if end == Some(RunState::Failed) => return,
        Outcome::Failed(error) => (AttemptState::Failed, error.clone()),
        Outcome::Lost(what) => (AttemptState::Lost, (*what).into()),
        Outcome::Released | Outcome::NotStarted => {
            (AttemptState::Released, "its process was stopping, or had lost its lease".into())
        }
    };
    run.has_details = true;
    cx.attempts.push(AttemptRecord {
        claim: run.claim_id(),
        number: run.attempt,
        state,
        started_at: report.started_at,
        finished_at: Some(report.finished_at),
        error: Some(error),
        place: run.place.take().unwrap_or_default(),
    });
}

/// Updates what status and metrics say of the latest attempt.
fn note_in_status(
    state: &mut State,
    run: &Run,
    report: &Report,
    verdict: &Verdict,
    is_current: bool,
    cx: &mut Context,
) {
    state.last_started = Some(report.started_at);
    if verdict.0.is_none() && !run.retrying {
        return;
    }
    let duration = (report.finished_at - report.started_at).max(Span::ZERO);
    (state.last_finished, state.last_duration) = (Some(report.finished_at), Some(duration));
    cx.counters.observe(Measure::Duration, duration);
    if verdict.0 == Some(RunState::Succeeded) {
        state.usual_duration = duration.max(state.usual_duration / 8 * 7);
    }
    match verdict {
        _ if !is_current => {}
        (Some(RunState::Succeeded), _) => {
            (state.last_success, state.failures, state.last_error) = (state.last_finished, 0, None);
        }
        (Some(RunState::Cancelled | RunState::Skipped), _) => {}
        (_, error) => {
            (state.failures, state.last_error) = (state.failures.saturating_add(1), error.clone());
        }
    }
    if run.retrying {
        cx.counters.count_retry();
    }
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};
    use crate::policy::fixture::{Case, failed, minutes};

    #[test]
    fn an_outcome_ends_its_run_or_leaves_it_pending() {
        use {AttemptState as A, RunState as R};
        // The run's state and attempt number, and the attempt's state.
        for (options, outcome, expected) in [
            ("", Succeeded(None), (R::Succeeded, 1, Some(A::Succeeded))),
            ("retries=1", Skipped("nothing new".into()), (R::Skipped, 1, Some(A::Skipped))),
            ("", failed(), (R::Failed, 1, Some(A::Failed))),
            ("retries=1", failed(), (R::Pending, 1, Some(A::Failed))),
            ("", NotStarted, (R::Pending, 0, None)),
            ("", Released, (R::Pending, 0, Some(A::Released))),
            ("recoveries=0", Released, (R::Cancelled, 1, Some(A::Released))),
            ("", Lost("died"), (R::Pending, 1, Some(A::Lost))),
            ("recoveries=0", Lost("died"), (R::Failed, 1, Some(A::Lost))),
        ] {
            let mut case = Case::new(&format!("every=1h {options}"));
            case.at(60).fire().attempt(outcome.clone());
            let run = &case.schedule.runs[0];
            let attempts = Vec::from_iter(case.cx.attempts.drain(..).chain(run.own_attempt()));
            let states = Vec::from_iter(attempts.iter().map(|attempt| attempt.state));
            let expected = (expected.0, expected.1, Vec::from_iter(expected.2));
            assert_eq!((run.state, run.attempt, states), expected, "{options} {outcome:?}");
        }
    }

    #[test]
    fn retries_back_off_up_to_a_cap() {
        let mut case = Case::new("once=@0 retries=9 backoff=1m max_backoff=5m");
        case.fire();
        for (now, next) in [(0, 1), (1, 3), (3, 7), (7, 12), (12, 17)] {
            case.at(now).attempt(failed());
            assert_eq!(minutes(case.schedule.runs[0].ready_at), next);
        }
    }

    #[test]
    fn a_retry_comes_no_later_than_the_tick_that_waits_for_it() {
        for options in ["interval_from=finish", "overlap=queue"] {
            let mut case = Case::new(&format!("every=3m retries=9 {options}"));
            case.at(3).fire();
            for (now, next) in [(3, 4), (4, 6), (6, 9), (9, 12)] {
                case.at(now).attempt(failed());
                assert_eq!(minutes(case.schedule.runs[0].ready_at), next, "{options}");
            }
        }
    }

    #[test]
    fn a_lost_claim_uses_a_recovery_unless_it_was_queued() {
        for (is_queued, crashes) in [(false, 1), (true, 0)] {
            let mut case = Case::new("once=@0");
            case.fire().claim();
            case.schedule.runs[0].claim.as_mut().unwrap().is_queued = is_queued;
            recover(&mut case.schedule, |_| true, &mut case.cx);
            assert_eq!(case.schedule.runs[0].crashes, crashes);
        }
    }

    #[test]
    fn the_result_of_a_lost_claim_is_refused() {
        let mut case = Case::new("once=@0");
        let lost = case.fire().claim().unwrap();
        recover(&mut case.schedule, |_| true, &mut case.cx);
        let current = case.claim().unwrap();
        assert_eq!([lost, current].map(|it| case.settle(it, Succeeded(None))), [false, true]);
    }
}

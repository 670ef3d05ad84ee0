//! What the end of a run does to its schedule's trouble, and who is told.
//!
//! Listeners hear of every run. Messages tell only of changes, with reminders in between.

use super::trouble::{self, STREAK, Staffing, TOLERANCE, View};
use super::{CUT_OFF, Context};
use crate::definition::Overlap;
use crate::event::{Event, EventKind, Ping, Signal};
use crate::run::{Cause, Run, RunState};
use crate::schedule::{Failing, Missed, Schedule};
use crate::time::{Span, Time};

const FIRST_REMINDER: Span = Span::HOUR;
const LATER_REMINDERS: Span = Span::DAY;
/// A schedule causes this many notices in quick succession, and then one for each `NOTICE_EVERY`.
const NOTICES_AT_ONCE: i64 = 3;
const NOTICE_EVERY: Span = Span::HOUR;

/// Whether a run says how its schedule is doing now. One for an old date does not.
pub fn is_current(schedule: &Schedule, run: &Run) -> bool {
    let (state, definition, tick) = (&schedule.state, &schedule.definition, run.scheduled_at);
    let failed_tick = state.failing().map(|failing| failing.tick);
    match run.cause {
        Cause::Timer | Cause::Catchup | Cause::After => {
            definition.options.overlap != Overlap::Allow || failed_tick <= Some(tick)
        }
        Cause::Manual if tick == run.fired_at => true,
        Cause::Manual | Cause::Backfill => {
            let is_newest = state.used.is_none_or(|used| used.tick <= tick)
                && definition.timing.after(tick).is_none_or(|next| next > run.fired_at);
            is_newest || failed_tick.is_some_and(|failed| failed <= tick)
        }
        Cause::AfterBackfill => failed_tick.is_some_and(|failed| failed <= tick),
        Cause::Enqueued | Cause::Delivery => false,
    }
}

/// Uses up one of the notices that a schedule or a handler is allowed. `quiet_at` is when it would
/// have them all back.
pub fn may_tell(quiet_at: &mut Option<Time>, now: Time) -> bool {
    let next = quiet_at.map_or(now, |at| at.max(now)) + NOTICE_EVERY;
    let is_allowed = next <= now + NOTICE_EVERY * NOTICES_AT_ONCE;
    if is_allowed {
        *quiet_at = Some(next);
    }
    is_allowed
}

pub(super) fn event(kind: EventKind, schedule: &Schedule, run: &Run) -> Event {
    Event { kind, record: schedule.record(run.clone()), is_reminder: false }
}

/// Has a message tell of it, unless the schedule has caused too many. Returns whether it will.
pub(super) fn tell(schedule: &mut Schedule, event: &Event, cx: &mut Context) -> bool {
    let is_told = schedule.state.change_trouble(|it| may_tell(&mut it.quiet_at, cx.now));
    cx.notices.extend(is_told.then(|| event.clone()));
    is_told
}

fn ping(schedule: &Schedule, run: &Run, signal: Signal, cx: &mut Context) {
    if schedule.definition.options.ping && is_current(schedule, run) {
        let error = run.error.clone().filter(|_| signal == Signal::Fail);
        cx.pings.push(Ping { schedule: schedule.name.clone(), signal, key: run.key(), error });
    }
}

/// Only the first attempt is reported, or endless retries would keep the monitor waiting.
pub fn note_start(schedule: &Schedule, position: usize, cx: &mut Context) {
    if schedule.runs[position].attempt == 1 {
        ping(schedule, &schedule.runs[position], Signal::Start, cx);
    }
}

/// An attempt has failed, and its run goes on.
pub(super) fn note_retry(schedule: &mut Schedule, position: usize, cx: &mut Context) {
    let run = &schedule.runs[position];
    if schedule.state.failures >= STREAK && is_current(schedule, run) {
        start_failing(schedule, &event(EventKind::Failed, schedule, run), cx);
    }
}

pub(super) fn note_end(schedule: &mut Schedule, position: usize, cx: &mut Context) {
    let run = &schedule.runs[position];
    match run.state {
        RunState::Failed => {
            ping(schedule, run, Signal::Fail, cx);
            let failed = event(EventKind::Failed, schedule, run);
            let (tick, quiet_at) =
                (run.scheduled_at, schedule.state.trouble.as_ref().and_then(|it| it.quiet_at));
            if is_current(schedule, run) {
                start_failing(schedule, &failed, cx);
            } else if run.cause != Cause::Enqueued && quiet_at <= Some(cx.now) {
                // Old dates use one notice at most, and leave the rest for today's trouble.
                tell(schedule, &failed, cx);
            }
            if let Some(missed) = schedule.state.trouble.as_mut().and_then(|it| it.missed.as_mut())
            {
                missed.has_failed |= (missed.first..missed.end).contains(&tick);
            }
            cx.events.push(failed);
        }
        RunState::Missed => note_missed(schedule, event(EventKind::Missed, schedule, run), cx),
        _ if run.started_at.is_none() => {}
        RunState::Cancelled => {
            ping(schedule, run, Signal::Fail, cx);
            // Nobody asked for this, and its work is not done.
            if run.error.as_deref() == Some(CUT_OFF) && is_current(schedule, run) {
                schedule.state.last_error = run.error.clone();
                start_failing(schedule, &event(EventKind::Failed, schedule, run), cx);
            }
        }
        _ => {
            ping(schedule, run, Signal::Success, cx);
            if schedule.state.trouble.is_some() {
                mend(schedule, position, cx);
            }
        }
    }
}

fn start_failing(schedule: &mut Schedule, failed: &Event, cx: &mut Context) {
    let (before, run) = (schedule.state.failing(), &failed.record.run);
    let was_told = before.map_or_else(|| tell(schedule, failed, cx), |before| before.was_told);
    let is_final = run.state.is_finished() || before.is_some_and(|before| before.is_final);
    schedule.state.change_trouble(|trouble| {
        trouble.failing = Some(Failing { run: run.id, tick: run.scheduled_at, is_final, was_told });
        trouble.remind_at.get_or_insert(cx.now + FIRST_REMINDER);
    });
}

fn note_missed(schedule: &mut Schedule, missed: Event, cx: &mut Context) {
    let (before, row) = (schedule.state.missed(), &missed.record.run);
    if before.is_none() {
        tell(schedule, &missed, cx);
    }
    schedule.state.change_trouble(|trouble| {
        trouble.missed = Some(Missed {
            first: before.map_or(row.scheduled_at, |before| before.first),
            end: row.scheduled_at,
            count: before.map_or(0, |before| before.count).saturating_add(row.count),
            has_failed: false,
        });
        trouble.remind_at.get_or_insert(cx.now + FIRST_REMINDER);
    });
    end_missed(schedule, None, row.scheduled_at);
    cx.events.push(missed);
}

/// Says where the missed ticks end: before the first that runs, or else just after `last`.
pub(super) fn end_missed(schedule: &mut Schedule, first_to_run: Option<Time>, last: Time) {
    let next = schedule.definition.timing.after(last).unwrap_or(Time::MAX);
    let end = first_to_run.unwrap_or(next.min(last + Span::SECOND));
    schedule
        .state
        .change_trouble(|it| it.missed = it.missed.map(|missed| Missed { end, ..missed }));
}

/// A run has succeeded, or found nothing to do. Only a success ends a failure.
fn mend(schedule: &mut Schedule, position: usize, cx: &mut Context) {
    let run = &schedule.runs[position];
    let recovers = run.state == RunState::Succeeded && is_current(schedule, run);
    if let Some(failing) = schedule.state.failing().filter(|_| recovers) {
        let recovered = event(EventKind::Recovered, schedule, run);
        cx.notices.extend(failing.was_told.then(|| recovered.clone()));
        cx.events.extend(failing.is_final.then_some(recovered));
    }
    let next_tick = schedule.definition.timing.after(run.scheduled_at).unwrap_or(Time::MAX);
    schedule.state.change_trouble(|trouble| {
        trouble.failing.take_if(|_| recovers);
        trouble.missed = trouble.missed.and_then(|it| make_up(it, run.scheduled_at, next_tick));
        trouble.quiet_at.take_if(|at| *at <= cx.now);
        trouble.remind_at.take_if(|_| trouble.failing.is_none() && trouble.missed.is_none());
    });
}

/// What is still missed once a run for `tick` has succeeded. The newest missed tick is a later run
/// for the others, unless making up one of them has failed.
fn make_up(missed: Missed, tick: Time, next_tick: Time) -> Option<Missed> {
    if tick < missed.first {
        return Some(missed);
    }
    let is_later = tick >= missed.end || (next_tick >= missed.end && !missed.has_failed);
    let first = if tick == missed.first { next_tick } else { missed.first };
    (!is_later && missed.count > 1).then(|| Missed { first, count: missed.count - 1, ..missed })
}

/// Tells of a running run that is stuck, or blocks its schedule. Returns whether it is either.
pub fn check_hang(schedule: &mut Schedule, position: usize, cx: &mut Context) -> bool {
    let view = View { now: cx.now, tolerance: TOLERANCE, staffing: Staffing::Served };
    let run = &schedule.runs[position];
    let Some(finding) = trouble::stuck(run, cx.now).or_else(|| trouble::blocked(schedule, view))
    else {
        return false;
    };
    if !schedule.state.paused && !run.is_orphan {
        let error = Some(format!("it {}", finding.detail(schedule, view.staffing)).into());
        let hung = event(EventKind::Hung, schedule, &Run { error, claim: None, ..run.clone() });
        tell(schedule, &hung, cx);
    }
    true
}

/// How long until a run that has been going for `age` is checked again.
pub fn next_hang_check(age: Span) -> Span {
    (age / 4).clamp(TOLERANCE, Span::HOUR)
}

/// If a reminder is due, plans the next one and says what this one is about.
pub fn take_reminder(schedule: &mut Schedule, is_dropped: bool, now: Time) -> Option<EventKind> {
    schedule.state.trouble.as_ref()?.remind_at.filter(|at| *at <= now)?;
    let has_lapsed = trouble::has_lapsed(schedule, now);
    let is_silent = has_lapsed || is_dropped || schedule.state.paused;
    schedule.state.change_trouble(|it| it.remind_at = (!has_lapsed).then(|| now + LATER_REMINDERS));
    let kind = schedule.state.failing().map_or(EventKind::Missed, |_| EventKind::Failed);
    (!is_silent).then_some(kind)
}

/// `run` is the latest to have gone wrong. A failure that was held back is told now, as news.
pub fn remind(schedule: &mut Schedule, kind: EventKind, run: &Run, cx: &mut Context) {
    let is_reminder = schedule.state.change_trouble(|trouble| {
        trouble.failing.as_mut().is_none_or(|it| std::mem::replace(&mut it.was_told, true))
    });
    cx.notices.push(Event { is_reminder, ..event(kind, schedule, run) });
}

#[cfg(test)]
mod tests {
    use super::{EventKind::*, *};
    use crate::policy::fixture::{Case, failed, minute};
    use crate::policy::manage;
    use crate::policy::settle::Outcome;

    fn kinds(events: &[Event]) -> Vec<EventKind> {
        events.iter().map(|event| event.kind).collect()
    }

    /// Plays one attempt a minute: `x` fails, and `.` succeeds.
    fn played(options: &str, attempts: &str) -> Case {
        let mut case = Case::new(options);
        for (now, letter) in (1..).zip(attempts.chars()) {
            let outcome = if letter == 'x' { failed() } else { Outcome::Succeeded(None) };
            case.at(now).fire().attempt(outcome);
        }
        case
    }

    #[test]
    fn listeners_hear_of_every_failed_run_and_messages_tell_of_changes() {
        let retrying = "once=@0 retries=9 backoff=0";
        for (options, attempts, events, notices) in [
            ("every=1m", "..", &[][..], &[][..]),
            ("every=1m", "xxx..", &[Failed, Failed, Failed, Recovered], &[Failed, Recovered]),
            (retrying, "xx.", &[], &[]),
            (retrying, "xxxx.", &[], &[Failed, Recovered]),
        ] {
            let cx = played(options, attempts).cx;
            assert_eq!(
                (&*kinds(&cx.events), &*kinds(&cx.notices)),
                (events, notices),
                "{attempts}"
            );
        }
    }

    #[test]
    fn a_schedule_that_flaps_goes_quiet_until_a_reminder() {
        let mut case = played("every=1m", "x.x.x.x.x.x");
        assert_eq!(kinds(&case.cx.notices), [Failed, Recovered].repeat(3));
        for (now, expected) in
            [(70, None), (71, Some(Failed)), (1_510, None), (1_511, Some(Failed))]
        {
            assert_eq!(take_reminder(&mut case.schedule, false, minute(now)), expected, "at {now}");
        }
    }

    #[test]
    fn only_a_run_for_the_newest_tick_ends_a_failure() {
        for (tick, is_failing) in [(60, true), (120, false)] {
            let mut case = Case::new("every=1h");
            case.at(60).fire().attempt(Outcome::Succeeded(None)).at(120).fire().attempt(failed());
            manage::backfill(&mut case.schedule, minute(tick), minute(tick + 1), &mut case.cx)
                .unwrap();
            let state = &case.attempt(Outcome::Succeeded(None)).schedule.state;
            assert_eq!(
                (state.failing().is_some(), state.failures),
                (is_failing, is_failing.into())
            );
        }
    }

    #[test]
    fn missed_ticks_are_made_up_one_by_one_or_by_a_later_run() {
        for (tick, has_failed, left) in [
            (0, false, Some((1, 3))),
            (1, false, Some((2, 2))),
            (2, false, Some((1, 2))),
            (3, false, None),
            (3, true, Some((1, 2))),
            (4, true, None),
        ] {
            let missed = super::Missed { first: Time(1), end: Time(4), count: 3, has_failed };
            let after = make_up(missed, Time(tick), Time(tick + 1));
            assert_eq!(after.map(|it| (it.first.0, it.count)), left, "{tick} {has_failed}");
        }
    }

    #[test]
    fn the_range_of_missed_ticks_leaves_out_those_that_run() {
        for (catchup, end) in [("skip", minute(180) + Span::SECOND), ("run_once", minute(180))] {
            let mut case = Case::new(&format!("every=1h catchup={catchup}"));
            let missed = case.at(200).fire().schedule.state.missed().unwrap();
            assert_eq!((missed.first, missed.end), (minute(60), end), "{catchup}");
        }
    }
}

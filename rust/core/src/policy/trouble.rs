//! What trouble is. Health, status, the dashboard, metrics and messages all show this one answer.

use strum::{IntoStaticStr, VariantArray};

use super::upstream::Fault;
use super::{claim, deadline};
use crate::run::{Claim, Run, RunId};
use crate::schedule::{Failing, Lane, Missed, Schedule, Stage};
use crate::text::{counted, for_shell, last_line, quoted};
use crate::time::{Span, Time};
use crate::timing::Rule;
use crate::timing::civil::date;
use crate::timing::zone::DAY;

/// This many failed attempts in a row are trouble, even if their run goes on.
pub const STREAK: u32 = 3;
/// How long a tick or a run may wait, unless the caller says otherwise.
pub const TOLERANCE: Span = Span::MINUTE;
/// Work that has no later run to mend it is trouble for this long.
pub const LAPSES_AFTER: Span = Span::DAY;
/// A handler gets this long to notice that it was cancelled.
const CANCEL_WITHIN: Span = Span::millis(10_000);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    NoProcess,
    Stuck,
    Failing,
    Blocked,
    Missed,
    Late,
    Overdue,
    NoLimit,
    Upstream,
    Calendar,
    Unreadable,
    Crontab,
    Refused,
}

/// Whether anybody is there to run a schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Staffing {
    Served,
    /// Its program has died, or has stopped and nothing has taken its place.
    Unserved,
    /// A deploy left it out on purpose.
    Dropped,
}

#[derive(Debug, Clone, Copy)]
pub struct View {
    pub now: Time,
    pub tolerance: Span,
    pub staffing: Staffing,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Finding {
    Stuck(RunId, &'static str),
    Failing(Failing),
    /// With how long the run has been going.
    Blocked(Span),
    /// With how long a run has waited for its group.
    Starved(Span),
    Missed(Missed),
    Late(Time),
    OverdueTick(Span),
    OverdueRun(Span),
    Upstream(Fault),
    /// With the last day that its holidays are known for.
    CalendarEnds(i64),
}

/// Worst first. If a run has been told to stop, the running runs must be in view, and if one has
/// been ready for the tolerance, the pending ones.
pub fn of(schedule: &Schedule, view: View) -> Vec<Finding> {
    let state = &schedule.state;
    if state.paused || state.removed || view.staffing == Staffing::Dropped {
        return Vec::new();
    }
    let stuck = schedule.runs.iter().find_map(|run| stuck(run, view.now));
    let recorded = state.trouble.as_deref().filter(|_| !has_lapsed(schedule, view.now));
    let unfired = deadline::of_next_tick(schedule).filter(|at| *at <= view.now).and(state.plan);
    let late = recorded.and_then(|it| it.late).or(unfired.map(|plan| plan.tick));
    let findings = [
        stuck,
        recorded.and_then(|it| it.failing).map(Finding::Failing),
        blocked(schedule, view).or_else(|| starved(schedule, view)).filter(|_| stuck.is_none()),
        recorded.and_then(|it| it.missed).map(Finding::Missed),
        late.filter(|_| schedule.definition.options.deadline.is_some()).map(Finding::Late),
        overdue(schedule, view),
        calendar_end(schedule).map(Finding::CalendarEnds),
    ];
    findings.into_iter().flatten().collect()
}

/// The last day that its holidays are known for, if its next tick is near that day or past it.
pub fn calendar_end(schedule: &Schedule) -> Option<i64> {
    const NOTICE_DAYS: i64 = 90;
    let last = schedule.definition.timing.rule.calendar()?.holidays.as_ref()?.known_until;
    (schedule.next()?.tick.seconds() / DAY > last - NOTICE_DAYS).then_some(last)
}

/// Whether it will never run again, and has been left alone for a day.
pub(super) fn has_lapsed(schedule: &Schedule, now: Time) -> bool {
    let last = schedule.state.last_finished.max(schedule.state.used.map(|used| used.at));
    let end = schedule.definition.options.end.unwrap_or(Time::MAX);
    let is_prompted =
        matches!(schedule.definition.timing.rule, Rule::After(_) | Rule::Manual | Rule::Startup);
    schedule.state.plan.map_or(!is_prompted || end < now, |plan| plan.tick > end)
        && schedule.in_lanes(Lane::VARIANTS) == 0
        && last.is_some_and(|last| now - last >= LAPSES_AFTER)
}

pub fn stuck(run: &Run, now: Time) -> Option<Finding> {
    let ignores_cancel = |claim: Claim| claim.cancelled.is_some_and(|at| now - at > CANCEL_WITHIN);
    run.claim.filter(|claim| claim.timed_out.is_some() || ignores_cancel(*claim))?;
    Some(Finding::Stuck(run.id, run.stuck()?))
}

/// A run with a timeout may take that long, and is stuck after it.
pub(super) fn blocked(schedule: &Schedule, view: View) -> Option<Finding> {
    let (state, definition, counts) = (&schedule.state, &schedule.definition, schedule.counts());
    let running_for = view.now - state.last_claimed?;
    let holds_up_ticks = match definition.timing.rule {
        Rule::AfterFinish(interval) if state.plan.is_none() => running_for > interval,
        _ => {
            state.used.map(|used| used.at) > state.last_claimed
                || counts.sum(Lane::TICKS, Stage::PENDING) > 0
        }
    };
    let is_blocked = definition.options.timeout.is_none()
        && holds_up_ticks
        && (counts.running() >= definition.slots() || state.plan.is_none())
        && running_for > (view.tolerance * 2).max(state.usual_duration * 3);
    is_blocked.then_some(Finding::Blocked(running_for))
}

/// A run has waited so long for its group that a later tick has come.
fn starved(schedule: &Schedule, view: View) -> Option<Finding> {
    let waiting = schedule.runs.iter().filter(|run| run.is_fresh() && run.cause.is_tick());
    let since = waiting.map(|run| run.fired_at).min()?;
    let waited = view.now - since.max(schedule.state.last_finished.unwrap_or(since));
    let is_starved = !schedule.definition.group().is_empty()
        && view.staffing == Staffing::Served
        && schedule.counts().running() == 0
        && schedule.state.used.is_some_and(|used| used.at > since)
        && waited > (view.tolerance * 2).max(schedule.state.usual_duration * 3);
    is_starved.then_some(Finding::Starved(waited))
}

/// Waiting for a group is what groups are for, as long as a process will take the run in the end.
fn overdue(schedule: &Schedule, view: View) -> Option<Finding> {
    let waited = |since: Option<Time>| Some(view.now - since?).filter(|it| *it >= view.tolerance);
    let tick = waited(schedule.next().map(|plan| plan.due())).map(Finding::OverdueTick);
    let may_wait = view.staffing == Staffing::Served && !schedule.definition.group().is_empty();
    let fired = schedule.runs.iter().map(|run| run.fired_at).min();
    let ready = claim::ready_at(schedule).filter(|_| !may_wait);
    let could_start = ready.and(ready.max(fired).max(schedule.state.last_finished));
    tick.or(waited(could_start).map(Finding::OverdueRun))
}

impl Kind {
    pub fn all() -> &'static [Kind] {
        Kind::VARIANTS
    }
}

impl Finding {
    pub fn kind(self) -> Kind {
        match self {
            Finding::Stuck(..) => Kind::Stuck,
            Finding::Failing(_) => Kind::Failing,
            Finding::Blocked(_) | Finding::Starved(_) => Kind::Blocked,
            Finding::Missed(_) => Kind::Missed,
            Finding::Late(_) => Kind::Late,
            Finding::Upstream(_) => Kind::Upstream,
            Finding::CalendarEnds(_) => Kind::Calendar,
            Finding::OverdueTick(_) | Finding::OverdueRun(_) => Kind::Overdue,
        }
    }

    /// What is wrong and what to do, to follow the schedule's name.
    pub fn detail(self, schedule: &Schedule, staffing: Staffing) -> String {
        let (name, definition) = (for_shell(&schedule.name), &schedule.definition);
        let nobody = match definition.options.handler.as_deref() {
            Some(handler) => format!(
                "no live process is taking work for its handler, {}; start one, or run `zenzip \
                 remove {name}`",
                quoted(handler)
            ),
            None => format!(
                "no live process is taking it; start its program or, if that is gone for good, run \
                 `zenzip pause {name}`"
            ),
        };
        match self {
            Finding::Stuck(run, why) => stuck_run(run, why),
            Finding::Upstream(fault) => fault.detail(schedule),
            Finding::CalendarEnds(last) => format!(
                "has a calendar whose holidays are known only until {}; upgrade `holidays` and \
                 restart, or list the dates in `closed`",
                date(last)
            ),
            Finding::Failing(Failing { is_final, run, .. }) => {
                let error = last_line(schedule.state.last_error.as_deref().unwrap_or_default());
                let how_often = match schedule.state.failures {
                    0 | 1 => String::new(),
                    times => format!(" {} in a row", counted(times, "time")),
                };
                let next = match is_final {
                    true if !definition.timing.rule.upstream().is_empty() => {
                        format!(", then carry on with `zenzip rerun {run}`")
                    }
                    true => format!(", then run it again with `zenzip trigger {name}`"),
                    false => String::new(),
                };
                format!(
                    "has failed{how_often}: {}; see `zenzip status {name}`{next}",
                    quoted(error)
                )
            }
            Finding::Blocked(running_for) => format!(
                "is held up by a run that has been going for {}; find it with `zenzip history \
                 {name} --state running` and cancel it, and give the schedule a timeout",
                running_for.rough()
            ),
            Finding::Starved(waited) => format!(
                "has waited {} for group {}; see what holds it with `zenzip history --state running`, \
                 or raise its limit",
                waited.rough(),
                quoted(definition.group())
            ),
            Finding::Missed(Missed { first, end, count, .. }) => {
                let command = match definition.timing.rule {
                    Rule::AfterFinish(_) => format!("trigger {name}"),
                    _ => format!("backfill {name} {first} {end}"),
                };
                let ticks = counted(count, "tick");
                format!("missed {ticks} from {first}; make up for that with `zenzip {command}`")
            }
            Finding::Late(tick) => format!(
                "has not succeeded within {} of its tick at {tick}; see `zenzip history {name}`",
                definition.options.deadline.unwrap_or_default()
            ),
            Finding::OverdueTick(late) if staffing == Staffing::Served => format!(
                "is overdue by {}; see whether its process has no timer, or has stalled",
                late.rough()
            ),
            Finding::OverdueTick(late) => format!("is overdue by {}, and {nobody}", late.rough()),
            Finding::OverdueRun(late) if staffing == Staffing::Served => not_started(late),
            Finding::OverdueRun(late) => {
                format!("has a run overdue by {}, and {nobody}", late.rough())
            }
        }
    }
}

pub fn stuck_run(run: RunId, why: &str) -> String {
    format!("has a stuck run, {run}: {why}; restart its process to end it")
}

pub fn not_started(late: Span) -> String {
    format!(
        "has a run overdue by {}, which no process has started; raise `threads` or `tasks`, or the \
         system's limit on threads, or add a process",
        late.rough()
    )
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, Staffing::*, *};
    use crate::policy::fixture::{Case, failed};
    use crate::policy::settle::Outcome;

    fn kinds(case: &Case, staffing: Staffing) -> Vec<Kind> {
        let view = View { now: case.cx.now, tolerance: TOLERANCE, staffing };
        of(&case.schedule, view).into_iter().map(Finding::kind).collect()
    }

    #[test]
    fn after_one_failed_attempt() {
        for (options, now, expected) in [
            ("every=1h", 61, &[Failing][..]),
            ("every=1h retries=1 backoff=5m", 61, &[]),
            ("once=@60", 1_499, &[Failing]),
            ("once=@60", 1_500, &[]),
        ] {
            let mut case = Case::new(options);
            case.at(60).fire().attempt(failed()).at(now);
            assert_eq!(kinds(&case, Served), expected, "{options} at {now}");
        }
    }

    #[test]
    fn a_tick_that_nobody_fires() {
        for (options, staffing, is_paused, expected) in [
            ("", Unserved, false, &[Overdue][..]),
            ("deadline=5m", Served, false, &[Late, Overdue]),
            ("", Dropped, false, &[]),
            ("", Unserved, true, &[]),
        ] {
            let mut case = Case::new(&format!("every=1h {options}"));
            case.at(70).schedule.state.paused = is_paused;
            assert_eq!(kinds(&case, staffing), expected, "{options} {staffing:?} {is_paused}");
        }
    }

    #[test]
    fn a_run_that_goes_on_and_on() {
        // The run starts at minute 10. `usual` is in minutes.
        for (options, usual, now, expected) in [
            ("", 0, 19, &[][..]),
            ("", 0, 20, &[Blocked]),
            ("", 5, 20, &[]),
            ("timeout=1h", 0, 20, &[]),
            ("overlap=queue", 0, 20, &[Blocked]),
            ("interval_from=finish", 0, 21, &[Blocked]),
        ] {
            let mut case = Case::new(&format!("every=10m {options}"));
            case.schedule.state.usual_duration = Span::MINUTE * usual;
            case.at(10).fire().claim();
            assert_eq!(kinds(case.at(now).fire(), Served), expected, "{options} {usual} {now}");
        }
    }

    #[test]
    fn a_missed_tick_is_trouble_until_a_later_run_succeeds() {
        let mut case = Case::new("every=1h");
        assert_eq!(kinds(case.at(90).fire(), Served), [Missed]);
        assert_eq!(kinds(case.at(120).fire().attempt(Outcome::Succeeded(None)), Served), []);
    }
}

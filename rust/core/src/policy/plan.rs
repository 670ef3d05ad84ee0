//! Choosing and correcting a schedule's next tick.

use super::{Context, Level};
use crate::definition::Options;
use crate::run::Cause;
use crate::schedule::{Basis, Lane, Plan, Schedule, State};
use crate::time::{Span, Time};
use crate::timing::zone::Zone;
use crate::timing::{Rule, Timing, jitter};

/// A time less than this ahead is no sign that the clock was set back: clocks wobble, and an idle
/// engine fires a little early.
pub const SET_BACK: Span = Span::millis(20);
const ONCES_REMEMBERED: usize = 64;

/// Draws the jitter of `tick`, leaving out the part of its window that is before `not_before`.
pub(super) fn draw(schedule: &Schedule, tick: Time, not_before: Time, cx: &mut Context) -> Plan {
    let (timing, options) = (&schedule.definition.timing, &schedule.definition.options);
    let bounds = (not_before, options.end.unwrap_or(Time::MAX));
    let due = jitter::draw(timing, tick, options.jitter, options.jitter_mode, bounds, &mut cx.rng);
    Plan { tick, jitter: due - tick, basis: basis(timing, tick) }
}

fn basis(timing: &Timing, tick: Time) -> Option<Basis> {
    (matches!(timing.rule, Rule::Civil(_)) && timing.zone != Zone::UTC).then(|| Basis {
        rules: Zone::rules_version(),
        offset: timing.zone.offset(tick.seconds()) as i32,
    })
}

pub(super) fn set(schedule: &mut Schedule, tick: Option<Time>, cx: &mut Context) {
    schedule.state.plan = tick.map(|tick| draw(schedule, tick, cx.now, cx));
}

/// Plans the first tick after `after`, as for a new schedule.
pub(super) fn start_over(schedule: &mut Schedule, after: Time, cx: &mut Context) {
    let (timing, start) = (&schedule.definition.timing, schedule.definition.options.start);
    let used = schedule.state.used.map(|used| used.tick);
    let tick = match (&timing.rule, start) {
        (Rule::Manual | Rule::Startup | Rule::After(_), _) => None,
        (Rule::Once(at), _) => Some(*at).filter(|at| !has_fired_once(&schedule.state, *at)),
        (Rule::Civil(_), _) => {
            timing.after(start.map_or(after, |start| after.max(start - Span::MICROSECOND)))
        }
        (Rule::AfterFinish(_), _) if schedule.in_lanes(Lane::TICKS) > 0 => None,
        (_, Some(start)) if start >= after => Some(start),
        (Rule::Every(interval), Some(start)) => Some(in_step(start, *interval, after)),
        (Rule::Every(interval) | Rule::AfterFinish(interval), _) => Some(after + *interval),
    };
    let unused = if tick == used { tick.and_then(|tick| timing.after(tick)) } else { tick };
    // A skipped row stands for consecutive ticks, and these no longer follow on.
    schedule.state.skips = None;
    set(schedule, unused, cx);
}

/// Notes that a `once` has fired, before it is given other timing.
pub(super) fn remember_once(state: &mut State, at: Time) {
    state.change_past(|past| {
        if let Err(position) = past.fired_once.binary_search(&at) {
            past.fired_once.insert(position, at);
        }
        past.fired_once.drain(..past.fired_once.len().saturating_sub(ONCES_REMEMBERED));
    });
}

/// A time before all those that are remembered may have been forgotten, and counts as fired.
fn has_fired_once(state: &State, at: Time) -> bool {
    let fired = state.past.as_ref().map_or(&[][..], |past| &past.fired_once);
    fired.contains(&at) || (fired.len() == ONCES_REMEMBERED && at < fired[0])
}

/// Once a tick is used, the last change of timing can no longer be undone. Returns whether that
/// change had put the tick off.
pub(super) fn confirm_timing(state: &mut State) -> bool {
    state.past.is_some()
        && state.change_past(|past| {
            past.dropped.clear();
            std::mem::take(&mut past.is_postponed)
        })
}

/// The first of `first`, `first + interval`, … that is later than `after`.
pub(super) fn in_step(first: Time, interval: Span, after: Time) -> Time {
    if first > after { first } else { first + interval * ((after - first).0 / interval.0 + 1) }
}

/// Starts an interval that counts from the finish, if its tick has now been settled.
pub(super) fn after_settling(schedule: &mut Schedule, at: Time, cx: &mut Context) {
    if let Rule::AfterFinish(interval) = schedule.definition.timing.rule
        && schedule.state.plan.is_none()
        && !schedule.state.removed
        && schedule.in_lanes(Lane::TICKS) == 0
    {
        let start = schedule.definition.options.start.unwrap_or(Time::MIN);
        set(schedule, Some(start.max(at + interval)), cx);
    }
}

/// The instant that this process's zone rules give for the civil time that `plan` stands for.
pub(super) fn by_our_rules(plan: Plan, zone: Zone) -> Time {
    match plan.basis {
        Some(Basis { offset, .. }) if zone.offset(plan.tick.seconds()) != i64::from(offset) => {
            Time::from_seconds(zone.resolve(plan.tick.seconds() + i64::from(offset)).earliest())
        }
        _ => plan.tick,
    }
}

/// Newer zone rules move a planned tick so that it keeps its civil time.
pub(super) fn follow_newer_rules(schedule: &mut Schedule) {
    let timing = &schedule.definition.timing;
    if let Some(plan) = &mut schedule.state.plan
        && plan.basis.is_some_and(|basis| basis.rules < Zone::rules_version())
    {
        plan.tick = by_our_rules(*plan, timing.zone);
        plan.basis = basis(timing, plan.tick);
    }
}

/// After the clock is set back, a pending run must not wait for its time to come round again.
pub fn review_waits(schedule: &mut Schedule, now: Time) {
    let Options { max_backoff: longest_backoff, jitter, .. } = schedule.definition.options;
    for run in schedule.runs.iter_mut().filter(|run| run.is_pending()) {
        let latest = match Lane::of(run) {
            _ if run.retrying => now + longest_backoff,
            _ if run.cause == Cause::After => now + jitter,
            Lane::Backfill | Lane::Ahead => now.max(run.scheduled_at),
            Lane::Timer | Lane::Catchup | Lane::Manual => now,
        };
        if run.ready_at > latest + SET_BACK {
            run.ready_at = latest;
        }
    }
}

/// Corrects what was planned under older zone rules, or by a clock that has since been set back.
pub fn review(schedule: &mut Schedule, cx: &mut Context) {
    follow_newer_rules(schedule);
    review_waits(schedule, cx.now);
    let (now, definition) = (cx.now, schedule.definition.clone());
    let (plan, used) = (schedule.state.plan, schedule.state.used);
    let Some(plan) = plan.filter(|plan| plan.tick > now) else { return };
    if let Some(used) = used.filter(|used| used.tick.min(used.at) > now + Span::DAY) {
        let tick = used.tick;
        cx.log(
            Level::Warning,
            schedule,
            format_args!(
                "its last tick, {tick}, is over 24 hours ahead, so the clock was wrong; \
             recomputing from now"
            ),
        );
        schedule.state.used = None;
        return start_over(schedule, now, cx);
    }
    let not_before = definition.options.start.unwrap_or(Time::MIN);
    match definition.timing.rule {
        Rule::Every(interval) | Rule::AfterFinish(interval)
            if plan.tick
                > not_before.max(now + interval + definition.options.jitter + SET_BACK) =>
        {
            // In step with the old ticks, it would repeat those that have fired.
            let tick = now + interval;
            let is_in_step = (plan.tick - tick).0 % interval.0 == 0;
            let tick = if is_in_step { tick - Span::MICROSECOND } else { tick };
            set(schedule, Some(tick.max(not_before)), cx);
        }
        // It was stored or resumed while the clock was far ahead.
        Rule::Civil(_) if plan.tick > now + Span::DAY => {
            let after = used.map_or(now, |used| used.tick.max(now)).max(not_before);
            if definition.timing.after(after).is_some_and(|tick| tick + Span::DAY < plan.tick) {
                start_over(schedule, after, cx);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::Case;
    use crate::policy::settle::Outcome;

    #[test]
    fn the_first_tick_of_a_new_schedule() {
        for (options, first) in [
            ("cron=@hourly", 60),
            ("cron=@hourly start=@120", 120),
            ("every=45m", 45),
            ("every=45m start=@10", 10),
            ("every=45m start=@-10", 35),
            ("once=@-10", -10),
        ] {
            assert_eq!(Case::new(options).next_fire(), Some(first), "{options}");
        }
    }

    #[test]
    fn an_interval_from_the_finish_waits_for_its_run() {
        let mut case = Case::new("every=1h interval_from=finish");
        assert_eq!(case.at(60).fire().next_fire(), None);
        assert_eq!(case.at(75).attempt(Outcome::Succeeded(None)).next_fire(), Some(135));
    }

    #[test]
    fn after_the_clock_is_set_back() {
        for (timing, fired_at, now, next) in [
            ("cron=@hourly", 180, 70, 240),
            ("every=1h", 180, 70, 130),
            ("cron=@hourly", 6_000, 70, 120),
        ] {
            let mut case = Case::new(timing);
            case.at(fired_at).fire().at(now);
            review(&mut case.schedule, &mut case.cx);
            assert_eq!(case.next_fire(), Some(next), "{timing} from {fired_at}");
        }
    }
}

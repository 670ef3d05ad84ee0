//! What a new definition does to a schedule's next tick.

use std::sync::Arc;

use super::define::Occasion;
use super::fire::{FireContext, fire};
use super::{Context, pause, plan};
use crate::definition::Definition;
use crate::schedule::{Dropped, Plan, Schedule};
use crate::time::{Span, Time};
use crate::timing::calendar::CalendarId;
use crate::timing::{Rule, Timing};

/// A `start` this close before its declaration is taken for `now()`, and keeps the phase.
const JUST_NOW: Span = Span::MINUTE;
const PLANS_REMEMBERED: usize = 4;

/// The same timing keeps its next tick. Other timing settles what is overdue, and starts from now.
/// A change back to a timing takes up its dropped plan again, if nothing has fired in between.
pub fn change_definition(
    schedule: &mut Schedule,
    new: &Arc<Definition>,
    occasion: Occasion,
    cx: &mut Context,
) {
    let old = schedule.definition.clone();
    let is_retimed = !old.timing.same_as(&new.timing);
    if !is_retimed && !has_new_phase(schedule, new, occasion, cx.now) {
        schedule.definition = new.clone();
        return follow_new_options(schedule, &old, occasion, cx);
    }

    settle_overdue(schedule, cx);
    let planned = schedule.state.plan;
    if let (Rule::Once(at), None) = (&old.timing.rule, planned) {
        plan::remember_once(&mut schedule.state, *at);
    }
    let own = schedule.state.change_past(|past| {
        let is_own = |it: &Dropped| it.spec == new.timing.spec() && it.start == new.options.start;
        let own = past.dropped.iter().position(is_own).map(|at| past.dropped.remove(at).tick);
        let (spec, start) = (old.timing.spec(), old.options.start);
        past.dropped.extend(planned.map(|Plan { tick, .. }| Dropped { spec, start, tick }));
        past.dropped.drain(..past.dropped.len().saturating_sub(PLANS_REMEMBERED));
        own
    });

    schedule.definition = new.clone();
    // A new process takes its old tick back only if that would be lost otherwise.
    let is_owed = |tick: &Time| (cx.now - Span::DAY..=cx.now).contains(tick);
    match own.filter(|tick| occasion != Occasion::New || is_owed(tick)) {
        Some(tick) => {
            schedule.state.skips = None;
            plan::set(schedule, Some(tick), cx);
        }
        None if is_retimed => {
            // Another process may have fired since this one read the clock.
            let fired = schedule.state.used.map(|used| used.tick.min(used.at));
            plan::start_over(schedule, cx.now.max(fired.unwrap_or(cx.now)), cx);
            follow_moved_tick(schedule, &old.timing, planned, cx);
        }
        None => take_new_phase(schedule, cx),
    }
}

/// A new calendar can move a tick across the present. It must then be neither lost nor repeated.
fn follow_moved_tick(
    schedule: &mut Schedule,
    old: &Timing,
    planned: Option<Plan>,
    cx: &mut Context,
) {
    const FURTHEST_MOVE: Span = Span(Span::DAY.0 * 31);
    let definition = schedule.definition.clone();
    let (new, specs) = (&definition.timing, [old.spec(), definition.timing.spec()]);
    let [before, now] = specs.each_ref().map(|it| CalendarId::split(it).map(|(a, _, b)| (a, b)));
    let Some(planned) = planned.filter(|_| before.is_some() && before == now) else { return };
    let has = |timing: &Timing, tick: Time| timing.after(tick - Span::MICROSECOND) == Some(tick);
    let used = schedule.state.used.map(|used| used.tick);

    let since = used.unwrap_or(Time::MIN).max(planned.tick - FURTHEST_MOVE);
    let mut passed = new.ticks_from(since).skip(1).take_while(|tick| *tick <= cx.now);
    if !has(new, planned.tick)
        && let Some(moved) = passed.find(|tick| !has(old, *tick))
    {
        return plan::set(schedule, Some(moved), cx);
    }
    let next = schedule.state.plan.map(|plan| plan.tick);
    if let Some(next) = next.filter(|next| *next < planned.tick && !has(old, *next))
        && used.is_some_and(|used| !has(new, used))
    {
        plan::set(schedule, new.after(next), cx);
    }
}

/// Whether an interval's `start` has moved to a time before its next tick, and out of step with it.
fn has_new_phase(schedule: &Schedule, new: &Definition, occasion: Occasion, now: Time) -> bool {
    let (Rule::Every(interval), Some(start), Some(planned)) =
        (&new.timing.rule, new.options.start, schedule.state.plan)
    else {
        return false;
    };
    schedule.definition.options.start != Some(start)
        && !starts_just_now(new, occasion, now)
        && start <= planned.tick
        && (planned.tick - start).0 % interval.0 != 0
}

fn starts_just_now(new: &Definition, occasion: Occasion, now: Time) -> bool {
    let declared_at = if let Occasion::Restored(at) = occasion { at } else { now };
    let just_now = declared_at - JUST_NOW..=declared_at + Span::SECOND;
    matches!(new.timing.rule, Rule::Every(_) | Rule::AfterFinish(_))
        && new.options.start.is_some_and(|start| just_now.contains(&start))
}

/// Ticks that fell due under the old timing follow its `catchup`, or are skipped for its pause.
fn settle_overdue(schedule: &mut Schedule, cx: &mut Context) {
    if std::mem::take(&mut schedule.state.paused) {
        pause::skip_due(schedule, cx.now, pause::WAS_PAUSED, cx);
        schedule.state.plan.take_if(|plan| plan.due() <= cx.now);
        schedule.state.paused = true;
    } else {
        fire(schedule, FireContext { running_since: cx.now, has_timer: cx.has_timer }, cx);
    }
}

/// A changed `start` in the past may delay the next tick once. Later changes apply after that tick,
/// so one that moves at every restart cannot delay it for ever.
fn take_new_phase(schedule: &mut Schedule, cx: &mut Context) {
    let planned = schedule.state.plan;
    plan::start_over(schedule, restarts_at(schedule, cx.now), cx);
    let tick = |plan: Option<Plan>| plan.map(|plan| plan.tick);
    let postpones = planned.is_some()
        && tick(schedule.state.plan) > tick(planned)
        && schedule.definition.options.start < Some(cx.now);
    if postpones && schedule.state.change_past(|it| std::mem::replace(&mut it.is_postponed, true)) {
        schedule.state.plan = planned;
    }
}

/// With the same timing, only `start`, `end` and the jitter can move the next tick.
fn follow_new_options(
    schedule: &mut Schedule,
    old: &Definition,
    occasion: Occasion,
    cx: &mut Context,
) {
    let Some(planned) = schedule.state.plan else { return };
    let new = schedule.definition.clone();
    let (was, is) = (&old.options, &new.options);
    let came_from_start = was.start != is.start && was.start > Some(cx.now);
    let had_ended = was.end != is.end && was.end.is_some_and(|end| planned.tick > end);
    if came_from_start || had_ended {
        plan::start_over(schedule, restarts_at(schedule, cx.now), cx);
    } else if let Some(start) = is.start.filter(|start| *start > planned.tick)
        && !starts_just_now(&new, occasion, cx.now)
    {
        let before = start - Span::MICROSECOND;
        pause::skip_due(schedule, before, "they were before the schedule's new start", cx);
        plan::start_over(schedule, before, cx);
    } else if (was.jitter, was.jitter_mode) != (is.jitter, is.jitter_mode)
        || is.end.is_some_and(|end| (planned.tick..planned.due()).contains(&end))
    {
        plan::set(schedule, Some(planned.tick), cx);
    }
}

fn restarts_at(schedule: &Schedule, now: Time) -> Time {
    schedule.state.used.map_or(now, |used| used.tick.max(now))
}

#[cfg(test)]
mod tests {
    use crate::policy::fixture::Case;

    #[test]
    fn a_new_definition_at_minute_150() {
        for (old, new, runs, next) in [
            ("every=1h catchup=all", "every=1h", "", Some(60)),
            ("every=1h catchup=all", "every=2h", "pending@60 pending@120", Some(270)),
            ("every=1h catchup=all", "every=1h start=@150", "", Some(60)),
            ("every=1h", "every=2h", "missed@60x2", Some(270)),
            ("once=@60", "once=@200", "pending@60", Some(200)),
            ("every=4h start=@-10", "every=4h start=@-250", "", Some(230)),
            ("every=4h start=@-10", "every=4h start=@-40", "", Some(200)),
            ("every=4h start=@-10", "every=4h start=@20", "", Some(260)),
            ("every=4h start=@-10", "every=4h start=@170", "", Some(170)),
            ("every=4h start=@-10", "every=4h start=@150", "", Some(230)),
        ] {
            let mut case = Case::new(old);
            case.at(150).redefine(new);
            assert_eq!((&*case.runs(), case.next_fire()), (runs, next), "{old} to {new}");
        }
    }

    #[test]
    fn the_ticks_of_a_pause_are_recorded_when_the_timing_changes() {
        let mut case = Case::new("every=1h catchup=all");
        case.schedule.state.paused = true;
        case.at(150).redefine("every=2h");
        assert_eq!((&*case.runs(), case.next_fire()), ("skipped@60x2", None));
    }

    #[test]
    fn a_start_that_moves_at_every_restart_puts_off_one_tick_once() {
        let mut case = Case::new("every=100m start=@-5");
        for (now, next) in [(30, 125), (60, 125), (90, 125), (120, 125)] {
            case.at(now).redefine(&format!("every=100m start=@{}", now - 5));
            assert_eq!(case.next_fire(), Some(next), "at {now}");
        }
        assert_eq!(case.at(125).fire().next_fire(), Some(215));
    }

    #[test]
    fn a_once_never_fires_twice_for_one_time() {
        let mut case = Case::new("once=@10");
        case.at(10).fire().redefine("once=@20").at(20).fire();
        for (options, next) in [("once=@10", None), ("once=@20", None), ("once=@15", Some(15))] {
            assert_eq!(case.redefine(options).next_fire(), next, "{options}");
        }
    }

    #[test]
    fn a_rollback_over_two_canaries_gets_back_a_tick_that_is_owed() {
        for (rolled_back, next) in [(55, 115), (70, 60)] {
            let mut case = Case::new("every=1h");
            case.at(50).redefine("every=5h").redefine("every=6h");
            assert_eq!(case.at(rolled_back).redefine("every=1h").next_fire(), Some(next));
        }
    }

    #[test]
    fn new_timing_does_not_repeat_what_another_process_has_just_fired() {
        let mut case = Case::new("cron=@hourly");
        case.at(60).fire().at(120).fire().at(50).redefine("every=1h").redefine("cron=@hourly");
        assert_eq!(case.next_fire(), Some(180));
    }

    #[test]
    fn a_survivor_gets_back_the_tick_that_a_canary_displaced() {
        // The canary comes at minute 50, and leaves at `left`.
        for (canary, left, next) in [
            ("every=5h", 55, 60),
            ("every=5h", 70, 60),
            ("every=5h", 190, 60),
            ("every=10m", 65, 125),
        ] {
            let mut case = Case::new("every=1h");
            case.at(50).redefine(canary).at(left).fire().restore("every=1h");
            assert_eq!(case.next_fire(), Some(next), "{canary} until {left}");
        }
    }
}

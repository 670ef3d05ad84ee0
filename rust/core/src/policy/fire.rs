//! A due schedule: which of its ticks run, which are missed, and what comes next.

use super::{Context, Level, alerts, deadline, overlap, pause, plan};
use crate::definition::Catchup;
use crate::run::{Cause, RunState};
use crate::schedule::{Plan, Schedule, Used};
use crate::text::counted;
use crate::time::{Span, Time};
use crate::timing::Rule;
use crate::timing::jitter::JitterMode;

const CATCHUP_CAP: usize = 100;
const GRACE: Span = Span::MINUTE;

/// The process that found the schedule due.
#[derive(Debug, Clone, Copy)]
pub struct FireContext {
    pub running_since: Time,
    /// Without a timer, lateness is normal.
    pub has_timer: bool,
}

/// Uses up every tick that is due. Ticks found due together are one decision.
pub fn fire(schedule: &mut Schedule, context: FireContext, cx: &mut Context) {
    plan::follow_newer_rules(schedule);
    let Some(first) = schedule.next().filter(|plan| plan.due() <= cx.now) else { return };
    let overdue = Overdue::find(schedule, first, cx);
    let newest = overdue.newest;
    schedule.state.plan = overdue.next;
    schedule.state.used = Some(Used { tick: newest.tick, at: cx.now });

    let definition = schedule.definition.clone();
    if plan::confirm_timing(&mut schedule.state)
        && let (Rule::Every(interval), Some(start)) =
            (&definition.timing.rule, definition.options.start)
    {
        // This tick may have been kept from an earlier phase.
        plan::set(schedule, Some(plan::in_step(start, *interval, cx.now.max(newest.tick))), cx);
    }

    let catchup = match definition.options.catchup {
        Catchup::Skip if !context.has_timer => Catchup::RunOnce,
        catchup => catchup,
    };
    let was_running = newest.due() >= context.running_since;
    let grace = grace(schedule, newest.tick, was_running);
    let in_time = cx.now - newest.due() <= grace;
    let runs = match catchup {
        Catchup::Skip => usize::from(in_time),
        Catchup::RunOnce => 1,
        Catchup::All => overdue.count.min(CATCHUP_CAP as u64) as usize,
    };

    let mut older = Vec::new();
    if runs > 1 {
        older = definition.timing.newest(overdue.base, newest.tick, runs);
        older.pop();
    }
    let missed = overdue.count - runs as u64;
    if missed > 0 {
        let rule = match catchup {
            Catchup::Skip if in_time => "catchup='skip' runs only the newest".into(),
            Catchup::Skip => format!("catchup='skip' runs none later than its grace of {grace}"),
            Catchup::RunOnce if !context.has_timer => "without a timer only the newest runs".into(),
            Catchup::RunOnce => "catchup='run_once' runs only the newest".into(),
            Catchup::All => format!("catchup='all' runs only the newest {CATCHUP_CAP}"),
        };
        let why = format!("found {} late; {rule}", (cx.now - first.due()).rough());
        cx.log(Level::Warning, schedule, format_args!("missed {}: {why}", counted(missed, "tick")));
        cx.pass_over(schedule, RunState::Missed, first.tick, missed, &why);
        let first_to_run = older.first().copied().or((runs > 0).then_some(newest.tick));
        alerts::end_missed(schedule, first_to_run, newest.tick);
        if runs == 0 {
            let (late_at, row) = (deadline::of_tick(schedule, first.tick), schedule.runs.len() - 1);
            schedule.runs[row].late_at = late_at;
        }
    }

    let ordinary = was_running && in_time && (overdue.count == 1 || catchup == Catchup::Skip);
    let cause = if ordinary { Cause::Timer } else { Cause::Catchup };
    for tick in older {
        overlap::admit(schedule, tick, tick.min(newest.due()), cause, cx);
    }
    if runs > 0 {
        overlap::admit(schedule, newest.tick, newest.due(), cause, cx);
    }
    plan::after_settling(schedule, cx.now, cx);
}

/// Fires a schedule that runs at each start, for a process that started at `tick`.
pub fn fire_at_start(schedule: &mut Schedule, tick: Time, cx: &mut Context) {
    let is_new = schedule.state.used.is_none_or(|used| used.tick != tick);
    if is_new && matches!(schedule.definition.timing.rule, Rule::Startup) {
        schedule.state.used = Some(Used { tick, at: cx.now });
        match schedule.state.paused {
            true => cx.pass_over(schedule, RunState::Skipped, tick, 1, pause::WAS_PAUSED),
            false => overlap::admit(schedule, tick, tick.min(cx.now), Cause::Timer, cx),
        }
    }
}

/// How late a tick may be before it is missed. By default, a daily tick that falls while no process
/// is up still runs if one starts within a minute, and a faster one gets a tenth of its period.
pub(super) fn grace(schedule: &Schedule, tick: Time, was_running: bool) -> Span {
    // No timer is exact, so a grace of zero would miss every tick.
    const TIMER_SLACK: Span = Span::millis(50);
    match schedule.definition.options.grace {
        Some(grace) if was_running => grace.max(TIMER_SLACK),
        Some(grace) => grace,
        None if was_running => GRACE,
        None => {
            schedule.definition.timing.period(tick).map_or(GRACE, |period| GRACE.min(period / 10))
        }
    }
}

struct Overdue {
    /// The stored tick, or its later twin if other zone rules planned it.
    base: Time,
    count: u64,
    newest: Plan,
    next: Option<Plan>,
}

impl Overdue {
    fn find(schedule: &Schedule, first: Plan, cx: &mut Context) -> Overdue {
        let (timing, options, now) =
            (&schedule.definition.timing, &schedule.definition.options, cx.now);
        let base = first.tick.max(plan::by_our_rules(first, timing.zone));
        let until = options.end.map_or(now, |end| end.min(now));
        let mut overdue = Overdue { base, count: 1, newest: first, next: None };

        let mut next = timing.after(base);
        if next.is_some_and(|tick| tick <= until) {
            let later = timing.count_after(base, until);
            let last_two = timing.newest(base, until, 2);
            let [before_last, last] = last_two[..] else { unreachable!("base and next are ticks") };
            let drawn = plan::draw(schedule, last, Time::MIN, cx);
            if drawn.due() > now {
                // Its time has come but its jitter has not passed, so it is not due yet.
                if later > 1 {
                    overdue.newest = plan::draw(schedule, before_last, Time::MIN, cx);
                    overdue.newest.jitter = overdue.newest.jitter.min(now - before_last);
                }
                return Overdue { count: later, next: Some(drawn), ..overdue };
            }
            let jitter = match options.jitter_mode {
                JitterMode::Delay => drawn.jitter,
                // No process drew this tick early, so its lateness counts from its own time.
                JitterMode::Around => drawn.jitter.max(Span::ZERO),
            };
            (overdue.count, overdue.newest) = (1 + later, Plan { jitter, ..drawn });
            next = timing.after(last);
        }
        overdue.next = next.map(|tick| plan::draw(schedule, tick, now + Span::MICROSECOND, cx));
        overdue
    }
}

#[cfg(test)]
mod tests {
    use crate::policy::fixture::Case;

    #[test]
    fn ticks_that_are_found_late() {
        for (options, now, expected) in [
            ("", 60, "pending@60"),
            ("", 181, "missed@60x2 pending@180"),
            ("", 182, "missed@60x3"),
            ("grace=5m", 182, "missed@60x2 pending@180"),
            ("catchup=run_once", 225, "missed@60x2 pending@180"),
            ("catchup=all", 225, "pending@60 pending@120 pending@180"),
            ("catchup=all end=@120", 225, "pending@60 pending@120"),
        ] {
            let mut case = Case::new(&format!("every=1h {options}"));
            assert_eq!(case.at(now).fire().runs(), expected, "{options} at {now}");
        }
    }
}

//! When a tick is late: it has not succeeded `deadline` after its time. Each is reported once.

use super::{Context, alerts};
use crate::event::EventKind;
use crate::run::{Cause, Run, RunState};
use crate::schedule::Schedule;
use crate::time::Time;

/// When a tick becomes late, unless that has been dealt with.
pub(super) fn of_tick(schedule: &Schedule, tick: Time) -> Option<Time> {
    let deadline = schedule.definition.options.deadline?;
    let unfired = schedule.state.trouble.as_ref().and_then(|trouble| trouble.unfired);
    (unfired != Some(tick)).then_some(tick + deadline)
}

/// When the next tick becomes late if no process fires it.
pub fn of_next_tick(schedule: &Schedule) -> Option<Time> {
    of_tick(schedule, schedule.next()?.tick)
}

/// Reports a tick that nobody has fired. It has no run, so the event gets one with the id 0.
pub fn check_next_tick(schedule: &mut Schedule, is_dropped: bool, cx: &mut Context) {
    let is_late = of_next_tick(schedule).is_some_and(|at| at <= cx.now);
    let Some(plan) = schedule.next().filter(|_| is_late) else { return };
    schedule.state.change_trouble(|trouble| trouble.unfired = Some(plan.tick));
    if !is_dropped {
        let (args, key_seed) = (schedule.args.clone(), schedule.state.key_seed);
        report(
            schedule,
            &Run { args, key_seed, ..Run::new(0, Cause::Timer, plan.tick, cx.now) },
            cx,
        );
    }
}

/// Reports a run whose deadline has come. For missed ticks, a run may have made up for them since.
pub fn check_run(schedule: &mut Schedule, run: &Run, is_dropped: bool, cx: &mut Context) {
    let is_made_up = run.state == RunState::Missed && schedule.state.missed().is_none();
    if run.late_at.is_some() && !is_made_up && !is_dropped {
        report(schedule, run, cx);
    }
}

/// A run can end late before any worker has looked. Once it has ended, it is late no longer.
pub(super) fn note_end(schedule: &mut Schedule, position: usize, cx: &mut Context) {
    let run = &mut schedule.runs[position];
    let (tick, was_tried) = (run.scheduled_at, run.attempt > 0 || run.state == RunState::Cancelled);
    if run.late_at.take().is_some_and(|at| Some(at) < run.finished_at) {
        let run = run.clone();
        report(schedule, &run, cx);
    }
    if was_tried && schedule.state.trouble.is_some() {
        schedule.state.change_trouble(|trouble| {
            trouble.late.take_if(|late| *late <= tick);
            trouble.unfired.take_if(|unfired| *unfired <= tick);
        });
    }
}

fn report(schedule: &mut Schedule, run: &Run, cx: &mut Context) {
    if schedule.state.paused || schedule.definition.options.deadline.is_none() {
        return;
    }
    let late = alerts::event(EventKind::Late, schedule, run);
    let before = schedule.state.change_trouble(|trouble| {
        let newest = trouble.late.max(Some(run.scheduled_at));
        std::mem::replace(&mut trouble.late, newest)
    });
    if before.is_none() {
        alerts::tell(schedule, &late, cx);
    }
    cx.events.push(late);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::{Case, minute};
    use crate::policy::settle::Outcome;

    fn lates(case: &Case) -> usize {
        case.cx.events.iter().filter(|event| event.kind == EventKind::Late).count()
    }

    #[test]
    fn a_run_that_ends_after_its_deadline_is_late() {
        for (ends, expected) in [(70, 0), (71, 1)] {
            let mut case = Case::new("every=1h deadline=10m");
            case.at(60).fire().at(ends).attempt(Outcome::Succeeded(None));
            assert_eq!(lates(&case), expected, "ending at {ends}");
        }
    }

    #[test]
    fn a_tick_that_nobody_fired_is_reported_once() {
        let mut case = Case::new("every=1h deadline=10m catchup=run_once");
        assert_eq!(of_next_tick(&case.schedule), Some(minute(70)));
        for (now, expected) in [(69, 0), (70, 1), (80, 1)] {
            case.at(now);
            check_next_tick(&mut case.schedule, false, &mut case.cx);
            assert_eq!(lates(&case), expected, "at {now}");
        }
        case.fire().attempt(Outcome::Succeeded(None));
        assert_eq!((lates(&case), case.schedule.state.trouble.unwrap().late), (1, None));
    }
}

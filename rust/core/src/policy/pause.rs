//! Pausing one schedule or all, and what becomes of the ticks of a pause.

use super::{Context, plan};
use crate::definition::Catchup;
use crate::note::{Asker, Pause};
use crate::run::RunState;
use crate::schedule::Schedule;
use crate::time::{Span, Time};
use crate::timing::Rule;

pub(super) const WAS_PAUSED: &str = "the schedule was paused";

/// Replaces any pause of its own.
pub fn pause(schedule: &mut Schedule, pause: Pause) {
    schedule.state.paused = true;
    schedule.state.change_pauses(|pauses| pauses.own = Some(pause));
}

pub fn begin_maintenance(schedule: &mut Schedule, maintenance: &Pause) {
    if schedule.state.paused && schedule.state.pauses.is_none() {
        pause(schedule, Pause { note: Asker::default().at(maintenance.note.at), until: None });
    }
    schedule.state.paused = true;
    schedule.state.change_pauses(|pauses| pauses.maintenance = Some(maintenance.clone()));
}

/// A pause of its own goes on.
pub fn end_maintenance(schedule: &mut Schedule, catch_up: bool, cx: &mut Context) {
    let had_it = schedule.state.change_pauses(|pauses| pauses.maintenance.take()).is_some();
    if had_it && schedule.state.pauses.is_none() {
        resume(schedule, catch_up, cx);
    }
}

/// Ends every pause. With `catch_up`, the ticks of the pause are left due, for `catchup` to decide.
pub fn resume(schedule: &mut Schedule, catch_up: bool, cx: &mut Context) {
    schedule.state.pauses = None;
    let skips = !catch_up || schedule.definition.options.catchup == Catchup::Skip;
    if std::mem::take(&mut schedule.state.paused) && skips {
        continue_after(schedule, cx.now, cx);
    }
}

/// Ends the pauses whose time is up, as of that time. A tick at that very instant is not skipped.
pub fn expire(schedule: &mut Schedule, cx: &mut Context) {
    let ended = schedule.state.change_pauses(|pauses| {
        let each = [&mut pauses.own, &mut pauses.maintenance].into_iter();
        each.filter_map(|pause| pause.take_if(|it| !it.lasts_at(cx.now))?.until).max()
    });
    if let Some(end) = ended.filter(|_| schedule.state.pauses.is_none()) {
        schedule.state.paused = false;
        continue_after(schedule, end - Span::MICROSECOND, cx);
    }
}

/// Records the ticks up to `end` as skipped, and plans the next.
fn continue_after(schedule: &mut Schedule, end: Time, cx: &mut Context) {
    plan::follow_newer_rules(schedule);
    let Some(first) = schedule.next().filter(|plan| plan.due() <= end) else { return };
    let (definition, after) = (schedule.definition.clone(), end.max(first.tick));
    let next = match definition.timing.rule {
        // It has no later tick to continue with, so it runs late instead of never.
        Rule::Once(_) | Rule::Manual | Rule::Startup | Rule::After(_) => return,
        Rule::Civil(_) => definition.timing.after(after),
        Rule::Every(interval) => Some(plan::in_step(first.tick, interval, after)),
        Rule::AfterFinish(interval) => Some(end + interval),
    };
    skip_due(schedule, end, WAS_PAUSED, cx);
    plan::set(schedule, next, cx);
}

/// Records the ticks that are due, up to `until`, as skipped.
pub(super) fn skip_due(schedule: &mut Schedule, until: Time, why: &str, cx: &mut Context) {
    if let Some(first) = schedule.next().filter(|plan| plan.due() <= cx.now) {
        let until = until.min(cx.now).min(schedule.definition.options.end.unwrap_or(Time::MAX));
        let count = 1 + schedule.definition.timing.count_after(first.tick, until);
        cx.pass_over(schedule, RunState::Skipped, first.tick, count, why);
        plan::confirm_timing(&mut schedule.state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::{Case, minute};

    fn until(end: Option<i64>) -> Pause {
        Pause { note: Asker::default().at(minute(0)), until: end.map(minute) }
    }

    #[test]
    fn resuming_records_the_ticks_of_the_pause_and_continues_from_now() {
        for (timing, catch_up, runs, next) in [
            ("every=1h catchup=all", false, "skipped@60x3", 240),
            ("every=1h interval_from=finish", false, "skipped@60", 260),
            ("once=@60", false, "", 60),
            ("every=1h", true, "skipped@60x3", 240),
            ("every=1h catchup=all", true, "", 60),
        ] {
            let mut case = Case::new(timing);
            pause(&mut case.schedule, until(None));
            case.at(200).fire();
            resume(&mut case.schedule, catch_up, &mut case.cx);
            assert_eq!((&*case.runs(), case.next_fire()), (runs, Some(next)), "{timing}");
        }
    }

    #[test]
    fn a_schedule_goes_on_once_both_pauses_are_over() {
        for (own, maintenance, runs, next) in [
            (Some(180), 90, "skipped@60x2", Some(180)),
            (Some(90), 181, "skipped@60x3", Some(240)),
            (Some(90), 201, "", None),
            (None, 90, "", None),
        ] {
            let mut case = Case::new("every=1h");
            pause(&mut case.schedule, until(own));
            begin_maintenance(&mut case.schedule, &until(Some(maintenance)));
            case.at(200);
            expire(&mut case.schedule, &mut case.cx);
            assert_eq!((&*case.runs(), case.next_fire()), (runs, next), "{own:?} {maintenance}");
        }
    }

    #[test]
    fn maintenance_leaves_a_pause_from_format_1() {
        let mut case = Case::new("every=1h");
        case.schedule.state.paused = true;
        begin_maintenance(&mut case.schedule, &until(None));
        end_maintenance(&mut case.schedule, false, &mut case.cx);
        assert!(case.schedule.state.paused);
    }
}

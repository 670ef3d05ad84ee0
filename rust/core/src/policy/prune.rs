//! Which schedules `prune` may delete. It never deletes a paused one.

use crate::schedule::{Counts, Schedule};
use crate::time::Time;
use crate::timing::Rule;
use crate::worker::WorkerId;

/// Whether it is a declared schedule that no worker has served since `cutoff`. Its running runs
/// must be in view.
pub fn is_abandoned(
    schedule: &Schedule,
    unserved_since: Option<Time>,
    is_live: impl Fn(WorkerId) -> bool,
    cutoff: Time,
) -> bool {
    !schedule.state.paused
        && !schedule.definition.is_added()
        && unserved_since.is_some_and(|since| since <= cutoff)
        && !schedule.runs.iter().any(|run| run.claim.is_some_and(|claim| is_live(claim.worker)))
}

/// Whether it is an added schedule that was done by `cutoff`: a `once` that has fired, or one past
/// its `end`. A declared one is kept, because the next start would store it again and fire it.
pub fn is_spent(schedule: &Schedule, cutoff: Time) -> bool {
    let (state, definition) = (&schedule.state, &schedule.definition);
    let has_ended = matches!(definition.timing.rule, Rule::Once(_))
        || (matches!(definition.timing.rule, Rule::Civil(_)) && state.plan.is_none())
        || definition.options.end.is_some_and(|end| end <= cutoff);
    let last_activity = state.last_finished.max(state.used.map(|used| used.at));
    !state.paused
        && definition.is_added()
        && has_ended
        && schedule.next().is_none()
        && schedule.counts() == Counts::default()
        && last_activity.is_none_or(|last| last <= cutoff)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::{Case, minute};
    use crate::policy::settle::Outcome;

    #[test]
    fn an_added_schedule_is_spent_once_its_last_run_is_old_enough() {
        for (options, cutoff, expected) in [
            ("once=@60 handler=h", 60, true),
            ("once=@60 handler=h", 59, false),
            ("once=@60", 600, false),
            ("every=1h handler=h", 600, false),
            ("every=1h handler=h end=@90", 90, true),
            ("every=1h handler=h end=@90", 70, false),
            ("every=1h handler=h end=@120", 600, false),
        ] {
            let mut case = Case::new(options);
            case.at(60).fire().attempt(Outcome::Succeeded(None));
            assert_eq!(is_spent(&case.schedule, minute(cutoff)), expected, "{options} {cutoff}");
        }
    }

    #[test]
    fn a_declared_schedule_is_abandoned_unless_it_is_served_paused_or_running() {
        for (unserved_since, is_paused, is_running, expected) in [
            (Some(10), false, false, true),
            (Some(11), false, false, false),
            (None, false, false, false),
            (Some(10), true, false, false),
            (Some(10), false, true, false),
        ] {
            let mut case = Case::new("once=@0");
            case.fire().claim();
            case.schedule.state.paused = is_paused;
            let since = unserved_since.map(minute);
            assert_eq!(is_abandoned(&case.schedule, since, |_| is_running, minute(10)), expected);
        }
    }
}

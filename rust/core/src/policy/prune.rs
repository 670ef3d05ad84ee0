//! Which schedules `prune` may delete. It never deletes a paused one.

use crate::schedule::Schedule;
use crate::time::Time;
use crate::timing::Rule;
use crate::worker::WorkerId;

/// Whether it is a declared schedule that no worker has served since `cutoff`.
pub fn is_abandoned(
    schedule: &Schedule,
    unserved_since: Option<Time>,
    is_live: impl Fn(WorkerId) -> bool,
    cutoff: Time,
) -> bool {
    !schedule.state.paused
        && !schedule.definition.is_added()
        && unserved_since.is_some_and(|since| since <= cutoff)
        && !schedule.claims().any(|claim| is_live(claim.worker))
}

/// Whether it is an added `once` that was done by `cutoff`. A declared one is kept, because the
/// next start would store it again and fire it.
pub fn is_spent(schedule: &Schedule, cutoff: Time) -> bool {
    let state = &schedule.state;
    !state.paused
        && schedule.definition.is_added()
        && matches!(schedule.definition.timing.rule, Rule::Once(_))
        && state.plan.is_none()
        && state.live.is_empty()
        && state.last_finished.max(state.last_fired).is_none_or(|last| last <= cutoff)
}

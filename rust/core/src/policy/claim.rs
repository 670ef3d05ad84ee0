//! Which pending run starts next.

use std::sync::Arc;

use strum::VariantArray;

use crate::definition::{Catchup, Overlap};
use crate::run::{Cause, Claim, Place, Run, RunState};
use crate::schedule::{Lane, Schedule, Stage};
use crate::time::Time;
use crate::worker::WorkerId;

/// A backfill starts nothing new while this many runs wait to retry.
const MOST_RETRYING: usize = 128;

/// What keeps a schedule's pending runs from starting, besides their own times.
#[derive(Clone, Copy)]
struct Holds {
    is_full: bool,
    is_paused: bool,
    /// The runs of `catchup="all"` go one at a time, whatever the overlap.
    is_catching_up: bool,
    has_many_retries: bool,
}

impl Holds {
    fn of(schedule: &Schedule) -> Holds {
        let counts = schedule.counts();
        Holds {
            is_full: counts.running() >= schedule.definition.slots(),
            is_paused: schedule.state.paused,
            is_catching_up: schedule.definition.options.catchup == Catchup::All
                && counts.get(Lane::Catchup, Stage::Running) > 0,
            has_many_retries: counts.sum(Lane::VARIANTS, &[Stage::Again]) >= MOST_RETRYING,
        }
    }

    fn apply_to(self, run: &Run) -> bool {
        self.is_full
            || match run.cause {
                Cause::Manual | Cause::Enqueued | Cause::Delivery => false,
                Cause::Timer | Cause::After => self.is_paused,
                Cause::Catchup => self.is_paused || self.is_catching_up,
                Cause::Backfill | Cause::AfterBackfill => {
                    self.is_paused || (self.has_many_retries && run.is_fresh())
                }
            }
    }
}

/// The pending runs that only their own `ready_at` holds back, in order of precedence.
fn candidates(schedule: &Schedule) -> impl Iterator<Item = (usize, &Run)> {
    const LINES: [&[Lane]; 3] =
        [&[Lane::Timer, Lane::Catchup, Lane::Manual], &[Lane::Backfill], &[Lane::Ahead]];
    let holds = schedule.runs.iter().any(Run::is_pending).then(|| Holds::of(schedule));
    let in_order = schedule.definition.options.overlap != Overlap::Allow;
    let lines = holds.into_iter().flat_map(|holds| LINES.map(|lanes| (holds, lanes)));
    lines.flat_map(move |(holds, lanes)| {
        let mut line = schedule.runs.iter().enumerate().filter(move |(_, run)| {
            run.is_pending() && lanes.contains(&Lane::of(run)) && !holds.apply_to(run)
        });
        let head = line.next();
        // Without overlap, runs start in order. One exception: a manual run may overtake a run
        // that is waiting to retry.
        let head_retries = head.is_some_and(|(_, run)| run.retrying);
        let overtakes = move |run: &Run| {
            !in_order || (head_retries && run.cause == Cause::Manual && run.is_fresh())
        };
        head.into_iter().chain(line.filter(move |(_, run)| overtakes(run)))
    })
}

/// When a run of this schedule can next start, given a thread and room in its group.
pub fn ready_at(schedule: &Schedule) -> Option<Time> {
    candidates(schedule).map(|(_, run)| run.ready_at).min()
}

/// A number that puts the runs of one lane and stage in the order in which they could start.
pub fn rank(run: &Run, overlap: Overlap) -> i64 {
    let waits_for_its_time = !run.is_fresh() || Lane::of(run) == Lane::Ahead;
    if overlap == Overlap::Allow && waits_for_its_time { run.ready_at.0 } else { run.id }
}

/// How many runs of each lane and stage must be in view: those that could start, and the next.
pub fn window(schedule: &Schedule) -> usize {
    schedule.definition.slots().saturating_sub(schedule.unloaded.running()).clamp(3, 256) + 1
}

/// The position of the run to start next, among those that are `wanted`.
pub fn next(schedule: &Schedule, wanted: impl Fn(&Run) -> bool) -> Option<usize> {
    candidates(schedule).find(|(_, run)| wanted(run)).map(|(position, _)| position)
}

/// Whether a run goes ahead of every backlog: a manual one, or a tick that no later one waits behind.
pub fn is_prompt(schedule: &Schedule, run: &Run) -> bool {
    let is_newest = || schedule.state.used.is_none_or(|used| used.tick <= run.scheduled_at);
    let waits_alone = || schedule.counts().sum(Lane::TICKS, Stage::PENDING) == 1;
    run.cause == Cause::Manual || (run.cause.is_tick() && (is_newest() || waits_alone()))
}

/// Whether the schedule could start a run, but only from a backlog.
pub fn has_only_backlog(schedule: &Schedule) -> bool {
    let mut runs = candidates(schedule).peekable();
    runs.peek().is_some() && !runs.any(|(_, run)| is_prompt(schedule, run))
}

/// Claims a pending run, under a new fencing token.
pub fn claim(
    schedule: &mut Schedule,
    position: usize,
    worker: WorkerId,
    place: &Arc<Place>,
    is_queued: bool,
    now: Time,
) {
    let run = &mut schedule.runs[position];
    run.claim = Some(Claim {
        worker,
        is_retry: std::mem::take(&mut run.retrying),
        is_queued,
        previous_start: run.started_at.replace(now),
        timed_out: None,
        cancelled: None,
    });
    (run.state, run.place) = (RunState::Running, Some(place.clone()));
    (run.token, run.attempt) = (run.token.wrapping_add(1), run.attempt.saturating_add(1));
    schedule.state.last_claimed = Some(now);
}

/// Whether a run must wait for a handler here whose claim was lost. Such a handler still executes,
/// so its run must not start twice in this process, nor beside a run that may not overlap it.
pub fn waits_for_disowned(overlap: Overlap, is_same_run: bool) -> bool {
    is_same_run || overlap != Overlap::Allow
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::{Case, failed, minute};
    use crate::policy::manage;

    fn causes_started(case: &mut Case) -> Vec<Cause> {
        let claims = Vec::from_iter(std::iter::from_fn(|| case.claim()));
        let run = |id| &case.schedule.runs[case.schedule.find(id).unwrap()];
        claims.into_iter().map(|(id, _)| run(id).cause).collect()
    }

    #[test]
    fn ticks_and_triggers_go_before_a_backfill_up_to_the_overlap_limit() {
        use Cause::*;
        for (options, is_paused, expected) in [
            ("overlap=queue", false, &[Timer][..]),
            ("overlap=allow concurrency=3", false, &[Timer, Manual, Backfill]),
            ("overlap=allow", true, &[Manual]),
        ] {
            let mut case = Case::new(&format!("every=1h {options}"));
            manage::backfill(&mut case.schedule, minute(-120), minute(0), &mut case.cx).unwrap();
            case.at(60).fire();
            manage::trigger(&mut case.schedule, None, &mut case.cx).unwrap();
            case.schedule.state.paused = is_paused;
            assert_eq!(causes_started(&mut case), expected, "{options}");
        }
    }

    #[test]
    fn only_a_manual_run_overtakes_a_run_that_waits_to_retry() {
        let mut case = Case::new("every=1h overlap=queue retries=1 backoff=2h max_backoff=2h");
        case.at(60).fire().attempt(failed()).at(120).fire();
        assert_eq!(ready_at(&case.schedule), Some(minute(180)));
        manage::trigger(&mut case.schedule, None, &mut case.cx).unwrap();
        assert_eq!(causes_started(&mut case), [Cause::Manual]);
    }

    #[test]
    fn a_disowned_handler_holds_back_its_own_run_and_any_that_may_not_overlap() {
        for (overlap, is_same_run, waits) in [
            (Overlap::Allow, true, true),
            (Overlap::Allow, false, false),
            (Overlap::Queue, false, true),
        ] {
            assert_eq!(waits_for_disowned(overlap, is_same_run), waits, "{overlap:?}");
        }
    }
}

//! Which pending run starts next.

use crate::definition::{Catchup, Overlap};
use crate::run::Cause;
use crate::schedule::{Claim, Lane, LiveRun, Schedule};
use crate::time::Time;
use crate::worker::WorkerId;

/// A backfill starts nothing new while this many of its runs wait to retry.
const MOST_RETRYING: usize = 128;

/// What keeps a schedule's pending runs from starting, besides their own times.
#[derive(Clone, Copy)]
struct Holds {
    is_full: bool,
    is_paused: bool,
    /// The runs of `catchup="all"` go one at a time, whatever the overlap.
    is_catching_up: bool,
    is_swamped: bool,
}

impl Holds {
    fn of(schedule: &Schedule) -> Holds {
        let live = || schedule.state.live.iter();
        Holds {
            is_full: schedule.running() >= schedule.definition.slots(),
            is_paused: schedule.state.paused,
            is_catching_up: schedule.definition.options.catchup == Catchup::All
                && live().any(|run| run.cause == Cause::Catchup && run.claim.is_some()),
            is_swamped: live().filter(|run| run.retrying).count() >= MOST_RETRYING,
        }
    }

    fn apply_to(self, run: &LiveRun) -> bool {
        self.is_full
            || match run.cause {
                Cause::Manual => false,
                Cause::Timer => self.is_paused,
                Cause::Catchup => self.is_paused || self.is_catching_up,
                Cause::Backfill => self.is_paused || (self.is_swamped && run.is_fresh()),
            }
    }
}

/// The pending runs that only their own `ready_at` holds back, in order of precedence.
fn candidates(schedule: &Schedule) -> impl Iterator<Item = (usize, &LiveRun)> {
    const LINES: [&[Lane]; 3] = [&[Lane::Ticks, Lane::Manual], &[Lane::Backfill], &[Lane::Ahead]];
    let (holds, in_order) =
        (Holds::of(schedule), schedule.definition.options.overlap != Overlap::Allow);
    LINES.into_iter().flat_map(move |lanes| {
        let mut line = schedule.state.live.iter().enumerate().filter(move |(_, run)| {
            run.claim.is_none() && lanes.contains(&run.lane()) && !holds.apply_to(run)
        });
        let head = line.next();
        // In an orderly line only a trigger passes, and only a run that waits to retry.
        let head_retries = head.is_some_and(|(_, run)| run.retrying);
        let passes = move |run: &LiveRun| {
            !in_order || (head_retries && run.cause == Cause::Manual && run.is_fresh())
        };
        head.into_iter().chain(line.filter(move |(_, run)| passes(run)))
    })
}

/// When a run of this schedule can next start, given a thread and room in its group.
pub fn ready_at(schedule: &Schedule) -> Option<Time> {
    candidates(schedule).map(|(_, run)| run.ready_at).min()
}

/// Leases the first candidate that is `wanted`, under a new fencing token, and returns its place.
pub fn claim(
    schedule: &mut Schedule,
    worker: WorkerId,
    now: Time,
    wanted: impl Fn(&LiveRun) -> bool,
) -> Option<usize> {
    let (position, _) = candidates(schedule).find(|(_, run)| wanted(run))?;
    schedule.state.last_token += 1;
    let token = schedule.state.last_token;
    let run = &mut schedule.state.live[position];
    let is_retry = std::mem::take(&mut run.retrying);
    run.claim = Some(Claim { worker, token, at: now, is_retry, timed_out: None, cancelled: None });
    run.attempt = run.attempt.saturating_add(1);
    Some(position)
}

/// Whether a run must wait for a handler here whose claim was lost. Such a handler still executes,
/// so its run must not start twice in this process, nor beside a run that may not overlap it.
pub fn waits_for_disowned(overlap: Overlap, is_same_run: bool) -> bool {
    is_same_run || overlap != Overlap::Allow
}

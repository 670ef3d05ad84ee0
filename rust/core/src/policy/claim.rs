//! Which pending run starts next.

use crate::definition::{Catchup, Overlap};
use crate::job::{Claim, Job, Lane, LiveRun, WorkerId};
use crate::run::Cause;
use crate::time::Time;

/// A backfill starts nothing new while this many of its runs wait to retry.
const MOST_RETRYING: usize = 128;

/// The pending runs that nothing but their own `ready_at` holds back, in order of precedence.
fn candidates(job: &Job) -> impl Iterator<Item = (usize, &LiveRun)> {
    let (live, options) = (&job.state.live, &job.definition.options);
    let has_slot = job.running() < job.definition.slots();
    let in_order = options.overlap != Overlap::Allow;
    let catching_up = options.catchup == Catchup::All
        && live.iter().any(|run| run.cause == Cause::Catchup && run.claim.is_some());
    let is_swamped = live.len() > MOST_RETRYING
        && live.iter().filter(|run| run.retrying).count() >= MOST_RETRYING;
    let is_held = move |run: &LiveRun| match run.lane() {
        Lane::Manual => false,
        Lane::Ticks => job.state.paused || (catching_up && run.cause == Cause::Catchup),
        Lane::Backfill => job.state.paused || (is_swamped && run.is_fresh()),
    };

    let class = move |backfill: bool| {
        let (mut has_head, mut head_retries) = (false, false);
        let runs = live.iter().enumerate().filter(move |(_, run)| {
            has_slot
                && run.claim.is_none()
                && (run.lane() == Lane::Backfill) == backfill
                && !is_held(run)
        });
        runs.filter(move |(_, run)| {
            // A backfill of ticks yet to come has no place in line, and a trigger passes a retry.
            if !in_order || (backfill && run.is_fresh() && run.scheduled_at > run.fired_at) {
                return true;
            }
            let goes = !has_head || (head_retries && run.lane() == Lane::Manual && run.is_fresh());
            if goes {
                (has_head, head_retries) = (true, run.retrying);
            }
            goes
        })
    };
    class(false).chain(class(true))
}

/// When a run of this job can next start, given a thread and room in its group.
pub fn ready_at(job: &Job) -> Option<Time> {
    candidates(job).map(|(_, run)| run.ready_at).min()
}

/// Leases the first candidate that is `wanted`, under a new fencing token, and returns its place.
pub fn claim(
    job: &mut Job,
    worker: WorkerId,
    now: Time,
    wanted: impl Fn(&LiveRun) -> bool,
) -> Option<usize> {
    let (position, _) = candidates(job).find(|(_, run)| wanted(run))?;
    job.state.last_token += 1;
    let token = job.state.last_token;
    let run = &mut job.state.live[position];
    run.claim = Some(Claim { worker, token, at: now, timed_out: None, cancelled: None });
    run.attempt = run.attempt.saturating_add(1);
    run.retrying = false;
    Some(position)
}

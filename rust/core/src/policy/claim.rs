//! Which pending run starts next.

use crate::definition::{Catchup, Overlap};
use crate::job::{Claim, Job, Lane, LiveRun, WorkerId};
use crate::run::Cause;
use crate::time::Time;

/// The pending runs that nothing but their own `ready_at` holds back, in order of precedence.
fn candidates(job: &Job) -> impl Iterator<Item = (usize, &LiveRun)> {
    let (live, options) = (&job.state.live, &job.definition.options);
    let has_slot = job.running() < job.definition.slots();
    let in_order = options.overlap != Overlap::Allow;
    let catching_up = options.catchup == Catchup::All
        && live.iter().any(|run| run.cause == Cause::Catchup && run.claim.is_some());
    let class = move |backfill: bool| {
        (live.iter().enumerate())
            .filter(move |(_, run)| {
                run.claim.is_none() && (run.lane() == Lane::Backfill) == backfill
            })
            .filter(move |(_, run)| !job.state.paused || run.lane() == Lane::Manual)
            .filter(move |(_, run)| !(catching_up && run.cause == Cause::Catchup))
            .take(if !has_slot {
                0
            } else if in_order {
                1
            } else {
                usize::MAX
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

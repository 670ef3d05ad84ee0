//! Which pending run starts next.

use crate::definition::{Catchup, Overlap};
use crate::job::{Claim, Job, Lane, LiveRun, WorkerId};
use crate::run::Cause;
use crate::time::Time;

/// A backfill starts nothing new while this many of its runs wait to retry.
const MOST_RETRYING: usize = 128;

/// What keeps a job's pending runs from starting, besides their own times.
#[derive(Clone, Copy)]
struct Holds {
    is_full: bool,
    is_paused: bool,
    /// The runs of `catchup="all"` go one at a time, whatever the overlap.
    is_catching_up: bool,
    is_swamped: bool,
}

impl Holds {
    fn of(job: &Job) -> Holds {
        let live = || job.state.live.iter();
        Holds {
            is_full: job.running() >= job.definition.slots(),
            is_paused: job.state.paused,
            is_catching_up: job.definition.options.catchup == Catchup::All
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
fn candidates(job: &Job) -> impl Iterator<Item = (usize, &LiveRun)> {
    const LINES: [&[Lane]; 3] = [&[Lane::Ticks, Lane::Manual], &[Lane::Backfill], &[Lane::Ahead]];
    let (holds, in_order) = (Holds::of(job), job.definition.options.overlap != Overlap::Allow);
    LINES.into_iter().flat_map(move |lanes| {
        let mut line = job.state.live.iter().enumerate().filter(move |(_, run)| {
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
    let is_retry = std::mem::take(&mut run.retrying);
    run.claim = Some(Claim { worker, token, at: now, is_retry, timed_out: None, cancelled: None });
    run.attempt = run.attempt.saturating_add(1);
    Some(position)
}

//! How many more runs may start: in this process, and in a group.

use crate::definition::{Isolation, Options};
use crate::run::Run;
use crate::worker::Executor;

/// How many more attempts this process should claim.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capacity {
    pub free_threads: usize,
    /// The free threads, and those that quick handlers are about to free.
    pub threads: usize,
    pub on_loop: usize,
    /// Whether the event loop has yet to start runs from an earlier step.
    pub is_loop_behind: bool,
    /// By `Executor`, whether any claimed run has yet to start.
    pub has_unstarted: [bool; 2],
    /// The crashes of a run that was started again a moment ago, or zero.
    pub crashes_of_newest: u32,
}

impl Capacity {
    pub fn of(self, executor: Executor) -> usize {
        match executor {
            Executor::Thread => self.threads,
            Executor::Loop => self.on_loop,
            Executor::Listener => 0,
        }
    }

    /// Whether a run that is claimed now has to wait its turn.
    pub fn would_queue(self, executor: Executor) -> bool {
        match executor {
            Executor::Thread => self.free_threads == 0,
            Executor::Loop | Executor::Listener => self.is_loop_behind,
        }
    }

    /// Whether to claim this run now. If its process dies, nobody can tell whether it had started.
    /// So a run that cannot be repeated, or has been lost before, does not wait in a queue. One
    /// that has used a recovery also starts alone, so that a neighbour's crash does not use the
    /// rest. After two crashes, such runs start with a pause between them.
    pub fn admits(self, executor: Executor, options: &Options, run: &Run) -> bool {
        let may_queue = !is_at_most_once(options) && !run.was_lost;
        let is_alone = !self.has_unstarted[executor as usize]
            && (self.crashes_of_newest == 0 || self.crashes_of_newest.max(run.crashes) < 2);
        self.of(executor) > 0
            && (may_queue || !self.would_queue(executor))
            && (run.crashes == 0 || is_alone)
    }

    pub fn take(&mut self, executor: Executor, count: usize) {
        let counters = match executor {
            Executor::Thread => &mut [&mut self.threads, &mut self.free_threads][..],
            Executor::Loop | Executor::Listener => &mut [&mut self.on_loop][..],
        };
        counters.iter_mut().for_each(|counter| **counter = counter.saturating_sub(count));
        self.has_unstarted[executor as usize] |= count > 0;
    }
}

/// Such a run's claim must reach the disk before its handler starts.
pub fn is_at_most_once(options: &Options) -> bool {
    options.recoveries == 0
}

/// An isolated run is supervised from a thread, even if its handler is async.
pub fn executor_for(options: &Options, handler: Executor) -> Executor {
    if options.isolation == Isolation::Process { Executor::Thread } else { handler }
}

/// How many more runs of a group may start. Without a limit none may, so a typo cannot lift a cap.
pub fn free_in_group(limit: Option<u32>, running: i64) -> usize {
    limit.map_or(0, |limit| (i64::from(limit) - running).max(0) as usize)
}

#[cfg(test)]
mod tests {
    use super::{Executor::*, *};
    use crate::run::Cause;
    use crate::time::Time;

    #[test]
    fn only_a_run_that_can_afford_to_be_lost_waits_in_a_queue() {
        let idle = Capacity { free_threads: 1, threads: 5, on_loop: 1, ..Capacity::default() };
        let starting = Capacity { has_unstarted: [true; 2], ..idle };
        let busy = Capacity { free_threads: 0, is_loop_behind: true, ..starting };
        for (capacity, recoveries, was_lost, crashes, expected) in [
            (Capacity::default(), 3, false, 0, false),
            (busy, 3, false, 0, true),
            (busy, 0, false, 0, false),
            (busy, 3, true, 0, false),
            (starting, 0, false, 0, true),
            (starting, 3, true, 0, true),
            (starting, 3, true, 1, false),
            (idle, 3, true, 1, true),
            (Capacity { crashes_of_newest: 1, ..idle }, 3, true, 1, true),
            (Capacity { crashes_of_newest: 1, ..idle }, 3, true, 2, false),
            (Capacity { crashes_of_newest: 2, ..idle }, 3, false, 0, true),
        ] {
            let options = Options { recoveries, ..Options::default() };
            let run = Run { was_lost, crashes, ..Run::new(1, Cause::Timer, Time(0), Time(0)) };
            let admitted = [Thread, Loop].map(|it| capacity.admits(it, &options, &run));
            assert_eq!(admitted, [expected; 2], "{capacity:?} {recoveries} {was_lost} {crashes}");
        }
    }

    #[test]
    fn a_group_starts_runs_up_to_its_limit() {
        for (limit, running, free) in
            [(Some(4), 1, 3), (Some(4), 4, 0), (Some(2), 5, 0), (None, 0, 0)]
        {
            assert_eq!(free_in_group(limit, running), free, "{running} of {limit:?}");
        }
    }
}

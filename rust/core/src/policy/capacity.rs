//! How many more runs may start: in this process, and in a group.

use crate::definition::{Isolation, Options};
use crate::worker::Executor;

/// How many more attempts this process should claim.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capacity {
    pub free_threads: usize,
    /// The free threads, and those that quick handlers are about to free.
    pub threads: usize,
    pub on_loop: usize,
}

impl Capacity {
    pub fn of(self, executor: Executor) -> usize {
        match executor {
            Executor::Thread => self.threads,
            Executor::Loop => self.on_loop,
        }
    }

    /// Whether to claim one more run. With `recoveries=0` it needs a thread that is free now,
    /// because a crash while it waited for one would lose it.
    pub fn admits(self, executor: Executor, options: &Options) -> bool {
        let may_wait = !is_at_most_once(options) || executor == Executor::Loop;
        self.of(executor) > 0 && (may_wait || self.free_threads > 0)
    }

    pub fn take(&mut self, executor: Executor, count: usize) {
        let counters = match executor {
            Executor::Thread => &mut [&mut self.threads, &mut self.free_threads][..],
            Executor::Loop => &mut [&mut self.on_loop][..],
        };
        counters.iter_mut().for_each(|counter| **counter = counter.saturating_sub(count));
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

    #[test]
    fn only_a_run_that_can_be_repeated_waits_for_a_thread() {
        for (free_threads, threads, executor, recoveries, expected) in [
            (1, 1, Thread, 0, true),
            (0, 5, Thread, 3, true),
            (0, 5, Thread, 0, false),
            (0, 0, Thread, 3, false),
            (0, 0, Loop, 0, true),
        ] {
            let capacity = Capacity { free_threads, threads, on_loop: 1 };
            let options = Options { recoveries, ..Options::default() };
            assert_eq!(capacity.admits(executor, &options), expected, "{capacity:?} {recoveries}");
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

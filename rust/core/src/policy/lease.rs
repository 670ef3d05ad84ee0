//! When a worker counts as gone.

use crate::os::Liveness;
use crate::time::{Span, Time};

#[derive(Debug, Clone, Copy)]
pub struct Lease {
    /// By the store's clock.
    pub until: Time,
    pub length: Span,
    pub holder: Liveness,
}

/// How long the observer has been running without a stall.
#[derive(Debug, Clone, Copy)]
pub struct Uptime {
    pub length: Span,
    /// False if it has never stalled.
    pub follows_stall: bool,
}

/// A worker's lock decides, where it can be seen. Only otherwise is its process looked for.
pub fn liveness(holds_lock: Option<bool>, of_process: impl FnOnce() -> Liveness) -> Liveness {
    holds_lock.map_or_else(of_process, |held| if held { Liveness::Alive } else { Liveness::Dead })
}

impl Lease {
    /// A lease that ends further ahead than it is long was written before the clock was set back.
    fn has_lapsed(self, now: Time) -> bool {
        now > self.until || self.until > now + self.length + Span::SECOND
    }

    pub fn is_live(self, now: Time) -> bool {
        self.holder != Liveness::Dead && now <= self.until
    }

    /// Whether it may yet renew, and carry on without declaring its schedules again.
    pub fn may_resume(self, now: Time) -> bool {
        self.holder == Liveness::Alive
            || (self.holder == Liveness::Unknown && now <= self.until + Span::DAY)
    }

    /// Whether its runs may be taken. Whatever stalled the observer may have stalled the holder
    /// too, which then gets a whole lease to renew.
    pub fn may_be_taken(self, now: Time, uptime: Uptime) -> bool {
        let had_its_chance = uptime.length >= self.length
            || (!uptime.follows_stall && self.holder == Liveness::Unknown);
        self.holder == Liveness::Dead || (self.has_lapsed(now) && had_its_chance)
    }

    /// When the holder was last known to be there, on a clock that reads `local` at `now`.
    pub fn last_seen(self, now: Time, local: Time) -> Time {
        local - (now - self.until).max(Span::ZERO)
    }
}

#[cfg(test)]
mod tests {
    use super::{Liveness::*, *};

    #[test]
    fn a_lock_outweighs_the_list_of_processes() {
        for (holds_lock, process, expected) in
            [(Some(true), Dead, Alive), (Some(false), Alive, Dead), (None, Unknown, Unknown)]
        {
            assert_eq!(liveness(holds_lock, || process), expected, "{holds_lock:?}, {process:?}");
        }
    }

    #[test]
    fn runs_are_taken_from_the_dead_at_once_and_from_the_silent_after_a_lease() {
        // The lease is 30 s long and ends at second 100.
        for (holder, now, uptime, follows_stall, expected) in [
            (Dead, 80, 0, true, true),
            (Unknown, 100, 60, false, false),
            (Unknown, 101, 0, false, true),
            (Unknown, 101, 29, true, false),
            (Alive, 101, 29, false, false),
            (Alive, 101, 30, true, true),
            (Unknown, 10, 30, false, true),
        ] {
            let lease = Lease { until: Time::from_seconds(100), length: Span::SECOND * 30, holder };
            let uptime = Uptime { length: Span::SECOND * uptime, follows_stall };
            let taken = lease.may_be_taken(Time::from_seconds(now), uptime);
            assert_eq!(taken, expected, "{holder:?} at {now}, {uptime:?}");
        }
    }
}

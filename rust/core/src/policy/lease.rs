//! When a worker counts as gone.

use crate::os::{Liveness, Process};
use crate::time::{Span, Time};
use crate::worker::Worker;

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

impl Lease {
    pub fn of(worker: &Worker, observer: &Process) -> Lease {
        let holder = observer.liveness_of(&worker.info.process);
        Lease { until: worker.lease_until, length: worker.info.lease, holder }
    }

    /// A lease that ends further ahead than it is long was written before the clock was set back.
    fn has_lapsed(self, now: Time) -> bool {
        now > self.until || self.until > now + self.length + Span::SECOND
    }

    pub fn is_live(self, now: Time) -> bool {
        self.holder != Liveness::Dead && now <= self.until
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

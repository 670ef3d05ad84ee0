//! The only place where time is read.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use crate::time::{Span, Time};

/// A host's two clocks. The simulation supplies its own.
pub trait Source: Send + Sync {
    fn wall(&self) -> Time;
    /// Never jumps. Its origin means nothing.
    fn steady(&self) -> Time;
}

struct System(Instant);

impl Source for System {
    fn wall(&self) -> Time {
        Time(
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |since| since.as_micros() as i64),
        )
    }

    fn steady(&self) -> Time {
        Time(self.0.elapsed().as_micros() as i64)
    }
}

/// The time that a test has set.
#[derive(Debug)]
pub struct ManualTime {
    at: AtomicI64,
    /// How far it has been set back in all.
    set_back: AtomicI64,
}

impl ManualTime {
    pub fn new(at: Time) -> ManualTime {
        ManualTime { at: AtomicI64::new(at.0), set_back: AtomicI64::new(0) }
    }

    pub fn get(&self) -> Time {
        Time(self.at.load(SeqCst))
    }

    pub fn set(&self, at: Time) {
        let was = Time(self.at.swap(at.0, SeqCst));
        self.set_back.fetch_add((was - at).0.max(0), SeqCst);
    }
}

pub struct Clock {
    source: Arc<dyn Source>,
    /// Schedules follow this if it is set. Leases and drains never do.
    manual: Option<Arc<ManualTime>>,
    /// How far the store's clock is ahead of this host's.
    skew: AtomicI64,
}

impl Clock {
    pub fn new(source: Arc<dyn Source>, manual: Option<Arc<ManualTime>>) -> Arc<Clock> {
        Arc::new(Clock { source, manual, skew: AtomicI64::new(0) })
    }

    pub fn system(manual: Option<Arc<ManualTime>>) -> Arc<Clock> {
        Clock::new(Arc::new(System(Instant::now())), manual)
    }

    /// The time that schedules follow.
    pub fn now(&self) -> Time {
        self.manual.as_ref().map_or_else(|| self.store_time(), |manual| manual.get())
    }

    /// The time that timeouts follow. It never goes back, and its origin means nothing.
    pub fn elapsed(&self) -> Time {
        let on_dial = |manual: &Arc<ManualTime>| manual.get() + Span(manual.set_back.load(SeqCst));
        self.manual.as_ref().map_or_else(|| self.steady(), on_dial)
    }

    /// The time that leases follow.
    pub fn store_time(&self) -> Time {
        self.wall() + Span(self.skew.load(Relaxed))
    }

    pub fn wall(&self) -> Time {
        self.source.wall()
    }

    pub fn steady(&self) -> Time {
        self.source.steady()
    }

    pub fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    /// Takes a reading of the store's clock, asked for at `asked` by this host's. A host that is
    /// clearly off follows the store, so that all hosts agree on what is due.
    pub fn align(&self, asked: Time, reading: Time) {
        const TOLERANCE: Span = Span::millis(100);
        let answered = self.wall();
        let fits =
            |skew: &Span| (asked - TOLERANCE..=answered + TOLERANCE).contains(&(reading - *skew));
        let known = [Span::ZERO, Span(self.skew.load(Relaxed))];
        self.skew.store(known.into_iter().find(fits).unwrap_or(reading - answered).0, Relaxed);
    }
}

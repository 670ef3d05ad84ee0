//! Running totals over the whole store, for metrics. Their number is fixed.

use strum::VariantArray;

use crate::run::RunState;
use crate::time::{Span, Time};

/// Upper bounds of the histograms' buckets. One more bucket takes the rest.
pub const BOUNDS: [Span; 11] = [
    Span::millis(1),
    Span::millis(5),
    Span::millis(25),
    Span::millis(100),
    Span::millis(500),
    Span::millis(2_500),
    Span::millis(10_000),
    Span::millis(60_000),
    Span::millis(300_000),
    Span::millis(1_800_000),
    Span::millis(14_400_000),
];

// Positions are keys in the store. This first one keeps its maximum; all others add up.
pub const LAST_SUCCESS: usize = 0;
const OUTCOMES: usize = 1;
const RETRIES: usize = 6;
/// A histogram is its buckets, then its sum.
const HISTOGRAM: usize = BOUNDS.len() + 2;
const SIZE: usize = 7 + 2 * HISTOGRAM;

#[derive(Debug, Clone, Copy)]
pub enum Measure {
    Lateness = 7,
    Duration = 7 + HISTOGRAM as isize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Counters([i64; SIZE]);

impl Default for Counters {
    fn default() -> Counters {
        Counters([0; SIZE])
    }
}

impl Counters {
    pub fn add(&mut self, key: usize, value: i64) {
        match self.0.get_mut(key) {
            Some(latest) if key == LAST_SUCCESS => *latest = value.max(*latest),
            Some(total) => *total = total.saturating_add(value),
            None => {}
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (usize, i64)> {
        self.0.iter().copied().enumerate().filter(|(_, value)| *value != 0)
    }

    pub fn count(&mut self, outcome: RunState, ticks: u64, at: Time) {
        self.add(OUTCOMES + outcome as usize, ticks as i64);
        if outcome == RunState::Succeeded {
            self.add(LAST_SUCCESS, at.0);
        }
    }

    pub fn count_retry(&mut self) {
        self.add(RETRIES, 1);
    }

    pub fn observe(&mut self, measure: Measure, span: Span) {
        self.add(measure as usize + BOUNDS.partition_point(|bound| *bound < span), 1);
        self.add(measure as usize + HISTOGRAM - 1, span.0.max(0));
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (RunState, i64)> {
        let finished = RunState::VARIANTS.iter().filter(|state| state.is_finished());
        finished.map(|state| (*state, self.0[OUTCOMES + *state as usize]))
    }

    pub fn retries(&self) -> i64 {
        self.0[RETRIES]
    }

    pub fn last_success(&self) -> Option<Time> {
        (self.0[LAST_SUCCESS] != 0).then_some(Time(self.0[LAST_SUCCESS]))
    }

    /// The count in each bucket, and the sum of all observations.
    pub fn histogram(&self, measure: Measure) -> (&[i64], Span) {
        let (buckets, rest) = self.0[measure as usize..].split_at(HISTOGRAM - 1);
        (buckets, Span(rest[0]))
    }
}

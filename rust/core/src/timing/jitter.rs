//! Moves a tick to a random moment near its scheduled time.

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::{Rule, Timing};
use crate::time::{Span, Time};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JitterMode {
    Delay,
    Around,
}

/// When `tick` is due. `not_before` cuts off the early part of the window, if that is past.
pub fn draw(
    timing: &Timing,
    tick: Time,
    jitter: Span,
    mode: JitterMode,
    not_before: Time,
    rng: &mut Rng,
) -> Time {
    if jitter == Span::ZERO {
        return tick;
    }
    let (first, last) = match mode {
        JitterMode::Delay => {
            let next = timing.after(tick).unwrap_or(Time::MAX);
            (tick, (tick + jitter).min(next - Span::MICROSECOND))
        }
        JitterMode::Around => {
            let (start, end) = around(timing, tick, jitter);
            (start.max(not_before).min(tick), end - Span::MICROSECOND)
        }
    };
    Time(rng.i64(first.0..=last.max(first).0))
}

/// Daily and slower schedules measure the window on the wall clock, so it keeps to its day.
fn around(timing: &Timing, tick: Time, jitter: Span) -> (Time, Time) {
    let zone = timing.zone;
    if let Rule::Cron(cron) = &timing.rule
        && zone.offset((tick - jitter).seconds() - 1) != zone.offset((tick + jitter).seconds())
        && cron.shortest_gap() >= Span::DAY
    {
        let nominal = Time::from_seconds(cron.nominal(tick, zone));
        let instant = |civil: Time| Time::from_seconds(zone.resolve(civil.seconds()).earliest());
        return (instant(nominal - jitter), instant(nominal + jitter));
    }
    (tick - jitter, tick + jitter)
}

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

/// When `tick` is due. The window is cut to `bounds`, but always has the tick itself.
pub fn draw(
    timing: &Timing,
    tick: Time,
    jitter: Span,
    mode: JitterMode,
    (not_before, not_after): (Time, Time),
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
    Time(rng.i64(first.0..=last.min(not_after.max(tick)).max(first).0))
}

/// Daily and slower schedules measure the window on the wall clock, so it keeps to its day.
fn around(timing: &Timing, tick: Time, jitter: Span) -> (Time, Time) {
    let zone = timing.zone;
    if let Rule::Civil(civil) = &timing.rule
        && zone.offset((tick - jitter).seconds() - 1) != zone.offset((tick + jitter).seconds())
        && civil.shortest_gap() >= Span::DAY
    {
        let nominal = Time::from_seconds(civil.nominal(tick, zone));
        let instant = |wall: Time| Time::from_seconds(zone.resolve(wall.seconds()).earliest());
        return (instant(nominal - jitter), instant(nominal + jitter));
    }
    (tick - jitter, tick + jitter)
}

//! The shortcuts in `timing` agree with stepping from fire to fire, in every zone.

use std::sync::Arc;

use fastrand::Rng;
use zenzip_core::definition::Definition;
use zenzip_core::time::{Span, Time};
use zenzip_core::timing::civil::Civil;
use zenzip_core::timing::cron::Cron;
use zenzip_core::timing::zone::Zone;
use zenzip_core::timing::{Rule, Timing};

fn expression(rng: &mut Rng) -> String {
    let mut pick = |forms: &[&'static str]| forms[rng.usize(..forms.len())];
    [
        pick(&["0", "0", "0", "15,45"]),
        pick(&["*", "*/20", "0", "30", "5-50/9", "*/60,7"]),
        pick(&["*", "*/2", "0", "1-3", "2,14", "23-1"]),
        pick(&["*", "*", "*", "1-15", "L,LW", "*/2"]),
        "*",
        pick(&["*", "*", "*", "SAT-SUN", "SUN#L,MON"]),
    ]
    .join(" ")
}

/// A day or so before the zone's next clock change, if it has one that year.
fn start_near_a_change(zone: Zone, rng: &mut Rng) -> Time {
    let from = Time::parse("2026-01-01T00:00Z").unwrap() + Span::DAY * rng.i64(0..7_000);
    let mut days = (0..365).map(|day| from + Span::DAY * day);
    let change = days.find(|day| zone.offset(day.seconds()) != zone.offset(from.seconds()));
    change.unwrap_or(from) - Span(rng.i64(Span::DAY.0..2 * Span::DAY.0))
}

#[test]
fn counting_and_looking_back_agree_with_stepping() {
    for (seed, name) in chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()).enumerate() {
        let (rng, zone) = (&mut Rng::with_seed(seed as u64), Zone::named(name).unwrap());
        for _ in 0..4 {
            let text = expression(rng);
            let timing = Timing { rule: Rule::Civil(Arc::new(Cron::parse(&text).unwrap())), zone };
            let first = timing.after(start_near_a_change(zone, rng)).unwrap();
            let until = first + Span(rng.i64(0..3 * Span::DAY.0));
            let ticks = Vec::from_iter(timing.ticks_from(first).take_while(|tick| *tick <= until));

            let case = format!("{text} in {name} from {first} to {until}");
            assert!(ticks.is_sorted_by(|earlier, later| earlier < later), "{case}");
            assert_eq!(timing.count_after(first, until), ticks.len() as u64 - 1, "{case}");
            assert_eq!(
                timing.newest(first, until, 7),
                ticks[ticks.len().saturating_sub(7)..],
                "{case}"
            );
            if let [.., before, tick, after] = ticks[..] {
                assert_eq!(timing.period(tick), Some((tick - before).min(after - tick)), "{case}");
            }
        }
    }
}

#[test]
fn the_shortest_gap_is_the_shortest_that_stepping_finds() {
    let rng = &mut Rng::with_seed(1);
    for text in (0..200).map(|_| expression(rng)) {
        let cron = Arc::new(Cron::parse(&text).unwrap());
        let timing = Timing { rule: Rule::Civil(cron.clone()), zone: Zone::UTC };
        let ticks = Vec::from_iter(timing.ticks_from(Time(0)).skip(1).take(6_000));
        assert_eq!(
            ticks.windows(2).map(|pair| pair[1] - pair[0]).min(),
            Some(cron.shortest_gap()),
            "{text}"
        );
    }
}

#[test]
fn stored_definitions_that_make_no_sense_are_errors() {
    for spec in [
        "every 0s",
        "every -1s",
        "every 99999999999999999999d",
        "once",
        "once 0000-01-01T00:00Z",
        "é * * * *",
        "",
    ] {
        assert!(
            Definition::from_stored(&format!(r#"{{"spec":"{spec}","timezone":"UTC"}}"#)).is_err(),
            "{spec}"
        );
    }
}

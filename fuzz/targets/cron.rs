//! No text panics the parser, and what it accepts means the same in its canonical spelling.

#![no_main]

use zenzip_core::time::{Span, Time};
use zenzip_core::timing::Rule;
use zenzip_core::timing::civil::Civil;
use zenzip_core::timing::cron::Cron;
use zenzip_core::timing::cron::crontab::{self, Dialect};
use zenzip_core::timing::zone::Zone;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(span) = Span::parse(text)
        && span.abs() <= Span::CENTURY
    {
        assert_eq!(Span::parse(&span.to_string()), Ok(span));
    }
    for dialect in [Dialect::Cron, Dialect::Supercronic] {
        if let Ok((rule, _)) = crontab::read(text, dialect, 1) {
            let stored = rule.to_string();
            assert_eq!(Rule::parse(&stored).map(|again| again.to_string()), Ok(stored));
        }
    }
    let Ok(cron) = Cron::parse(text) else { return };
    let Ok(Rule::Civil(again)) = Rule::parse(cron.canonical()) else {
        panic!("{} is not read back", cron.canonical())
    };
    assert_eq!(again.canonical(), cron.canonical());
    assert!(!cron.describe().is_empty() && cron.shortest_gap() > Span::ZERO);

    let zone = Zone::named("Europe/Berlin").unwrap();
    if cron.check_in(zone).is_err() {
        return;
    }
    for start in ["2027-03-28T00:30Z", "2027-10-31T00:30Z"] {
        let mut at = Time::parse(start).unwrap();
        for _ in 0..4 {
            let next = cron.next(at, zone).expect("what is accepted fires");
            assert!(next > at);
            assert_eq!(again.next(at, zone), Some(next));
            at = next;
        }
    }
});

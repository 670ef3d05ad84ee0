//! No text panics the reader of recurrences, and what it accepts is stored with the same meaning.

#![no_main]

use zenzip_core::time::Time;
use zenzip_core::timing::Rule;
use zenzip_core::timing::civil::{Civil, count_one_by_one, matches};
use zenzip_core::timing::rrule::Text;
use zenzip_core::timing::zone::{DAY, Zone};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let start = Time::parse("2027-01-05T09:00Z").ok();
    let Ok(read) = Text::parse(text).and_then(|it| it.into_recurrence(Zone::UTC, start)) else {
        return;
    };
    let Ok(Rule::Civil(again)) = Rule::parse(read.canonical()) else {
        panic!("{} is not read back", read.canonical())
    };
    assert_eq!(again.canonical(), read.canonical());
    assert!(!read.describe().is_empty());
    let first = Vec::from_iter(matches(&read, Time::MIN.seconds()).take(3));
    assert_eq!(first, Vec::from_iter(matches(&*again, Time::MIN.seconds()).take(3)));
    let (from, to) = (first[0] - 1, first[0] + DAY / 24);
    assert_eq!(read.matches_between(from, to), count_one_by_one(&read, from, to));
});

//! No stored definition panics the reader or the policy, and what is read is written back alike.

#![no_main]

use std::sync::Arc;

use zenzip_core::definition::{Declaration, Definition};
use zenzip_core::policy::fire::{FireContext, fire};
use zenzip_core::policy::{Context, define, plan};
use zenzip_core::repository::session::fresh_rng;
use zenzip_core::schedule::Owner;
use zenzip_core::time::{Span, Time};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (spec, options) = text.split_once('|').unwrap_or((text, ""));
    let wrapped = format!(r#"{{"spec":"{spec}","timezone":"Europe/Berlin"{options}}}"#);
    let Ok(read) = Definition::from_stored(text).or(Definition::from_stored(&wrapped)) else {
        return;
    };
    let written = Definition::new(read.timing.clone(), read.options.clone());
    let again = Definition::from_stored(written.stored()).expect("what is written can be read");
    assert!(again.timing.same_as(&read.timing) && again.options == read.options);

    let start = Time::from_seconds(1_800_000_000);
    let mut cx = Context::new(start, fresh_rng());
    let declaration = Declaration {
        name: "x".into(),
        definition: Arc::new(read),
        args: None,
        retention: None,
        renamed_from: None,
        ping: None,
    };
    let mut schedule = define::create(Owner::Schedule(1), &declaration, &mut cx);
    for jump in [Span::MINUTE, Span::DAY * 3, Span::DAY * -5, Span::DAY * 90] {
        cx.now = cx.now + jump;
        plan::review(&mut schedule, &mut cx);
        fire(&mut schedule, FireContext { running_since: start, has_timer: true }, &mut cx);
        assert!(schedule.next().is_none_or(|next| next.due() > cx.now));
    }
});

//! No stored bytes panic the codec, what is read is written back alike, and any state or run that
//! can be read gets through the rules.

#![no_main]

use std::sync::Arc;

use zenzip_core::definition::Definition;
use zenzip_core::policy::fire::{FireContext, fire};
use zenzip_core::policy::{Context, claim, plan, retention, settle};
use zenzip_core::repository::codec;
use zenzip_core::repository::session::fresh_rng;
use zenzip_core::run::{Cause, Run, RunState};
use zenzip_core::schedule::{Owner, Schedule};
use zenzip_core::time::Time;

const NOW: Time = Time::from_seconds(1_800_000_000);

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes
}

fn follow_the_rules(change: impl Fn(&mut Schedule)) {
    for spec in ["every 1m", "0 9 * * *"] {
        let stored = format!(r#"{{"spec":"{spec}","timezone":"Europe/Berlin","retries":1}}"#);
        let definition = Arc::new(Definition::from_stored(&stored).unwrap());
        let mut schedule = Schedule::new(Owner::Schedule(1), "x".into(), definition);
        let cx = &mut Context::new(NOW, fresh_rng());
        change(&mut schedule);
        plan::review(&mut schedule, cx);
        fire(&mut schedule, FireContext { running_since: NOW, has_timer: true }, cx);
        if let Some(position) = claim::next(&schedule, |_| true) {
            claim::claim(&mut schedule, position, 1, &Arc::default(), false, NOW);
        }
        settle::recover(&mut schedule, |_| true, cx);
        retention::next_trim(&schedule.state);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok((state, counts)) = codec::decode_state(bytes) {
        let again = codec::decode_state(&encoded(|out| codec::encode_state(&state, &counts, out)));
        assert_eq!(again.map(|(again, counts)| (again.plan, counts)), Ok((state.plan, counts)));
        follow_the_rules(|schedule| (schedule.state, schedule.unloaded) = (state.clone(), counts));
    }
    for state in [RunState::Pending, RunState::Running] {
        let columns = Run { state, ..Run::new(1, Cause::Timer, NOW, NOW) };
        if let Ok(run) = codec::decode_run(columns.clone(), bytes) {
            let again = codec::decode_run(columns, &encoded(|out| codec::encode_run(&run, out)));
            assert_eq!(again.as_ref(), Ok(&run));
            follow_the_rules(|schedule| schedule.runs = vec![run.clone()]);
        }
    }
    if let Ok(attempt) = codec::decode_attempt((1, 1), bytes) {
        let again = encoded(|out| codec::encode_attempt(&attempt, out));
        assert_eq!(codec::decode_attempt((1, 1), &again), Ok(attempt));
    }
    if let Ok(page) = codec::decode_page(bytes) {
        assert_eq!(codec::decode_page(&encoded(|out| codec::encode_page(&page, out))), Ok(page));
    }
});

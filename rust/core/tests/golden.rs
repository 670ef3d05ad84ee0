//! The store format, byte for byte. If one of these fails, existing stores would be misread.
//!
//! Every field has a value of its own, so two that were swapped would show.

use std::sync::Arc;

use zenzip_core::definition::{Definition, Options, Retention};
use zenzip_core::note::{Asker, Pause};
use zenzip_core::repository::codec::{self, Page};
use zenzip_core::repository::routes::Route;
use zenzip_core::run::{AttemptRecord, AttemptState, Cause, Claim, Place, Run, RunState};
use zenzip_core::schedule::{
    Added, Basis, Counts, Dropped, Failing, History, Kept, Lane, Missed, Past, Plan, Skips, Stage,
    State, Trouble, Used,
};
use zenzip_core::time::{Span, Time};

fn hex(encode: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn kept(run: i64) -> Kept {
    Kept { run, has_details: run % 2 == 0 }
}

const STATE: &str = concat!(
    "020907000000000000001101000000000000001803200328073105000000000000003802401248145016581860",
    "126a0b000014000000000000001572170a027a02101e180222028c0128223124000000000000007a180a03a201",
    "02102818022202b401282c312e000000000000008201180a03ca0102103218022202dc01283631380000000000",
    "00008801019a01160808110900000000000000190a00000000000000200ba0010cb0010db80113c20102c3a9"
);
const PAST: &str = concat!(
    "02090000000000000000ca01360a016112150a016211010000000000000019020000000000000018012210030000",
    "000000000004000000000000002a060a0163120164"
);
const TROUBLE: &str = concat!(
    "02090000000000000000d2014b0a0d0801110200000000000000180112160903000000000000001104000000",
    "0000000018052001190600000000000000210700000000000000290800000000000000310900000000000000d8010a"
);
const PAUSE: &str = "020901000000000000001201611a0162210200000000000000";
const PAGE: &str = "020a04a21f0a0f10e607";
const RUN: &str = concat!(
    "020905000000000000001006180922016828043221080a1001190b00000000000000210c00000000000000290d",
    "00000000000000300138074008480150016001"
);
const ATTEMPT: &str = "02080310081905000000000000002106000000000000002a01653201683804";

#[test]
fn a_schedules_state() {
    let history = |first: i64| History {
        oldest: [kept(first), kept(first + 1)].into(),
        pages: first as u64..first as u64 + 2,
        newest: vec![kept(first + 5)],
        highest_older: first + 4,
        oldest_finished: Some(Time(first + 6)),
    };
    let state = State {
        plan: Some(Plan {
            tick: Time(1),
            jitter: Span(-2),
            basis: Some(Basis { rules: 3, offset: -4 }),
        }),
        used: Some(Used { tick: Time(5), at: Time(6) }),
        paused: true,
        pauses: None,
        removed: false,
        key_seed: 7,
        skips: Some(Skips { run: 8, first: Time(9), since: Time(10), count: 11 }),
        retention: Some(Retention::Count(12)),
        history: [history(30), history(40), history(50)],
        stuck: 13,
        last_claimed: Some(Time(14)),
        last_started: Some(Time(15)),
        last_finished: Some(Time(16)),
        last_success: Some(Time(17)),
        last_duration: Some(Span(18)),
        failures: 19,
        last_error: Some("é".into()),
        past: None,
        trouble: None,
        usual_duration: Span::ZERO,
    };
    let mut counts = Counts::default();
    *counts.get_mut(Lane::Timer, Stage::Running) = 20;
    *counts.get_mut(Lane::Backfill, Stage::Again) = 21;
    assert_eq!(hex(|out| codec::encode_state(&state, &counts, out)), STATE);
    assert_eq!(codec::decode_state(&bytes(STATE)), Ok((state, counts)));

    let removed =
        State { removed: true, retention: Some(Retention::For(Span(3))), ..State::default() };
    let encoded = hex(|out| codec::encode_state(&removed, &Counts::default(), out));
    assert_eq!(encoded, "02090000000000000000900101a80103");
}

#[test]
fn a_pause() {
    let asker = Asker { by: Some("a".into()), reason: Some("b".into()) };
    let pause = Pause { note: asker.at(Time(1)), until: Some(Time(2)) };
    assert_eq!(hex(|out| codec::encode_pause(&pause, out)), PAUSE);
    assert_eq!(codec::decode_pause(&bytes(PAUSE)), Ok(pause));
}

#[test]
fn a_schedules_past() {
    let past = Past {
        name: Some("a".into()),
        dropped: vec![Dropped { spec: "b".into(), start: Some(Time(1)), tick: Time(2) }],
        is_postponed: true,
        fired_once: vec![Time(3), Time(4)],
        added: Some(Added { definition: "c".into(), args: Some("d".into()) }),
    };
    let state = State { past: Some(past.into()), ..State::default() };
    assert_eq!(hex(|out| codec::encode_state(&state, &Counts::default(), out)), PAST);
    assert_eq!(codec::decode_state(&bytes(PAST)), Ok((state, Counts::default())));
}

#[test]
fn a_schedules_trouble() {
    let trouble = Trouble {
        failing: Some(Failing { run: 1, tick: Time(2), is_final: true, was_told: false }),
        missed: Some(Missed { first: Time(3), end: Time(4), count: 5, has_failed: true }),
        late: Some(Time(6)),
        unfired: Some(Time(7)),
        remind_at: Some(Time(8)),
        quiet_at: Some(Time(9)),
    };
    let usual_duration = Span::SECOND * 10;
    let state = State { trouble: Some(trouble.into()), usual_duration, ..State::default() };
    assert_eq!(hex(|out| codec::encode_state(&state, &Counts::default(), out)), TROUBLE);
    assert_eq!(codec::decode_state(&bytes(TROUBLE)), Ok((state, Counts::default())));
}

#[test]
fn an_event_in_a_digest() {
    let stored = concat!(
        r#"{"notices":[{"kind":"run:late","is_reminder":true,"schedule":"s","zone":"Asia/Tokyo","#,
        r#""id":9,"state":1,"cause":2,"scheduled_at":3,"fired_at":4,"started_at":5,"#,
        r#""finished_at":6,"attempt":7,"count":8,"key_seed":10,"error":"e","args":"{}","#,
        r#""result":"0"}],"names":["n"],"counts":{"run:late":2}}"#
    );
    let digest = codec::decode_digest(stored).unwrap();
    let run = &digest.notices[0].record.run;
    assert_eq!((run.id, run.state, run.cause), (9, RunState::Failed, Cause::Manual));
    assert_eq!(codec::encode_digest(digest), stored);
}

#[test]
fn a_page_of_history() {
    let page = Page { runs: vec![kept(1_000), kept(1_003), kept(999)], highest_older: 998 };
    assert_eq!(hex(|out| codec::encode_page(&page, out)), PAGE);
    assert_eq!(codec::decode_page(&bytes(PAGE)), Ok(page));
}

#[test]
fn a_run_and_an_attempt() {
    let columns = Run { state: RunState::Running, ..Run::new(1, Cause::Timer, Time(2), Time(3)) };
    let place = Arc::new(Place { host: "h".into(), pid: 4 });
    let run = Run {
        key_seed: 5,
        ready_at: Time(6),
        failures: 7,
        crashes: 8,
        was_lost: true,
        retrying: true,
        token: 9,
        claim: Some(Claim {
            worker: 10,
            is_retry: true,
            is_queued: true,
            previous_start: Some(Time(11)),
            timed_out: Some(Time(12)),
            cancelled: Some(Time(13)),
        }),
        place: Some(place.clone()),
        has_details: true,
        is_orphan: false,
        ..columns.clone()
    };
    assert_eq!(hex(|out| codec::encode_run(&run, out)), RUN);
    assert_eq!(codec::decode_run(columns, &bytes(RUN)), Ok(run));

    let attempt = AttemptRecord {
        claim: (1, 2),
        number: 3,
        state: AttemptState::Lost,
        started_at: Time(5),
        finished_at: Some(Time(6)),
        error: Some("e".into()),
        place,
    };
    assert_eq!(hex(|out| codec::encode_attempt(&attempt, out)), ATTEMPT);
    assert_eq!(codec::decode_attempt((1, 2), &bytes(ATTEMPT)), Ok(attempt));
}

#[test]
fn another_version_or_an_unknown_field_is_refused() {
    let (newer, extended) = (format!("03{}", &STATE[2..]), format!("{STATE}f80701"));
    for text in [&newer, &extended, "", &STATE[..STATE.len() - 2]] {
        assert!(codec::decode_state(&bytes(text)).is_err(), "{text}");
    }
    assert!(Definition::from_stored(r#"{"spec":"every 1s","timezone":"UTC","later":1}"#).is_err());
}

#[test]
fn a_definition_and_the_defaults_that_it_leaves_out() {
    let stored = concat!(
        r#"{"spec":"0 9 * * MON","timezone":"Europe/Berlin","handler":"h","overlap":"queue","#,
        r#""concurrency":1,"catchup":"run_once","grace":2,"jitter":3,"jitter_mode":"around","#,
        r#""timeout":4,"retries":5,"backoff":6,"max_backoff":7,"recoveries":8,"start":9,"end":10,"#,
        r#""group":"g","isolation":"process","history":{"for":11},"keep":12,"keep_result":true,"#,
        r#""capture":false}"#
    );
    let read = Definition::from_stored(stored).unwrap();
    assert_eq!(Definition::new(read.timing, read.options).stored(), stored);

    let defaults = concat!(
        r#"{"spec":"@manual","timezone":"UTC","overlap":"skip","concurrency":8,"catchup":"skip","#,
        r#""jitter":0,"jitter_mode":"delay","retries":0,"backoff":60000000,"max_backoff":3600000000,"#,
        r#""recoveries":3,"isolation":"thread","keep":604800000000,"keep_result":false,"capture":true}"#
    );
    assert_eq!(Definition::from_stored(defaults).unwrap().options, Options::default());
}

#[test]
fn keys_and_routes() {
    let run =
        Run { key_seed: 1, args: Some("{}".into()), ..Run::new(2, Cause::Timer, Time(3), Time(4)) };
    assert_eq!(
        (&*run.key().to_string(), Route::of_handler("mail").0),
        ("b069f308-132c-8b11-84d3-8f5433f8a13f", -5331497243891160289)
    );
}

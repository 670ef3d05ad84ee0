//! A schedule's state, and the pages of its history.

use std::sync::Arc;

use prost::Message;
use strum::VariantArray;

use super::note::StoredNote;
use super::past::StoredPast;
use super::trouble::StoredTrouble;
use super::{decode, encode};
use crate::definition::Retention;
use crate::error::Checked;
use crate::note::Pauses;
use crate::run::RunId;
use crate::schedule::{Basis, Counts, History, Kept, Plan, Skips, Stage, State, Used};
use crate::time::{Span, Time};

/// Tags up to 15 take one byte, so they go to the fields that most schedules have.
#[derive(Message)]
struct StoredState {
    #[prost(fixed64, required, tag = "1")]
    key_seed: u64,
    #[prost(sfixed64, optional, tag = "2")]
    tick: Option<i64>,
    #[prost(sint64, tag = "3")]
    jitter: i64,
    #[prost(uint32, optional, tag = "4")]
    rules: Option<u32>,
    #[prost(sint32, tag = "5")]
    offset: i32,
    #[prost(sfixed64, optional, tag = "6")]
    used_tick: Option<i64>,
    /// After `used_tick`.
    #[prost(sint64, tag = "7")]
    used_at: i64,
    /// This and the next three are counted from `used_tick`, or else from the epoch.
    #[prost(sint64, optional, tag = "8")]
    last_claimed: Option<i64>,
    #[prost(sint64, optional, tag = "9")]
    last_started: Option<i64>,
    #[prost(sint64, optional, tag = "10")]
    last_finished: Option<i64>,
    #[prost(sint64, optional, tag = "11")]
    last_success: Option<i64>,
    #[prost(int64, optional, tag = "12")]
    last_duration: Option<i64>,
    /// Unfinished runs, for each lane and in it each stage, without the zeros at the end.
    #[prost(uint32, repeated, tag = "13")]
    unfinished: Vec<u32>,
    #[prost(message, optional, tag = "14")]
    successes: Option<StoredHistory>,
    #[prost(message, optional, tag = "15")]
    other_outcomes: Option<StoredHistory>,
    #[prost(message, optional, tag = "16")]
    requested: Option<StoredHistory>,
    #[prost(bool, tag = "17")]
    paused: bool,
    #[prost(bool, tag = "18")]
    removed: bool,
    #[prost(message, optional, tag = "19")]
    skips: Option<StoredSkips>,
    #[prost(uint32, optional, tag = "20")]
    keep_count: Option<u32>,
    #[prost(int64, optional, tag = "21")]
    keep_for: Option<i64>,
    #[prost(uint32, tag = "22")]
    stuck: u32,
    #[prost(uint32, tag = "23")]
    failures: u32,
    #[prost(string, optional, tag = "24")]
    last_error: Option<String>,
    #[prost(message, optional, boxed, tag = "25")]
    past: Option<Box<StoredPast>>,
    #[prost(message, optional, boxed, tag = "26")]
    trouble: Option<Box<StoredTrouble>>,
    /// In whole seconds, so that a quick job stores nothing.
    #[prost(int64, tag = "27")]
    usual_duration: i64,
    #[prost(message, optional, boxed, tag = "28")]
    own_pause: Option<Box<StoredNote>>,
    #[prost(message, optional, boxed, tag = "29")]
    maintenance: Option<Box<StoredNote>>,
}

#[derive(Message)]
struct StoredSkips {
    #[prost(int64, tag = "1")]
    run: i64,
    #[prost(sfixed64, tag = "2")]
    first: i64,
    #[prost(sfixed64, tag = "3")]
    since: i64,
    #[prost(uint64, tag = "4")]
    count: u64,
}

#[derive(Message)]
struct StoredHistory {
    #[prost(sint64, repeated, tag = "1")]
    oldest: Vec<i64>,
    #[prost(uint64, tag = "2")]
    first_page: u64,
    #[prost(uint32, tag = "3")]
    pages: u32,
    #[prost(sint64, repeated, tag = "4")]
    newest: Vec<i64>,
    #[prost(int64, tag = "5")]
    highest_older: i64,
    #[prost(sfixed64, optional, tag = "6")]
    oldest_finished: Option<i64>,
}

#[derive(Message)]
struct StoredPage {
    #[prost(sint64, repeated, tag = "1")]
    runs: Vec<i64>,
    #[prost(int64, tag = "2")]
    highest_older: i64,
}

#[derive(Debug, PartialEq)]
pub struct Page {
    pub runs: Vec<Kept>,
    /// No run that finished before these has a higher id.
    pub highest_older: RunId,
}

/// A run is twice its id, plus one if it has details. Each is stored as its step from the last.
fn pack<'a>(runs: impl IntoIterator<Item = &'a Kept>) -> Vec<i64> {
    let mut last = 0;
    let numbers = runs.into_iter().map(|kept| kept.run << 1 | i64::from(kept.has_details));
    numbers.map(|number| number.wrapping_sub(std::mem::replace(&mut last, number))).collect()
}

fn unpack(steps: &[i64]) -> Vec<Kept> {
    // One more is about to be pushed, as a rule.
    let (mut runs, mut number) = (Vec::with_capacity(steps.len() + 1), 0_i64);
    runs.extend(steps.iter().map(|step| {
        number = number.wrapping_add(*step);
        Kept { run: number >> 1, has_details: number & 1 == 1 }
    }));
    runs
}

fn stored_history(history: &History) -> Option<StoredHistory> {
    (history.count() > 0).then(|| StoredHistory {
        oldest: pack(&history.oldest),
        first_page: history.pages.start,
        pages: (history.pages.end - history.pages.start) as u32,
        newest: pack(&history.newest),
        highest_older: history.highest_older,
        oldest_finished: history.oldest_finished.map(|at| at.0),
    })
}

fn history(stored: Option<StoredHistory>) -> History {
    stored.map_or_else(History::default, |stored| History {
        oldest: unpack(&stored.oldest).into(),
        pages: stored.first_page..stored.first_page.saturating_add(stored.pages.into()),
        newest: unpack(&stored.newest),
        highest_older: stored.highest_older,
        oldest_finished: stored.oldest_finished.map(Time),
    })
}

/// Appends the bytes to `out`.
pub fn encode_state(state: &State, counts: &Counts, out: &mut Vec<u8>) {
    let base = state.used.map_or(0, |used| used.tick.0);
    let from_base = |at: Option<Time>| at.map(|at| at.0.wrapping_sub(base));
    let basis = state.plan.and_then(|plan| plan.basis);
    let mut unfinished = Vec::new();
    if *counts != Counts::default() {
        unfinished
            .extend(Counts::cells(Stage::VARIANTS).map(|(lane, stage)| counts.get(lane, stage)));
        while unfinished.pop_if(|count| *count == 0).is_some() {}
    }
    let [successes, other_outcomes, requested] = state.history.each_ref().map(stored_history);
    let (keep_count, keep_for) = match state.retention {
        Some(Retention::Count(count)) => (Some(count), None),
        Some(Retention::For(length)) => (None, Some(length.0)),
        None => (None, None),
    };
    let pauses = state.pauses.as_deref();
    let stored = StoredState {
        own_pause: pauses.and_then(|it| it.own.as_ref()).map(StoredNote::of_pause),
        maintenance: pauses.and_then(|it| it.maintenance.as_ref()).map(StoredNote::of_pause),
        key_seed: state.key_seed,
        tick: state.plan.map(|plan| plan.tick.0),
        jitter: state.plan.map_or(0, |plan| plan.jitter.0),
        rules: basis.map(|basis| basis.rules),
        offset: basis.map_or(0, |basis| basis.offset),
        used_tick: state.used.map(|used| used.tick.0),
        used_at: from_base(state.used.map(|used| used.at)).unwrap_or(0),
        last_claimed: from_base(state.last_claimed),
        last_started: from_base(state.last_started),
        last_finished: from_base(state.last_finished),
        last_success: from_base(state.last_success),
        last_duration: state.last_duration.map(|length| length.0),
        unfinished,
        successes,
        other_outcomes,
        requested,
        paused: state.paused,
        removed: state.removed,
        skips: state.skips.map(|skips| StoredSkips {
            run: skips.run,
            first: skips.first.0,
            since: skips.since.0,
            count: skips.count,
        }),
        keep_count,
        keep_for,
        stuck: state.stuck,
        failures: state.failures,
        last_error: state.last_error.as_deref().map(String::from),
        trouble: state.trouble.as_deref().map(|trouble| Box::new(trouble.into())),
        usual_duration: state.usual_duration.0 / Span::SECOND.0,
        past: state.past.as_deref().map(|past| Box::new(past.into())),
    };
    encode(&stored, out);
}

pub fn decode_state(bytes: &[u8]) -> Checked<(State, Counts)> {
    let stored: StoredState = decode(bytes)?;
    let base = stored.used_tick.unwrap_or(0);
    let from_base = |offset: i64| Time(base.wrapping_add(offset));
    let (mut counts, mut cells) = (Counts::default(), Counts::cells(Stage::VARIANTS));
    for count in stored.unfinished {
        let (lane, stage) = cells.next().ok_or("it has lanes that this version does not know")?;
        *counts.get_mut(lane, stage) = count;
    }
    let basis = stored.rules.map(|rules| Basis { rules, offset: stored.offset });
    let [own, maintenance] = [stored.own_pause, stored.maintenance].map(|it| Some(it?.pause()));
    let has_pauses = own.is_some() || maintenance.is_some();
    let state = State {
        pauses: has_pauses.then(|| Box::new(Pauses { own, maintenance })),
        plan: stored.tick.map(|tick| Plan { tick: Time(tick), jitter: Span(stored.jitter), basis }),
        used: stored.used_tick.map(|tick| Used { tick: Time(tick), at: from_base(stored.used_at) }),
        paused: stored.paused,
        removed: stored.removed,
        key_seed: stored.key_seed,
        skips: stored.skips.map(|skips| Skips {
            run: skips.run,
            first: Time(skips.first),
            since: Time(skips.since),
            count: skips.count,
        }),
        retention: (stored.keep_count.map(Retention::Count))
            .or(stored.keep_for.map(|length| Retention::For(Span(length)))),
        history: [stored.successes, stored.other_outcomes, stored.requested].map(history),
        stuck: stored.stuck,
        last_claimed: stored.last_claimed.map(from_base),
        last_started: stored.last_started.map(from_base),
        last_finished: stored.last_finished.map(from_base),
        last_success: stored.last_success.map(from_base),
        last_duration: stored.last_duration.map(Span),
        failures: stored.failures,
        last_error: stored.last_error.map(Arc::from),
        trouble: stored.trouble.map(|trouble| Box::new((*trouble).into())),
        usual_duration: Span::SECOND * stored.usual_duration,
        past: stored.past.map(|past| Box::new((*past).into())),
    };
    Ok((state, counts))
}

pub fn encode_page(page: &Page, out: &mut Vec<u8>) {
    encode(&StoredPage { runs: pack(&page.runs), highest_older: page.highest_older }, out);
}

pub fn decode_page(bytes: &[u8]) -> Checked<Page> {
    let stored: StoredPage = decode(bytes)?;
    Ok(Page { runs: unpack(&stored.runs), highest_older: stored.highest_older })
}

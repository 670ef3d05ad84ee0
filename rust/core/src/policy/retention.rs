//! How long finished runs are kept.

use strum::VariantArray;

use crate::definition::{Declaration, Retention};
use crate::schedule::{Category, State};
use crate::time::{Span, Time};

const DEFAULT_COUNT: u32 = 100;
/// Whoever asked for a run has this long to read how it ended.
const REQUESTED_FOR: Span = Span::HOUR;

/// The retention of a schedule that is declared or added anew. Leaving `history` out never
/// shortens it, so a process with the default cannot cut what another one keeps.
pub fn declared(stored: Option<Retention>, declaration: &Declaration) -> Option<Retention> {
    let is_short = |it: &Retention| matches!(it, Retention::Count(count) if *count < DEFAULT_COUNT);
    declaration.retention.or(stored.filter(|it| !is_short(it)))
}

/// A schedule that a `Client` added with no `history` takes that of the first app that has one.
pub fn inherit(state: &mut State, of_app: Option<Retention>) {
    state.retention = state.retention.or(of_app);
}

/// When the oldest run of a category may be deleted, if it finished at `finished_at` and is one of
/// `count`. `None` means not until more have finished.
pub fn expiry(state: &State, category: Category, count: usize, finished_at: Time) -> Option<Time> {
    let by_retention = match state.retention.unwrap_or(Retention::Count(DEFAULT_COUNT)) {
        Retention::Count(allowed) => (count > allowed as usize).then_some(Time::MIN),
        Retention::For(length) => (count > 0).then_some(finished_at + length),
    }?;
    Some(match category {
        Category::Requested => by_retention.max(finished_at + REQUESTED_FOR),
        Category::Successes | Category::OtherOutcomes => by_retention,
    })
}

/// Whether the oldest run of a category can go now, whenever it finished.
pub fn is_over_count(state: &State, category: Category) -> bool {
    let count = state.history[category as usize].count();
    expiry(state, category, count, Time::MAX) == Some(Time::MIN)
}

/// When the oldest run of a category may be deleted, as far as the schedule knows.
pub fn next_expiry(state: &State, category: Category) -> Option<Time> {
    let history = &state.history[category as usize];
    expiry(state, category, history.count(), history.oldest_finished.unwrap_or(Time::MIN))
}

/// When to delete the schedule's expired runs. It is a little late, so that many go at once.
pub fn next_trim(state: &State) -> Option<Time> {
    let slack = match state.retention {
        Some(Retention::For(length)) => (length / 32).min(Span::MINUTE),
        _ => Span::SECOND,
    };
    let expiries = Category::VARIANTS.iter().filter_map(|category| next_expiry(state, *category));
    expiries.min().map(|at| at + slack)
}

#[cfg(test)]
mod tests {
    use super::{Category::*, Retention::*, *};
    use crate::policy::fixture::{declaration, minute};

    #[test]
    fn the_oldest_run_goes_by_count_or_by_age_and_a_requested_one_stays_an_hour() {
        for (retention, category, count, expected) in [
            (None, Successes, 100, None),
            (None, Successes, 101, Some(Time::MIN)),
            (Some(Count(3)), OtherOutcomes, 4, Some(Time::MIN)),
            (Some(Count(3)), Requested, 3, None),
            (Some(Count(3)), Requested, 4, Some(minute(60))),
            (Some(For(Span::MINUTE)), Successes, 1, Some(minute(1))),
            (Some(For(Span::MINUTE)), Requested, 1, Some(minute(60))),
            (Some(For(Span::DAY)), Requested, 5_000, Some(minute(1_440))),
        ] {
            let state = State { retention, ..State::default() };
            assert_eq!(
                expiry(&state, category, count, minute(0)),
                expected,
                "{retention:?} {count}"
            );
        }
    }

    #[test]
    fn leaving_history_out_never_shortens_it() {
        for (stored, given, expected) in [
            (Some(Count(300)), "", Some(Count(300))),
            (Some(For(Span::DAY)), "", Some(For(Span::DAY))),
            (Some(Count(5)), "", None),
            (Some(Count(300)), "history=5", Some(Count(5))),
            (None, "history=1d", Some(For(Span::DAY))),
        ] {
            let declaration = declaration(&format!("every=1h {given}"));
            assert_eq!(declared(stored, &declaration), expected, "{stored:?} then {given:?}");
        }
    }
}

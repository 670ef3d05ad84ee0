//! Runs the real policy, engine and SQLite store as several processes in virtual time, with faults
//! drawn from a seed.
//!
//! `ZENZIP_SEEDS=20000` runs more seeds; `ZENZIP_SEED=17` replays one.

mod audit;
mod faults;
mod inspect;
mod process;
mod schedules;
mod world;

use std::panic::catch_unwind;

use audit::Coverage;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("it is a number"))
}

fn simulate(seed: u64) -> Result<Coverage, u64> {
    catch_unwind(|| world::World::new(seed).run())
        .map_err(|_| seed)
        .inspect_err(|seed| eprintln!("seed {seed} failed; replay it with ZENZIP_SEED={seed}"))
}

#[test]
fn promises_hold_under_faults() {
    if let Some(seed) = setting("ZENZIP_SEED") {
        return assert!(simulate(seed).is_ok());
    }
    let seeds = setting("ZENZIP_SEEDS").unwrap_or(800);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let results = std::thread::scope(|scope| {
        let share = |first| {
            scope.spawn(move || Vec::from_iter((first..seeds).step_by(threads).map(simulate)))
        };
        let shares = Vec::from_iter((0..threads as u64).map(share));
        Vec::from_iter(shares.into_iter().flat_map(|share| share.join().unwrap()))
    });
    let failed = Vec::from_iter(results.iter().filter_map(|result| result.as_ref().err()));
    assert!(failed.is_empty(), "{} of {seeds} seeds failed: {failed:?}", failed.len());

    let mut total = Coverage::new();
    for (what, count) in results.into_iter().flatten().flatten() {
        *total.entry(what).or_default() += count;
    }
    println!("{seeds} seeds: {total:#?}");
    // A simulation that never reached these would prove nothing about them.
    for what in [
        "succeeded",
        "failed",
        "cancelled",
        "skipped",
        "missed",
        "re-run",
        "stale result",
        "long queue",
        "enqueued",
        "duplicate",
        "expired",
        "output of a lost attempt",
        "removed",
        "restored",
        "run:failed",
        "run:recovered",
        "run:missed",
        "run:late",
        "delivery after a crash",
    ] {
        assert!(total.get(what) > Some(&0), "no seed had anything {what}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(world::World::new(7).run(), world::World::new(7).run());
}

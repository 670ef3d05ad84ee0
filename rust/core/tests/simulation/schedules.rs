//! Random schedules, with every mix of options.

use std::ops::Range;

use fastrand::Rng;
use zenzip_core::definition::{Declaration, Declarer, Flavor, Given, OneOff, Value};
use zenzip_core::time::{Span, Time};
use zenzip_core::timing::Rule;
use zenzip_core::timing::zone::Zone;
use zenzip_core::worker::Executor;

pub const GROUP: &str = "group";
pub const GROUP_LIMIT: u32 = 2;
pub const HANDLER: &str = "handler";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Beat {
    /// On every multiple of this many seconds, which divides a minute. A fixed one names its hours
    /// and minutes, and so rests while the clock repeats them.
    Cron {
        seconds: i64,
        is_fixed: bool,
    },
    Every(i64),
    AfterFinish(i64),
    Once(Time),
}

/// A zone, and a change of its clocks that the simulation runs across.
#[derive(Debug, Clone)]
pub struct Season {
    zone: &'static str,
    pub across: Time,
    pub second_pass: Range<Time>,
}

impl Season {
    pub fn random(rng: &mut Rng) -> Season {
        // The instant of the change, the minutes that it repeats, and whether to cross their end.
        let (zone, change, repeated, is_at_end) = [
            ("UTC", "2027-01-15T08:00:00Z", 0, false),
            ("Europe/Berlin", "2027-03-28T01:00:00Z", 0, false),
            ("Europe/Berlin", "2027-10-31T01:00:00Z", 60, false),
            ("Europe/Berlin", "2027-10-31T01:00:00Z", 60, true),
            ("Australia/Lord_Howe", "2027-04-03T15:00:00Z", 30, true),
            ("America/Santiago", "2027-09-05T04:00:00Z", 0, false),
        ][rng.usize(..6)];
        let change = Time::parse(change).unwrap();
        let second_pass = change..change + Span::MINUTE * repeated;
        Season { zone, across: if is_at_end { second_pass.end } else { change }, second_pass }
    }
}

#[derive(Debug, Clone)]
pub struct Recipe {
    pub name: String,
    pub beat: Beat,
    pub is_added: bool,
    pub kind: Executor,
    options: Vec<(String, Value)>,
}

impl Beat {
    pub fn of(rule: &Rule) -> Beat {
        let seconds = |span: Span| span.0 / Span::SECOND.0;
        match rule {
            Rule::Civil(cron) => Beat::Cron {
                seconds: seconds(cron.shortest_gap()),
                is_fixed: cron.canonical().contains("0-59"),
            },
            Rule::Manual | Rule::Startup | Rule::After(_) => unreachable!("no recipe has it"),
            Rule::Every(interval) => Beat::Every(seconds(*interval)),
            Rule::AfterFinish(interval) => Beat::AfterFinish(seconds(*interval)),
            Rule::Once(at) => Beat::Once(*at),
        }
    }

    pub fn random(rng: &mut Rng, now: Time, season: &Season) -> Beat {
        let seconds = [1, 2, 3, 5, 10][rng.usize(..5)];
        match rng.u8(..10) {
            // A fixed one that entered a repeated hour would have nothing to do for the rest.
            0..5 => Beat::Cron {
                seconds,
                is_fixed: season.across == season.second_pass.end && rng.bool(),
            },
            5..8 => Beat::Every(seconds),
            8 => Beat::AfterFinish(seconds),
            _ => Beat::Once(Time::from_seconds(now.seconds() + rng.i64(-5..20))),
        }
    }
}

impl Recipe {
    pub fn random(
        name: String,
        is_added: bool,
        rng: &mut Rng,
        now: Time,
        season: &Season,
    ) -> Recipe {
        let mut options = run_options(rng);
        options.extend(pick(
            rng,
            [
                ("overlap", text(&["skip", "queue", "allow"])),
                ("concurrency", numbers(&[1.0, 3.0])),
                ("catchup", text(&["run_once", "all"])),
                ("grace", numbers(&[0.0, 0.5, 30.0])),
                ("jitter", numbers(&[0.2, 0.5])),
                ("deadline", numbers(&[2.0])),
                ("jitter_mode", text(&["around"])),
            ],
        ));
        let history =
            text(&["100000", "100000", "100000", "1", "40", "20s"]).remove(rng.usize(..6));
        options.extend([
            ("history".into(), history),
            ("timezone".into(), Value::Text(season.zone.into())),
        ]);
        if is_added {
            options.push(("handler".into(), Value::Text(HANDLER.into())));
        }
        let kind = if rng.u8(..4) == 0 { Executor::Loop } else { Executor::Thread };
        Recipe { name, beat: Beat::random(rng, now, season), is_added, kind, options }
    }

    pub fn declaration(&self) -> Declaration {
        let mut given = Given(self.options.clone());
        let mut give = |name: &str, value| given.0.push((name.into(), value));
        match self.beat {
            Beat::Cron { seconds, is_fixed } => {
                let times = if is_fixed { "0-59 0-23" } else { "* *" };
                give("cron", Value::Text(format!("*/{seconds} {times} * * *")));
            }
            Beat::Every(seconds) => give("every", Value::Number(seconds as f64)),
            Beat::AfterFinish(seconds) => {
                give("every", Value::Number(seconds as f64));
                give("interval_from", Value::Text("finish".into()));
            }
            Beat::Once(at) => give("once", Value::Instant(at)),
        }
        let flavor = if self.is_added { Flavor::Added } else { Flavor::Schedule };
        Declarer::new(Zone::UTC, None, None)
            .declare(&self.name, &given, flavor)
            .expect("it is valid")
    }
}

pub fn random_one_off(rng: &mut Rng) -> OneOff {
    let mut given = Given(run_options(rng));
    given.0.extend(pick(
        rng,
        [
            ("delay", numbers(&[0.5, 10.0])),
            ("unique", text(&["a", "b"])),
            ("keep", numbers(&[5.0])),
        ],
    ));
    given.0.push(("args".into(), Value::Json(Ok(random_args(rng)))));
    Declarer::new(Zone::UTC, None, None)
        .one_off(&Value::Text(HANDLER.into()), &given)
        .expect("it is valid")
}

pub fn random_args(rng: &mut Rng) -> String {
    format!(r#"{{"n":{}}}"#, rng.u32(..))
}

fn run_options(rng: &mut Rng) -> Vec<(String, Value)> {
    let mut options = pick(
        rng,
        [
            ("timeout", numbers(&[0.5, 3.0])),
            ("retries", numbers(&[1.0, 3.0, f64::INFINITY])),
            ("recoveries", numbers(&[0.0, 1.0])),
            ("group", text(&[GROUP])),
        ],
    );
    options.extend([
        ("backoff".into(), Value::Number(0.3)),
        ("max_backoff".into(), Value::Number(2.0)),
    ]);
    options
}

/// For each option one of its values, or none.
fn pick<const N: usize>(rng: &mut Rng, choices: [(&str, Vec<Value>); N]) -> Vec<(String, Value)> {
    let one = |(name, values): (&str, Vec<Value>)| {
        Some((name.into(), values.get(rng.usize(..=values.len()))?.clone()))
    };
    choices.into_iter().filter_map(one).collect()
}

fn text(words: &[&str]) -> Vec<Value> {
    words.iter().map(|word| Value::Text(word.to_string())).collect()
}

fn numbers(numbers: &[f64]) -> Vec<Value> {
    numbers.iter().copied().map(Value::Number).collect()
}

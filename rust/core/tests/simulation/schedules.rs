//! Random schedules, with every mix of options.

use fastrand::Rng;
use zenzip_core::definition::{Declaration, Declarer, Flavor, Given, Value};
use zenzip_core::time::{Span, Time};
use zenzip_core::timing::Rule;
use zenzip_core::timing::zone::Zone;
use zenzip_core::worker::Executor;

pub const GROUP: &str = "group";
pub const GROUP_LIMIT: u32 = 2;
pub const HANDLER: &str = "handler";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Beat {
    /// On every multiple of this many seconds, which divides a minute.
    Cron(i64),
    Every(i64),
    AfterFinish(i64),
    Once(Time),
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
            Rule::Cron(cron) => Beat::Cron(seconds(cron.shortest_gap())),
            Rule::Every(interval) => Beat::Every(seconds(*interval)),
            Rule::AfterFinish(interval) => Beat::AfterFinish(seconds(*interval)),
            Rule::Once(at) => Beat::Once(*at),
        }
    }

    pub fn random(rng: &mut Rng, now: Time) -> Beat {
        let seconds = [1, 2, 3, 5, 10][rng.usize(..5)];
        match rng.u8(..10) {
            0..5 => Beat::Cron(seconds),
            5..8 => Beat::Every(seconds),
            8 => Beat::AfterFinish(seconds),
            _ => Beat::Once(Time::from_seconds(now.seconds() + rng.i64(-5..20))),
        }
    }
}

impl Recipe {
    pub fn random(name: String, is_added: bool, rng: &mut Rng, now: Time) -> Recipe {
        let text =
            |words: &[&str]| Vec::from_iter(words.iter().map(|word| Value::Text(word.to_string())));
        let numbers = |numbers: &[f64]| Vec::from_iter(numbers.iter().copied().map(Value::Number));
        let choices = [
            ("overlap", text(&["skip", "queue", "allow"])),
            ("concurrency", numbers(&[1.0, 3.0])),
            ("catchup", text(&["run_once", "all"])),
            ("grace", numbers(&[0.0, 0.5, 30.0])),
            ("jitter", numbers(&[0.2, 0.5])),
            ("jitter_mode", text(&["around"])),
            ("timeout", numbers(&[0.5, 3.0])),
            ("retries", numbers(&[1.0, 3.0, f64::INFINITY])),
            ("recoveries", numbers(&[0.0, 1.0])),
            ("group", text(&[GROUP])),
        ];
        let mut options = vec![
            ("backoff".into(), Value::Number(0.3)),
            ("max_backoff".into(), Value::Number(2.0)),
        ];
        for (name, values) in choices {
            // One pick in as many more leaves the option out.
            options.extend(
                values.get(rng.usize(..=values.len())).map(|value| (name.into(), value.clone())),
            );
        }
        if is_added {
            options.push(("handler".into(), Value::Text(HANDLER.into())));
        }
        let kind = if rng.u8(..4) == 0 { Executor::Loop } else { Executor::Thread };
        Recipe { name, beat: Beat::random(rng, now), is_added, kind, options }
    }

    pub fn declaration(&self) -> Declaration {
        let mut given = Given(self.options.clone());
        let mut give = |name: &str, value| given.0.push((name.into(), value));
        match self.beat {
            Beat::Cron(seconds) => give("cron", Value::Text(format!("*/{seconds} * * * * *"))),
            Beat::Every(seconds) => give("every", Value::Number(seconds as f64)),
            Beat::AfterFinish(seconds) => {
                give("every", Value::Number(seconds as f64));
                give("interval_from", Value::Text("finish".into()));
            }
            Beat::Once(at) => give("once", Value::Instant(at)),
        }
        let flavor = if self.is_added { Flavor::Added } else { Flavor::Schedule };
        Declarer::new(Zone::UTC, None).declare(&self.name, &given, flavor).expect("it is valid")
    }
}

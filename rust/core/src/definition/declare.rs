//! From the options that a user gave to a checked definition.

use std::sync::Arc;

use super::args::read_args;
use super::options::{MOST_AT_ONCE, Retention, Scope};
use super::read_back;
use super::value::{Given, Value, check_name};
use super::when::{self, TimingReader};
use super::{Catchup, Definition, Definitions, FOREVER, Options, Overlap};
use crate::error::{Checked, Error, Result};
use crate::text::quoted;
use crate::time::{Span, Time};
use crate::timing::jitter::JitterMode;
use crate::timing::zone::Zone;
use crate::timing::{Rule, Timing};

/// The names of the schedules behind `app.on`.
pub const TIME_EVENTS: [&str; 2] = ["cron:hour", "cron:day"];

/// The ways to declare a schedule. They differ only in their defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    Schedule,
    ModuleJob,
    TimeEvent,
    Added,
    /// Its `cron` is a rule as it is stored, since the file's dialect has been read already.
    CrontabLine,
}

#[derive(Debug, Clone)]
pub struct Declaration {
    pub name: Arc<str>,
    pub definition: Arc<Definition>,
    /// A JSON object, or `None` for an empty one.
    pub args: Option<Arc<str>>,
    /// Its own `history`, else its app's.
    pub retention: Option<Retention>,
    pub renamed_from: Option<Arc<str>>,
    /// It is for the host, and is never stored.
    pub ping: Option<Arc<str>>,
}

/// A run with no schedule, as it was asked for.
#[derive(Debug, Clone)]
pub struct OneOff {
    pub handler: Arc<str>,
    pub definition: Arc<Definition>,
    pub args: Option<Arc<str>>,
    pub due: Due,
    pub unique: Option<Arc<str>>,
    /// Its run's id and the seed of its key, if those were given out before it was stored.
    pub promised: Option<(i64, u64)>,
}

#[derive(Debug, Clone, Copy)]
pub enum Due {
    At(Time),
    /// Counted from when it is stored.
    After(Span),
}

/// Checks declarations, and remembers enough to make many similar ones cheap.
pub struct Declarer {
    pub zone: Zone,
    /// The groups that have limits, where that is known.
    groups: Option<Vec<String>>,
    retention: Option<Retention>,
    timings: TimingReader,
    definitions: Definitions,
}

impl Declarer {
    pub fn new(zone: Zone, groups: Option<Vec<String>>, retention: Option<Retention>) -> Declarer {
        Declarer {
            zone,
            groups,
            retention,
            timings: TimingReader::default(),
            definitions: Definitions::default(),
        }
    }

    /// One with the same settings, that remembers nothing.
    pub fn twin(&self) -> Declarer {
        Declarer::new(self.zone, self.groups.clone(), self.retention)
    }

    /// An added schedule with some of its options changed.
    pub fn change(&mut self, old: &Declaration, changes: &Given) -> Result<Declaration> {
        self.declare(&old.name, &old.given().changed_by(changes), Flavor::Added)
    }

    pub fn declare(&mut self, name: &str, given: &Given, flavor: Flavor) -> Result<Declaration> {
        let mut checked = || {
            check_name(name)?;
            if flavor != Flavor::TimeEvent && TIME_EVENTS.contains(&name) {
                return Err("that name belongs to a time event; listen to it with app.on".into());
            }
            let definition = self.definition(given, flavor)?;
            let follows_itself = definition.timing.rule.upstream().iter().any(|it| **it == *name);
            given.only_if("after", !follows_itself, "that is a cycle: it would follow itself")?;
            let renamed_from = given.read("renamed_from", Value::name)?;
            given.only_if(
                "renamed_from",
                renamed_from.as_deref() != Some(name),
                "it is its own name",
            )?;
            Ok(Declaration {
                renamed_from,
                ping: given.read("ping", Value::secret_url)?,
                name: name.into(),
                retention: definition.options.history.or(self.retention),
                definition,
                args: given.read("args", read_args)?.flatten(),
            })
        };
        checked()
            .map_err(|cause: String| Error::Invalid(format!("schedule {}: {cause}", quoted(name))))
    }

    fn definition(&mut self, given: &Given, flavor: Flavor) -> Checked<Arc<Definition>> {
        let scopes: &[Scope] = match flavor {
            Flavor::Added => &[Scope::All, Scope::Schedules, Scope::Added],
            _ => &[Scope::All, Scope::Schedules, Scope::Declared],
        };
        let secret =
            "an added schedule is stored whole, and this URL is a secret; declare it in code";
        given.only_if("ping", flavor != Flavor::Added, secret)?;
        let own = when::option_names().chain(["args", "renamed_from"]);
        given.check_names(own.chain(Options::names(scopes)))?;
        let timing = self.timings.read(given, flavor, self.zone)?;
        let mut options = defaults(flavor, &timing.rule).with(given)?;
        options.written = read_back::written(given, &timing.rule);
        // A line that asks for retries is safe to repeat.
        if flavor == Flavor::CrontabLine && options.retries > 0 && given.get("recoveries").is_none()
        {
            options.recoveries = Options::default().recoveries;
        }
        // Each success upstream leads to a run, so none is skipped for overlap.
        if matches!(timing.rule, Rule::After(_)) && options.overlap == Overlap::Skip {
            options.overlap = Overlap::Queue;
        }
        // DTSTART is a whole second, and a fraction must not put the first tick before `start`.
        if given.get("rrule").is_some() {
            options.start = options.start.map(|start| Time::from_seconds(start.seconds()));
        }
        if flavor == Flavor::Added && options.handler.is_none() {
            return Err("it needs handler, the name that was given to app.handler".into());
        }
        self.finish(given, timing, options)
    }

    fn finish(
        &mut self,
        given: &Given,
        timing: Timing,
        options: Options,
    ) -> Checked<Arc<Definition>> {
        if let (Some(group), Some(groups)) = (&options.group, &self.groups) {
            let remedy =
                format!("that group has no limit; add App(limits={{{}: 4}})", quoted(group));
            given.only_if("group", groups.iter().any(|known| **known == **group), &remedy)?;
        }
        check_together(given, &timing, &options)?;
        Ok(self.definitions.share(Arc::new(Definition::new(timing, options))))
    }

    /// Checks the arguments of `enqueue`.
    pub fn one_off(&mut self, handler: &Value, given: &Given) -> Result<OneOff> {
        let handler = handler.name().map_err(|cause| {
            Error::Invalid(
                handler.refused("handler", &(cause + "; use the name given to app.handler")),
            )
        })?;
        let mut checked = || {
            let own = ["at", "delay", "unique", "args"].into_iter();
            given.check_names(own.chain(Options::names(&[Scope::All, Scope::OneOffs])))?;
            given.only_if("delay", given.get("at").is_none(), "at is given too; keep one")?;
            let delay = given.read("delay", Value::span)?.unwrap_or_default();
            let options = Options { handler: Some(handler.clone()), ..Options::default() };
            let timing = Timing { rule: Rule::Manual, zone: self.zone };
            Ok(OneOff {
                handler: handler.clone(),
                due: given.read("at", Value::instant)?.map_or(Due::After(delay), Due::At),
                promised: None,
                unique: given.read("unique", Value::name)?,
                args: given.read("args", read_args)?.flatten(),
                definition: self.finish(given, timing, options.with(given)?)?,
            })
        };
        checked().map_err(|cause: String| {
            Error::Invalid(format!("handler {}: {cause}", quoted(&handler)))
        })
    }
}

fn defaults(flavor: Flavor, rule: &Rule) -> Options {
    let mut options = Options::default();
    if matches!(rule, Rule::Once(_)) || matches!(flavor, Flavor::ModuleJob | Flavor::TimeEvent) {
        options.catchup = Catchup::RunOnce;
    }
    match flavor {
        Flavor::ModuleJob => {
            Options { jitter_mode: JitterMode::Around, retries: FOREVER, ..options }
        }
        Flavor::TimeEvent | Flavor::CrontabLine => {
            Options { overlap: Overlap::Allow, concurrency: MOST_AT_ONCE, recoveries: 0, ..options }
        }
        Flavor::Schedule | Flavor::Added => options,
    }
}

/// Refuses options that are each valid, but not side by side.
fn check_together(given: &Given, timing: &Timing, options: &Options) -> Checked<()> {
    if let Rule::Civil(civil) = &timing.rule {
        given.read("cron", |_| civil.check_in(timing.zone))?;
    }
    if let (Some(start), Some(end)) = (options.start, options.end) {
        given.only_if("end", start <= end, &format!("it is before start, {start}"))?;
    }
    if let Rule::Once(at) = timing.rule {
        given.only_if(
            "start",
            options.start.is_none_or(|start| start <= at),
            "once is before it",
        )?;
        given.only_if("end", options.end.is_none_or(|end| at <= end), "once is after it")?;
    }
    for (key, wait) in [("backoff", options.backoff), ("max_backoff", options.max_backoff)] {
        let pauses = options.retries != FOREVER || wait > Span::ZERO;
        given.only_if(key, pauses, "endless retries need a wait between them, such as '1s'")?;
    }
    let has_time = options.deadline.is_none_or(|deadline| deadline > options.jitter);
    given.only_if(
        "deadline",
        has_time,
        "it counts from the tick, so it must be longer than jitter",
    )?;
    if options.jitter_mode == JitterMode::Around && options.jitter > Span::ZERO {
        let half = match &timing.rule {
            Rule::Civil(civil) => civil.shortest_gap() / 2,
            Rule::Every(interval) | Rule::AfterFinish(interval) => *interval / 2,
            _ => Span::CENTURY,
        };
        let cause = format!("jitter around a tick is half the period at most; use {half} or less");
        given.only_if("jitter", options.jitter <= half, &cause)?;
    }
    Ok(())
}

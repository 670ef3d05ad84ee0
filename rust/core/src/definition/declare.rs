//! From the options that a user gave to a checked definition.

use std::sync::Arc;

use foldhash::HashMap;
use strum::{IntoStaticStr, VariantArray};

use super::args::read_args;
use super::options::{MOST_AT_ONCE, Retention, Scope};
use super::period::Period;
use super::value::{Given, Value, check_name};
use super::{Catchup, Definition, Definitions, FOREVER, Options, Overlap};
use crate::error::{Checked, Error, Result};
use crate::text::quoted;
use crate::time::{Span, Time};
use crate::timing::cron::Cron;
use crate::timing::jitter::JitterMode;
use crate::timing::zone::Zone;
use crate::timing::{Rule, Timing, checked_interval};

/// The names of the schedules behind `app.on`.
pub const TIME_EVENTS: [&str; 2] = ["cron:hour", "cron:day"];

/// The options that are read here. [`Options`] has the rest.
const OWN_OPTIONS: [&str; 8] =
    ["cron", "every", "once", "at", "timezone", "interval_from", "args", "renamed_from"];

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

#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum IntervalFrom {
    Fire,
    Finish,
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
    crons: HashMap<String, Arc<Cron>>,
    definitions: Definitions,
}

impl Declarer {
    pub fn new(zone: Zone, groups: Option<Vec<String>>, retention: Option<Retention>) -> Declarer {
        Declarer {
            zone,
            groups,
            retention,
            crons: HashMap::default(),
            definitions: Definitions::default(),
        }
    }

    pub fn declare(&mut self, name: &str, given: &Given, flavor: Flavor) -> Result<Declaration> {
        let mut checked = || {
            check_name(name)?;
            if flavor != Flavor::TimeEvent && TIME_EVENTS.contains(&name) {
                return Err("that name belongs to a time event; listen to it with app.on".into());
            }
            let definition = self.definition(given, flavor)?;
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
        given.check_names(OWN_OPTIONS.into_iter().chain(Options::names(scopes)))?;
        let zone = given.read("timezone", Value::zone)?.unwrap_or(self.zone);
        let timing = Timing { rule: self.rule(given, flavor)?, zone };
        let options = defaults(flavor, &timing.rule).with(given)?;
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
                unique: given.read("unique", Value::name)?,
                args: given.read("args", read_args)?.flatten(),
                definition: self.finish(given, timing, options.with(given)?)?,
            })
        };
        checked().map_err(|cause: String| {
            Error::Invalid(format!("handler {}: {cause}", quoted(&handler)))
        })
    }

    fn rule(&mut self, given: &Given, flavor: Flavor) -> Checked<Rule> {
        let period = given.get("every").and_then(Period::named);
        given.only_if("at", period.is_some(), "it goes with every='hour', 'day' or 'week'")?;
        let is_interval = given.get("every").is_some() && period.is_none();
        given.only_if(
            "interval_from",
            is_interval,
            "it goes with an interval, such as every='5m'",
        )?;

        let cron = given.read("cron", |value| {
            let usage = "a cron expression is a string; for an interval use every";
            match value.text().map_err(|_| usage)? {
                text if flavor == Flavor::CrontabLine => Rule::parse(text),
                text if text.trim().eq_ignore_ascii_case("@manual") => Ok(Rule::Manual),
                text => self.cron(text),
            }
        })?;
        let once = given.read("once", |value| value.instant().map(Rule::Once))?;
        let every = match period {
            Some(period) => {
                let at = given.read("at", |at| period.to_cron(Some(at)))?;
                Some(self.cron(&at.map_or_else(|| period.to_cron(None), Ok)?)?)
            }
            None => {
                let from_finish = (given.read("interval_from", Value::choice::<IntervalFrom>)?)
                    .map_or(flavor == Flavor::ModuleJob, |from| from == IntervalFrom::Finish);
                given.read("every", interval)?.map(if from_finish {
                    Rule::AfterFinish
                } else {
                    Rule::Every
                })
            }
        };
        match (cron, every, once) {
            (Some(rule), None, None) | (None, Some(rule), None) | (None, None, Some(rule)) => {
                Ok(rule)
            }
            (None, None, None) => Err("it has no timing; give one of cron, every or once".into()),
            _ => Err("it has more than one timing; give exactly one of cron, every or once".into()),
        }
    }

    fn cron(&mut self, text: &str) -> Checked<Rule> {
        const REMEMBERED: usize = 4_096;
        if let Some(cron) = self.crons.get(text) {
            return Ok(Rule::Cron(cron.clone()));
        }
        let cron = Arc::new(Cron::parse(text)?);
        if self.crons.len() >= REMEMBERED {
            self.crons.clear();
        }
        self.crons.insert(text.into(), cron.clone());
        Ok(Rule::Cron(cron))
    }
}

fn interval(every: &Value) -> Checked<Span> {
    let span = every.signed_span().map_err(|cause| match every.text() {
        Ok(text) if Cron::parse(text).is_ok() => format!("use cron={}", quoted(text)),
        _ => cause + "; the calendar periods are 'hour', 'day' and 'week'",
    })?;
    checked_interval(span)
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
    if let Rule::Cron(cron) = &timing.rule {
        given.read("cron", |_| cron.check_in(timing.zone))?;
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
            Rule::Cron(cron) => cron.shortest_gap() / 2,
            Rule::Every(interval) | Rule::AfterFinish(interval) => *interval / 2,
            Rule::Once(_) | Rule::Manual | Rule::Startup => Span::CENTURY,
        };
        let cause = format!("jitter around a tick is half the period at most; use {half} or less");
        given.only_if("jitter", options.jitter <= half, &cause)?;
    }
    Ok(())
}

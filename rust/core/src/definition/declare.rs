//! From the options that a user gave to a checked definition.

use std::sync::Arc;

use foldhash::HashMap;
use strum::{IntoStaticStr, VariantArray};

use super::options::MOST_AT_ONCE;
use super::period::Period;
use super::value::{Given, Value, check_name};
use super::{Catchup, Definition, Definitions, FOREVER, Options, Overlap};
use crate::error::{Checked, Error, Result};
use crate::text::quoted;
use crate::time::Span;
use crate::timing::cron::Cron;
use crate::timing::jitter::JitterMode;
use crate::timing::zone::Zone;
use crate::timing::{Rule, Timing, checked_interval};

/// The options that are read here. [`Options`] has the rest.
const OWN_OPTIONS: [&str; 7] = ["cron", "every", "once", "at", "timezone", "interval_from", "args"];

/// The ways to declare a schedule. They differ only in their defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    Schedule,
    ModuleJob,
    TimeEvent,
    Added,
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
}

/// Checks declarations, and remembers enough to make many similar ones cheap.
pub struct Declarer {
    pub zone: Zone,
    /// The groups that have limits, where that is known.
    groups: Option<Vec<String>>,
    crons: HashMap<String, Arc<Cron>>,
    definitions: Definitions,
}

impl Declarer {
    pub fn new(zone: Zone, groups: Option<Vec<String>>) -> Declarer {
        Declarer { zone, groups, crons: HashMap::default(), definitions: Definitions::default() }
    }

    pub fn declare(&mut self, name: &str, given: &Given, flavor: Flavor) -> Result<Declaration> {
        let mut checked = || {
            check_name(name)?;
            if flavor != Flavor::TimeEvent && ["cron:hour", "cron:day"].contains(&name) {
                return Err("that name belongs to a time event; listen to it with app.on".into());
            }
            let definition = Arc::new(self.definition(given, flavor)?);
            Ok(Declaration {
                name: name.into(),
                definition: self.definitions.share(definition),
                args: given.read("args", args)?.flatten(),
            })
        };
        checked()
            .map_err(|cause: String| Error::Invalid(format!("schedule {}: {cause}", quoted(name))))
    }

    fn definition(&mut self, given: &Given, flavor: Flavor) -> Checked<Definition> {
        let is_known = |name: &&str| *name != "handler" || flavor == Flavor::Added;
        given.check_names(OWN_OPTIONS.iter().chain(Options::NAMES).copied().filter(is_known))?;
        let zone = given.read("timezone", Value::zone)?.unwrap_or(self.zone);
        let timing = Timing { rule: self.rule(given, flavor)?, zone };
        let options = defaults(flavor, &timing.rule).with(given)?;
        if flavor == Flavor::Added && options.handler.is_none() {
            return Err("it needs handler, the name that was given to app.handler".into());
        }
        if let (Some(group), Some(groups)) = (&options.group, &self.groups) {
            let remedy =
                format!("that group has no limit; add App(limits={{{}: 4}})", quoted(group));
            given.only_if("group", groups.iter().any(|known| **known == **group), &remedy)?;
        }
        check_together(given, &timing, &options)?;
        Ok(Definition::new(timing, options))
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
            self.cron(
                value
                    .text()
                    .map_err(|_| "a cron expression is a string; for an interval use every")?,
            )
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

fn args(value: &Value) -> Checked<Option<Arc<str>>> {
    match value {
        Value::Json(Ok(json)) => Ok((json != "{}").then(|| json.as_str().into())),
        Value::Json(Err(cause)) => Err(format!("args must be {cause}")),
        _ => Err("args must be a JSON object, such as {'customer': 42}".into()),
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
        Flavor::TimeEvent => {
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
    if options.jitter_mode == JitterMode::Around && options.jitter > Span::ZERO {
        let half = match &timing.rule {
            Rule::Cron(cron) => cron.shortest_gap() / 2,
            Rule::Every(interval) | Rule::AfterFinish(interval) => *interval / 2,
            Rule::Once(_) => Span::CENTURY,
        };
        let cause = format!("jitter around a tick is half the period at most; use {half} or less");
        given.only_if("jitter", options.jitter <= half, &cause)?;
    }
    Ok(())
}

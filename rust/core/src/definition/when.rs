//! From the options that say *when* to a timing.

use std::sync::Arc;

use foldhash::HashMap;
use strum::{IntoStaticStr, VariantArray};

use super::Flavor;
use super::period::Period;
use super::value::{Given, Value};
use crate::error::Checked;
use crate::text::quoted;
use crate::time::Span;
use crate::timing::calendar::{Adjusted, Calendar, Recipe, WhenClosed};
use crate::timing::civil::Civil;
use crate::timing::cron::Cron;
use crate::timing::rrule::Text;
use crate::timing::zone::Zone;
use crate::timing::{Rule, Timing, checked_interval};

pub const KINDS: [&str; 5] = ["cron", "every", "once", "rrule", "after"];
const DETAILS: [&str; 6] = ["at", "step", "timezone", "interval_from", "calendar", "when_closed"];
const MOST_UPSTREAM: usize = 1_000;

#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum IntervalFrom {
    Fire,
    Finish,
}

pub fn is_period(kind: &str, value: &Value) -> bool {
    kind == "every" && Period::named(value).is_some()
}

pub fn option_names() -> impl Iterator<Item = &'static str> + Clone {
    KINDS.into_iter().chain(DETAILS)
}

/// It remembers the cron expressions that it has read, since many schedules share one.
#[derive(Default)]
pub struct TimingReader {
    crons: HashMap<String, Arc<Cron>>,
}

impl TimingReader {
    pub fn read(&mut self, given: &Given, flavor: Flavor, default_zone: Zone) -> Checked<Timing> {
        let mut kinds = KINDS.into_iter().filter_map(|kind| Some((kind, given.get(kind)?)));
        let choices = "cron, every, once, rrule or after";
        let (kind, value) = match (kinds.next(), kinds.next()) {
            (Some(only), None) => only,
            (None, _) => return Err(format!("it has no timing; give one of {choices}")),
            _ => return Err(format!("it has more than one timing; give exactly one of {choices}")),
        };
        let period = Period::named(value).filter(|_| kind == "every");
        for key in ["at", "step"] {
            given.only_if(
                key,
                period.is_some(),
                "it goes with every='hour', 'day', 'week' or 'month'; for every other week, add step=2",
            )?;
        }
        let is_interval = kind == "every" && period.is_none();
        given.only_if(
            "interval_from",
            is_interval,
            "it goes with an interval, such as every='5m'",
        )?;

        let own_zone = given.read("timezone", Value::zone)?;
        // Where `start` sets the phase, it is the first tick, and so brings its zone with it.
        let sets_phase = kind == "rrule" || given.get("step").is_some();
        let mut zone = own_zone.unwrap_or(match given.get("start") {
            Some(Value::Zoned(_, zone)) if sets_phase && *zone != Zone::UTC => *zone,
            _ => default_zone,
        });
        let rule = match (kind, period) {
            (_, Some(period)) => self.period(given, period, zone)?,
            ("cron", _) => given.require(kind, |value| self.expression(value, flavor))?,
            ("once", _) => Rule::Once(given.require(kind, Value::instant)?),
            ("after", _) => Rule::After(given.require(kind, upstream)?),
            ("rrule", _) => {
                let start = given.read("start", Value::instant)?;
                given.require(kind, |value| {
                    let text = Text::parse(value.text()?)?;
                    zone = text.zone(own_zone)?.unwrap_or(zone);
                    Ok(Rule::Civil(Arc::new(text.into_recurrence(zone, start)?)))
                })?
            }
            _ => {
                let from_finish = (given.read("interval_from", Value::choice::<IntervalFrom>)?)
                    .map_or(flavor == Flavor::ModuleJob, |from| from == IntervalFrom::Finish);
                let interval = given.require(kind, interval)?;
                if from_finish { Rule::AfterFinish(interval) } else { Rule::Every(interval) }
            }
        };
        Ok(Timing { rule: adjusted(given, rule)?, zone })
    }

    fn expression(&mut self, value: &Value, flavor: Flavor) -> Checked<Rule> {
        let usage = "a cron expression is a string; for an interval use every";
        match value.text().map_err(|_| usage)? {
            text if flavor == Flavor::CrontabLine => Rule::parse(text),
            text if text.trim().eq_ignore_ascii_case("@manual") => Ok(Rule::Manual),
            text => self.cron(text).map(Rule::Civil),
        }
    }

    fn period(&mut self, given: &Given, period: Period, zone: Zone) -> Checked<Rule> {
        let period = given.read("at", |at| period.at(at))?.unwrap_or(period);
        let step = given.read("step", |value| value.whole(1, 10_000))?.map_or(1, i64::from);
        let start = given.read("start", Value::instant)?.map(|at| zone.civil(at.seconds()));
        Ok(Rule::Civil(if period.counts_business_days() {
            given.only_if("when_closed", false, "a business day is never closed")?;
            let calendar = match given.read("calendar", calendar)? {
                Some(calendar) => calendar,
                None => Arc::new(Calendar::new(Recipe::default(), None)?),
            };
            Arc::new(period.in_business_days(calendar, step, start)?)
        } else if step > 1 {
            Arc::new(period.in_steps(step, start)?)
        } else {
            self.cron(&period.to_cron())?
        }))
    }

    fn cron(&mut self, text: &str) -> Checked<Arc<dyn Civil>> {
        const REMEMBERED: usize = 4_096;
        if let Some(cron) = self.crons.get(text) {
            return Ok(cron.clone());
        }
        let cron =
            Cron::parse(text).map_err(|cause| match text.to_uppercase().contains("FREQ=") {
                true => "it is a recurrence rule; give it as {'rrule': ...}".into(),
                false => cause,
            })?;
        if self.crons.len() >= REMEMBERED {
            self.crons.clear();
        }
        Ok(self.crons.entry(text.into()).or_insert(Arc::new(cron)).clone())
    }
}

fn adjusted(given: &Given, rule: Rule) -> Checked<Rule> {
    given.only_if("when_closed", given.get("calendar").is_some(), "it goes with calendar")?;
    let when_closed = given.read("when_closed", Value::choice)?.unwrap_or(WhenClosed::Skip);
    let adjusted = given.read("calendar", |value| match &rule {
        _ if rule.calendar().is_some() => Ok(rule.clone()),
        Rule::Civil(base) => {
            let adjusted = Adjusted::new(base.clone(), calendar(value)?, when_closed);
            Ok(Rule::Civil(Arc::new(adjusted.checked()?)))
        }
        _ => Err("it goes with times of day: cron, rrule, or every='day' and the like".into()),
    })?;
    Ok(adjusted.unwrap_or(rule))
}

fn calendar(value: &Value) -> Checked<Arc<Calendar>> {
    match value {
        Value::Calendar(calendar) => Ok(calendar.clone()),
        _ => Err("it must be a zenzip.Calendar, such as Calendar(holidays='US')".into()),
    }
}

fn upstream(value: &Value) -> Checked<Arc<[Arc<str>]>> {
    let given = if let Value::List(names) = value { names } else { std::slice::from_ref(value) };
    let usage = |cause| format!("{cause}; give the name of a schedule, or a list of names");
    let mut names = given.iter().map(Value::name).collect::<Checked<Vec<_>>>().map_err(usage)?;
    names.sort_unstable();
    names.dedup();
    match names.len() {
        1..=MOST_UPSTREAM => Ok(names.into()),
        _ => Err("it must name from 1 to 1,000 schedules".into()),
    }
}

fn interval(every: &Value) -> Checked<Span> {
    let span = every.signed_span().map_err(|cause| match every.text() {
        Ok(text) if Cron::parse(text).is_ok() => format!("use cron={}", quoted(text)),
        _ => cause + "; the calendar periods are 'hour', 'day', 'week' and 'month', with step for several",
    })?;
    checked_interval(span)
}

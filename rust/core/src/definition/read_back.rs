//! From a definition back to options that would give it.

use std::sync::Arc;

use serde_json::Value as Json;

use super::options::Scope;
use super::value::{Given, Value};
use super::{Catchup, Declaration, Definition, FOREVER, Isolation, Overlap, Retention, when};
use crate::time::{Span, Time};
use crate::timing::Rule;
use crate::timing::calendar::CalendarId;
use crate::timing::jitter::JitterMode;

/// The options that `Options::written` keeps.
const WRITTEN: [&str; 4] = ["every", "at", "step", "rrule"];

pub(super) trait ToValue {
    fn to_value(&self) -> Value;
}

macro_rules! to_value {
    ($($($type:ty),+ => $convert:expr;)*) => {
        $($(impl ToValue for $type {
            fn to_value(&self) -> Value {
                let convert: fn(&$type) -> Value = $convert;
                convert(self)
            }
        })+)*
    };
}

to_value! {
    bool => |flag| Value::Flag(*flag);
    u32 => |count| Value::Number(if *count == FOREVER { f64::INFINITY } else { (*count).into() });
    Time => |at| Value::Instant(*at);
    Span, Arc<str> => |it| Value::Text(it.to_string());
    Overlap, Catchup, Isolation, JitterMode => |choice| Value::Text(<&str>::from(*choice).into());
    Retention => |retention| match retention {
        Retention::Count(count) => count.to_value(),
        Retention::For(length) => length.to_value(),
    };
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Nothing, T::to_value)
    }
}

/// `None` unless the timing is a period or a recurrence, whose rules no longer show how they were
/// written.
pub(super) fn written(given: &Given, rule: &Rule) -> Option<Arc<str>> {
    fn json(value: &Value) -> Json {
        match value {
            Value::Number(number) => (*number as i64).into(),
            Value::Map(fields) => fields.iter().map(|(key, it)| (key.clone(), json(it))).collect(),
            _ => value.text().unwrap_or_default().into(),
        }
    }
    (matches!(rule, Rule::Civil(_)) && given.get("cron").is_none()).then_some(())?;
    let options = WRITTEN.into_iter().filter_map(|name| Some((name, json(given.get(name)?))));
    Some(Json::from_iter(options).to_string().into())
}

fn from_json(json: Json) -> Value {
    match json {
        Json::Object(fields) => {
            Value::Map(fields.into_iter().map(|(key, it)| (key, from_json(it))).collect())
        }
        Json::String(text) => Value::Text(text),
        other => other.as_f64().map_or(Value::Nothing, Value::Number),
    }
}

impl Definition {
    /// Every option but `handler` and `args`.
    pub fn given(&self) -> Given {
        let text = |name: &str, text: &str| (name.to_string(), Value::Text(text.into()));
        let interval = |length: &Span, from| {
            vec![("every".into(), length.to_value()), text("interval_from", from)]
        };
        let spec = self.timing.rule.to_string();
        let (base, when_closed) = match CalendarId::split(&spec) {
            Some((base, _, way)) if self.timing.rule.calendar().is_some() => (base, way.trim()),
            _ => (&*spec, ""),
        };
        let written = self.options.written.as_deref().and_then(|it| serde_json::from_str(it).ok());
        let mut all = match (&self.timing.rule, written.map(from_json)) {
            (_, Some(Value::Map(written))) => written,
            (Rule::Every(length), _) => interval(length, "fire"),
            (Rule::AfterFinish(length), _) => interval(length, "finish"),
            (Rule::Once(at), _) => vec![("once".into(), at.to_value())],
            (Rule::After(names), _) => {
                vec![("after".into(), Value::List(names.iter().map(ToValue::to_value).collect()))]
            }
            _ => vec![text("cron", base)],
        };
        all.push(text("timezone", self.timing.zone.name()));
        all.extend(
            self.timing.rule.calendar().map(|it| ("calendar".into(), Value::Calendar(it.clone()))),
        );
        all.extend((!when_closed.is_empty()).then(|| text("when_closed", when_closed)));
        all.extend(self.options.values(&[Scope::All, Scope::Schedules]).0);
        Given(all)
    }
}

impl Declaration {
    /// Every option of an added schedule.
    pub fn given(&self) -> Given {
        let mut given = self.definition.given();
        given.0.push(("handler".into(), self.definition.options.handler.to_value()));
        given.0.extend(self.args.as_deref().map(|it| ("args".into(), Value::Json(Ok(it.into())))));
        given
    }
}

impl Given {
    /// Those with these names. One that is absent is given as `None`.
    pub fn only(&self, names: &[String]) -> Given {
        let value = |name| self.get(name).cloned().unwrap_or(Value::Nothing);
        Given(names.iter().map(|name| (name.clone(), value(name))).collect())
    }

    /// Lays `changes` over these. `None` puts an option back to its default, and another kind of
    /// timing replaces the old one.
    pub fn changed_by(mut self, changes: &Given) -> Given {
        let new_kind = when::KINDS.into_iter().find_map(|kind| Some((kind, changes.get(kind)?)));
        let is_outdated = |name: &str, (kind, value): (&str, &Value)| match name {
            "at" | "step" => !when::is_period(kind, value),
            "interval_from" => kind != "every" || when::is_period(kind, value),
            _ => when::KINDS.contains(&name),
        };
        let drops_calendar =
            changes.0.iter().any(|it| it.0 == "calendar" && it.1 == Value::Nothing);
        self.0.retain(|(name, _)| {
            !(changes.0.iter().any(|(changed, _)| changed == name)
                || new_kind.is_some_and(|kind| is_outdated(name, kind))
                || (drops_calendar && name == "when_closed"))
        });
        self.0.extend(changes.0.iter().cloned());
        self
    }
}

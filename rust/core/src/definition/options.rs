//! Every option besides the timing and `args`. Adding one takes one entry in the table below.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::read_back::ToValue;
use super::value::{Given, Value};
use crate::error::Checked;
use crate::time::{Span, Time};
use crate::timing::jitter::JitterMode;

/// `retries=math.inf`.
pub const FOREVER: u32 = u32::MAX;
pub(super) const MOST_AT_ONCE: u32 = 10_000;
const LARGEST_COUNT: u32 = 1_000_000_000;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Overlap {
    Skip,
    Queue,
    Allow,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Catchup {
    Skip,
    RunOnce,
    All,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Isolation {
    Thread,
    Process,
}

/// How much history a schedule keeps, in each category.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retention {
    Count(u32),
    For(Span),
}

impl Retention {
    /// A number is a count here, even in a string, where any other option would take seconds.
    pub fn read(value: &Value) -> Checked<Retention> {
        let count = |value: &Value| value.whole(1, 1_000_000).map(Retention::Count);
        let read = match (value.text().ok().and_then(|text| text.trim().parse().ok()), value) {
            (Some(number), _) => count(&Value::Number(number)),
            (None, Value::Text(_) | Value::Duration(_)) => {
                return value.positive_span().map(Retention::For);
            }
            (None, _) => count(value),
        };
        read.map_err(|cause| cause + ", or a duration such as '30d'")
    }
}

/// What an option may be given for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    All,
    Schedules,
    Declared,
    Added,
    OneOffs,
    /// Users do not give it.
    Internal,
}

/// Each entry is `name: type = default, reader, scope;`. From it come the field, the name that users
/// give, and the stored JSON, which leaves defaults out. So the defaults are part of the format.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr, $read:expr, $scope:ident;)*) => {
        #[derive(Debug, Clone, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Options {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for Options {
            fn default() -> Options {
                Options { $($name: $default,)* }
            }
        }

        impl Options {
            pub(super) fn names(scopes: &[Scope]) -> impl Iterator<Item = &'static str> + Clone {
                const ALL: &[(&str, Scope)] = &[$((stringify!($name), Scope::$scope),)*];
                ALL.iter().filter(|(_, scope)| scopes.contains(scope)).map(|(name, _)| *name)
            }

            /// Each of them, as a user would give it.
            pub(super) fn values(&self, scopes: &[Scope]) -> Given {
                let all = [$((stringify!($name), Scope::$scope, self.$name.to_value()),)*];
                let wanted = all.into_iter().filter(|(_, scope, _)| scopes.contains(scope));
                Given(wanted.map(|(name, _, value)| (name.into(), value)).collect())
            }

            /// Replaces each of these with what was given for it.
            pub(super) fn with(mut self, given: &Given) -> Checked<Options> {
                $(if let Some(value) = given.read(stringify!($name), $read)? {
                    self.$name = value.into();
                })*
                Ok(self)
            }
        }

        impl Serialize for Options {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let (mut map, default) = (serializer.serialize_map(None)?, Options::default());
                $(if self.$name != default.$name {
                    map.serialize_entry(stringify!($name), &self.$name)?;
                })*
                map.end()
            }
        }
    };
}

options! {
    /// The name given to `app.handler`. A declared schedule has none: it is its own handler.
    handler: Option<Arc<str>> = None, Value::name, Added;
    overlap: Overlap = Overlap::Skip, Value::choice::<Overlap>, Schedules;
    concurrency: u32 = 8, |value| value.whole(1, MOST_AT_ONCE), Schedules;
    catchup: Catchup = Catchup::Skip, Value::choice::<Catchup>, Schedules;
    grace: Option<Span> = None, Value::span, Schedules;
    jitter: Span = Span::ZERO, Value::span, Schedules;
    jitter_mode: JitterMode = JitterMode::Delay, Value::choice::<JitterMode>, Schedules;
    timeout: Option<Span> = None, Value::positive_span, All;
    retries: u32 = 0, retries, All;
    backoff: Span = Span::MINUTE, Value::span, All;
    max_backoff: Span = Span::HOUR, Value::span, All;
    recoveries: u32 = 3, |value| value.whole(0, LARGEST_COUNT), All;
    start: Option<Time> = None, Value::instant, Schedules;
    end: Option<Time> = None, Value::instant, Schedules;
    group: Option<Arc<str>> = None, Value::name, All;
    isolation: Isolation = Isolation::Thread, Value::choice::<Isolation>, All;
    /// From SIGTERM to SIGKILL, for a command or an isolated handler.
    kill_after: Span = Span::SECOND * 10, Value::span, All;
    history: Option<Retention> = None, Retention::read, Schedules;
    /// How long a one-off is kept after it has finished.
    keep: Span = Span::DAY * 7, Value::span, OneOffs;
    keep_result: bool = false, Value::flag, All;
    capture: bool = true, Value::flag, All;
    deadline: Option<Span> = None, Value::positive_span, Schedules;
    /// Whether it has a URL to ping. The URL is a secret, and so is not stored.
    ping: bool = false, |value| value.secret_url().map(|_| true), Declared;
    /// A period or a recurrence as it was written, in JSON, so that it can be read back and edited.
    written: Option<Arc<str>> = None, Value::name, Internal;
}

fn retries(value: &Value) -> Checked<u32> {
    match value {
        Value::Number(f64::INFINITY) => Ok(FOREVER),
        _ => value.whole(0, LARGEST_COUNT).map_err(|cause| cause + ", or math.inf"),
    }
}

//! Every option besides the timing and `args`. Adding one takes one entry in the table below.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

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

/// Each entry is `name: type = default, reader;`. From it come the field, the name that users
/// give, and the stored JSON, which leaves defaults out. So the defaults are part of the format.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr, $read:expr;)*) => {
        #[derive(Debug, Clone, PartialEq, Deserialize)]
        #[serde(default)]
        pub struct Options {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for Options {
            fn default() -> Options {
                Options { $($name: $default,)* }
            }
        }

        impl Options {
            pub(super) const NAMES: &[&str] = &[$(stringify!($name),)*];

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
    handler: Option<Box<str>> = None, Value::name;
    overlap: Overlap = Overlap::Skip, Value::choice::<Overlap>;
    concurrency: u32 = 8, |value| value.whole(1, MOST_AT_ONCE);
    catchup: Catchup = Catchup::Skip, Value::choice::<Catchup>;
    grace: Option<Span> = None, Value::span;
    jitter: Span = Span::ZERO, Value::span;
    jitter_mode: JitterMode = JitterMode::Delay, Value::choice::<JitterMode>;
    timeout: Option<Span> = None, Value::positive_span;
    retries: u32 = 0, retries;
    backoff: Span = Span::MINUTE, Value::span;
    max_backoff: Span = Span::HOUR, Value::span;
    recoveries: u32 = 3, |value| value.whole(0, LARGEST_COUNT);
    start: Option<Time> = None, Value::instant;
    end: Option<Time> = None, Value::instant;
    group: Option<Box<str>> = None, Value::name;
    isolation: Isolation = Isolation::Thread, Value::choice::<Isolation>;
}

fn retries(value: &Value) -> Checked<u32> {
    match value {
        Value::Number(f64::INFINITY) => Ok(FOREVER),
        _ => value.whole(0, LARGEST_COUNT).map_err(|cause| cause + ", or math.inf"),
    }
}

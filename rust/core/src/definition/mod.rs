//! What a schedule is. Schedules, module jobs, time events and added schedules are all this.

mod calendar;
mod declare;
mod value;

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::declare::{Declaration, Declarer, Flavor, Given, LARGEST_ARGS, check_name};
pub use self::value::Value;
use crate::error::Checked;
use crate::time::{Span, Time};
use crate::timing::jitter::JitterMode;
use crate::timing::zone::Zone;
use crate::timing::{Rule, Timing};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
    Allow,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Catchup {
    #[default]
    Skip,
    RunOnce,
    All,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    #[default]
    Thread,
    Process,
}

/// `retries=math.inf`.
pub const FOREVER: u32 = u32::MAX;

/// Declares each option once: its type, its default, and that a default is not stored.
/// The defaults are therefore part of the store format.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr,)*) => {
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
    handler: Option<Box<str>> = None,
    overlap: Overlap = Overlap::Skip,
    concurrency: u32 = 8,
    catchup: Catchup = Catchup::Skip,
    grace: Option<Span> = None,
    jitter: Span = Span::ZERO,
    jitter_mode: JitterMode = JitterMode::Delay,
    timeout: Option<Span> = None,
    retries: u32 = 0,
    backoff: Span = Span::MINUTE,
    max_backoff: Span = Span::HOUR,
    recoveries: u32 = 3,
    start: Option<Time> = None,
    end: Option<Time> = None,
    group: Option<Box<str>> = None,
    isolation: Isolation = Isolation::Thread,
}

#[derive(Debug)]
pub struct Definition {
    pub timing: Timing,
    pub options: Options,
    stored: Arc<str>,
}

#[derive(Serialize, Deserialize)]
struct Stored<Text, Rest> {
    spec: Text,
    timezone: Text,
    #[serde(flatten)]
    options: Rest,
}

impl Definition {
    pub fn new(timing: Timing, options: Options) -> Definition {
        let spec = timing.rule.to_string();
        let stored =
            Stored { spec: spec.as_str(), timezone: timing.zone.name(), options: &options };
        let stored = serde_json::to_string(&stored).expect("options are plain data");
        Definition { timing, options, stored: stored.into() }
    }

    pub fn from_stored(text: &str) -> Checked<Definition> {
        let Stored::<String, Options> { spec, timezone, options } =
            serde_json::from_str(text).map_err(|error| error.to_string())?;
        let zone = Zone::named(&timezone).map_err(|cause| format!("{timezone:?}: {cause}"))?;
        let timing = Timing { rule: Rule::parse(&spec)?, zone };
        Ok(Definition { timing, options, stored: text.into() })
    }

    /// JSON that is equal exactly when the definitions are.
    pub fn stored(&self) -> &str {
        &self.stored
    }

    pub fn is_added(&self) -> bool {
        self.options.handler.is_some()
    }

    /// The group, or "" for none.
    pub fn group(&self) -> &str {
        self.options.group.as_deref().unwrap_or_default()
    }

    /// How many of its runs may execute at once.
    pub fn slots(&self) -> usize {
        match self.options.overlap {
            Overlap::Allow => self.options.concurrency as usize,
            Overlap::Skip | Overlap::Queue => 1,
        }
    }
}

/// Shares one parsed definition among all the schedules that have it.
#[derive(Default)]
pub struct Definitions {
    known: HashMap<Arc<str>, Arc<Definition>>,
    sweep_at: usize,
}

impl Definitions {
    /// How many definitions that nothing else holds are kept for reuse.
    const SPARE: usize = 20_000;

    pub fn parse(&mut self, stored: &str) -> Checked<Arc<Definition>> {
        match self.known.get(stored) {
            Some(known) => Ok(known.clone()),
            None => Ok(self.share(Arc::new(Definition::from_stored(stored)?))),
        }
    }

    pub fn share(&mut self, definition: Arc<Definition>) -> Arc<Definition> {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, known| Arc::strong_count(known) > 1);
            self.sweep_at = self.known.len() * 2 + Definitions::SPARE;
        }
        self.known.entry(definition.stored.clone()).or_insert(definition).clone()
    }
}

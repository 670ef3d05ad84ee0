//! An app's settings, and their limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::definition::{Given, Retention, Value, check_name};
use crate::error::{Checked, Error, Result};
use crate::time::Span;

#[derive(Debug, Clone)]
pub struct Settings {
    pub scheduler_tick: Span,
    pub lease: Span,
    pub threads: usize,
    pub tasks: usize,
    pub history: Option<Retention>,
    pub limits: BTreeMap<String, u32>,
    pub drive: Drive,
    pub sends_messages: bool,
    /// The URL to ping while all is well.
    pub ping: Option<Arc<str>>,
}

/// What starts work. A request is a `run_due` or a nudge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drive {
    Timer,
    RequestsAndTriggers,
    Requests,
}

impl Settings {
    pub fn read(given: &Given, has_timer: bool) -> Result<Settings> {
        let read = || {
            Ok(Settings {
                scheduler_tick: given.require("scheduler_tick", Value::positive_span)?,
                lease: given.require("lease", lease)?,
                threads: given.require("threads", |value| value.whole(1, 10_000))? as usize,
                tasks: given.require("tasks", |value| value.whole(1, 1_000_000))? as usize,
                history: given.read("history", Retention::read)?,
                limits: given.read("limits", limits)?.unwrap_or_default(),
                sends_messages: false,
                ping: given.read("ping", Value::secret_url)?,
                drive: if has_timer { Drive::Timer } else { Drive::RequestsAndTriggers },
            })
        };
        read().map_err(Error::Invalid)
    }

    /// Bounds how late another process's write, a death or a step of the clock is noticed.
    pub(super) fn poll_interval(&self) -> Span {
        self.scheduler_tick.min(self.lease / 6)
    }

    /// How long a silence of the engine's thread, or of the store, counts as a stall.
    pub(super) fn stall_threshold(&self) -> Span {
        (self.lease / 3).min(Span::SECOND)
    }
}

fn lease(value: &Value) -> Checked<Span> {
    let lease = value.span()?;
    (lease >= Span::millis(50)).then_some(lease).ok_or("it must be 50 ms or more".into())
}

fn limits(value: &Value) -> Checked<BTreeMap<String, u32>> {
    let Value::Map(entries) = value else {
        return Err("it must be a mapping such as {'reports': 4}".into());
    };
    let limit = |(group, limit): &(String, Value)| {
        check_name(group)?;
        let limit = limit.whole(1, 1_000_000).map_err(|cause| format!("as a limit, {cause}"))?;
        Ok((group.clone(), limit))
    };
    entries.iter().map(limit).collect()
}

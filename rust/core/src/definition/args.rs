//! A run's args: a JSON object, or `None` for an empty one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::Value;
use crate::error::Checked;

/// The limit for args and results, in bytes.
pub const LARGEST_JSON: usize = 64 * 1024;

pub fn read_args(value: &Value) -> Checked<Option<Arc<str>>> {
    match value {
        Value::Json(Ok(json)) => Ok((json != "{}").then(|| json.as_str().into())),
        Value::Json(Err(cause)) => Err(format!("args must be {cause}")),
        _ => Err("args must be a JSON object, such as {'customer': 42}".into()),
    }
}

/// `base`, with each key of `over` replacing its own.
pub fn overlay_args(base: &Option<Arc<str>>, over: Option<&str>) -> Checked<Option<Arc<str>>> {
    let (Some(base), Some(over)) = (base, over) else {
        return Ok(over.map(Arc::from).or(base.clone()));
    };
    let parse = |json| serde_json::from_str::<BTreeMap<String, &RawValue>>(json);
    let merged = parse(base).and_then(|mut merged| {
        merged.extend(parse(over)?);
        serde_json::to_string(&merged)
    });
    match merged.map_err(|error| format!("its args cannot be read: {error}"))? {
        json if json.len() > LARGEST_JSON => {
            Err("with the schedule's own, these args come to over 64 KiB of JSON".into())
        }
        json => Ok(Some(json.into())),
    }
}

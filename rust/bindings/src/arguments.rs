//! Python objects as the core's option values.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyDelta, PyDict, PyFloat, PyInt, PyList, PyMapping, PySet, PyString, PyTime, PyTuple,
    PyTzInfo,
};
use zenzip_core::definition::{Given, Value};
use zenzip_core::error::Checked;
use zenzip_core::text::quoted;
use zenzip_core::time::{Span, Time};

use crate::calendar::Calendar;
use crate::errors::invalid;
use crate::{json, times};

/// Its `repr`, shortened and safe to print.
pub fn shown(object: &Bound<'_, PyAny>) -> String {
    let text =
        quoted(&object.repr().map_or("?".into(), |repr| repr.to_string_lossy().into_owned()));
    text[1..text.len() - 1].into()
}

/// A copy, since reading the items may run Python code that changes the mapping.
pub fn items<'py>(
    mapping: &Bound<'py, PyMapping>,
) -> PyResult<Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
    match mapping.cast::<PyDict>() {
        Ok(dict) => Ok(dict.iter().collect()),
        Err(_) => mapping.items()?.extract(),
    }
}

fn key_of(key: &Bound<'_, PyAny>) -> String {
    key.extract().unwrap_or_else(|_| shown(key))
}

fn scalar(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    let py = object.py();
    Ok(if let Some(text) = object.cast::<PyString>().ok().and_then(|text| text.to_str().ok()) {
        Value::Text(text.into())
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Value::Flag(flag.is_true())
    } else if object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>() {
        Value::Number(object.extract().unwrap_or(f64::MAX))
    } else if object.is_instance_of::<PyDelta>() {
        match times::counts_months(object)? {
            true => Value::Unfit(shown(object), Span::NO_MONTHS.into()),
            false => Value::Duration(times::span(object)?),
        }
    } else if object.is_instance(times::datetime_type(py)?)? {
        datetime(object)?
    } else if object.is_instance_of::<PyTzInfo>() {
        let usage = "it does not say which place's clocks it follows; use 'local' for this \
                     machine's zone, or an IANA name such as 'Europe/Berlin'";
        times::zone_name(object)?
            .map_or_else(|| Value::Unfit(shown(object), usage.into()), Value::Text)
    } else if object.is_instance_of::<PyTime>() {
        match object.getattr(intern!(py, "tzinfo"))?.is_none() {
            true => Value::Text(object.str()?.to_string_lossy().into_owned()),
            false => {
                Value::Unfit(shown(object), "give the time alone, and its zone as timezone".into())
            }
        }
    } else if let Ok(calendar) = object.cast::<Calendar>() {
        Value::Calendar(calendar.get().0.clone())
    } else if object.hasattr(intern!(py, "__index__"))? {
        object.extract().map_or_else(|_| Value::Other(shown(object)), Value::Number)
    } else {
        Value::Other(shown(object))
    })
}

fn datetime(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    // Only pandas' NaT differs from itself.
    if object.ne(object)? {
        return Ok(Value::Unfit(
            shown(object),
            "it stands for a missing time; give a value, or None".into(),
        ));
    }
    let Some(at) = times::instant(object)? else { return Ok(Value::Naive(shown(object))) };
    Ok(times::by_our_rules(object, at)?
        .map_or(Value::Instant(at), |(at, zone)| Value::Zoned(at, zone)))
}

/// For an instant that is only a point to count from, and may be read very often.
pub fn exact_instant(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Time> {
    let is_plain = object.get_type().is(times::datetime_type(object.py())?);
    match is_plain.then(|| times::instant(object)).transpose()?.flatten().map(Time::in_range) {
        Some(Ok(at)) => Ok(at),
        _ => read(name, object, Value::instant),
    }
}

pub fn value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    let is_plain = object.is_instance_of::<PyString>() || object.is_instance_of::<PyInt>();
    let Some(mapping) = (!is_plain).then(|| object.cast::<PyMapping>().ok()).flatten() else {
        return scalar(object);
    };
    let entries = items(mapping)?.into_iter().map(|(key, item)| Ok((key_of(&key), scalar(&item)?)));
    entries.collect::<PyResult<_>>().map(Value::Map)
}

/// Reads one argument, and names it if it is refused.
pub fn read<T>(
    name: &str,
    object: &Bound<'_, PyAny>,
    read: impl FnOnce(&Value) -> Checked<T>,
) -> PyResult<T> {
    let value = value(object)?;
    read(&value).map_err(|cause| invalid(value.refused(name, &cause)))
}

#[pyfunction]
pub fn seconds(name: &str, duration: &Bound<'_, PyAny>) -> PyResult<f64> {
    read(name, duration, Value::span).map(|span| span.as_seconds())
}

/// `None` stands for an option left out.
pub fn option(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(match name {
        _ if object.is_none() => Value::Nothing,
        "args" if object.cast::<PyMapping>().is_ok() => Value::Json(json::encode(object)),
        "after"
            if object.is_instance_of::<PyList>()
                || object.is_instance_of::<PyTuple>()
                || object.is_instance_of::<PySet>() =>
        {
            Value::List(object.try_iter()?.map(|item| scalar(&item?)).collect::<PyResult<_>>()?)
        }
        // Google Calendar gives a recurrence as a list of lines.
        "rrule" if object.is_instance_of::<PyList>() => object
            .extract::<Vec<String>>()
            .map_or_else(|_| Value::Other(shown(object)), |it| Value::Text(it.join("\n"))),
        "ping" => Value::Secret(object.extract().ok()),
        _ => value(object)?,
    })
}

/// Adds the options of a mapping.
pub fn add_options(given: &mut Given, options: &Bound<'_, PyMapping>) -> PyResult<()> {
    for (key, item) in items(options)? {
        let key = key_of(&key);
        let value = option(&key, &item)?;
        given.0.push((key, value));
    }
    Ok(())
}

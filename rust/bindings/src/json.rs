//! `args` as JSON. Unlike `json.dumps`, it refuses what would come back changed, and stops early.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};
use zenzip_core::definition::LARGEST_ARGS;
use zenzip_core::error::Checked;

use crate::values::{for_each_item, shown};

const DEEPEST: usize = 100;

pub fn encode(args: &Bound<'_, PyAny>) -> Checked<String> {
    let mut out = Vec::with_capacity(64);
    write(args, &mut out, 0)?;
    Ok(String::from_utf8_lossy(&out).into_owned())
}

fn write(value: &Bound<'_, PyAny>, out: &mut Vec<u8>, depth: usize) -> Checked<()> {
    let not_json = || {
        format!(
            "args must be JSON, and {} is not; convert it to a string or a number",
            shown(value)
        )
    };
    if depth > DEEPEST {
        return Err(format!("args must be JSON, nested {DEEPEST} deep at most and not circular"));
    }
    // The caller refuses it by its size, however much more there is.
    if out.len() > LARGEST_ARGS {
        return Ok(());
    }
    if let Ok(text) = value.cast::<PyString>() {
        serde_json::to_writer(out, text.to_str().map_err(|_| not_json())?)
            .map_err(|_| not_json())?;
    } else if value.is_none() {
        out.extend(b"null");
    } else if let Ok(flag) = value.cast::<PyBool>() {
        out.extend(if flag.is_true() { "true" } else { "false" }.bytes());
    } else if value.is_instance_of::<PyInt>() {
        let digits = value.extract::<i64>().map(|small| small.to_string());
        out.extend(
            digits
                .or_else(|_| value.call_method1("__format__", ("d",))?.extract())
                .map_err(|_| not_json())?
                .bytes(),
        );
    } else if let Some(number) =
        value.cast::<PyFloat>().ok().map(|it| it.value()).filter(|it| it.is_finite())
    {
        serde_json::to_writer(out, &number).map_err(|_| not_json())?;
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        enclose(out, b"[]", |out| {
            for item in value.try_iter().map_err(|_| not_json())? {
                write(&item.map_err(|_| not_json())?, out, depth + 1)?;
                out.push(b',');
                if out.len() > LARGEST_ARGS + 1 {
                    break;
                }
            }
            Ok(())
        })?;
    } else if let Ok(mapping) = value.cast::<PyMapping>() {
        let mut items = Vec::new();
        for_each_item(mapping, |key, item| {
            items.push((key, item));
            Ok(())
        })
        .map_err(|_| not_json())?;
        enclose(out, b"{}", |out| {
            items.iter().try_for_each(|(key, item)| {
                if !key.is_instance_of::<PyString>() {
                    return Err(format!(
                        "args must be JSON, whose keys are strings, and {} is not",
                        shown(key)
                    ));
                }
                write(key, out, depth + 1)?;
                out.push(b':');
                write(item, out, depth + 1).map(|()| out.push(b','))
            })
        })?;
    } else {
        return Err(not_json());
    }
    Ok(())
}

/// `items` ends each item with a comma.
fn enclose(
    out: &mut Vec<u8>,
    brackets: &[u8; 2],
    items: impl FnOnce(&mut Vec<u8>) -> Checked<()>,
) -> Checked<()> {
    out.push(brackets[0]);
    items(out)?;
    out.pop_if(|last| *last == b',');
    out.push(brackets[1]);
    Ok(())
}

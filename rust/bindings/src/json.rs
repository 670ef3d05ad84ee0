//! Python values as JSON. Unlike `json.dumps`, it refuses what would come back changed, and stops
//! as soon as the text is too long.

use std::io;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};
use serde::ser::{Error, Serialize, SerializeMap, SerializeSeq, Serializer};
use serde_json::value::RawValue;
use zenzip_core::definition::LARGEST_JSON;
use zenzip_core::error::Checked;

use crate::arguments::{items, shown};

const DEEPEST: usize = 100;

/// The error completes a sentence such as "args must be …".
pub fn encode(value: &Bound<'_, PyAny>) -> Checked<String> {
    let mut out = Limited(Vec::with_capacity(64));
    match serde_json::to_writer(&mut out, &Json { value, depth: 0 }) {
        Ok(()) => Ok(String::from_utf8_lossy(&out.0).into_owned()),
        Err(error) if error.is_io() => {
            Err("64 KiB of JSON at most; store a key, and look the rest up".into())
        }
        Err(error) => Err(error.to_string()),
    }
}

struct Limited(Vec<u8>);

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > LARGEST_JSON {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Json<'a, 'py> {
    value: &'a Bound<'py, PyAny>,
    depth: usize,
}

impl Serialize for Json<'_, '_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (value, depth) = (self.value, self.depth + 1);
        let not_json = || {
            let shown = shown(value);
            S::Error::custom(format!(
                "JSON, and {shown} is not; convert it to a string or a number"
            ))
        };
        if self.depth > DEEPEST {
            Err(Error::custom(format!("JSON, nested {DEEPEST} deep at most and not circular")))
        } else if let Ok(text) = value.cast::<PyString>() {
            out.serialize_str(text.to_str().map_err(|_| not_json())?)
        } else if value.is_none() {
            out.serialize_none()
        } else if let Ok(flag) = value.cast::<PyBool>() {
            out.serialize_bool(flag.is_true())
        } else if value.is_instance_of::<PyInt>() {
            if let Ok(small) = value.extract() {
                return out.serialize_i64(small);
            }
            let digits = value.call_method1("__format__", ("d",)).and_then(|it| it.extract());
            let digits = digits.ok().and_then(|digits| RawValue::from_string(digits).ok());
            digits.ok_or_else(not_json)?.serialize(out)
        } else if let Some(number) =
            value.cast::<PyFloat>().ok().filter(|it| it.value().is_finite())
        {
            out.serialize_f64(number.value())
        } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            let mut list = out.serialize_seq(None)?;
            for item in value.try_iter().map_err(|_| not_json())? {
                list.serialize_element(&Json { value: &item.map_err(|_| not_json())?, depth })?;
            }
            list.end()
        } else if let Ok(mapping) = value.cast::<PyMapping>() {
            let mut object = out.serialize_map(None)?;
            for (key, value) in &items(mapping).map_err(|_| not_json())? {
                if !key.is_instance_of::<PyString>() {
                    let cause = format!("JSON, whose keys are strings, and {} is not", shown(key));
                    return Err(Error::custom(cause));
                }
                object.serialize_entry(&Json { value: key, depth }, &Json { value, depth })?;
            }
            object.end()
        } else {
            Err(not_json())
        }
    }
}

/// A handler's return value as it is stored.
#[pyfunction]
pub fn result_json(value: &Bound<'_, PyAny>) -> PyResult<String> {
    let refuse =
        |cause| PyTypeError::new_err(format!("with keep_result=True, a result must be {cause}"));
    encode(value).map_err(refuse)
}

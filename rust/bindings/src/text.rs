//! The core's wording, for the command line and the dashboard.

use pyo3::prelude::*;
use pyo3::types::PyString;
use zenzip_core::text;
use zenzip_core::time::Span;

use crate::errors::invalid;

#[pyfunction]
pub fn last_line(error: Option<&str>) -> &str {
    text::last_line(error.unwrap_or_default())
}

#[pyfunction]
pub fn counted(count: u64, noun: &str) -> String {
    text::counted(count, noun)
}

#[pyfunction]
pub fn brief_duration(seconds: f64) -> PyResult<String> {
    Span::from_seconds(seconds).map(Span::brief).map_err(invalid)
}

/// Lone surrogates, which no stream can encode, are escaped too.
#[pyfunction]
pub fn printable(text: &Bound<'_, PyString>) -> PyResult<String> {
    let bytes: Vec<u8> = text.call_method1("encode", ("utf-8", "backslashreplace"))?.extract()?;
    let mut out = String::with_capacity(bytes.len());
    text::push_printable(&mut out, &String::from_utf8_lossy(&bytes));
    Ok(out)
}

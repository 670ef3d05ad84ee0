//! The core's wording, for the command line and the dashboard.

use pyo3::prelude::*;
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

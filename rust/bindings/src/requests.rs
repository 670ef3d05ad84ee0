//! A change that is ready for the caller to insert in its own transaction.

use pyo3::prelude::*;
use zenzip_core::control;
use zenzip_core::repository::requests::{IDENTITY, IS_BEING_ADDED, POST};
use zenzip_core::store::postgres::qualify;

use crate::errors::raise;
use crate::records::{self, Fields};

#[pyclass(frozen, module = "zenzip._core")]
pub struct Prepared(pub control::Prepared);

#[pymethods]
impl Prepared {
    #[getter]
    fn identity(&self) -> &str {
        &self.0.identity
    }

    #[getter]
    fn rows(&self) -> Vec<(Option<&str>, &str)> {
        self.0.rows.iter().map(|(name, request)| (name.as_deref(), request.as_str())).collect()
    }

    fn runs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Fields<'py>>> {
        self.0.runs.iter().map(|record| records::run(py, record)).collect()
    }

    /// For a removal, the error to raise unless the caller is itself adding that schedule.
    #[getter]
    fn unknown(&self) -> Option<PyErr> {
        self.0.unknown.clone().map(raise)
    }

    /// What asks for the database's identity, what asks whether a name is being added, and what
    /// inserts the rows.
    #[staticmethod]
    fn statements(schema: &str) -> (String, String, String) {
        [IDENTITY, IS_BEING_ADDED, POST].map(|sql| qualify(sql, schema)).into()
    }
}

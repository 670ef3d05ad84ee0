//! What reading and reloading crontab files needs from the core.

use std::path::PathBuf;

use pyo3::prelude::*;
use zenzip_core::os::{self, Change};
use zenzip_core::timing::cron::crontab::{self, Dialect};

use crate::errors::invalid;

/// Returns the rule as it is stored, and remarks on it.
#[pyfunction]
pub fn read_crontab_time(text: &str, dialect: &str, seed: u64) -> PyResult<(String, Vec<String>)> {
    let dialect = if dialect == "supercronic" { Dialect::Supercronic } else { Dialect::Cron };
    let (rule, remarks) = crontab::read(text, dialect, seed).map_err(invalid)?;
    Ok((rule.to_string(), remarks))
}

#[pyfunction]
pub fn is_being_written(py: Python<'_>, path: PathBuf) -> bool {
    py.detach(|| os::is_being_written(&path))
}

#[pyclass(frozen, module = "zenzip._core")]
pub struct FileWatch(os::FileWatch);

#[pymethods]
impl FileWatch {
    #[new]
    fn new(paths: Vec<PathBuf>) -> FileWatch {
        FileWatch(os::FileWatch::new(paths))
    }

    fn wait(&self, py: Python<'_>) -> &'static str {
        match py.detach(|| self.0.wait()) {
            Change::Seen => "seen",
            Change::Announced => "announced",
            Change::Closed => "closed",
        }
    }

    fn forget(&self) {
        self.0.forget();
    }

    fn announce(&self) {
        self.0.tell(Change::Announced);
    }

    fn close(&self) {
        self.0.tell(Change::Closed);
    }
}

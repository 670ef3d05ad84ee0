//! The core's errors as Python's, and waiting that Ctrl-C can end.

use std::time::Duration;

use pyo3::import_exception;
use pyo3::prelude::*;
use zenzip_core::control::retry_while_busy;
use zenzip_core::error::{Error, Result};

import_exception!(zenzip.errors, AlreadyRunningError);
import_exception!(zenzip.errors, InvalidScheduleError);
import_exception!(zenzip.errors, NotStartedError);
import_exception!(zenzip.errors, StoreError);
import_exception!(zenzip.errors, UnknownRunError);
import_exception!(zenzip.errors, UnknownScheduleError);

/// How long a blocked call goes without looking for signals.
pub const SLICE: Duration = Duration::from_millis(100);

pub fn raise(error: Error) -> PyErr {
    match error {
        Error::Invalid(text) => InvalidScheduleError::new_err(text),
        Error::UnknownSchedule(text) => UnknownScheduleError::new_err(text),
        Error::UnknownRun(text) => UnknownRunError::new_err(text),
        Error::AlreadyRunning(text) => AlreadyRunningError::new_err(text),
        Error::Busy(text) | Error::Unavailable(text) | Error::Unusable(text) => {
            StoreError::new_err(text)
        }
    }
}

pub fn invalid(text: String) -> PyErr {
    raise(Error::Invalid(text))
}

/// Calls the store without the GIL. While the store is busy it waits, and looks for signals.
pub fn without_gil<T: Send>(py: Python<'_>, call: impl FnMut() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| retry_while_busy(call, || Python::attach(|py| py.check_signals())))?.map_err(raise)
}

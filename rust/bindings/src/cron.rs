//! Cron on its own.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use pyo3::prelude::*;
use zenzip_core::clock::Clock;
use zenzip_core::definition::Value;
use zenzip_core::time::Time;
use zenzip_core::timing::civil::Civil;
use zenzip_core::timing::cron;

use crate::arguments::{exact_instant, read};
use crate::times::PyZone;

#[pyclass(frozen, module = "zenzip._core")]
pub struct Cron {
    cron: cron::Cron,
    shown: PyZone,
}

#[pymethods]
impl Cron {
    #[new]
    fn new(expression: &Bound<'_, PyAny>, timezone: &Bound<'_, PyAny>) -> PyResult<Cron> {
        let zone = read("timezone", timezone, Value::zone)?;
        let cron = read("cron", expression, |value| {
            let cron = cron::Cron::parse(value.text()?)?;
            cron.check_in(zone).map(|()| cron)
        })?;
        Ok(Cron { cron, shown: PyZone::new(timezone.py(), zone)? })
    }

    #[getter]
    fn expression(&self) -> &str {
        self.cron.canonical()
    }

    #[getter]
    fn timezone(&self) -> &str {
        self.shown.zone.name()
    }

    fn describe(&self) -> String {
        self.cron.describe()
    }

    fn iter(own: Py<Cron>, after: Option<&Bound<'_, PyAny>>) -> PyResult<Fires> {
        let after = match after {
            Some(after) => exact_instant("after", after)?,
            None => Clock::system(None).now(),
        };
        Ok(Fires { cron: own, last: AtomicI64::new(after.0) })
    }
}

#[pyclass(frozen, module = "zenzip._core")]
pub struct Fires {
    cron: Py<Cron>,
    last: AtomicI64,
}

#[pymethods]
impl Fires {
    fn __iter__(own: Py<Fires>) -> Py<Fires> {
        own
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Cron { cron, shown } = self.cron.get();
        let next = cron.next(Time(self.last.load(Relaxed)), shown.zone);
        shown.optional(py, next.inspect(|next| self.last.store(next.0, Relaxed)))
    }
}

//! The test clock.

use pyo3::prelude::*;
use zenzip_core::clock::Clock;
use zenzip_core::definition::Value;
use zenzip_core::engine;
use zenzip_core::time::Time;
use zenzip_core::timing::zone::Zone;

use crate::arguments::read;
use crate::errors::SLICE;
use crate::times::PyZone;

#[pyclass(frozen, module = "zenzip._core")]
pub struct TestClock(pub engine::TestClock);

#[pymethods]
impl TestClock {
    #[new]
    fn new(start: Option<&Bound<'_, PyAny>>) -> PyResult<TestClock> {
        let start = start.map(|start| read("start", start, Value::instant)).transpose()?;
        Ok(TestClock(engine::TestClock::new(start.unwrap_or_else(|| Clock::system(None).now()))))
    }

    #[getter]
    fn now<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        PyZone::new(py, Zone::UTC)?.datetime(py, self.0.manual.get())
    }

    fn advance(&self, py: Python<'_>, duration: &Bound<'_, PyAny>) -> PyResult<()> {
        self.run_to(
            py,
            read("duration", duration, |value| (self.0.manual.get() + value.span()?).in_range())?,
        )
    }

    fn jump(&self, py: Python<'_>, duration: &Bound<'_, PyAny>) -> PyResult<()> {
        let now = self.0.manual.get();
        let target = read("duration", duration, |value| (now + value.signed_span()?).in_range())?;
        self.run_to(py, now)?;
        self.0.manual.set(target);
        self.run_to(py, target)
    }
}

impl TestClock {
    fn run_to(&self, py: Python<'_>, target: Time) -> PyResult<()> {
        while !py.detach(|| self.0.advance(target, SLICE)) {
            py.check_signals()?;
        }
        Ok(())
    }
}

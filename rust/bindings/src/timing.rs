//! A definition's timing, for showing when it fires.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use zenzip_core::clock::Clock;
use zenzip_core::definition::{Definition, Value};
use zenzip_core::time::{Span, Time};
use zenzip_core::timing::Rule;
use zenzip_core::timing::civil::date;
use zenzip_core::timing::zone::DAY;

use crate::arguments::read;
use crate::calendar::Calendar;
use crate::times::PyZone;

#[pyclass(frozen, module = "zenzip._core")]
pub struct Timing(pub Arc<Definition>);

impl Timing {
    fn day(&self, at: &Bound<'_, PyAny>) -> PyResult<i64> {
        Ok(self.0.timing.zone.civil(read("at", at, Value::instant)?.seconds()).div_euclid(DAY))
    }
}

#[pymethods]
impl Timing {
    #[getter]
    fn description(&self) -> String {
        self.0.timing.describe()
    }

    #[getter]
    fn timezone(&self) -> &str {
        self.0.timing.zone.name()
    }

    /// Whether its ticks follow from the rule alone.
    #[getter]
    fn is_civil(&self) -> bool {
        matches!(self.0.timing.rule, Rule::Civil(_))
    }

    #[getter]
    fn holidays_known_until(&self) -> Option<String> {
        let holidays = self.0.timing.rule.calendar()?.holidays.as_ref()?;
        Some(date(holidays.known_until).to_string())
    }

    /// Every option but `handler` and `args`, as `add` takes them. A calendar is the core's own.
    fn options<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        object(py, Value::Map(self.0.given().0), &PyZone::new(py, self.0.timing.zone)?)
    }

    /// The first ticks after a time, or after now, if it is civil.
    fn ticks<'py>(
        &self,
        py: Python<'py>,
        after: Option<&Bound<'_, PyAny>>,
        count: usize,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let Definition { timing, options, .. } = &*self.0;
        let after = after.map(|after| read("after", after, Value::instant)).transpose()?;
        let after = (after.unwrap_or_else(|| Clock::system(None).now()))
            .max(options.start.unwrap_or(Time::MIN) - Span::MICROSECOND);
        let ticks = timing.ticks_from(after).skip(1).take(if self.is_civil() { count } else { 0 });
        let shown = PyZone::new(py, timing.zone)?;
        let ticks = ticks.take_while(|tick| options.end.is_none_or(|end| *tick <= end));
        ticks.map(|tick| shown.datetime(py, tick)).collect()
    }

    /// Each closed day that changes a tick between two times: its date, where the tick went, and why.
    fn detours(
        &self,
        first: &Bound<'_, PyAny>,
        last: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<(String, Option<String>, String)>> {
        /// A tick can come from a closed day this far outside the range.
        const MARGIN: i64 = 31;
        let Rule::Civil(civil) = &self.0.timing.rule else { return Ok(Vec::new()) };
        let days = self.day(first)?..=self.day(last)?;
        let after = |day| civil.detour_after(day, days.end() + MARGIN);
        let all = std::iter::successors(after(days.start() - MARGIN), |it| after(it.day));
        let inside = all.filter(|it| days.contains(&it.moved_to.unwrap_or(it.day)));
        let text = |day| date(day).to_string();
        Ok(inside.map(|it| (text(it.day), it.moved_to.map(text), it.why)).collect())
    }
}

fn object<'py>(py: Python<'py>, value: Value, zone: &PyZone) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Number(number) if number.is_finite() => (number as i64).into_bound_py_any(py),
        Value::Number(number) => number.into_bound_py_any(py),
        Value::Flag(flag) => flag.into_bound_py_any(py),
        Value::Instant(at) => zone.datetime(py, at),
        Value::Calendar(calendar) => Calendar(calendar).into_bound_py_any(py),
        Value::List(items) => {
            let items = items.into_iter().map(|item| object(py, item, zone));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Map(entries) => {
            let entries = entries.into_iter().map(|(key, item)| Ok((key, object(py, item, zone)?)));
            Ok(entries.collect::<PyResult<Vec<_>>>()?.into_py_dict(py)?.into_any())
        }
        _ => Ok(py.None().into_bound(py)),
    }
}

//! Instants, durations and zones, to and from `datetime`.

use std::path::{Path, PathBuf};

use chrono::{DateTime, Datelike, Timelike};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDelta, PyType};
use zenzip_core::time::{Span, Time};
use zenzip_core::timing::tzdb;
use zenzip_core::timing::zone::{Resolved, Zone};

use crate::errors::invalid;

#[pyfunction]
pub fn search_for_zones(folders: Vec<PathBuf>) {
    tzdb::also_search(folders);
}

#[pyfunction]
pub fn newer_zone_file(name: &str, than: Option<PathBuf>) -> PyResult<Option<&'static Path>> {
    Ok(Zone::named(name).map_err(invalid)?.file_if_unlike(than.as_deref()))
}

pub fn datetime_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static DATETIME: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    DATETIME.import(py, "datetime", "datetime")
}

/// A zone with the `tzinfo` that agrees with it.
pub struct PyZone {
    pub zone: Zone,
    tzinfo: Py<PyAny>,
}

impl PyZone {
    pub fn new(py: Python<'_>, zone: Zone) -> PyResult<PyZone> {
        static TZINFO: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let tzinfo = TZINFO.import(py, "zenzip._zones", "tzinfo")?.call1((zone.name(),))?;
        Ok(PyZone { zone, tzinfo: tzinfo.unbind() })
    }

    /// Builds it from the ten bytes that `datetime` pickles to, by far its quickest constructor.
    pub fn datetime<'py>(&self, py: Python<'py>, at: Time) -> PyResult<Bound<'py, PyAny>> {
        let at = at.clamp(Time::MIN, Time::MAX);
        let (seconds, offset) = (at.seconds(), self.zone.offset(at.seconds()));
        let civil = DateTime::from_timestamp(seconds + offset, 0).unwrap_or_default().naive_utc();
        let fold = u8::from(self.zone.is_second_pass(seconds, offset)) << 7;
        let [.., century, year] = civil.year().to_be_bytes();
        let [.., high, middle, low] = (at - Time::from_seconds(seconds)).0.to_be_bytes();
        let [month, day, hour, minute, second] =
            [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()]
                .map(|part| part as u8);
        let state = [century, year, month | fold, day, hour, minute, second, high, middle, low];
        datetime_type(py)?.call1((PyBytes::new(py, &state), &self.tzinfo))
    }

    pub fn optional<'py>(
        &self,
        py: Python<'py>,
        at: Option<Time>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        at.map(|at| self.datetime(py, at)).transpose()
    }
}

/// `None` if it is naive.
pub fn instant(datetime: &Bound<'_, PyAny>) -> PyResult<Option<Time>> {
    static EPOCH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = datetime.py();
    if datetime.call_method0(intern!(py, "utcoffset"))?.is_none() {
        return Ok(None);
    }
    let epoch = EPOCH.get_or_try_init(py, || {
        let utc = py.import("datetime")?.getattr("UTC")?;
        datetime_type(py)?.call1((1970, 1, 1, 0, 0, 0, 0, utc)).map(Bound::unbind)
    })?;
    Ok(Some(Time(span(&datetime.sub(epoch)?)?.0)))
}

/// The name of a `tzinfo`'s zone, if it has one.
pub fn zone_name(tzinfo: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
    static NAME_OF: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    NAME_OF.import(tzinfo.py(), "zenzip._zones", "name_of")?.call1((tzinfo,))?.extract()
}

/// For a datetime in a named zone: that zone, and when its clock shows the datetime's time.
///
/// The `tzinfo` may have stale rules or, with pytz, a wrong offset. A time with microseconds was
/// read from a clock and not typed, so its instant stands.
pub fn by_our_rules(datetime: &Bound<'_, PyAny>, at: Time) -> PyResult<Option<(Time, Zone)>> {
    let py = datetime.py();
    let name = zone_name(&datetime.getattr(intern!(py, "tzinfo"))?)?;
    let Some(zone) = name.filter(|it| it.contains('/')).and_then(|it| Zone::named(&it).ok()) else {
        return Ok(None);
    };
    let offset = span(&datetime.call_method0(intern!(py, "utcoffset"))?)?.0 / Span::SECOND.0;
    if at != Time::from_seconds(at.seconds()) || zone.offset(at.seconds()) == offset {
        return Ok(Some((at, zone)));
    }
    let seconds = match zone.resolve(at.seconds() + offset) {
        // Python has a rule of its own for a time that the clocks skip.
        Resolved::Gap { end } if [end - 1, end].iter().any(|it| zone.offset(*it) == offset) => {
            at.seconds()
        }
        resolved => resolved.earliest(),
    };
    Ok(Some((Time::from_seconds(seconds), zone)))
}

/// Whether it is a pendulum duration with months or years, which pendulum takes as 30 and 365 days.
pub fn counts_months(timedelta: &Bound<'_, PyAny>) -> PyResult<bool> {
    if timedelta.is_exact_instance_of::<PyDelta>() || timedelta.hasattr("start")? {
        return Ok(false);
    }
    let has = |unit| timedelta.getattr(unit).and_then(|count| count.is_truthy()).unwrap_or(false);
    Ok(has("months") || has("years"))
}

pub fn span(timedelta: &Bound<'_, PyAny>) -> PyResult<Span> {
    let py = timedelta.py();
    let part = |name| timedelta.getattr(name)?.extract::<i64>();
    let days = Span::DAY * part(intern!(py, "days"))?;
    Ok(days
        + Span::SECOND * part(intern!(py, "seconds"))?
        + Span(part(intern!(py, "microseconds"))?))
}

pub fn timedelta(py: Python<'_>, span: Span) -> PyResult<Bound<'_, PyDelta>> {
    let (days, rest) = (span.0.div_euclid(Span::DAY.0), span.0.rem_euclid(Span::DAY.0));
    PyDelta::new(py, days as i32, (rest / 1_000_000) as i32, (rest % 1_000_000) as i32, false)
}

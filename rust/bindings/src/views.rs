//! The core's records as the value classes of `zenzip.values`, whose fields are in this order.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use zenzip_core::control::{Problem, Status, Summary};
use zenzip_core::ledger::registry::Worker;
use zenzip_core::run::Record;
use zenzip_core::tally::{BOUNDS, Measure};
use zenzip_core::timing::zone::Zone;

use crate::times::{Shown, timedelta};

macro_rules! build {
    ($py:ident, $class:literal: $($field:expr),* $(,)?) => {{
        static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let fields = [$(pyo3::IntoPyObjectExt::into_bound_py_any($field, $py)?),*];
        CLASS.import($py, "zenzip.values", $class)?.call1(PyTuple::new($py, fields)?)
    }};
}

/// `owner` is what the run asks when it is waited for.
pub fn run<'py>(
    Record { schedule, zone, run }: Record,
    owner: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = owner.py();
    let shown = Shown::new(py, zone)?;
    build!(py, "run_from":
        owner,
        run.id.number(),
        &*schedule,
        run.state.word(),
        shown.datetime(py, run.scheduled_at)?,
        shown.optional(py, run.started_at)?,
        shown.optional(py, run.finished_at)?,
        run.attempt,
        run.cause.word(),
        run.error.as_deref(),
        run.count,
    )
}

pub fn runs<'py>(
    records: Vec<Record>,
    owner: &Bound<'py, PyAny>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    records.into_iter().map(|record| run(record, owner)).collect()
}

pub fn status<'py>(py: Python<'py>, status: &Status) -> PyResult<Bound<'py, PyAny>> {
    static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (timing, options) = (&status.definition.timing, &status.definition.options);
    let shown = Shown::new(py, timing.zone)?;
    let args = match &status.args {
        Some(json) => LOADS.import(py, "json", "loads")?.call1((&**json,))?,
        None => PyDict::new(py).into_any(),
    };
    build!(py, "Status":
        &*status.name,
        timing.spec(),
        timing.describe(),
        timing.zone.name(),
        format!("zenzip.schedule.{}", status.name),
        status.active,
        status.paused,
        shown.optional(py, status.next_fire)?,
        status.pending,
        status.running,
        shown.optional(py, status.last_started)?,
        shown.optional(py, status.last_finished)?,
        shown.optional(py, status.last_success)?,
        status.last_duration.map(|span| timedelta(py, span)).transpose()?,
        status.failures,
        status.last_error.as_deref(),
        status.stuck,
        options.handler.as_deref(),
        options.group.as_deref(),
        args,
    )
}

pub fn problem<'py>(py: Python<'py>, problem: &Problem) -> PyResult<Bound<'py, PyAny>> {
    build!(py, "Problem": problem.sentence(), problem.kind, &problem.schedule, &problem.detail)
}

#[pyfunction]
pub fn last_line(error: Option<&str>) -> &str {
    zenzip_core::text::last_line(error.unwrap_or_default())
}

pub fn process<'py>(py: Python<'py>, worker: &Worker) -> PyResult<Bound<'py, PyAny>> {
    let (about, utc) = (&worker.about, Shown::new(py, Zone::UTC)?);
    build!(py, "Process":
        &about.process.host,
        about.process.pid,
        utc.datetime(py, about.started_at)?,
        utc.datetime(py, worker.lease_until - about.lease)?,
        about.threads,
        about.timer,
        &about.version,
    )
}

pub fn summary<'py>(py: Python<'py>, summary: &Summary) -> PyResult<Bound<'py, PyAny>> {
    let Summary { counts, dormant, processes, tally } = summary;
    let histogram = |measure| {
        let (buckets, sum) = tally.histogram(measure);
        let bounds = BOUNDS.iter().map(|bound| bound.as_seconds()).chain([f64::INFINITY]);
        build!(py, "Histogram": PyTuple::new(py, Vec::from_iter(bounds.zip(buckets)))?, sum.as_seconds())
    };
    let outcomes = PyDict::new(py);
    tally.outcomes().try_for_each(|(state, count)| outcomes.set_item(state.word(), count))?;
    build!(py, "Summary":
        counts.schedules,
        dormant,
        counts.paused,
        counts.failing,
        counts.pending,
        counts.running,
        processes,
        outcomes,
        tally.retries(),
        Shown::new(py, Zone::UTC)?.optional(py, tally.last_success())?,
        histogram(Measure::Lateness)?,
        histogram(Measure::Duration)?,
    )
}

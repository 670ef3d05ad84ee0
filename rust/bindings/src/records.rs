//! The core's records as dicts, from which Python builds its value classes.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use zenzip_core::control::{Problem, Status, Summary};
use zenzip_core::counters::{BOUNDS, Measure};
use zenzip_core::event::{Digest, Event, Ping};
use zenzip_core::note::{Note, Pause};
use zenzip_core::policy::preview::{Preview, Side};
use zenzip_core::policy::trouble::Kind;
use zenzip_core::run::{AttemptRecord, Record};
use zenzip_core::timing::zone::Zone;
use zenzip_core::worker::Worker;

use crate::times::{PyZone, timedelta};
use crate::timing::Timing;

pub type Fields<'py> = Bound<'py, PyDict>;

macro_rules! fields {
    ($py:ident, $($name:ident: $value:expr),* $(,)?) => {{
        let fields = PyDict::new($py);
        $(fields.set_item(pyo3::intern!($py, stringify!($name)), $value)?;)*
        PyResult::Ok(fields)
    }};
}

pub fn each<'py, T>(
    py: Python<'py>,
    records: Vec<T>,
    convert: fn(Python<'py>, &T) -> PyResult<Fields<'py>>,
) -> PyResult<Vec<Fields<'py>>> {
    records.into_iter().map(|record| convert(py, &record)).collect()
}

pub fn run<'py>(py: Python<'py>, Record { schedule, zone, run }: &Record) -> PyResult<Fields<'py>> {
    let zone = PyZone::new(py, *zone)?;
    let fields = fields!(py,
        id: run.id,
        schedule: &**schedule,
        state: <&str>::from(run.state),
        scheduled_at: zone.datetime(py, run.scheduled_at)?,
        started_at: zone.optional(py, run.started_at)?,
        finished_at: zone.optional(py, run.finished_at)?,
        attempt: run.attempt,
        cause: <&str>::from(run.cause),
        error: run.stuck().or(run.error.as_deref()),
        count: run.count,
        args: args(py, run.args.as_deref())?,
        key: run.key().to_string(),
        result: run.result.as_deref().map(|json| parsed(py, json)).transpose()?,
    )?;
    if let Some(notes) = &run.notes {
        for (name, it) in [("requested", &notes.requested), ("cancelled", &notes.cancelled)] {
            fields.set_item(name, it.as_ref().map(|it| note(py, it, &zone)).transpose()?)?;
        }
    }
    Ok(fields)
}

fn note<'py>(py: Python<'py>, Note { asker, at }: &Note, zone: &PyZone) -> PyResult<Fields<'py>> {
    fields!(py, by: asker.by.as_deref(), reason: asker.reason.as_deref(), at: zone.datetime(py, *at)?)
}

fn pause<'py>(
    py: Python<'py>,
    pause: &Option<Pause>,
    zone: &PyZone,
) -> PyResult<Option<Fields<'py>>> {
    let Some(pause) = pause else { return Ok(None) };
    let fields = note(py, &pause.note, zone)?;
    fields.set_item("until", zone.optional(py, pause.until)?).map(|()| Some(fields))
}

pub fn preview<'py>(py: Python<'py>, preview: &Preview) -> PyResult<Fields<'py>> {
    let side = |side: &Side| {
        fields!(py,
            name: &*side.name,
            description: side.definition.timing.describe(),
            timing: Timing(side.definition.clone()),
            args: args(py, side.args.as_deref())?,
            next_fire: PyZone::new(py, side.definition.timing.zone)?.optional(py, side.next_fire)?,
            paused: side.paused,
        )
    };
    fields!(py,
        change: <&str>::from(preview.change),
        old: preview.old.as_ref().map(side).transpose()?,
        new: preview.new.as_ref().map(side).transpose()?,
        caught_up: preview.caught_up,
        missed: preview.missed,
        refusal: &preview.refusal,
    )
}

pub fn attempt<'py>(
    py: Python<'py>,
    (attempt, output, zone): &(AttemptRecord, String, Zone),
) -> PyResult<Fields<'py>> {
    // Format 1 did not say where an attempt ran.
    let (zone, place) = (PyZone::new(py, *zone)?, Some(&attempt.place).filter(|it| it.pid != 0));
    fields!(py,
        number: attempt.number,
        state: <&str>::from(attempt.state),
        started_at: zone.datetime(py, attempt.started_at)?,
        finished_at: zone.optional(py, attempt.finished_at)?,
        error: attempt.error.as_deref(),
        output: output,
        host: place.map(|place| &place.host),
        pid: place.map(|place| place.pid),
    )
}

/// The value that some JSON stands for.
fn parsed<'py>(py: Python<'py>, json: &str) -> PyResult<Bound<'py, PyAny>> {
    static LOADS: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
    LOADS.import(py, "json", "loads")?.call1((json,))
}

fn args<'py>(py: Python<'py>, json: Option<&str>) -> PyResult<Bound<'py, PyAny>> {
    json.map_or_else(|| Ok(PyDict::new(py).into_any()), |json| parsed(py, json))
}

pub fn status<'py>(py: Python<'py>, status: &Status) -> PyResult<Fields<'py>> {
    let (timing, options) = (&status.definition.timing, &status.definition.options);
    let zone = PyZone::new(py, timing.zone)?;
    fields!(py,
        name: &*status.name,
        spec: timing.spec(),
        description: timing.describe(),
        timezone: timing.zone.name(),
        queue: format!("zenzip.schedule.{}", status.name),
        active: status.active,
        paused: status.paused,
        pause: pause(py, &status.pauses.own, &zone)?,
        maintenance: pause(py, &status.pauses.maintenance, &zone)?,
        next_fire: zone.optional(py, status.next_fire)?,
        pending: status.pending,
        running: status.running,
        last_started: zone.optional(py, status.last_started)?,
        last_finished: zone.optional(py, status.last_finished)?,
        last_success: zone.optional(py, status.last_success)?,
        last_duration: status.last_duration.map(|span| timedelta(py, span)).transpose()?,
        failures: status.failures,
        last_error: status.last_error.as_deref(),
        stuck: status.stuck,
        problems: each(py, status.problems.clone(), problem)?,
        handler: options.handler.as_deref(),
        group: options.group.as_deref(),
        args: args(py, status.args.as_deref())?,
        timing: Timing(status.definition.clone()),
    )
}

pub fn event<'py>(py: Python<'py>, event: &Event) -> PyResult<Fields<'py>> {
    fields!(py,
        kind: <&str>::from(event.kind),
        is_reminder: event.is_reminder,
        run: run(py, &event.record)?,
    )
}

pub fn digest(py: Python<'_>, Digest { notices, names, counts }: Digest) -> PyResult<Fields<'_>> {
    let counts = counts.into_iter().map(|(kind, count)| (<&str>::from(kind), count));
    fields!(py,
        notices: each(py, notices, event)?,
        names: Vec::from_iter(names.iter().map(|name| &**name)),
        counts: counts.into_py_dict(py)?,
    )
}

pub fn ping<'py>(py: Python<'py>, ping: &Ping) -> PyResult<Fields<'py>> {
    fields!(py,
        schedule: &*ping.schedule,
        signal: <&str>::from(ping.signal),
        key: ping.key.to_string(),
        error: ping.error.as_deref(),
    )
}

pub fn problem<'py>(py: Python<'py>, problem: &Problem) -> PyResult<Fields<'py>> {
    fields!(py,
        text: problem.sentence(),
        kind: <&str>::from(problem.kind),
        schedule: &problem.schedule,
        detail: &problem.detail,
    )
}

pub fn process<'py>(py: Python<'py>, worker: &Worker) -> PyResult<Fields<'py>> {
    let (info, utc) = (&worker.info, PyZone::new(py, Zone::UTC)?);
    fields!(py,
        host: &info.process.host,
        pid: info.process.pid,
        started_at: utc.datetime(py, info.started_at)?,
        last_seen: utc.datetime(py, worker.lease_until - worker.lease)?,
        threads: info.threads,
        timer: info.timer,
        version: &info.version,
    )
}

pub fn summary<'py>(py: Python<'py>, summary: &Summary) -> PyResult<Fields<'py>> {
    let Summary { counts, dormant, failing, trouble, processes, counters, maintenance } = summary;
    let histogram = |measure| {
        let (buckets, sum) = counters.histogram(measure);
        let bounds = BOUNDS.iter().map(|bound| bound.as_seconds()).chain([f64::INFINITY]);
        let buckets = pyo3::types::PyTuple::new(py, Vec::from_iter(bounds.zip(buckets)))?;
        fields!(py, buckets: buckets, sum: sum.as_seconds())
    };
    let by_kind = PyDict::new(py);
    for kind in Kind::all() {
        by_kind.set_item(<&str>::from(kind), trouble.get(kind).unwrap_or(&0))?;
    }
    let outcomes = PyDict::new(py);
    for (state, count) in counters.outcomes() {
        outcomes.set_item(<&str>::from(state), count)?;
    }
    fields!(py,
        schedules: counts.schedules,
        dormant: dormant,
        paused: counts.paused,
        maintenance: pause(py, maintenance, &PyZone::new(py, Zone::UTC)?)?,
        failing: failing,
        trouble: by_kind,
        pending: counts.pending,
        running: counts.running,
        processes: processes,
        outcomes: outcomes,
        retries: counters.retries(),
        last_success: PyZone::new(py, Zone::UTC)?.optional(py, counters.last_success())?,
        lateness: histogram(Measure::Lateness)?,
        duration: histogram(Measure::Duration)?,
    )
}

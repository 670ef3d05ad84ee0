//! Checks what an app is given, before anything is opened.

use std::collections::BTreeMap;
use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyMapping;
use zenzip_core::definition::{self, Definition, Flavor, Given, Isolation, OneOff, Value};
use zenzip_core::engine::Drive;
use zenzip_core::policy::upstream;
use zenzip_core::{engine, lock};

use crate::arguments::{add_options, read, shown, value};
use crate::errors::{invalid, raise};
use crate::timing::Timing;

#[pyclass(frozen, module = "zenzip._core")]
pub struct Settings(pub engine::Settings);

#[pymethods]
impl Settings {
    #[new]
    fn new(settings: &Bound<'_, PyMapping>, timer: bool) -> PyResult<Settings> {
        let mut given = Given::default();
        add_options(&mut given, settings)?;
        engine::Settings::read(&given, timer).map(Settings).map_err(raise)
    }

    #[getter]
    fn has_timer(&self) -> bool {
        self.0.drive == Drive::Timer
    }

    #[getter]
    fn ping(&self) -> Option<&str> {
        self.0.ping.as_deref()
    }

    fn on_request_only(&self) -> Settings {
        Settings(engine::Settings { drive: Drive::Requests, ..self.0.clone() })
    }
}

#[pyfunction]
pub fn check_name(what: &str, name: &Bound<'_, PyAny>) -> PyResult<()> {
    read(what, name, |value| definition::check_name(value.text()?))
}

#[pyclass(frozen, module = "zenzip._core")]
pub struct Declaration(pub definition::Declaration);

#[pymethods]
impl Declaration {
    /// As JSON.
    #[getter]
    fn args(&self) -> Option<&str> {
        self.0.args.as_deref()
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[getter]
    fn description(&self) -> String {
        self.0.definition.timing.describe()
    }

    #[getter]
    fn timezone(&self) -> &str {
        self.0.definition.timing.zone.name()
    }

    #[getter]
    fn ping(&self) -> Option<&str> {
        self.0.ping.as_deref()
    }

    #[getter]
    fn isolated(&self) -> bool {
        self.0.definition.options.isolation == Isolation::Process
    }

    #[getter]
    fn follows_others(&self) -> bool {
        !self.0.definition.timing.rule.upstream().is_empty()
    }

    #[getter]
    fn timing(&self) -> Timing {
        Timing(self.0.definition.clone())
    }
}

#[pyfunction]
pub fn refuse_cycles(followers: Vec<Bound<'_, Declaration>>) -> PyResult<()> {
    let each = followers.iter().map(|it| &it.get().0);
    let graph =
        BTreeMap::from_iter(each.map(|it| (&*it.name, it.definition.timing.rule.upstream())));
    let cycle = upstream::find_cycle(graph.keys().copied(), |name| {
        graph.get(name).copied().unwrap_or_default()
    });
    cycle.map_or(Ok(()), |cycle| Err(invalid(upstream::refuse_cycle(&cycle))))
}

#[pyclass(frozen, module = "zenzip._core")]
pub struct Declarer(Mutex<definition::Declarer>);

#[pymethods]
impl Declarer {
    #[new]
    fn new(timezone: &Bound<'_, PyAny>, settings: Option<&Settings>) -> PyResult<Declarer> {
        let groups = settings.map(|settings| settings.0.limits.keys().cloned().collect());
        Ok(Declarer(Mutex::new(definition::Declarer::new(
            read("timezone", timezone, Value::zone)?,
            groups,
            settings.and_then(|settings| settings.0.history),
        ))))
    }

    #[getter]
    fn timezone(&self) -> &'static str {
        lock(&self.0).zone.name()
    }

    fn declare(
        &self,
        name: &Bound<'_, PyAny>,
        spec: &Bound<'_, PyAny>,
        options: &Bound<'_, PyMapping>,
        flavor: &str,
    ) -> PyResult<Declaration> {
        let flavor = match flavor {
            "module" => Flavor::ModuleJob,
            "event" => Flavor::TimeEvent,
            "crontab" => Flavor::CrontabLine,
            "added" => Flavor::Added,
            _ => Flavor::Schedule,
        };
        self.check(&value(name)?, &given(spec, options)?, flavor).map(Declaration)
    }

    fn additions(
        &self,
        mappings: &Bound<'_, PyAny>,
        check_isolated: &Bound<'_, PyAny>,
    ) -> PyResult<Additions> {
        let convert = |item: &Bound<'_, PyAny>| self.declare_added(item);
        convert_all(mappings, check_isolated, convert, |it| (&it.name, &it.definition))
            .map(Additions)
    }

    fn one_offs(
        &self,
        mappings: &Bound<'_, PyAny>,
        check_isolated: &Bound<'_, PyAny>,
    ) -> PyResult<OneOffs> {
        let convert = |item: &Bound<'_, PyAny>| self.one_off(item);
        convert_all(mappings, check_isolated, convert, |it| (&it.handler, &it.definition))
            .map(OneOffs)
    }
}

impl Declarer {
    fn check(
        &self,
        name: &Value,
        given: &Given,
        flavor: Flavor,
    ) -> PyResult<definition::Declaration> {
        let text = name.text().map_err(|cause| invalid(name.refused("name", &cause)))?;
        // No Python code runs under this lock, so the GIL keeps it free across a fork.
        lock(&self.0).declare(text, given, flavor).map_err(raise)
    }

    pub fn twin(&self) -> definition::Declarer {
        lock(&self.0).twin()
    }

    /// One of the mappings given to `add_many`, or a declaration that has been checked.
    fn declare_added(&self, item: &Bound<'_, PyAny>) -> PyResult<definition::Declaration> {
        if let Ok(declaration) = item.cast::<Declaration>() {
            return Ok(declaration.get().0.clone());
        }
        let (name, given) =
            split(item, "name", "add_many takes mappings with name, handler and options")?;
        self.check(&name, &given, Flavor::Added)
    }

    /// One of the mappings given to `enqueue_many`.
    fn one_off(&self, item: &Bound<'_, PyAny>) -> PyResult<OneOff> {
        let (handler, given) =
            split(item, "handler", "enqueue_many takes mappings with handler and options")?;
        lock(&self.0).one_off(&handler, &given).map_err(raise)
    }
}

/// The value of `key` in a mapping, and the mapping's other options.
fn split(item: &Bound<'_, PyAny>, key: &str, usage: &str) -> PyResult<(Value, Given)> {
    let refuse = || invalid(format!("{usage}, not {}", shown(item)));
    let mut given = Given::default();
    add_options(&mut given, item.cast::<PyMapping>().map_err(|_| refuse())?)?;
    let position = given.0.iter().position(|(name, _)| name == key).ok_or_else(refuse)?;
    Ok((given.0.swap_remove(position).1, given))
}

/// Checked schedules to add, all or none.
#[pyclass(frozen, module = "zenzip._core")]
pub struct Additions(pub Vec<definition::Declaration>);

/// Checked one-offs to enqueue, all or none.
#[pyclass(frozen, module = "zenzip._core")]
pub struct OneOffs(pub Vec<OneOff>);

#[pymethods]
impl OneOffs {
    fn uniques(&self) -> Vec<Option<&str>> {
        self.0.iter().map(|one_off| one_off.unique.as_deref()).collect()
    }
}

/// `spec` is a cron expression, a mapping of more options, or `None`.
pub fn given(spec: &Bound<'_, PyAny>, options: &Bound<'_, PyMapping>) -> PyResult<Given> {
    let mut given = Given::default();
    match spec.cast::<PyMapping>() {
        Ok(mapping) => add_options(&mut given, mapping)?,
        Err(_) if spec.is_none() => {}
        Err(_) => given.0.push(("cron".into(), value(spec)?)),
    }
    add_options(&mut given, options).map(|()| given)
}

/// Converts each of many mappings. `check_isolated` is called with the name and the handler of
/// each that wants a process of its own.
fn convert_all<T>(
    mappings: &Bound<'_, PyAny>,
    check_isolated: &Bound<'_, PyAny>,
    convert: impl Fn(&Bound<'_, PyAny>) -> PyResult<T>,
    describe: fn(&T) -> (&str, &Definition),
) -> PyResult<Vec<T>> {
    let (py, mut all) = (mappings.py(), Vec::new());
    for mapping in mappings.try_iter()? {
        let converted = convert(&mapping?)?;
        let (name, Definition { options, .. }) = describe(&converted);
        if options.isolation == Isolation::Process {
            check_isolated.call1((name, options.handler.as_deref()))?;
        }
        all.push(converted);
        // Nothing else in this loop lets other threads have the GIL.
        if all.len() % 2_048 == 0 {
            py.detach(std::thread::yield_now);
            py.check_signals()?;
        }
    }
    Ok(all)
}

//! A child process and all that it has started.

use std::sync::Mutex;

use pyo3::prelude::*;
use zenzip_core::lock;
use zenzip_core::os::tree;

#[pyclass(frozen, module = "zenzip._core")]
pub struct ProcessTree(Mutex<tree::ProcessTree>);

#[pymethods]
impl ProcessTree {
    #[classattr]
    const MARK: &'static str = tree::MARK;

    #[new]
    fn new(leader: u32, mark: &str) -> ProcessTree {
        ProcessTree(Mutex::new(tree::ProcessTree::new(leader, mark)))
    }

    fn terminate(&self, py: Python<'_>) {
        py.detach(|| lock(&self.0).terminate());
    }

    fn kill(&self, py: Python<'_>) {
        py.detach(|| lock(&self.0).kill());
    }

    fn is_alive(&self, py: Python<'_>) -> bool {
        py.detach(|| lock(&self.0).is_alive())
    }
}

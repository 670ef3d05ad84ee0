//! `zenzip._core`: conversion between Python and the core, and nothing else.
//!
//! No call here holds the GIL while it waits, and none calls a handler.

mod attempt;
mod clock;
mod control;
mod cron;
mod declare;
mod engine;
mod errors;
mod fork;
mod json;
mod times;
mod values;
mod views;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::attempt::{Attempt, Attempts};
    #[pymodule_export]
    use super::clock::TestClock;
    #[pymodule_export]
    use super::control::{Control, Store};
    #[pymodule_export]
    use super::cron::{Cron, Fires};
    #[pymodule_export]
    use super::declare::{Declaration, Declarer, Settings, check_name};
    #[pymodule_export]
    use super::engine::Engine;
    #[pymodule_export]
    use super::fork::{after_fork, die_with};
    #[pymodule_export]
    use super::times::{newer_zone_file, search_for_zones};
    #[pymodule_export]
    use super::values::seconds;
    #[pymodule_export]
    use super::views::last_line;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

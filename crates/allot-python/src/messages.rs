//! What the command-line client would say on stderr.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::call::lock;

/// Later lines are dropped while Python takes none.
const MOST_LINES: usize = 1000;

static LINES: Mutex<Vec<(&str, String)>> = Mutex::new(Vec::new());

/// Keeps a line for the logger `allot`. `level` is the name of its method.
pub(crate) fn log(level: &'static str, line: String) {
    let mut lines = lock(&LINES);
    if lines.len() < MOST_LINES {
        lines.push((level, line));
    }
}

/// Whoever waits for a call logs these.
#[pyfunction]
pub(crate) fn take_log_lines() -> Vec<(&'static str, String)> {
    std::mem::take(&mut lock(&LINES))
}

pub(crate) fn log_warnings(warnings: Vec<String>) {
    for warning in warnings {
        log("warning", warning);
    }
}

/// Issues the warnings that `work` adds, whether or not it succeeds.
pub(crate) fn with_warnings<T>(
    py: Python<'_>,
    work: impl FnOnce(&mut Vec<String>) -> crate::error::Result<T>,
) -> PyResult<T> {
    let mut warnings = Vec::new();
    let result = work(&mut warnings);
    for warning in warnings {
        py.import("allot._errors")?.call_method1("warn", (warning,))?;
    }
    Ok(result?)
}

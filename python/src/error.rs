//! Turns the engine's errors into the exceptions of `nestra._errors`.

use nestra_backend::error::Error;
use pyo3::prelude::*;

/// A result whose error can be raised.
pub trait Raise<T> {
    /// Replaces the error by the exception of its kind.
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> Raise<T> for Result<T, Error> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error).map_or_else(|failed| failed, PyErr::from_value))
    }
}

fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let triple = |[x, y, z]: [u32; 3]| (x, y, z);
    let arguments = (
        format!("{:?}", error.kind()),
        error.to_string(),
        error.path(),
        error.index(),
        error.block().map(triple),
        error.thread().map(triple),
        error.bytes(),
    );
    (py.import("nestra._errors")?).call_method1("from_engine", arguments)
}

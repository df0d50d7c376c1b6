//! The native half of nestra's Python package, which is imported as `nestra._native`.
//!
//! The Python half works out types, converts unusual values and words the errors. This half does
//! what must be fast, and calls the engine. `python/nestra/_native.pyi` lists what it exports. Each
//! module may use only those in the rows above it.
//!
//! | modules | job |
//! |---|---|
//! | `error`, `gil` | Exceptions, and waiting without the GIL |
//! | `objects`, `dlpack` | Reading Python objects from any thread, and exchanging device arrays |
//! | `types` | A schema, and what each of its types is in Python |
//! | `upload`, `download` | From objects to device bytes, and back |
//! | `device`, `value`, `program` | The classes that the Python half wraps |
//! | `copies`, `doctor` | Clones, files and messages between ranks, and the table of `nestra-doctor` |
//!
//! Unsafe code is denied except where it is allowed by name. A module that allows it throughout
//! opens with the invariants on which its unsafe blocks rest.

#![deny(unsafe_code)]

#[cfg(any(Py_GIL_DISABLED, PyPy, GraalPy, Py_LIMITED_API))]
compile_error!("nestra needs CPython with a GIL, which keeps a value unchanged during its upload");

mod copies;
mod device;
mod dlpack;
mod doctor;
mod download;
mod error;
mod gil;
mod objects;
mod program;
mod types;
mod upload;
mod value;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::copies::{copy, exchange, restore, save, save_to_path};
    #[pymodule_export]
    use crate::device::{Engine, Stream};
    #[pymodule_export]
    use crate::dlpack::{export_tensor, read_tensor};
    #[pymodule_export]
    use crate::doctor::{doctor_row, doctor_survey};
    #[pymodule_export]
    use crate::gil::note_exit;
    #[pymodule_export]
    use crate::program::{Entry, compile};
    #[pymodule_export]
    use crate::types::{Types, cpp_names};
    #[pymodule_export]
    use crate::value::{HostBuffer, Part, pack, upload_columns, upload_objects};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MPI_TAG: i32 = nestra_engine::packed::Ranks::TAG;
}

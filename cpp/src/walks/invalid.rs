//! What a walk over device bytes says of a pointer that is invalid.

use nestra_backend::error::ErrorKind;
use nestra_engine::traverse::Stop;
use nestra_schema::{Reason, ValidationError};

use crate::value::Field;

#[cold]
pub(super) fn invalid(field: &Field<'_>, reason: String) -> Stop {
    field.fail(ErrorKind::InvalidData, reason);
    Stop::Aborted
}

/// Gives the engine's verdict on a pointer the field's path.
#[cold]
pub(super) fn reword(field: &Field<'_>, stop: Stop) -> Stop {
    let Stop::Invalid(error) = stop else {
        return stop;
    };
    invalid(field, reason(&error))
}

/// The engine's verdict on a pointer, in the words of C++.
pub(super) fn reason(error: &ValidationError) -> String {
    match error.reason() {
        Reason::OutOfBounds { address, len } => {
            format!("its {len} elements at {address:#x} reach outside the upload")
        }
        other => other.to_string(),
    }
}

/// Why a pointer to `count` elements is invalid, if its `address` is in no memory of the value.
pub(super) fn leads_nowhere(address: u64, count: usize) -> String {
    match address {
        0 => format!("it is null, but its count is {count}"),
        _ => format!(
            "its pointer {address:#x} leads outside the upload, and into no other. If it \
             points to memory from `cudaMalloc`, describe it with `f.keep`"
        ),
    }
}

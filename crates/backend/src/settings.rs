//! What the environment sets.

use crate::error;
use crate::error::Result;

/// The variable `name`, from 1 to `most`; `None` if it is unset or empty.
pub fn setting(name: &str, most: usize) -> Result<Option<usize>> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    match text.to_string_lossy().parse::<usize>() {
        Ok(number) if (1..=most).contains(&number) => Ok(Some(number)),
        _ => Err(error!(
            InvalidArgument,
            "{name} is {text:?}; it must be a number from 1 to {most}"
        )),
    }
}

/// Whether the program runs under compute-sanitizer.
pub fn is_sanitized() -> bool {
    std::env::var_os("NV_SANITIZER_INJECTION_TRANSPORT_TYPE").is_some()
}

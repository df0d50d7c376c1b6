//! Numbers that the environment sets.

use crate::error;
use crate::error::Result;

/// The variable `name`, from 1 to `most`; `None` if it is unset or empty.
pub(crate) fn setting(name: &str, most: usize) -> Result<Option<usize>> {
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

//! Looks at a value on the device by its schema alone, to explain it to people.

mod footprint;
mod locate;
mod tour;

pub use footprint::{FieldBytes, Footprint};
pub(crate) use locate::locate;

//! A type whose private fields belong to another crate than the test suite.

use nestra::{Nested, OnDevice, Result};

/// A list whose `cursor` must stay below its length.
#[derive(Nested, Debug, Default, PartialEq)]
pub struct Ring {
    /// Any code may change this.
    pub label: u32,
    cursor: usize,
}

/// Changes the private field from its own crate.
pub fn set_cursor(ring: &mut OnDevice<Ring>, cursor: usize) -> Result<()> {
    ring.part_mut("cursor")?.update(&cursor)
}

//! Lets nestra's own tests put a backend of theirs under a device.

use std::sync::Arc;

use nestra_engine::Engine;

use crate::Device;

/// The device that `engine` drives.
pub fn device_on(engine: Arc<Engine>) -> Device {
    Device { engine }
}

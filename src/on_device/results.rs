//! Handles to values that a kernel has made, and that were never on the host.

use std::marker::PhantomData;
use std::sync::Arc;

use nestra_engine::resident::Resident;

use super::{Home, OnDevice};
use crate::Result;
use crate::shape::Nested;
use crate::shape::type_info::TypeInfo;

impl<T: Nested> OnDevice<T> {
    /// Wraps `resident`, which holds a `T`.
    pub(crate) fn whole(resident: Resident) -> Result<Self> {
        Ok(Self {
            home: Home::Whole(resident),
            whole: TypeInfo::of::<T>()?,
            bindings: Arc::default(),
            history: Arc::default(),
            borrows: Arc::default(),
            value: PhantomData,
        })
    }
}

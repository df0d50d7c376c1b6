//! Lets the derive ask whether a type has a trait: an inherent constant, where its bounds hold,
//! hides the one of [`Otherwise`].

use std::marker::PhantomData;

/// The questions about `T`.
pub struct Probe<T>(PhantomData<T>);

#[allow(drop_bounds)]
impl<T: Drop> Probe<T> {
    /// Whether `T` itself implements `Drop`.
    pub const DROP: bool = true;
}

impl<T: Send + Sync> Probe<T> {
    /// Whether `T` is known to be `Send` and `Sync`.
    pub const SHAREABLE: bool = true;
}

/// The answers where the bounds do not hold.
#[allow(missing_docs)]
pub trait Otherwise {
    const DROP: bool = false;
    const SHAREABLE: bool = false;
}

impl<T> Otherwise for Probe<T> {}

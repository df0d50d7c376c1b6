//! Lets the derive ask whether a type has a trait: an inherent item, where its bounds hold,
//! hides the one of [`ProbeFallback`].

use std::marker::PhantomData;

/// Answers the questions about `T`.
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

impl<T: Default> Probe<T> {
    /// The default of `T` if it is known to have one.
    pub fn default_or(_: impl FnOnce() -> T) -> T {
        T::default()
    }
}

/// The answers where the bounds do not hold.
#[allow(missing_docs)]
pub trait ProbeFallback<T> {
    const DROP: bool = false;
    const SHAREABLE: bool = false;

    fn default_or(other: impl FnOnce() -> T) -> T {
        other()
    }
}

impl<T> ProbeFallback<T> for Probe<T> {}

//! Lists of what to take from a source, in any shape of tuples, arrays and vectors.

use std::fmt;

use super::program::{Loader, Wanted};
use super::sealed::Sealed;

/// A kernel, function or symbol that is yet to be compiled. Their `named` functions make one.
pub struct Entry<T> {
    pub(super) wanted: Wanted,
    pub(super) load: fn(&mut Loader) -> T,
}

impl<T> fmt::Debug for Entry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Entry({:?})", self.wanted.name())
    }
}

/// What [`Device::compile`](crate::Device::compile) is asked for: an [`Entry`], or a tuple, array
/// or `Vec` of `Entries`.
pub trait Entries: Sealed {
    /// The same shape, with each `Entry<T>` replaced by its `T`.
    type Loaded;

    #[doc(hidden)]
    fn __list(&self, all: &mut Vec<Wanted>);

    #[doc(hidden)]
    fn __load(&self, loader: &mut Loader) -> Self::Loaded;
}

impl<T> Sealed for Entry<T> {}
impl<T> Entries for Entry<T> {
    type Loaded = T;

    fn __list(&self, all: &mut Vec<Wanted>) {
        all.push(self.wanted.clone());
    }

    fn __load(&self, loader: &mut Loader) -> T {
        (self.load)(loader)
    }
}

impl<E: Entries, const N: usize> Sealed for [E; N] {}
impl<E: Entries, const N: usize> Entries for [E; N] {
    type Loaded = [E::Loaded; N];

    fn __list(&self, all: &mut Vec<Wanted>) {
        self.iter().for_each(|entries| entries.__list(all));
    }

    fn __load(&self, loader: &mut Loader) -> Self::Loaded {
        self.each_ref().map(|entries| entries.__load(loader))
    }
}

impl<E: Entries> Sealed for Vec<E> {}
impl<E: Entries> Entries for Vec<E> {
    type Loaded = Vec<E::Loaded>;

    fn __list(&self, all: &mut Vec<Wanted>) {
        self.iter().for_each(|entries| entries.__list(all));
    }

    fn __load(&self, loader: &mut Loader) -> Self::Loaded {
        self.iter().map(|entries| entries.__load(loader)).collect()
    }
}

macro_rules! tuple {
    ($($T:ident $index:tt)*) => {
        impl<$($T: Entries),*> Entries for ($($T,)*) {
            type Loaded = ($($T::Loaded,)*);

            fn __list(&self, _all: &mut Vec<Wanted>) {
                $(self.$index.__list(_all);)*
            }

            #[allow(clippy::unused_unit)]
            fn __load(&self, _loader: &mut Loader) -> Self::Loaded {
                ($(self.$index.__load(_loader),)*)
            }
        }
    };
}
crate::for_each_tuple!(tuple);

//! Maps and sets: on the device, a sequence of entries sorted by key.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash};

use nestra_engine::walk::MAX_DEPTH;

use super::{Indirect, Key, proxy};
use crate::shape::types::member;
use crate::shape::walk::{UploadState, dispose};
use crate::shape::{
    Discard, DropQueue, Form, Kind, Nested, Pack, Reach, Traits, TypeIx, Types, Unpack, Visit,
    VisitMut,
};

/// One entry of a map. Unlike a tuple, it has the same form whether or not its parts are remote.
struct Entry<K, V> {
    key: K,
    value: V,
}

// SAFETY: the walks and the form come from the same two fields.
unsafe impl<K: Nested, V: Nested> Nested for Entry<K, V> {
    const __FORM: Form = Form::RECORD
        .field(K::__FORM, 0)
        .field(V::__FORM, 0)
        .end::<()>()
        .opaque();

    fn __schema(types: &mut Types) -> TypeIx {
        types.tuple::<Self>(&[member::<K>("key"), member::<V>("value")])
    }

    fn __placeholder() -> Self {
        let (key, value) = Nested::__placeholder();
        Self { key, value }
    }

    super::records::record_walks!([key K][value V]);
}

/// What is uploaded in place of `map`: the entries that `list` gives, in the order of their keys.
fn sorted<M: Nested, E: Nested, K: Key, I: Iterator<Item = E>>(
    map: &M,
    list: impl FnOnce() -> I,
    key: impl Fn(&E) -> &K,
) -> &Vec<E> {
    let make = || {
        let mut entries: Vec<_> = list().collect();
        entries.sort_unstable_by(|a, b| K::__compare(key(a), key(b)));
        entries
    };
    // SAFETY: it lasts until the upload ends, and so as long as any walk may use it.
    unsafe { &*UploadState::current(|upload| &raw const *upload.proxy(map, make)) }
}

/// `map` is part of the value that is being uploaded.
fn map_entries<M: Nested, K: Key, V: Nested>(map: &M) -> &Vec<Entry<Indirect<K>, Indirect<V>>>
where
    for<'a> &'a M: IntoIterator<Item = (&'a K, &'a V)>,
{
    // SAFETY: the upload borrows the map to its end.
    let remote = |(key, value)| unsafe {
        Entry {
            key: Indirect::new(key),
            value: Indirect::new(value),
        }
    };
    sorted(map, || map.into_iter().map(remote), |entry| entry.key.get())
}

/// `set` is part of the value that is being uploaded.
fn set_entries<M: Nested, K: Key>(set: &M) -> &Vec<Indirect<K>>
where
    for<'a> &'a M: IntoIterator<Item = &'a K>,
{
    // SAFETY: the upload borrows the set to its end.
    sorted(
        set,
        || set.into_iter().map(|key| unsafe { Indirect::new(key) }),
        Indirect::get,
    )
}

/// The members that maps and sets have in common. `$entries` is one of the two functions above.
macro_rules! keyed {
    ($entries:expr, $kind:expr) => {
        const __FORM: Form = Form::SEQUENCE;

        fn __schema(types: &mut Types) -> TypeIx {
            types.with(Traits::REPLACED).builtin::<Self>($kind)
        }

        fn __placeholder() -> Self {
            Self::default()
        }

        fn __parts(this: &Self, visit: &mut impl Visit) {
            if !this.is_empty() {
                visit.part($entries(this));
            }
        }

        #[inline(always)]
        fn __prefetch(_: &Self, _: Reach) {}

        fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
            match this.is_empty() {
                true => out.fill(0),
                false => Nested::__pack($entries(this), out, cx),
            }
        }

        unsafe fn __discard(this: &mut Self, discard: &mut Discard) {
            discard.skipped(this);
        }
    };
}

macro_rules! map {
    ($Map:ty, [$($bounds:tt)*] $(, $reserve:ident)?) => {
        // SAFETY: a map is not flat, and its walks pass on its own keys and values.
        unsafe impl<V: Nested, $($bounds)*> Nested for $Map {
            keyed!(map_entries::<Self, K, V>, |types| Kind::Map { entry: Entry::<K, V>::__schema(types) });

            fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
                proxy::unpack(this, bytes, cx, |this, entries: Vec<Entry<K, V>>| {
                    let mut old = DropQueue::default();
                    this.values_mut().for_each(|value| old.part(value));
                    this.clear();
                    $(this.$reserve(entries.len());)?
                    for Entry { key, value } in entries {
                        this.insert(key, value).map(dispose);
                    }
                });
            }

            fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
                if queue.depth() < MAX_DEPTH {
                    queue.below(|queue| this.values_mut().for_each(|value| queue.part(value)));
                } else if !this.is_empty() {
                    queue.keep_value(std::mem::take(this));
                }
            }
        }
    };
}

macro_rules! set {
    ($Set:ty, [$($bounds:tt)*]) => {
        // SAFETY: a set is not flat, and its walks pass on its own keys.
        unsafe impl<$($bounds)*> Nested for $Set {
            keyed!(set_entries::<Self, K>, |types| Kind::Set(K::__schema(types)));

            fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
                proxy::unpack(this, bytes, cx, |this, keys: Vec<K>| {
                    this.clear();
                    this.extend(keys);
                });
            }
        }
    };
}

map!(HashMap<K, V, S>, [K: Key + Eq + Hash, S: BuildHasher + Default + Send + Sync + 'static], reserve);
map!(BTreeMap<K, V>, [K: Key + Ord]);
set!(HashSet<K, S>, [K: Key + Eq + Hash, S: BuildHasher + Default + Send + Sync + 'static]);
set!(BTreeSet<K>, [K: Key + Ord]);

//! Maps and sets: on the device, a list of entries sorted by key.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash};

use nestra_engine::walk::MAX_DEPTH;
use nestra_schema::{Kind, TypeIx};

use super::keys::Key;
use super::records::record_walks;
use crate::shape::nested::placeholder;
use crate::shape::types::member;
use crate::shape::walk::{
    CurrentUpload, Discarded, DropQueue, Entry, GraphVisitor, Measure, Prefetch, dispose, proxy,
};
use crate::shape::{Form, Internal, Nested, Pack, Traits, Types, Unpack, VisitMut};

// SAFETY: the walks and the form come from the same two fields.
#[allow(unsafe_code)]
unsafe impl<K: Nested, V: Nested> Nested for Entry<K, V> {
    const __FORM: Form = Form::EMPTY_STRUCT
        .field(K::__FORM, 0)
        .field(V::__FORM, 0)
        .end::<()>()
        .opaque();

    fn __schema(types: &mut Types) -> TypeIx {
        types.tuple::<Self>(&[member::<K>("key"), member::<V>("value")])
    }

    fn __placeholder(_: Internal) -> Self {
        let (key, value) = placeholder();
        Self { key, value }
    }

    record_walks!([key K][value V]);
}

/// The members that maps and sets have in common. `$entries` gives what is uploaded.
macro_rules! keyed {
    ($entries:expr, $kind:expr) => {
        const __FORM: Form = Form::LIST;

        fn __schema(types: &mut Types) -> TypeIx {
            types.with(Traits::REPLACED).builtin::<Self>($kind)
        }

        fn __placeholder(_: Internal) -> Self {
            Self::default()
        }

        fn __discover<'v>(this: &'v Self, cx: &mut GraphVisitor<'_, 'v>) {
            if !this.is_empty() {
                Nested::__discover($entries(CurrentUpload::from(&mut *cx), this), cx);
            }
        }

        fn __measure<'v>(this: &'v Self, cx: &mut Measure<'v>) {
            if !this.is_empty() {
                Nested::__measure($entries(CurrentUpload::from(&mut *cx), this), cx);
            }
        }

        #[inline(always)]
        fn __prefetch(_: &Self, _: Prefetch) {}

        fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
            match this.is_empty() {
                true => out.fill(0),
                false => Nested::__pack($entries(CurrentUpload::from(&mut *cx), this), out, cx),
            }
        }

        fn __discard(this: Discarded<'_, Self>) {
            drop(this.into_inner());
        }
    };
}

macro_rules! map {
    ($Map:ty, [$($bounds:tt)*] $(, $reserve:ident)?) => {
        // SAFETY: a map is not POD, and its walks pass on its own keys and values.
        #[allow(unsafe_code)]
        unsafe impl<V: Nested, $($bounds)*> Nested for $Map {
            keyed!(CurrentUpload::map_entries::<Self, K, V>, |types| Kind::Map { entry: Entry::<K, V>::__schema(types) });

            fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, _: bool) {
                proxy::unpack(this, bytes, cx, |this, entries: Vec<Entry<K, V>>| {
                    let mut old = DropQueue::new();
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
                    queue.descend(|queue| this.values_mut().for_each(|value| queue.part(value)));
                } else if !this.is_empty() {
                    queue.defer_value(std::mem::take(this));
                }
            }
        }
    };
}

macro_rules! set {
    ($Set:ty, [$($bounds:tt)*]) => {
        // SAFETY: a set is not POD, and its walks pass on its own keys.
        #[allow(unsafe_code)]
        unsafe impl<$($bounds)*> Nested for $Set {
            keyed!(CurrentUpload::set_entries::<Self, K>, |types| Kind::Set(K::__schema(types)));

            fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, _: bool) {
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

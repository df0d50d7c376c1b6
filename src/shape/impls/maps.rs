//! Maps and sets: on the device, a list of entries sorted by key.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex};

use nestra_backend::lock;
use nestra_engine::format::header;
use nestra_engine::walk::MAX_DEPTH;
use nestra_schema::{Kind, TypeIx};

use super::map_entry::{HostMap, InPlaceEntry};
use crate::shape::Key;
use crate::shape::walk::{
    CurrentUpload, Discarded, DownloadState, DropQueue, Entry, GraphVisitor, Measure, Prefetch,
    digest, dispose, proxy, remove, remove_all,
};
use crate::shape::{
    DeepWalk, Form, Inspect, Internal, Nested, Pack, Traits, Types, Unpack, VisitMut,
};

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

/// Overwrites `map` so that each value keeps its allocations and its skipped fields, if its key stays.
fn unpack_in_place<'a, 'v, M: HostMap>(map: &'v mut M, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>) {
    let old = Arc::new(Mutex::new(std::mem::take(map)));
    // The length can be trusted, since a type with a map and skipped fields is validated first.
    let entries = Vec::from_iter((0..header(bytes).1).map(|_| InPlaceEntry::new(old.clone())));
    proxy::overwrite(map, entries, true, bytes, cx, move |map, entries| {
        std::mem::swap(map, &mut lock(&old));
        map.refill(entries.into_iter().filter_map(InPlaceEntry::into_entry));
    });
}

/// `$drain` empties the map `$this`, and keeps its hasher.
macro_rules! map {
    ($Map:ty, [$($bounds:tt)*], |$this:ident| $drain:expr $(, $reserve:ident)?) => {
        impl<V: Nested, $($bounds)*> HostMap for $Map {
            type Key = K;
            type Value = V;

            fn take_value(&mut self, key: &K) -> Option<V> {
                let (key, value) = self.remove_entry(key)?;
                remove(key);
                Some(value)
            }

            fn refill(&mut self, entries: impl Iterator<Item = Entry<K, V>>) {
                let $this = &mut *self;
                remove_all($drain);
                $(self.$reserve(entries.size_hint().1.unwrap_or(0));)?
                for Entry { key, value } in entries {
                    self.insert(key, value).map(dispose);
                }
            }
        }

        // SAFETY: a map is not POD, and its walks pass on its own keys and values.
        #[allow(unsafe_code)]
        unsafe impl<V: Nested, $($bounds)*> Nested for $Map {
            keyed!(CurrentUpload::map_entries::<Self, K, V>, |types| Kind::Map { entry: Entry::<K, V>::__schema(types) });

            fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, _: bool) {
                let may_skip = V::__FORM.skips || !V::__FORM.pointer_free;
                if may_skip && !this.is_empty() && DownloadState::keeps_skipped() {
                    return unpack_in_place(this, bytes, cx);
                }
                proxy::unpack(this, bytes, cx, |this, entries: Vec<_>| this.refill(entries.into_iter()));
            }

            fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
                walk.entries(Entry::<K, V>::__FORM.element, this.iter().map(|(key, value)| (key, Some(value))));
            }

            fn __walk_deep<'v>(this: &'v mut Self, walk: &mut DeepWalk<'_, 'v>) {
                walk.children(this.iter_mut().map(|(key, value)| (digest(key), value)));
            }

            fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
                if !queue.should_cut(MAX_DEPTH) {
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

            fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
                walk.entries::<K, ()>(K::__FORM.element, this.iter().map(|key| (key, None)));
            }
        }
    };
}

map!(HashMap<K, V, S>, [K: Key + Eq + Hash, S: BuildHasher + Default + Send + Sync + 'static], |map| map.drain(), reserve);
map!(BTreeMap<K, V>, [K: Key + Ord], |map| std::mem::take(map));
set!(HashSet<K, S>, [K: Key + Eq + Hash, S: BuildHasher + Default + Send + Sync + 'static]);
set!(BTreeSet<K>, [K: Key + Ord]);

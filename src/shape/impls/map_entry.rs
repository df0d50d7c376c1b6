//! The entries through which a map is transferred.

use std::sync::{Arc, Mutex};

use nestra_backend::lock;
use nestra_schema::TypeIx;

use super::records::record_walks;
use crate::shape::Key;
use crate::shape::nested::placeholder;
use crate::shape::types::member;
use crate::shape::walk::{Entry, proxy};
use crate::shape::{Cursor, Form, Internal, Nested, Pack, Types, Unpack, VisitMut};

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

/// A `HashMap` or a `BTreeMap`.
pub trait HostMap: Nested + Default {
    type Key: Key;
    type Value: Nested;

    /// Removes the entry with `key`, and gives its value.
    fn take_value(&mut self, key: &Self::Key) -> Option<Self::Value>;

    /// Replaces all entries.
    fn refill(&mut self, entries: impl Iterator<Item = Entry<Self::Key, Self::Value>>);
}

/// An entry that is being downloaded. Once it has read its key, it takes that key's value out of the
/// host's old map, and overwrites that value in place.
pub struct InPlaceEntry<M: HostMap> {
    key: M::Key,
    value: Option<M::Value>,
    old: Arc<Mutex<M>>,
}

impl<M: HostMap> InPlaceEntry<M> {
    pub fn new(old: Arc<Mutex<M>>) -> Self {
        let (key, value) = (placeholder(), None);
        Self { key, value, old }
    }

    /// The entry, if it has been read.
    pub fn into_entry(self) -> Option<Entry<M::Key, M::Value>> {
        let key = self.key;
        self.value.map(|value| Entry { key, value })
    }
}

// SAFETY: the type has the device form of an entry, and its walks pass on its own key and value.
#[allow(unsafe_code)]
unsafe impl<M: HostMap> Nested for InPlaceEntry<M> {
    const __FORM: Form = Entry::<M::Key, M::Value>::__FORM;

    fn __schema(types: &mut Types) -> TypeIx {
        types.same_as::<Self, Entry<M::Key, M::Value>>()
    }

    fn __placeholder(_: Internal) -> Self {
        Self::new(Arc::default())
    }

    fn __parts_mut<'v>(this: &'v mut Self, visit: &mut impl VisitMut<'v>) {
        visit.part(&mut this.key);
        visit.part(&mut this.value);
        visit.skipped(&mut this.old);
    }

    fn __pack<'v>(_: &'v Self, _: &mut [u8], _: &mut Pack<'_, 'v>) {
        unreachable!("only downloads make such entries");
    }

    fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, _: bool) {
        let mut fields = Cursor::new(bytes);
        let key = proxy::unpack_and_read(&mut this.key, fields.read(M::Key::__FORM), cx);
        this.value = key.and_then(|key| lock(&this.old).take_value(key));
        let is_placeholder = this.value.is_none();
        let value = this.value.get_or_insert_with(placeholder);
        Nested::__unpack(value, fields.read(M::Value::__FORM), cx, is_placeholder);
    }
}

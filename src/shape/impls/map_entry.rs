//! The entries through which a map is transferred.

use nestra_schema::TypeIx;

use super::records::record_walks;
use crate::shape::context::member;
use crate::shape::nested::placeholder;
use crate::shape::walk::Entry;
use crate::shape::{Form, Internal, Nested, Pack, Types, Unpack};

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

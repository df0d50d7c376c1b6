//! Where the columns of the SoA layout are in a host struct, and how their fields are moved. The schema
//! says where they are on the device.

use std::any::TypeId;
use std::cell::RefCell;

use std::sync::Arc;

use nestra_engine::layouts::{PackCell, StridedCells, UnpackCell};

use rustc_hash::FxHashMap;

use super::cell::CellOf;
use crate::shape::type_info::TypeInfo;
use crate::shape::{Nested, Pack, Unpack};

/// A type that `soa` can split into columns: a tuple, or a struct with
/// [`#[derive(Nested)]`](macro@crate::Nested) and a field that is sent.
///
/// # Safety
/// Only the derive may implement it.
#[diagnostic::on_unimplemented(
    message = "a `Vec` of `{Self}` cannot be `soa`",
    label = "this layout has a column for each field, so it takes a `Vec` of derived structs or of tuples"
)]
pub unsafe trait Struct {}

pub(crate) struct Column {
    pub device: nestra_schema::Column,
    host: HostField,
}

/// One field of a host struct, with its type erased.
pub struct HostField {
    /// The field's distance from the start of the struct.
    offset: usize,
    pack: unsafe fn(StridedCells<u8>, &mut [u8], &mut Pack<'_>),
    unpack: for<'a> unsafe fn(StridedCells<u8>, &'a [u8], &mut Unpack<'a>),
}

impl Column {
    /// # Safety
    /// The column is one of `S`'s.
    #[inline(always)]
    pub(super) unsafe fn pack<S>(
        &self,
        structs: StridedCells<S>,
        out: &mut [u8],
        cx: &mut Pack<'_>,
    ) {
        // SAFETY: passed on to the caller.
        unsafe { (self.host.pack)(structs.field(self.host.offset), out, cx) }
    }

    /// # Safety
    /// The column is one of `S`'s, and the rest is as for [`UnpackCell::unpack`].
    #[inline(always)]
    pub(super) unsafe fn unpack<'a, S>(
        &self,
        structs: StridedCells<S>,
        bytes: &'a [u8],
        cx: &mut Unpack<'a>,
    ) {
        // SAFETY: passed on to the caller.
        unsafe { (self.host.unpack)(structs.field(self.host.offset), bytes, cx) }
    }
}

/// All columns of one struct.
pub struct Columns {
    /// The columns in the order of the fields, in which their children are placed too.
    pub(crate) all: Vec<Column>,
    pub(crate) device: nestra_schema::Columns,
}

impl Columns {
    pub(crate) fn of<S: Nested>() -> Arc<Self> {
        // A value may hold millions of these layouts, and its threads would fight over one table.
        thread_local!(static KNOWN: RefCell<FxHashMap<TypeId, Arc<Columns>>> = RefCell::default());
        let build = || Arc::new(Self::build::<S>());
        let known = KNOWN.try_with(|known| known.borrow().get(&TypeId::of::<S>()).cloned());
        known.ok().flatten().unwrap_or_else(|| {
            let columns = build();
            // It fails only in a thread that is ending.
            let _ = KNOWN.try_with(|known| {
                known
                    .borrow_mut()
                    .insert(TypeId::of::<S>(), columns.clone())
            });
            columns
        })
    }

    fn build<S: Nested>() -> Self {
        let typed = &TypeInfo::of::<S>()
            .expect("a part of a usable type is usable")
            .typed;
        let (device, mut fields) = (
            nestra_schema::Columns::of(&typed.schema, typed.ty),
            Vec::new(),
        );
        S::__columns(&mut fields, 0);
        assert_eq!(
            fields.len(),
            device.all.len(),
            "the host and the schema split a struct alike"
        );
        let all = device.all.iter().cloned().zip(fields);
        let all = all.map(|(device, host)| Column { device, host }).collect();
        Self { all, device }
    }
}

impl HostField {
    /// The `F` at `offset` in its struct.
    pub(crate) fn of<F: Nested>(offset: usize) -> Self {
        Self {
            offset,
            // SAFETY: the cells are these fields, and the caller promises the rest.
            pack: |fields, out, cx| unsafe {
                CellOf::<F>::NEW.pack(fields.field(0), out, F::__FORM.element.size, cx)
            },
            // SAFETY: as above.
            unpack: |fields, bytes, cx| unsafe {
                CellOf::<F>::NEW.unpack(fields.field(0), bytes, F::__FORM.element.size, cx)
            },
        }
    }
}

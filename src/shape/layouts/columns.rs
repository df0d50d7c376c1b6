//! The columns that a struct splits into: one for each field, through nested structs and tuples.

use std::any::TypeId;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use nestra_engine::layouts::{PackCell, Strided, UnpackCell};
use nestra_engine::walk::Element;
use rustc_hash::FxHashMap;

use super::cell::CellOf;
use crate::shape::{Kind, Nested, Pack, Type, TypeFn, Unpack};

/// Longer columns are padded to a multiple of this, which aligns them. `soa.cuh` has the same rule.
const GRAIN: usize = 32;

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

/// The room in each column for `len` structs. Overflow saturates.
fn capacity(len: usize) -> usize {
    let padded = len.checked_next_multiple_of(GRAIN).unwrap_or(usize::MAX);
    if len <= GRAIN { len } else { padded }
}

/// What becomes of a value.
pub enum Split {
    /// It goes whole into the column of this index.
    Column(usize),
    /// Each field that is sent splits by itself.
    Fields(Vec<Split>),
}

pub(crate) struct Column {
    /// From the struct: `.position.x`.
    pub path: String,
    pub ty: TypeFn,
    pub element: Element,
    /// The bytes that one struct has in the columns before this one.
    pub before: usize,
    /// Of the field in the host's struct.
    offset: usize,
    pack: unsafe fn(Strided<u8>, &mut [u8], &mut Pack<'_>),
    unpack: for<'a> unsafe fn(Strided<u8>, &'a [u8], &mut Unpack<'a>),
}

impl Column {
    /// Where the field of struct `index` is, among the bytes of `count` structs.
    #[inline(always)]
    pub fn place(&self, count: usize, index: usize) -> usize {
        count * self.before + index * self.element.size
    }

    /// # Safety
    /// The column is one of `S`'s.
    #[inline(always)]
    pub(super) unsafe fn pack<S>(&self, structs: Strided<S>, out: &mut [u8], cx: &mut Pack<'_>) {
        // SAFETY: passed on to the caller.
        unsafe { (self.pack)(structs.field(self.offset), out, cx) }
    }

    /// # Safety
    /// The column is one of `S`'s, and the rest is as for [`UnpackCell::unpack`].
    #[inline(always)]
    pub(super) unsafe fn unpack<'a, S>(
        &self,
        structs: Strided<S>,
        bytes: &'a [u8],
        cx: &mut Unpack<'a>,
    ) {
        // SAFETY: passed on to the caller.
        unsafe { (self.unpack)(structs.field(self.offset), bytes, cx) }
    }
}

/// All columns of one struct.
pub struct Columns {
    /// In the order of the fields, which is the order in which their children are placed.
    pub(crate) all: Vec<Column>,
    pub(crate) split: Split,
    /// Their widths, in the order in which they lie on the device.
    pub(super) stripes: Vec<usize>,
    /// That of the struct, with the sum of the widths as its size.
    element: Element,
}

impl Columns {
    pub(crate) fn of<S: Nested>() -> Arc<Self> {
        // A value may hold millions of these layouts, and its threads would fight over one table.
        thread_local!(static KNOWN: RefCell<FxHashMap<TypeId, Arc<Columns>>> = RefCell::default());
        let build = || Arc::new(Self::build(S::__columns, S::__type()));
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

    /// Adds a column for the `F` at `offset` in the host's struct.
    pub(crate) fn add<F: Nested>(&mut self, offset: usize) -> Split {
        self.all.push(Column {
            path: String::new(),
            ty: F::__type,
            element: F::__FORM.element,
            before: 0,
            offset,
            // SAFETY: the cells are these fields, and the caller promises the rest.
            pack: |fields, out, cx| unsafe {
                CellOf::<F>::NEW.pack(fields.field(0), out, F::__FORM.element.size, cx)
            },
            // SAFETY: as above.
            unpack: |fields, bytes, cx| unsafe {
                CellOf::<F>::NEW.unpack(fields.field(0), bytes, F::__FORM.element.size, cx)
            },
        });
        Split::Column(self.all.len() - 1)
    }

    /// The run of `len` structs: each value is a struct, or padding.
    pub(crate) fn shape(&self, len: usize) -> (Element, usize) {
        let align = self
            .element
            .align
            .max(if len > GRAIN { 4 * GRAIN } else { 1 });
        (
            Element {
                align,
                ..self.element
            },
            capacity(len),
        )
    }

    fn build(split: fn(&mut Self, usize) -> Split, ty: Type) -> Self {
        let mut this = Self {
            all: Vec::new(),
            split: Split::Column(0),
            stripes: Vec::new(),
            element: ty.element(),
        };
        this.split = split(&mut this, 0);
        name(&mut this.all, &this.split, &ty, "");
        // This order aligns every column, and brings those together that one copy can move.
        let mut order: Vec<_> = this.all.iter_mut().collect();
        order.sort_by_key(|it| (Reverse(it.element.size.trailing_zeros()), it.element.size));
        this.element.size = 0;
        for column in order {
            column.before = this.element.size;
            this.element.size += column.element.size;
            this.stripes.push(column.element.size);
        }
        this
    }
}

fn name(columns: &mut [Column], split: &Split, ty: &Type, path: &str) {
    match (split, &ty.kind) {
        (Split::Column(index), _) => columns[*index].path = path.into(),
        (Split::Fields(splits), Kind::Record { fields, .. }) => {
            for (split, field) in splits.iter().zip(fields) {
                name(
                    columns,
                    split,
                    &(field.ty)(),
                    &format!("{path}.{}", field.names.0),
                );
            }
        }
        _ => unreachable!("only records split"),
    }
}

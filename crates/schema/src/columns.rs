//! The columns that the SoA layout splits a struct into: one for each field, through nested structs
//! and tuples. `include/nestra/layouts/soa.cuh` reads them in kernels.

use std::cmp::Reverse;

use crate::element::Element;
use crate::kind::{Field, Kind, TypeIx};
use crate::path::Step;
use crate::schema::Schema;

/// Columns with more values than this are padded to a multiple of it, which aligns them for a warp.
const PADDED_TO: usize = 32;

/// One field of all the structs in a list.
#[derive(Clone, Debug)]
pub struct Column {
    /// The way from the struct to the field, such as `.position.x`.
    pub steps: Vec<Step>,
    /// The field's type.
    pub ty: TypeIx,
    /// The field's size and alignment.
    pub element: Element,
    /// The bytes that one struct has in the columns that lie before this one.
    pub before: usize,
}

impl Column {
    /// The field's name, such as `position.x`.
    pub fn name(&self) -> String {
        String::from_iter(self.steps.iter().map(Step::to_string)).split_off(1)
    }

    /// Where the field of the struct `index` is, if each column has room for `capacity` values.
    #[inline(always)]
    pub fn place(&self, capacity: usize, index: usize) -> usize {
        capacity * self.before + index * self.element.size
    }
}

/// All columns of one struct.
#[derive(Clone, Debug)]
pub struct Columns {
    /// The columns in the order of the fields, in which their children are placed too.
    pub all: Vec<Column>,
    /// The size of each column's values, in the order in which the columns lie on the device.
    pub widths: Vec<usize>,
    /// The struct's element, with the sum of the widths as its size.
    element: Element,
}

impl Columns {
    /// Splits the struct `item`.
    pub fn of(schema: &Schema, item: TypeIx) -> Self {
        let mut all = Vec::new();
        if let Kind::Struct { fields, .. } = &schema[item].kind {
            split(schema, fields, &[], &mut all);
        }
        // This order aligns every column, and brings those together that one copy can move.
        let mut order: Vec<_> = all.iter_mut().collect();
        order.sort_by_key(|it| (Reverse(it.element.size.trailing_zeros()), it.element.size));
        let (mut size, mut widths) = (0, Vec::new());
        for column in order {
            column.before = size;
            size += column.element.size;
            widths.push(column.element.size);
        }
        let element = Element {
            size,
            ..schema[item].element
        };
        Self {
            all,
            widths,
            element,
        }
    }

    /// The run that holds `len` structs: its element, and the capacity of each column. The
    /// capacity saturates instead of overflowing.
    #[inline]
    pub fn run(&self, len: usize) -> (Element, usize) {
        if len <= PADDED_TO {
            return (self.element, len);
        }
        let element = Element {
            align: self.element.align.max(4 * PADDED_TO),
            ..self.element
        };
        let capacity = len.checked_next_multiple_of(PADDED_TO);
        (element, capacity.unwrap_or(usize::MAX))
    }
}

/// The fields that `field` splits into, or `None` if it stays in one column.
pub(crate) fn parts_of<'a>(schema: &'a Schema, field: &Field) -> Option<&'a [Field]> {
    match &schema[field.ty].kind {
        Kind::Struct { fields, .. } if !fields.is_empty() && !field.unsplit => Some(fields),
        _ => None,
    }
}

fn split(schema: &Schema, fields: &[Field], outer: &[Step], out: &mut Vec<Column>) {
    for field in fields {
        let steps = [outer, &[Step::Field(field.name.clone())]].concat();
        match parts_of(schema, field) {
            Some(fields) => split(schema, fields, &steps, out),
            None => out.push(Column {
                steps,
                ty: field.ty,
                element: schema[field.ty].element,
                before: 0,
            }),
        }
    }
}

//! The C++ that lets a struct of arrays read like an array of structs. It specialises the templates
//! `ColumnsOf` and `FieldsOf` of `include/nestra/layouts/soa.cuh`.

use std::collections::BTreeSet;
use std::slice;

use super::write::{Writer, field_names};
use crate::columns::{Column, Columns, parts_of};
use crate::kind::{Field, Kind, ListLayout, TypeIx};

/// Adds to `out` what `ty` needs if it has the SoA layout. That text comes after all definitions.
pub(super) fn define(writer: &Writer<'_>, ty: TypeIx, out: &mut BTreeSet<String>) {
    let Kind::List {
        item,
        layout: ListLayout::Soa,
    } = writer.schema[ty].kind
    else {
        return;
    };
    let Kind::Struct { fields, .. } = &writer.schema[item].kind else {
        return;
    };
    let (columns, name) = (
        Columns::of(writer.schema, item),
        writer.spelling.spell(item),
    );
    let fields = split(writer, item, fields, &mut columns.all.iter(), out);
    let owners = columns.all.iter().filter(|it| it.element.has_children);
    let owned = owners.map(|column| format!("visit.owned({}, count); ", access(writer, column)));
    out.insert(format!(
        "template <> struct nestra::detail::ColumnsOf<{name}> {{\n    \
         template <class Way> static __device__ FieldsOf<{name}, Way> at(Way way) {{ return {fields}; }}\n    \
         template <class Way, class Visit> static __device__ void owned([[maybe_unused]] Way way, \
         [[maybe_unused]] Visit& visit, [[maybe_unused]] size_t count) {{ {}}}\n}};\n",
        owned.collect::<String>()
    ));
}

/// The expression for one column.
fn access(writer: &Writer<'_>, column: &Column) -> String {
    let (ty, before) = (writer.spelling.spell(column.ty), column.before);
    format!("way.template at<{ty}>({before})")
}

/// The initialiser of the struct of references that stands for the struct `ty`. Its `fields` take
/// the next of `columns`. The definitions that it needs go to `out`.
fn split(
    writer: &Writer<'_>,
    ty: TypeIx,
    fields: &[Field],
    columns: &mut slice::Iter<'_, Column>,
    out: &mut BTreeSet<String>,
) -> String {
    let (mut body, mut pairs, mut values) = (String::new(), String::new(), Vec::new());
    let members = field_names(fields);
    for (field, member) in fields.iter().zip(&members) {
        let spelled = writer.spelling.spell(field.ty);
        if let Some(parts) = parts_of(writer.schema, field) {
            body += &format!("    const FieldsOf<{spelled}, NestraWay> {member};\n");
            values.push(split(writer, field.ty, parts, columns, out));
        } else {
            body += &format!("    typename NestraWay::template Of<{spelled}> {member};\n");
            values.extend(columns.next().map(|column| access(writer, column)));
        }
        pairs += &format!("nestra_do(this->{member}, nestra_other.{member}); ");
    }
    let (name, members) = (writer.spelling.spell(ty), members.join(", this->"));
    out.insert(format!(
        "template <class NestraWay> struct nestra::detail::FieldsOf<{name}, NestraWay> \
         : CopyGuard<NestraWay> {{\n{body}    \
         using nestra_value = {name};\n    \
         template <class NestraOther, class NestraDo> __device__ void nestra_pair(NestraOther& \
         nestra_other, NestraDo nestra_do) const {{ {pairs}}}\n    \
         NESTRA_DETAIL_STRUCT_OF_REFERENCES(this->{members})\n}};\n"
    ));
    // The first pair of braces initialises the base class.
    format!("{{{{}}, {}}}", values.join(", "))
}

//! The C++ that lets a struct of arrays read like an array of structs. See `soa.cuh`.

use std::collections::BTreeSet;

use super::Definitions;
use super::write::field_names;
use crate::shape::layouts::{Columns, Layout, Split};
use crate::shape::{Kind, Type};

impl Definitions {
    /// Adds what `ty` needs if it is a `soa`. It comes after all definitions.
    pub(super) fn define_columns(&self, ty: &Type, out: &mut BTreeSet<String>) {
        let Kind::Laid(Layout::Soa(columns), of) = &ty.kind else {
            return;
        };
        let columns = &*columns();
        let (name, fields) = (
            self.spell(&of()),
            self.split(columns, &columns.split, &of(), out),
        );
        let owners =
            (0..columns.all.len()).filter(|&index| columns.all[index].element.has_children);
        let owned =
            owners.map(|index| format!("visit.owned({}, count); ", self.at(columns, index)));
        out.insert(format!(
            "template <> struct nestra::detail::ColumnsOf<{name}> {{\n    \
             template <class Way> static __device__ FieldsOf<{name}, Way> at(Way way) {{ return {fields}; }}\n    \
             template <class Way, class Visit> static __device__ void owned([[maybe_unused]] Way way, \
             [[maybe_unused]] Visit& visit, [[maybe_unused]] size_t count) {{ {}}}\n}};\n",
            owned.collect::<String>()
        ));
    }

    fn at(&self, columns: &Columns, index: usize) -> String {
        let column = &columns.all[index];
        format!(
            "way.template at<{}>({})",
            self.spell(&(column.ty)()),
            column.before
        )
    }

    /// The initialiser of what `ty` splits into. The structs that it needs go to `out`.
    fn split(
        &self,
        columns: &Columns,
        split: &Split,
        ty: &Type,
        out: &mut BTreeSet<String>,
    ) -> String {
        let (splits, fields) = match (split, &ty.kind) {
            (Split::Column(index), _) => return self.at(columns, *index),
            (Split::Fields(splits), Kind::Record { fields, .. }) => (splits, fields),
            _ => unreachable!("only records split"),
        };
        let (mut body, mut pairs, mut values) = (String::new(), String::new(), Vec::new());
        let members = field_names(fields);
        for ((split, field), member) in splits.iter().zip(fields).zip(&members) {
            let (ty, spelled) = ((field.ty)(), self.spell(&(field.ty)()));
            body += &match split {
                Split::Column(_) => {
                    format!("    typename NestraWay::template Of<{spelled}> {member};\n")
                }
                Split::Fields(_) => format!("    const FieldsOf<{spelled}, NestraWay> {member};\n"),
            };
            pairs += &format!("nestra_do(this->{member}, nestra_other.{member}); ");
            values.push(self.split(columns, split, &ty, out));
        }
        let (name, members) = (self.spell(ty), members.join(", this->"));
        out.insert(format!(
            "template <class NestraWay> struct nestra::detail::FieldsOf<{name}, NestraWay> {{\n{body}    \
             using nestra_value = {name};\n    \
             template <class NestraOther, class NestraDo> __device__ void nestra_pair(NestraOther& \
             nestra_other, NestraDo nestra_do) const {{ {pairs}}}\n    \
             NESTRA_STRUCT_OF_REFERENCES(this->{members})\n}};\n"
        ));
        format!("{{{}}}", values.join(", "))
    }
}

//! The C++ text for one type.

use super::Definitions;
use super::spell::{constant, path};
use crate::codegen::names;
use crate::shape::{Argument, Field, Kind, Names, Type, Variant, enums};

/// What `nestra::Enum` has, which no variant may hide.
const ENUM_MEMBERS: [&str; 4] = ["as", "emplace", "index", "is"];

/// The C++ integer of `bytes`.
fn integer(bytes: usize, signed: bool) -> String {
    let name = ["char", "short", "int", "long long", "__int128"][bytes.ilog2() as usize];
    format!("{} {name}", if signed { "signed" } else { "unsigned" })
}

/// The integer beneath an enum without data.
fn underlying(ty: &Type, variants: &[(Names, i128)]) -> String {
    integer(
        ty.element().size,
        variants.iter().any(|variant| variant.1 < 0),
    )
}

pub(super) fn field_names(fields: &[Field]) -> Vec<String> {
    names::members(fields.iter().map(|field| field.names), &[])
}

fn variant_type(of: &str, index: usize) -> String {
    format!("::nestra::Variant<{of}, {index}>")
}

impl Definitions {
    pub(super) fn declare(&self, ty: &Type) -> Option<String> {
        let name = &self.names[path(ty)?];
        if let Kind::Tags(variants) = &ty.kind {
            return Some(format!(
                "enum class {name} : {};\n",
                underlying(ty, variants)
            ));
        }
        let parameters = ty.arguments().iter().map(|argument| match argument {
            Argument::Type(_) => "class".into(),
            Argument::Const(ty, _) => self.spell(&ty()),
        });
        Some(match parameters.collect::<Vec<_>>().join(", ").as_str() {
            "" => format!("struct {name};\n"),
            list => format!("template <{list}> struct {name};\n"),
        })
    }

    pub(super) fn define(&self, ty: &Type) -> Option<String> {
        let plain = path(ty).is_some() && ty.arguments().is_empty();
        let head = format!(
            "{}struct alignas({})",
            if plain { "" } else { "template <> " },
            ty.element().align
        );
        Some(match &ty.kind {
            Kind::Record { fields, .. } => self.record(&head, &self.spell(ty), fields),
            Kind::Enum { variants, .. } => self.choice(&head, ty, variants),
            Kind::Tags(variants) => self.tags(ty, variants),
            _ => return None,
        })
    }

    /// It comes after all definitions, when every type is complete.
    pub(super) fn assert_layout(&self, ty: &Type) -> String {
        let (name, size, align) = (self.spell(ty), ty.element().size, ty.element().align);
        let mut out =
            format!("static_assert(sizeof({name}) == {size} && alignof({name}) == {align});\n");
        let mut offsets = |name: &str, fields: &[Field]| {
            for (field, member) in fields.iter().zip(field_names(fields)) {
                out += &format!(
                    "NESTRA_ASSERT_OFFSET({}, {member}, {name});\n",
                    field.offset
                );
            }
        };
        match &ty.kind {
            Kind::Record { fields, .. } => offsets(&name, fields),
            Kind::Enum { variants, .. } => (variants.iter().enumerate())
                .for_each(|(index, it)| offsets(&variant_type(&name, index), &it.fields)),
            _ => {}
        }
        out
    }

    fn record(&self, head: &str, name: &str, fields: &[Field]) -> String {
        let members = field_names(fields);
        let (mut body, mut parts, mut order) = <[String; 3]>::default().into();
        for (field, member) in fields.iter().zip(&members) {
            let ty = (field.ty)();
            body += &format!("    {} {member};\n", self.spell(&ty));
            order += &format!(
                "if (int nestra_sign = nestra_compare(this->{member}, nestra_other.{member})) return nestra_sign; "
            );
            if ty.element().has_children {
                parts += &format!("nestra_visit(this->{member}); ");
            }
        }
        if !parts.is_empty() {
            body += &format!(
                "    template <class NestraVisit> __device__ void nestra_parts(NestraVisit& nestra_visit) {{ {parts}}}\n"
            );
        }
        if self.keyed {
            body += &format!(
                "    template <class NestraCompare> __device__ int nestra_order(NestraCompare nestra_compare, \
                 const {name}& nestra_other) const {{ {order}return 0; }}\n"
            );
        }
        format!("{head} {} {{\n{body}}};\n", &name[2..])
    }

    fn choice(&self, head: &str, ty: &Type, variants: &[Variant]) -> String {
        let (name, element) = (self.spell(ty), ty.element());
        let own = path(ty).map(|path| self.names[path].as_str());
        let taken: Vec<_> = own.into_iter().chain(ENUM_MEMBERS).collect();
        let members = names::members(variants.iter().map(|variant| variant.names), &taken);
        let (mut out, mut list, mut aliases) = <[String; 3]>::default().into();
        for (index, (variant, member)) in variants.iter().zip(members).enumerate() {
            let variant_name = variant_type(&name, index);
            out += &self.record("template <> struct", &variant_name, &variant.fields);
            list += &format!(", {variant_name}");
            aliases += &format!("    using {member} = {variant_name};\n");
        }
        let (tag, room) = (
            integer(enums::tag_bytes(element), false),
            element.size - element.align,
        );
        let base = format!(
            "::nestra::Enum<{name}, ::nestra::detail::Tagged<{tag}, {room}, {}>{list}>",
            element.align
        );
        let inherit =
            format!("    using nestra_base = {base};\n    using nestra_base::nestra_base;\n");
        out + &format!("{head} {} : {base} {{\n{inherit}{aliases}}};\n", &name[2..])
    }

    fn tags(&self, ty: &Type, variants: &[(Names, i128)]) -> String {
        let (name, integer) = (self.spell(ty), underlying(ty, variants));
        let members = names::members(variants.iter().map(|variant| variant.0), &[]);
        let each = variants.iter().zip(members).map(|(&(_, value), member)| {
            format!("    {member} = {},\n", constant(&integer, value))
        });
        format!(
            "enum class {} : {integer} {{\n{}}};\n",
            &name[2..],
            each.collect::<String>()
        )
    }
}

//! The C++ text for one type: its declaration, its definition, and the assertions of its layout.

use super::names;
use super::spell::{Spelling, constant};
use crate::c_layout::tag_bytes;
use crate::kind::{Argument, Discriminant, Field, Kind, TypeIx, Variant};
use crate::scalar::Role;
use crate::schema::Schema;

/// The members of `nestra::Enum`, which no variant may hide.
const ENUM_MEMBERS: [&str; 4] = ["as", "emplace", "index", "is"];

pub(super) struct Writer<'a> {
    pub schema: &'a Schema,
    pub spelling: &'a Spelling<'a>,
    /// Whether there is a map or a set, whose keys may be structs that are written in braces.
    pub has_keys: bool,
}

/// The C++ integer type of `bytes`.
fn integer(bytes: usize, signed: bool) -> String {
    let name = ["char", "short", "int", "long long", "__int128"][bytes.ilog2() as usize];
    format!("{} {name}", if signed { "signed" } else { "unsigned" })
}

/// The integer type beneath an enum without data.
fn underlying(bytes: usize, variants: &[Discriminant]) -> String {
    integer(bytes, variants.iter().any(|variant| variant.value < 0))
}

pub(super) fn field_names(fields: &[Field]) -> Vec<String> {
    let wanted = (fields.iter()).map(|field| field.renamed.as_deref().unwrap_or(&field.name));
    names::members(wanted, &[])
}

fn variant_type(of: &str, index: usize) -> String {
    format!("::nestra::Variant<{of}, {index}>")
}

impl Writer<'_> {
    /// The forward declaration of `ty`, if the user declared the type.
    pub fn declare(&self, ty: TypeIx) -> Option<String> {
        let node = &self.schema[ty];
        let name = self.spelling.bare(&node.name)?;
        if let Kind::Enum { bytes, variants } = &node.kind {
            let integer = underlying(*bytes, variants);
            return Some(format!("enum class {name} : {integer};\n"));
        }
        let parameters = node.name.arguments.iter().map(|argument| match *argument {
            Argument::Type(_) => "class".into(),
            Argument::Const(ty, _) => self.spelling.spell(ty),
        });
        Some(match parameters.collect::<Vec<_>>().join(", ").as_str() {
            "" => format!("struct {name};\n"),
            list => format!("template <{list}> struct {name};\n"),
        })
    }

    /// The definition of `ty`, unless nestra's headers have it.
    pub fn define(&self, ty: TypeIx) -> Option<String> {
        let node = &self.schema[ty];
        let is_template = node.name.path.is_none() || !node.name.arguments.is_empty();
        let template = if is_template { "template <> " } else { "" };
        let head = format!("{template}struct alignas({})", node.element.align);
        Some(match &node.kind {
            _ if node.role == Role::Reversed => return None,
            Kind::Struct { fields, .. } => self.record(&head, &self.spelling.spell(ty), fields),
            Kind::Union { variants, .. } => self.tagged_union(&head, ty, variants),
            Kind::Enum { bytes, variants } => self.enum_class(ty, *bytes, variants),
            _ => return None,
        })
    }

    /// Has the compiler confirm the layout of `ty`. This text comes after all definitions, when
    /// every type is complete.
    pub fn assert_layout(&self, ty: TypeIx) -> String {
        let (name, node) = (self.spelling.spell(ty), &self.schema[ty]);
        let (size, align) = (node.element.size, node.element.align);
        let mut out =
            format!("static_assert(sizeof({name}) == {size} && alignof({name}) == {align});\n");
        let mut offsets = |name: &str, fields: &[Field]| {
            for (Field { offset, .. }, member) in fields.iter().zip(field_names(fields)) {
                out += &format!("NESTRA_DETAIL_ASSERT_OFFSET({offset}, {member}, {name});\n");
            }
        };
        match &node.kind {
            Kind::Struct { fields, .. } => offsets(&name, fields),
            Kind::Union { variants, .. } => (variants.iter().enumerate())
                .for_each(|(index, it)| offsets(&variant_type(&name, index), &it.fields)),
            _ => {}
        }
        out
    }

    fn record(&self, head: &str, name: &str, fields: &[Field]) -> String {
        let (members, mut types) = (field_names(fields), Vec::new());
        let (mut body, mut parts, mut order) = <[String; 3]>::default().into();
        for (field, member) in fields.iter().zip(&members) {
            let spelled = self.spelling.spell(field.ty);
            if self.schema[field.ty].role == Role::Origin {
                body += &format!("    {spelled} {member} = 0;\n");
                continue;
            }
            body += &format!("    {spelled} {member};\n");
            types.push(spelled);
            order += &format!(
                "if (int nestra_sign = nestra_compare(this->{member}, nestra_other.{member})) return nestra_sign; "
            );
            if self.schema[field.ty].element.has_children {
                parts += &format!("nestra_visit(this->{member}); ");
            }
        }
        if !parts.is_empty() {
            body += &format!(
                "    template <class NestraVisit> __device__ void nestra_parts(NestraVisit& nestra_visit) {{ {parts}}}\n"
            );
        }
        if self.has_keys {
            body += &format!(
                "    using nestra_fields = ::nestra::detail::TypeList<{}>;\n",
                types.join(", ")
            );
        }
        body += &format!(
            "    template <class NestraCompare> __device__ int nestra_order(NestraCompare nestra_compare, \
                 const {name}& nestra_other) const {{ {order}return 0; }}\n"
        );
        format!("{head} {} {{\n{body}}};\n", &name[2..])
    }

    fn tagged_union(&self, head: &str, ty: TypeIx, variants: &[Variant]) -> String {
        let (name, node) = (self.spelling.spell(ty), &self.schema[ty]);
        let own = self.spelling.bare(&node.name);
        let taken: Vec<_> = own.into_iter().chain(ENUM_MEMBERS).collect();
        let wanted = (variants.iter()).map(|it| it.renamed.as_deref().unwrap_or(&it.name));
        let members = names::members(wanted, &taken);
        let (mut out, mut list, mut aliases) = <[String; 3]>::default().into();
        for (index, (variant, member)) in variants.iter().zip(members).enumerate() {
            let variant_name = variant_type(&name, index);
            out += &self.record("template <> struct", &variant_name, &variant.fields);
            list += &format!(", {variant_name}");
            aliases += &format!("    using {member} = {variant_name};\n");
        }
        let (tag, align) = (integer(tag_bytes(node.element), false), node.element.align);
        let data_bytes = node.element.size - align;
        let base = format!(
            "::nestra::Enum<{name}, ::nestra::detail::Tagged<{tag}, {data_bytes}, {align}>{list}>"
        );
        let inherit =
            format!("    using nestra_base = {base};\n    using nestra_base::nestra_base;\n");
        out + &format!("{head} {} : {base} {{\n{inherit}{aliases}}};\n", &name[2..])
    }

    fn enum_class(&self, ty: TypeIx, bytes: usize, variants: &[Discriminant]) -> String {
        let (name, integer) = (self.spelling.spell(ty), underlying(bytes, variants));
        let members = names::members(variants.iter().map(|it| it.name.as_str()), &[]);
        let each = (variants.iter().zip(members))
            .map(|(it, member)| format!("    {member} = {},\n", constant(&integer, it.value)));
        let body: String = each.collect();
        format!("enum class {} : {integer} {{\n{body}}};\n", &name[2..])
    }
}

//! Works out the size, alignment and field offsets of one type from those of the types inside it.

use crate::element::Element;
use crate::kind::{Field, Kind, ListLayout, Name, Owner, TypeIx};
use crate::scalar::{Role, Scalar};
use crate::schema::Node;

/// The size of the tag of an enum with data. The variant starts at the enum's alignment, so the tag
/// takes as much of a 32-bit word as lies before that anyway.
pub const fn tag_bytes(element: Element) -> usize {
    if element.align < 4 { element.align } else { 4 }
}

/// Lays out a type. `node` gives each type that lies inline in it. Sizes saturate.
pub(crate) fn lay_out<'a>(
    name: Name,
    mut kind: Kind,
    role: Role,
    node: impl Fn(TypeIx) -> &'a Node,
) -> Node {
    let inline: Vec<_> = kind.inline_types().into_iter().map(&node).collect();
    let header = |size| Element {
        has_children: true,
        ..Element::leaf(size, 8)
    };
    let mut element = match &mut kind {
        Kind::Scalar(scalar) => Element::leaf(scalar.size(), scalar.size()),
        Kind::Vector(scalar, len) => scalar.vector(*len),
        Kind::Enum { bytes, .. } => Element::leaf(*bytes, *bytes),
        Kind::Array(_, 0) => Element::leaf(1, 1),
        Kind::Array(of, len) => Element {
            size: node(*of).element.size.saturating_mul(*len),
            ..node(*of).element
        },
        Kind::Struct { fields, align } => place_fields(fields, *align, &node),
        Kind::Union { variants, align } => {
            let tag = if variants.len() > 256 { 4 } else { 1 };
            let (mut size, mut align) = (0, tag.max(*align));
            for variant in variants {
                let data = place_fields(&mut variant.fields, 1, &node);
                (size, align) = (data.size.max(size), data.align.max(align));
            }
            Element::leaf(align + size.next_multiple_of(align), align)
        }
        Kind::Option(of) => Element {
            size: node(*of).option_offset() + node(*of).element.size,
            ..node(*of).element
        },
        Kind::String | Kind::Map { .. } | Kind::Set(_) => header(16),
        Kind::List { layout, .. } => header(match layout {
            ListLayout::Rows | ListLayout::Interleaved | ListLayout::Soa => 16,
            ListLayout::Csr => 24,
            ListLayout::Pitched(rank) => 16 + 8 * *rank,
        }),
        Kind::Pointer {
            owner: Owner::Unique,
            ..
        } => header(8),
        Kind::Pointer { .. } | Kind::Foreign { .. } => Element::leaf(8, 8),
    };
    element.has_children |= inline.iter().any(|it| it.element.has_children);
    let is_pod = match kind {
        Kind::Scalar(scalar) => {
            !matches!(scalar, Scalar::Bool | Scalar::Char)
                && matches!(role, Role::Plain | Role::Origin)
        }
        Kind::Vector(..) | Kind::Foreign { .. } => true,
        Kind::Array(..) | Kind::Struct { .. } => inline.iter().all(|it| it.is_pod),
        _ => false,
    };
    let has_pointers = element.has_children
        || matches!(kind, Kind::Pointer { .. })
        || inline.iter().any(|it| it.has_pointers);
    let reaches_shared = matches!(kind, Kind::Pointer { owner, .. } if owner != Owner::Unique);
    Node {
        name,
        kind,
        element,
        reaches_shared,
        reaches_origin: role == Role::Origin,
        role,
        has_pointers,
        is_pod,
    }
}

/// Gives each field its offset. As in C++, even an empty struct takes a byte.
fn place_fields<'a>(
    fields: &mut [Field],
    mut align: usize,
    node: impl Fn(TypeIx) -> &'a Node,
) -> Element {
    /// Far above any size that a schema accepts, and far below an overflow.
    const SATURATED: usize = 1 << 62;
    let mut end = 0;
    for field in fields {
        let element = node(field.ty).element;
        let bytes = element.place(end, 1);
        (field.offset, end) = (bytes.start, bytes.end.min(SATURATED));
        align = align.max(element.align);
    }
    Element::leaf(end.max(1).next_multiple_of(align), align)
}

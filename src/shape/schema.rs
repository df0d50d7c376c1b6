//! A type and all that it reaches, as a table: what a walk over bare device bytes needs, and what
//! can only be known of the whole graph of types.

use std::any::TypeId;
use std::sync::Mutex;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::walk::{Element, Problem};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::layouts::Laid;
use super::walk::SharedType;
use super::{Field, Kind, Nested, Owner, Traits, Type, TypeFn, enums, short_name};

/// An index into [`Schema::nodes`].
pub(crate) type Id = usize;

/// One type.
pub(crate) struct Node {
    pub rust_name: &'static str,
    pub element: Element,
    /// Whether it has no pointer, and any bytes are a value.
    pub plain: bool,
    pub shape: Shape,
}

pub(crate) enum Shape {
    Numbers,
    Checked(fn(&[u8]) -> Option<Problem>),
    /// The discriminants of an enum without data.
    Tags(Vec<i128>),
    Text,
    Sequence(Id),
    Array(Id, usize),
    Record(Vec<Part>),
    /// A tag of this many bytes, then the variant that it numbers. Each is a part at the same offset.
    Choice(usize, Vec<Part>),
    Pointer {
        owner: Owner,
        to: Id,
        nullable: bool,
    },
    Laid(Laid),
}

/// A value that lies inside another.
pub(crate) struct Part {
    /// Empty if paths leave it out.
    pub name: &'static str,
    pub node: Id,
    pub offset: usize,
}

/// The root type is node 0.
pub(crate) struct Schema {
    pub nodes: Vec<Node>,
    /// Those of all the types together.
    pub traits: Traits,
    /// How deep the shallowest value of each node is, if it has any value.
    heights: Vec<Option<usize>>,
    refusal: Option<String>,
}

impl Schema {
    pub fn of<T: Nested>() -> &'static Self {
        static KNOWN: Mutex<FxHashMap<TypeId, &'static Schema>> =
            Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
        let build = || &*Box::leak(Box::new(Self::build(T::__type)));
        lock(&KNOWN).entry(TypeId::of::<T>()).or_insert_with(build)
    }

    /// Fails if values of this type cannot be moved.
    pub fn usable(&'static self) -> Result<&'static Self> {
        (self.refusal.as_ref()).map_or(Ok(self), |cause| Err(error!(InvalidArgument, "{cause}")))
    }

    /// Whether all bytes must be checked before the first is used. Otherwise damaged ones could
    /// make blanks allocate without bound, leave a cycle behind, or show a blank to a `Drop`.
    pub fn checked_first(&self) -> bool {
        let boxed = |node: &Node| {
            matches!(
                node.shape,
                Shape::Pointer {
                    nullable: false,
                    ..
                }
            )
        };
        self.traits.contains(Traits::SHARED)
            || self.traits.contains(Traits::DROP | Traits::REPLACED)
            || self.nodes.iter().any(boxed)
    }

    /// The variant of the root, an enum, that has the shallowest value.
    pub fn shallowest_variant(&self) -> usize {
        let Shape::Choice(_, variants) = &self.nodes[0].shape else {
            return 0;
        };
        let height = |index: &usize| self.heights[variants[*index].node].unwrap_or(usize::MAX);
        (0..variants.len()).min_by_key(height).unwrap_or(0)
    }

    /// The type of the shared values of `class`, which the root reaches.
    pub fn target_of(&self, class: SharedType) -> Id {
        let pointers = self
            .nodes
            .iter()
            .filter(|node| node.shape.class() == Some(class));
        pointers
            .flat_map(|node| node.shape.reached())
            .next()
            .expect("a pointer led to the pool")
    }

    fn build(root: TypeFn) -> Self {
        let mut builder = Builder::default();
        builder.add(root(), false);
        let Builder {
            nodes,
            traits,
            converted,
            ..
        } = builder;
        let mut schema = Self {
            heights: heights(&nodes),
            nodes,
            traits,
            refusal: None,
        };
        schema.refusal = schema.refusal(converted);
        schema
    }

    fn refusal(&self, mut converted: Vec<Id>) -> Option<String> {
        let name = |id: Id| short_name(self.nodes[id].rust_name);
        if let Some(endless) = self.heights.iter().rposition(Option::is_none) {
            return Some(format!(
                "no `{}` can be built, since each needs another without end; put the pointer in an `Option`",
                name(endless)
            ));
        }
        let mut seen = vec![false; self.nodes.len()];
        while let Some(id) = converted.pop() {
            if self.nodes[id].shape.class().is_some() {
                return Some(format!(
                    "a field is sent `via` a type that holds a `{}`, which a download could not \
                     finish before converting it; share the field itself",
                    name(id)
                ));
            }
            if !std::mem::replace(&mut seen[id], true) {
                converted.extend(self.nodes[id].shape.reached());
            }
        }
        None
    }
}

impl Shape {
    fn class(&self) -> Option<SharedType> {
        match self {
            Self::Pointer {
                owner: Owner::Strong(class) | Owner::Weak(class),
                ..
            } => Some(*class),
            _ => None,
        }
    }

    fn reached(&self) -> Vec<Id> {
        match self {
            Self::Numbers | Self::Checked(_) | Self::Tags(_) | Self::Text => Vec::new(),
            Self::Sequence(of) | Self::Array(of, _) | Self::Pointer { to: of, .. } => vec![*of],
            Self::Record(parts) | Self::Choice(_, parts) => parts.iter().map(|p| p.node).collect(),
            Self::Laid(laid) => laid.cells.clone(),
        }
    }
}

/// Each round gives a height to the nodes that have a value made of earlier rounds' nodes.
fn heights(nodes: &[Node]) -> Vec<Option<usize>> {
    let mut heights = vec![None; nodes.len()];
    for round in 0.. {
        let known = |id: &Id| heights[*id].is_some();
        let buildable = |id: &Id| match &nodes[*id].shape {
            Shape::Sequence(_) | Shape::Array(_, 0) | Shape::Pointer { nullable: true, .. } => true,
            Shape::Laid(_) => true,
            choice @ Shape::Choice(..) => choice.reached().iter().any(known),
            other => other.reached().iter().all(known),
        };
        let new: Vec<_> = (0..nodes.len())
            .filter(|id| !known(id))
            .filter(buildable)
            .collect();
        if new.is_empty() {
            break;
        }
        new.into_iter().for_each(|id| heights[id] = Some(round));
    }
    heights
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    ids: FxHashMap<(TypeId, bool), Id>,
    traits: Traits,
    /// The types that fields are sent via.
    converted: Vec<Id>,
}

impl Builder {
    /// `optional` is for a pointer in an `Option`.
    fn add(&mut self, ty: Type, optional: bool) -> Id {
        self.traits |= ty.traits;
        match ty.kind {
            Kind::Like(other) => {
                let id = self.add(other(), optional);
                self.converted
                    .extend(ty.traits.contains(Traits::VIA).then_some(id));
                return id;
            }
            Kind::Option(of) if of().form.pointer => return self.add(of(), true),
            _ => {}
        }
        let id = self.nodes.len();
        if let Some(&known) = self.ids.get(&(ty.id, optional)) {
            return known;
        }
        self.ids.insert((ty.id, optional), id);
        self.push(&ty, Shape::Text);
        let shape = self.shape(&ty, optional);
        self.nodes[id].plain = self.plain(&shape);
        self.nodes[id].shape = shape;
        id
    }

    fn push(&mut self, ty: &Type, shape: Shape) -> Id {
        self.nodes.push(Node {
            rust_name: ty.rust_name,
            element: ty.element(),
            plain: self.plain(&shape),
            shape,
        });
        self.nodes.len() - 1
    }

    fn plain(&self, shape: &Shape) -> bool {
        let inside = matches!(shape, Shape::Numbers | Shape::Array(..) | Shape::Record(_));
        inside && shape.reached().iter().all(|&id| self.nodes[id].plain)
    }

    fn shape(&mut self, ty: &Type, optional: bool) -> Shape {
        let part = |name, node| Part {
            name,
            node,
            offset: ty.element().align,
        };
        match &ty.kind {
            Kind::Scalar(_) | Kind::Raw(..) => Shape::Numbers,
            Kind::Checked(_, check) => Shape::Checked(*check),
            Kind::Tags(variants) => Shape::Tags(variants.iter().map(|v| v.1).collect()),
            Kind::Text => Shape::Text,
            Kind::Sequence(of) | Kind::Map { entry: of, .. } => {
                Shape::Sequence(self.add(of(), false))
            }
            Kind::Array(of, len) => Shape::Array(self.add(of(), false), *len),
            Kind::Record { fields, .. } => self.record(fields),
            Kind::Enum { variants, .. } => {
                let variants = variants.iter().map(|variant| {
                    let record = self.record(&variant.fields);
                    part(variant.names.0, self.push(ty, record))
                });
                Shape::Choice(enums::tag_bytes(ty.element()), variants.collect())
            }
            Kind::Option(of) => {
                let none = part("", self.push(ty, Shape::Numbers));
                Shape::Choice(1, vec![none, part("", self.add(of(), false))])
            }
            Kind::Pointer(owner, to) => Shape::Pointer {
                owner: *owner,
                to: self.add(to(), false),
                nullable: optional || matches!(owner, Owner::Weak(_)),
            },
            Kind::Laid(layout, of) => {
                Shape::Laid(Laid::new(*layout, *of, |ty| self.add(ty(), false)))
            }
            Kind::Like(_) => unreachable!("`add` looks through it"),
        }
    }

    fn record(&mut self, fields: &[Field]) -> Shape {
        let parts = fields.iter().map(|field| Part {
            name: field.names.0,
            node: self.add((field.ty)(), false),
            offset: field.offset,
        });
        Shape::Record(parts.collect())
    }
}

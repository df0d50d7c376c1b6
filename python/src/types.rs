//! A schema, and what each of its types is in Python.

use std::collections::HashMap;
use std::sync::Arc;

use nestra_backend::error;
use nestra_engine::columnar::offset_in;
use nestra_schema::{
    Columns, Discriminant, Field, Kind, ListLayout, Name, Owner, Scalar, Schema, SchemaBuilder,
    TypeIx, Variant,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::Raise;
use crate::objects::{AttributePlace, Dtype};

/// One type, as `nestra._type_table.Spec` describes it.
#[derive(FromPyObject)]
pub struct Spec<'py> {
    kind: String,
    shown: String,
    declared: Option<String>,
    parts: Vec<usize>,
    labels: Vec<Bound<'py, PyAny>>,
    path_labels: Vec<String>,
    cpp_labels: Vec<String>,
    numbers: Vec<i64>,
    members: Vec<Bound<'py, PyAny>>,
    cls: Bound<'py, PyAny>,
    dtype: Option<Bound<'py, PyAny>>,
    restore: Option<Bound<'py, PyAny>>,
    is_inferred: bool,
    is_recursive: bool,
}

/// How a struct holds its fields in Python.
pub enum Style {
    Tuple,
    NamedTuple,
    Dict,
    /// As attributes. Their places are unknown if reading one may run Python code.
    Object(Option<Vec<AttributePlace>>),
}

/// What Python has for one type.
pub struct Host {
    /// The class of the values.
    pub class: Py<PyAny>,
    /// Whether the type was inferred from some values, so that all others must have that very
    /// class.
    pub is_inferred: bool,
    /// Whether a value can lead to another of this type.
    pub is_recursive: bool,
    /// The dtype of an array of such values, if there is one.
    pub dtype: Option<Dtype>,
    /// For a list, the function that turns it into the kind of array that was uploaded.
    pub restore: Option<Py<PyAny>>,
    pub style: Style,
    /// The names of a struct's fields.
    pub labels: Vec<Py<PyAny>>,
    /// The members of an enum, the classes of a union's variants, or the labels that a dict omits
    /// when their value is `None`.
    pub members: Vec<Py<PyAny>>,
    /// The discriminant of each member of an enum, by the member's address.
    pub discriminants: HashMap<usize, i64>,
    /// For a list with the SoA layout, its columns and the offset of each in the struct.
    pub columns: Option<(Columns, Vec<usize>)>,
}

/// Some types, and all that they refer to.
#[pyclass(frozen, module = "nestra._native")]
pub struct Types {
    pub schema: Arc<Schema>,
    hosts: Vec<Host>,
}

#[pymethods]
impl Types {
    #[new]
    fn new(py: Python<'_>, specs: Vec<Spec<'_>>) -> PyResult<Self> {
        let mut builder = SchemaBuilder::default();
        let all = Vec::from_iter(specs.iter().map(|spec| {
            builder.declare(Name {
                path: spec.declared.clone(),
                ..Name::builtin(&spec.shown)
            })
        }));
        for (spec, &ty) in specs.iter().zip(&all) {
            builder.define(ty, spec.device_kind(&all)?);
        }
        let schema = builder.finish();
        let schema = (schema.map_err(|cause| error!(InvalidArgument, "{cause}"))).or_raise(py)?;
        let hosts = (specs.into_iter().zip(all)).map(|(spec, ty)| spec.host(&schema, ty));
        Ok(Self {
            hosts: hosts.collect::<PyResult<_>>()?,
            schema: Arc::new(schema),
        })
    }
}

impl Types {
    /// The type with this position among the specs.
    pub fn at(&self, index: usize) -> PyResult<TypeIx> {
        (self.schema.types().nth(index)).ok_or_else(|| PyValueError::new_err("no such type"))
    }

    #[inline(always)]
    pub fn host(&self, ty: TypeIx) -> &Host {
        &self.hosts[ty.index()]
    }
}

fn scalar(name: &str) -> Option<Scalar> {
    Some(match name {
        "uint8" => Scalar::U8,
        "uint16" => Scalar::U16,
        "uint32" => Scalar::U32,
        "uint64" => Scalar::U64,
        "int8" => Scalar::I8,
        "int16" => Scalar::I16,
        "int32" => Scalar::I32,
        "int64" => Scalar::I64,
        "float16" => Scalar::F16,
        "float32" => Scalar::F32,
        "float64" => Scalar::F64,
        "bool" => Scalar::Bool,
        _ => return None,
    })
}

/// What C++ calls the numbers of a `dtype`, and how the names of CUDA's vectors of them start.
#[pyfunction]
pub fn cpp_names(dtype: &str) -> Option<(&'static str, Option<&'static str>)> {
    scalar(dtype).map(|it| (it.cpp_name().trim_start_matches("::"), it.vector_prefix()))
}

impl Spec<'_> {
    fn device_kind(&self, all: &[TypeIx]) -> PyResult<Kind> {
        let (part, number) = (|at: usize| all[self.parts[at]], |at| self.numbers[at]);
        let labels = self.path_labels.iter().cloned();
        let labelled = labels.zip(self.cpp_labels.iter().cloned()).enumerate();
        let list = |layout| {
            let item = part(0);
            Kind::List { item, layout }
        };
        let pointer = |owner| Kind::Pointer { to: part(0), owner };
        let (kind, detail) = self.kind.split_once(' ').unwrap_or((&self.kind, ""));
        let unknown = || PyValueError::new_err(format!("no type is a {}", self.kind));
        Ok(match (kind, detail) {
            ("number", _) => Kind::Scalar(scalar(detail).ok_or_else(unknown)?),
            ("vector", _) => Kind::Vector(scalar(detail).ok_or_else(unknown)?, number(0) as usize),
            ("str", _) => Kind::String,
            ("array", _) => Kind::Array(part(0), number(0) as usize),
            ("list", "soa") => list(ListLayout::Soa),
            ("list", "interleaved") => list(ListLayout::Interleaved),
            ("list", "pitched") => list(ListLayout::Pitched(number(0) as usize)),
            ("list", _) => list(ListLayout::Rows),
            ("map", _) => Kind::Map { entry: part(0) },
            ("set", _) => Kind::Set(part(0)),
            ("option", _) => Kind::Option(part(0)),
            ("box", _) => pointer(Owner::Unique),
            ("shared", _) => pointer(Owner::Shared),
            ("struct", _) => {
                let fields = labelled.map(|(at, (label, cpp))| {
                    let mut field = Field::new(&label, part(at));
                    field.renamed = Some(cpp);
                    field
                });
                let fields = fields.collect();
                Kind::Struct { fields, align: 1 }
            }
            ("union", _) => {
                let variants = labelled.map(|(at, (label, cpp))| Variant {
                    name: label.into(),
                    renamed: Some(cpp),
                    fields: vec![Field::new("0", part(at))],
                });
                let variants = variants.collect();
                Kind::Union { variants, align: 1 }
            }
            ("enum", _) => {
                let is_small = self.numbers.iter().all(|&it| i32::try_from(it).is_ok());
                let variants = labelled.map(|(at, (_, name))| Discriminant {
                    name,
                    value: number(at).into(),
                });
                Kind::Enum {
                    bytes: if is_small { 4 } else { 8 },
                    variants: variants.collect(),
                }
            }
            _ => return Err(unknown()),
        })
    }

    fn host(self, schema: &Schema, ty: TypeIx) -> PyResult<Host> {
        let node = &schema[ty];
        let style = match self.kind.as_str() {
            "struct named" => Style::NamedTuple,
            "struct dict" => Style::Dict,
            "struct object" if self.members.len() == self.labels.len() => {
                let slots = self.labels.iter().zip(&self.members);
                let places = slots.map(|(name, slot)| AttributePlace::find(&self.cls, name, slot));
                Style::Object(places.collect::<PyResult<_>>().ok())
            }
            "struct object" => Style::Object(None),
            _ => Style::Tuple,
        };
        let columns = match node.kind {
            Kind::List {
                item,
                layout: ListLayout::Soa,
            } => {
                let columns = Columns::of(schema, item);
                let offsets = (columns.all.iter()).map(|it| offset_in(schema, item, &it.steps));
                let offsets = offsets.collect();
                Some((columns, offsets))
            }
            _ => None,
        };
        let addresses = self.members.iter().map(|member| member.as_ptr().addr());
        let unbind = |all: Vec<Bound<'_, PyAny>>| all.into_iter().map(Bound::unbind).collect();
        Ok(Host {
            class: self.cls.unbind(),
            is_inferred: self.is_inferred,
            is_recursive: self.is_recursive,
            dtype: (self.dtype.map(|it| Dtype::new(&it, node.element.size))).transpose()?,
            restore: self.restore.map(Bound::unbind),
            style,
            labels: unbind(self.labels),
            discriminants: addresses.zip(self.numbers).collect(),
            members: unbind(self.members),
            columns,
        })
    }
}

/// The classes that can hold the elements of a list. An upload notes those that it meets for each
/// type, as bits, so that a download can give the same.
pub mod container {
    pub const LIST: u8 = 1;
    pub const TUPLE: u8 = 2;
    pub const ARRAY: u8 = 4;
    pub const BYTES: u8 = 8;
    pub const BYTEARRAY: u8 = 16;
    /// One array with several axes, in place of a list of rows.
    pub const GRID: u8 = 32;
}

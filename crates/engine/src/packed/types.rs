//! The type of a packed value, without what depends on a language or on the device format.
//!
//! Equal types give equal tables, however many copies of a part their schemas have.

use nestra_backend::error;
use nestra_backend::error::{Error, Result};
use nestra_schema::{Field, Kind, ListLayout, Owner, Role, Scalar, Schema, TypeIx};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::damaged;

/// The name of a tuple of one field whose order is the opposite of that field's.
const REVERSED: &str = "reverse order";

/// One type of a table. `docs/reference/file-format.md` lists the kinds and their members.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// Such as `f32`, `list` or `array 3`.
    pub kind: String,
    /// The name of a struct, a union or an enum, without its module. It is `vector` for one of CUDA's
    /// vector types, `reverse order` for Rust's `Reverse`, and empty for any other type.
    pub name: String,
    /// A label, and the index of a type in the table. In an enum the number is a discriminant instead.
    pub members: Vec<(String, i64)>,
}

impl Entry {
    /// The members that are types, each with its label.
    pub fn parts(&self) -> impl Iterator<Item = (&str, usize)> {
        let members = if self.kind == "enum" {
            &[]
        } else {
            &self.members[..]
        };
        members.iter().map(|(label, ty)| (&**label, *ty as usize))
    }

    /// The type of each part, with that of the same part of `other`.
    fn parts_beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (usize, usize)> {
        self.parts().zip(other.parts()).map(|(a, b)| (a.1, b.1))
    }

    fn renumber(&mut self, mut number: impl FnMut(usize) -> usize) {
        if self.kind != "enum" {
            (self.members.iter_mut()).for_each(|it| it.1 = number(it.1 as usize) as i64);
        }
    }

    /// Whether values of the two types are written alike, if those of their parts are.
    fn is_like(&self, other: &Self) -> bool {
        // Each language has its own style for the names of variants.
        let letters = |label: &str| label.replace('_', "").to_lowercase();
        let is_same =
            |a: &str, b: &str| a == b || self.kind != "struct" && letters(a) == letters(b);
        let mut pairs = self.members.iter().zip(&other.members);
        (self.kind == other.kind && self.members.len() == other.members.len())
            && pairs.all(|(own, other)| is_same(&own.0, &other.0))
    }

    /// Whether keys of two types that are alike have the same order, if those of their parts do.
    fn sorts_like(&self, other: &Self) -> bool {
        let order = |entry: &Self| {
            let mut variants = Vec::from_iter(0..entry.members.len());
            variants.sort_by_key(|&at| entry.members[at].1);
            variants
        };
        match &*self.kind {
            "enum" => order(self) == order(other),
            _ => (self.name == REVERSED) == (other.name == REVERSED),
        }
    }

    /// What messages call the type.
    fn shown(&self) -> String {
        let labels = self
            .members
            .iter()
            .map(|it| &*it.0)
            .filter(|it| !it.is_empty());
        match Vec::from_iter(labels).join(", ") {
            labels if labels.is_empty() => self.kind.clone(),
            labels => format!(
                "{} {{{labels}}}",
                format!("{} {}", self.kind, self.name).trim()
            ),
        }
    }
}

/// What an entry is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Type(TypeIx),
    /// The fields of the variant with this index, as a struct.
    Variant(TypeIx, usize),
    Scalar(Scalar),
}

/// The table of one type of a schema.
pub(super) struct Table {
    /// The root comes first.
    pub entries: Vec<Entry>,
    /// Each type of the schema that has an entry, and the index of that.
    pub indices: Vec<(TypeIx, usize)>,
    /// The way to a pointer that nestra does not follow, if the type holds one.
    pub foreign: Option<String>,
}

impl Table {
    pub fn of(schema: &Schema, root: TypeIx) -> Self {
        let (mut keys, mut entries) = (vec![Key::Type(root)], Vec::new());
        let mut known = FxHashMap::from_iter([(keys[0], 0)]);
        while let Some(&key) = keys.get(entries.len()) {
            entries.push(describe(schema, key, &mut |key| {
                *known.entry(key).or_insert_with(|| {
                    keys.push(key);
                    keys.len() as i64 - 1
                })
            }));
        }
        let classes = classes(&entries);
        let mut distinct = Vec::new();
        for (mut entry, &class) in entries.into_iter().zip(&classes) {
            entry.renumber(|ty| classes[ty]);
            distinct.extend((class == distinct.len()).then_some(entry));
        }
        let indices = keys.into_iter().zip(classes).filter_map(|it| match it {
            (Key::Type(ty), class) => Some((ty, class)),
            _ => None,
        });
        let foreign = distinct.iter().position(|it| it.kind == "foreign");
        Self {
            foreign: foreign.map(|ty| way_to(&distinct, ty)),
            indices: indices.collect(),
            entries: distinct,
        }
    }

    /// Pairs each type of the table of a `file` with those of this table that stand in its places. The
    /// error calls the root `name`.
    pub fn pair(&self, file: &[Entry], name: &str) -> Result<Vec<(usize, usize)>> {
        let (mut pairs, mut known) = (vec![(0, 0)], FxHashSet::from_iter([(0, 0)]));
        let mut next = 0;
        while let Some(&(theirs, own)) = pairs.get(next) {
            let (found, wanted) = (&file[theirs], &self.entries[own]);
            let other_type = |cause: String| self.other_type(name, own, &cause);
            if !found.is_like(wanted) {
                let [found, wanted] = [found, wanted].map(Entry::shown);
                return Err(other_type(format!(
                    "is `{found}` in the file, and `{wanted}` here"
                )));
            }
            let is_rival = |it: &(usize, usize)| (it.0 == theirs) != (it.1 == own);
            if wanted.kind == "shared" && pairs.iter().any(is_rival) {
                return Err(other_type("shares its targets with other pointers".into()));
            }
            pairs.extend(
                found
                    .parts_beside(wanted)
                    .filter(|pair| known.insert(*pair)),
            );
            next += 1;
        }
        self.check_keys(file, &pairs, name).map(|()| pairs)
    }

    /// Fails if the keys of a map or a set are sorted otherwise in the `file` than kernels expect.
    fn check_keys(&self, file: &[Entry], pairs: &[(usize, usize)], name: &str) -> Result<()> {
        let parts = |(theirs, own): (usize, usize)| file[theirs].parts_beside(&self.entries[own]);
        let key_of = |&pair: &(usize, usize)| match &*self.entries[pair.1].kind {
            "set" => parts(pair).next(),
            "map" => parts(pair).flat_map(parts).next(),
            _ => None,
        };
        let mut keys = Vec::from_iter(pairs.iter().filter_map(key_of));
        let mut known = FxHashSet::default();
        while let Some((theirs, own)) = keys.pop() {
            if !file[theirs].sorts_like(&self.entries[own]) {
                let cause = "is used in keys, and sorts in another order in the file than here";
                return Err(self.other_type(name, own, cause));
            }
            keys.extend(parts((theirs, own)).filter(|pair| known.insert(*pair)));
        }
        Ok(())
    }

    fn other_type(&self, name: &str, ty: usize, cause: &str) -> Error {
        let way = way_to(&self.entries, ty);
        error!(
            InvalidData,
            "the file holds another type: `{name}{way}` {cause}"
        )
    }
}

/// Fails unless `entries` are a table that is numbered as a writer does it.
pub(super) fn check(entries: &[Entry]) -> Result<()> {
    let mut met = 1;
    for (index, entry) in entries.iter().enumerate() {
        let is_met = index < met;
        let mut is_next = |ty: usize| {
            met += usize::from(ty == met);
            ty < met
        };
        if !(is_met && entry.parts().all(|(_, ty)| is_next(ty))) {
            return Err(damaged("its types are out of order"));
        }
    }
    match met == entries.len() {
        true => Ok(()),
        false => Err(damaged("it names a type that it does not describe")),
    }
}

/// The steps from the root of a table to the first place that has the type `ty`.
fn way_to(entries: &[Entry], mut ty: usize) -> String {
    let mut way = String::new();
    while ty > 0 {
        let holders = entries.iter().enumerate();
        let mut holders =
            holders.filter_map(|(at, it)| Some((at, it.parts().find(|it| it.1 == ty)?.0)));
        let label;
        (ty, label) = holders.next().expect("an earlier type holds each type");
        match &*entries[ty].kind {
            "struct" | "union" => way.insert_str(0, &format!(".{label}")),
            "option" | "box" | "shared" => {}
            _ => way.insert_str(0, "[]"),
        }
    }
    way
}

/// Numbers the types so that equal ones get the same number, in the order of their first entries. Shared
/// pointers stay apart, since each such type has a pool of its own.
fn classes(entries: &[Entry]) -> Vec<usize> {
    let mut classes = vec![0; entries.len()];
    loop {
        let mut known = FxHashMap::default();
        let refined = Vec::from_iter(entries.iter().enumerate().map(|(index, entry)| {
            let (mut entry, next) = (entry.clone(), known.len());
            entry.renumber(|ty| classes[ty]);
            let pool = (entry.kind == "shared").then_some(index);
            *known.entry((entry, pool)).or_insert(next)
        }));
        if std::mem::replace(&mut classes, refined) == classes {
            return classes;
        }
    }
}

/// Makes the entry for `key`. `index` gives the index of each type that it refers to.
fn describe(schema: &Schema, key: Key, index: &mut dyn FnMut(Key) -> i64) -> Entry {
    let mut entry = |kind: &str, name: &str, parts: &[(&str, Key)]| Entry {
        kind: kind.into(),
        name: name.into(),
        members: Vec::from_iter(parts.iter().map(|&(label, key)| (label.into(), index(key)))),
    };
    let (ty, node) = match key {
        Key::Scalar(scalar) => return entry(scalar_kind(scalar), "", &[]),
        Key::Type(ty) | Key::Variant(ty, _) => (ty, &schema[ty]),
    };
    let declared = (node.name.renamed.as_deref()).or(node.name.path.as_deref());
    let name = declared.and_then(|it| it.rsplit("::").next()).unwrap_or("");
    let (kind, item) = match (&node.kind, key) {
        (Kind::Union { variants, .. }, Key::Variant(_, number)) => {
            let variant = &variants[number];
            return entry(
                "struct",
                &variant.name,
                &saved_fields(schema, &variant.fields),
            );
        }
        (Kind::Union { variants, .. }, _) => {
            let variants = variants
                .iter()
                .enumerate()
                .map(|(number, it)| match &it.fields[..] {
                    [only] if &*only.name == "0" => (&*it.name, Key::Type(only.ty)),
                    _ => (&*it.name, Key::Variant(ty, number)),
                });
            return entry("union", name, &Vec::from_iter(variants));
        }
        (Kind::Struct { fields, .. }, _) => {
            let name = match node.role {
                Role::Reversed => REVERSED,
                _ => name,
            };
            return entry("struct", name, &saved_fields(schema, fields));
        }
        (Kind::Enum { variants, .. }, _) => {
            let members = variants.iter().map(|it| (it.name.clone(), it.value as i64));
            let members = members.collect();
            return Entry {
                members,
                ..entry("enum", name, &[])
            };
        }
        (&Kind::Scalar(scalar), _) => return entry(scalar_kind(scalar), "", &[]),
        (&Kind::Vector(scalar, len), _) => {
            return entry(
                &format!("array {len}"),
                "vector",
                &[("", Key::Scalar(scalar))],
            );
        }
        (Kind::String, _) => return entry("string", "", &[]),
        (Kind::Foreign { .. }, _) => return entry("foreign", "", &[]),
        (&Kind::Array(item, len), _) => (format!("array {len}"), item),
        (&Kind::Option(of), _) => {
            let kind = &schema[of].kind;
            let is_weak = matches!(
                kind,
                Kind::Pointer {
                    owner: Owner::Weak(_),
                    ..
                }
            );
            (
                "option".into(),
                schema.pool_of(of).filter(|_| is_weak).unwrap_or(of),
            )
        }
        (&Kind::Map { entry }, _) => ("map".into(), entry),
        (&Kind::Set(key), _) => ("set".into(), key),
        (&Kind::Pointer { to, owner }, _) => match owner {
            Owner::Unique => ("box".into(), to),
            Owner::Shared => ("shared".into(), to),
            Owner::Weak(shared) => ("option".into(), shared),
        },
        (&Kind::List { item, layout }, _) => match layout {
            ListLayout::Rows => ("list".into(), item),
            ListLayout::Csr => ("csr".into(), item),
            ListLayout::Pitched(rank) => (format!("pitched {rank}"), item),
            ListLayout::Interleaved => ("interleaved".into(), item),
            ListLayout::Soa => ("soa".into(), item),
        },
    };
    entry(&kind, "", &[("", Key::Type(item))])
}

/// Those of `fields` that a file holds. An origin tag means something in one process only.
fn saved_fields<'a>(schema: &Schema, fields: &'a [Field]) -> Vec<(&'a str, Key)> {
    let saved = fields
        .iter()
        .filter(|it| schema[it.ty].role != Role::Origin);
    saved.map(|it| (&*it.name, Key::Type(it.ty))).collect()
}

fn scalar_kind(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::U8 => "u8",
        Scalar::U16 => "u16",
        Scalar::U32 => "u32",
        Scalar::U64 => "u64",
        Scalar::U128 => "u128",
        Scalar::I8 => "i8",
        Scalar::I16 => "i16",
        Scalar::I32 => "i32",
        Scalar::I64 => "i64",
        Scalar::I128 => "i128",
        Scalar::F16 => "f16",
        Scalar::BF16 => "bf16",
        Scalar::F32 => "f32",
        Scalar::F64 => "f64",
        Scalar::Bool => "bool",
        Scalar::Char => "char",
    }
}

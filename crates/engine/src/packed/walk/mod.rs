//! The one walk that puts a value in the order of the file format, whether it saves or restores.
//!
//! The walk knows the format, and checks every value that can be invalid. A [`Side`] moves the bytes in
//! its direction. The walk goes depth first, and keeps what is left of each list on a stack of tasks.

mod lists;

use nestra_backend::error::{Error, Result};
use nestra_schema::{
    Columns, Element, Field, Kind, ListLayout, Node, Owner, Role, Scalar, Schema, TypeIx,
    ValidationError, tag_bytes,
};

pub(super) use self::lists::Extents;
use super::cells::Cells;
use super::header::Totals;
use crate::format;

/// One direction of a walk. Each address is a device address.
pub(super) trait Side {
    /// Whether the walk passes over values without pointers, because it only counts.
    const SKIPS_DATA: bool = false;

    /// The error for an invalid value.
    fn invalid(cause: impl std::fmt::Display) -> Error;

    /// Moves `len` bytes as they are, and shows them to `see` in pieces.
    fn bytes(&mut self, at: u64, len: usize, see: impl FnMut(&[u8])) -> Result<()>;

    /// Moves the first few of some `cells` as they are, and returns how many. That is none if the first
    /// must be left to [`bytes`](Self::bytes).
    fn cells(&mut self, at: u64, cells: Cells) -> Result<usize>;

    /// Moves a number that takes `size` bytes of the file. A save writes the one that `on_device` gives.
    fn number(
        &mut self,
        size: usize,
        on_device: impl FnOnce(&mut Self) -> Result<u64>,
    ) -> Result<u64>;

    /// Reads an aligned number of `size` bytes from the device.
    fn load(&mut self, at: u64, size: usize) -> Result<u128>;

    /// Writes such a number, unless the walk saves.
    fn store(&mut self, at: u64, size: usize, number: u128) -> Result<()>;

    /// Gives the address of the `count` values that the pointer at `slot` owns. A save checks the pointer,
    /// and a restore allocates the values and sets it.
    fn run(&mut self, slot: u64, count: usize, element: Element) -> Result<u64>;

    /// May move the first few of `count` lists of dense `element`s at once, whose headers lie `step` bytes
    /// apart. Returns how many it has moved, and the sum of their lengths.
    #[inline(always)]
    fn touching_rows(
        &mut self,
        _at: u64,
        _step: usize,
        _count: usize,
        _element: Element,
    ) -> Result<(usize, usize)> {
        Ok((0, 0))
    }

    /// Moves the pointer at `slot`, which leads to an object in the pool of the type `pool`.
    fn shared(&mut self, slot: u64, pool: TypeIx) -> Result<()>;

    /// The type and the address of the next shared object that a pointer has led to.
    fn next_object(&mut self) -> Option<(TypeIx, u64)>;

    #[inline(always)]
    fn word(&mut self, at: u64) -> Result<u64> {
        Ok(self.load(at, 8)? as u64)
    }

    /// Moves the word at `at`, and returns it.
    #[inline(always)]
    fn length(&mut self, at: u64) -> Result<usize> {
        let length = self.number(8, |side| side.word(at))?;
        self.store(at, 8, length.into()).map(|()| length as usize)
    }
}

/// How the values of one type are written.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// They take no bytes of the file.
    Nothing,
    /// Their bytes on the device are those in the file, and any bytes are valid.
    Dense,
    Other,
}

/// What the walk has yet to do.
pub(super) enum Task<'a> {
    /// `count` values of one type, which lie `step` bytes apart.
    Values {
        ty: TypeIx,
        at: u64,
        step: usize,
        count: usize,
    },
    /// Some fields of the struct or the variant at an address.
    Fields(&'a [Field], u64),
    /// `count` rows of `item`s, or their row headers, which lie `step` bytes apart. Pitched rows have
    /// `columns`.
    Rows {
        item: TypeIx,
        at: u64,
        step: usize,
        count: usize,
        columns: Option<usize>,
    },
}

pub(super) struct Walk<'a, S> {
    pub schema: &'a Schema,
    pub side: S,
    /// For each type of the schema, what its containers have held so far.
    pub totals: Vec<Totals>,
    pub tasks: Vec<Task<'a>>,
    /// For each type, its columns once it has been met as the item of a list in the SoA layout.
    pub columns: Vec<Option<Columns>>,
    forms: Vec<Form>,
}

/// The size of the index of one of `count` variants in a file.
fn index_bytes(count: usize) -> usize {
    if count <= 256 { 1 } else { 4 }
}

/// This recurses only as deep as types nest without a pointer.
fn form(schema: &Schema, ty: TypeIx, keeps_origins: bool, known: &mut [Option<Form>]) -> Form {
    if let Some(form) = known[ty.index()] {
        return form;
    }
    let (node, inline) = (&schema[ty], schema[ty].kind.inline_types());
    let parts = Vec::from_iter(
        inline
            .iter()
            .map(|&ty| form(schema, ty, keeps_origins, known)),
    );
    let all = |form| parts.iter().all(|it| *it == form);
    let size = || {
        inline
            .iter()
            .map(|&ty| schema[ty].element.size)
            .sum::<usize>()
    };
    *known[ty.index()].insert(match node.kind {
        Kind::Scalar(_) if node.role == Role::Origin && !keeps_origins => Form::Nothing,
        Kind::Array(..) | Kind::Struct { .. } if all(Form::Nothing) => Form::Nothing,
        Kind::Array(..) if all(Form::Dense) => Form::Dense,
        Kind::Struct { .. } if all(Form::Dense) && size() == node.element.size => Form::Dense,
        Kind::Scalar(_) | Kind::Vector(..) | Kind::Foreign { .. } if node.is_pod => Form::Dense,
        _ => Form::Other,
    })
}

impl<'a, S: Side> Walk<'a, S> {
    /// A walk that `keeps_origins` moves origin tags too, which no file does.
    pub fn new(schema: &'a Schema, side: S, keeps_origins: bool) -> Self {
        let mut known = vec![None; schema.types().len()];
        let forms = schema
            .types()
            .map(|ty| match S::SKIPS_DATA && !schema[ty].has_pointers {
                true => Form::Nothing,
                false => form(schema, ty, keeps_origins, &mut known),
            });
        Self {
            schema,
            side,
            forms: forms.collect(),
            totals: vec![Totals::default(); known.len()],
            columns: vec![None; known.len()],
            tasks: Vec::new(),
        }
    }

    /// Whether values of the type `ty` take no bytes of the file.
    pub fn skips(&self, ty: TypeIx) -> bool {
        self.forms[ty.index()] == Form::Nothing
    }

    /// Does all tasks, and then walks the shared objects.
    pub fn finish(&mut self) -> Result<()> {
        loop {
            match self.tasks.pop() {
                Some(Task::Values {
                    ty,
                    at,
                    step,
                    count,
                }) => self.values(ty, at, step, count)?,
                Some(Task::Fields(fields, at)) => self.fields(fields, at)?,
                Some(Task::Rows {
                    item,
                    at,
                    step,
                    count,
                    columns,
                }) => {
                    let (next, count) = (at + step as u64, count - 1);
                    let rest = Task::Rows {
                        item,
                        at: next,
                        step,
                        count,
                        columns,
                    };
                    self.tasks.extend((count > 0).then_some(rest));
                    self.row(item, at, columns)?;
                }
                None => match self.side.next_object() {
                    Some((ty, at)) => self.value(ty, at)?,
                    None => return Ok(()),
                },
            }
        }
    }

    /// Walks values that a container leads to. That is done at once unless they can lead to further ones.
    #[inline(always)]
    pub fn children(&mut self, ty: TypeIx, at: u64, step: usize, count: usize) -> Result<()> {
        let element = self.schema[ty].element;
        match self.forms[ty.index()] {
            _ if count == 0 => {}
            Form::Nothing => {}
            Form::Dense if step == element.size => self.side.bytes(at, count * step, |_| {})?,
            _ if element.has_children => self.tasks.push(Task::Values {
                ty,
                at,
                step,
                count,
            }),
            _ => self.values(ty, at, step, count)?,
        }
        Ok(())
    }

    /// Walks values until one of them leaves a task, and then puts the others below that.
    fn values(&mut self, ty: TypeIx, at: u64, step: usize, count: usize) -> Result<()> {
        let (node, depth) = (&self.schema[ty], self.tasks.len());
        let mut addresses = (0..count).map(|index| at + (index * step) as u64);
        match node.kind {
            _ if self.skips(ty) => return Ok(()),
            _ if self.forms[ty.index()] == Form::Dense && step == node.element.size => {
                return self.side.bytes(at, count * step, |_| {});
            }
            _ if self.forms[ty.index()] == Form::Dense => {
                return self.dense_cells(at, step, node.element.size, count);
            }
            Kind::Scalar(Scalar::Bool) if step == 1 => {
                let mut most = 0;
                (self.side).bytes(at, count, |it| {
                    most = it.iter().copied().fold(most, u8::max)
                })?;
                return self.check_scalar(node, most.into());
            }
            Kind::List {
                item,
                layout: ListLayout::Rows,
            } if self.forms[item.index()] != Form::Other => {
                return self.dense_rows(ty, item, at, step, count);
            }
            _ => {}
        }
        while let Some(at) = addresses.next() {
            self.value(ty, at)?;
            if self.tasks.len() > depth && addresses.len() > 0 {
                let (at, count) = (at + step as u64, addresses.len());
                self.tasks.insert(
                    depth,
                    Task::Values {
                        ty,
                        at,
                        step,
                        count,
                    },
                );
                break;
            }
        }
        Ok(())
    }

    /// Like [`values`](Self::values), for dense ones of `size` bytes that do not touch.
    fn dense_cells(
        &mut self,
        mut at: u64,
        step: usize,
        size: usize,
        mut count: usize,
    ) -> Result<()> {
        while count > 0 {
            let moved = match Cells::new(step, size, count) {
                Some(cells) => self.side.cells(at, cells)?,
                None => 0,
            };
            if moved == 0 {
                self.side.bytes(at, size, |_| {})?;
            }
            (at, count) = (at + (moved.max(1) * step) as u64, count - moved.max(1));
        }
        Ok(())
    }

    /// Like [`values`](Self::values), for lists of the type `ty` whose `item`s leave no task.
    fn dense_rows(
        &mut self,
        ty: TypeIx,
        item: TypeIx,
        mut at: u64,
        step: usize,
        mut count: usize,
    ) -> Result<()> {
        let element = self.schema[item].element;
        // A save writes nothing for items that take no bytes of the file, whatever their size.
        let may_batch = S::SKIPS_DATA || !self.skips(item);
        while count > 0 {
            let (rows, elements) = match may_batch {
                true => self.side.touching_rows(at, step, count, element)?,
                false => (0, 0),
            };
            match rows {
                0 => self.plain_list(ty, item, at)?,
                _ => self.totals[ty.index()].add(Totals {
                    containers: rows as u64,
                    rows: 0,
                    elements: elements as u64,
                }),
            }
            (at, count) = (at + (rows.max(1) * step) as u64, count - rows.max(1));
        }
        Ok(())
    }

    /// Like [`values`](Self::values), for the `fields` of the struct at `at`.
    fn fields(&mut self, mut fields: &'a [Field], at: u64) -> Result<()> {
        let depth = self.tasks.len();
        while let Some(field) = fields.split_off_first() {
            self.value(field.ty, at + field.offset() as u64)?;
            if self.tasks.len() > depth && !fields.is_empty() {
                self.tasks.insert(depth, Task::Fields(fields, at));
                break;
            }
        }
        Ok(())
    }

    /// Walks one value, and leaves tasks for what it leads to.
    #[inline(always)]
    pub fn value(&mut self, ty: TypeIx, at: u64) -> Result<()> {
        match self.forms[ty.index()] {
            Form::Nothing => Ok(()),
            Form::Dense => self.side.bytes(at, self.schema[ty].element.size, |_| {}),
            Form::Other => self.by_kind(ty, at),
        }
    }

    fn by_kind(&mut self, ty: TypeIx, at: u64) -> Result<()> {
        let node = &self.schema[ty];
        let size = node.element.size;
        match node.kind {
            Kind::Scalar(_) | Kind::Vector(..) | Kind::Foreign { .. } => {
                self.side.bytes(at, size, |_| {})?;
                let raw = self.side.load(at, size)?;
                self.check_scalar(node, raw)
            }
            Kind::Enum { ref variants, .. } => {
                let index = self.variant(node, variants.len(), |side| {
                    let raw = side.load(at, size)?.to_le_bytes();
                    let index = format::position(variants, |it| it.value, &raw[..size]);
                    Ok(index.unwrap_or(usize::MAX) as u64)
                })?;
                self.side.store(at, size, variants[index].value as u128)
            }
            Kind::Struct { ref fields, .. } => self.fields(fields, at),
            Kind::Union { ref variants, .. } => {
                let size = tag_bytes(node.element);
                let index =
                    self.variant(node, variants.len(), |side| Ok(side.load(at, size)? as u64))?;
                self.side.store(at, size, index as u128)?;
                self.fields(&variants[index].fields, at + node.element.align as u64)
            }
            Kind::Option(of) => match self.schema.option_offset(of) {
                0 => self.optional_pointer(node, of, at),
                offset => {
                    let flag = self.variant(node, 2, |side| Ok(side.load(at, 1)? as u64))?;
                    self.side.store(at, 1, flag as u128)?;
                    if flag == 1 {
                        self.value(of, at + offset as u64)
                    } else {
                        Ok(())
                    }
                }
            },
            Kind::Array(item, len) => self.values(item, at, self.schema[item].element.size, len),
            Kind::String => self.string(ty, at),
            Kind::Map { entry: item }
            | Kind::Set(item)
            | Kind::List {
                item,
                layout: ListLayout::Rows,
            } => self.plain_list(ty, item, at),
            Kind::List { .. } => self.list(ty, at),
            Kind::Pointer {
                owner: Owner::Weak(_),
                ..
            } => self.optional_pointer(node, ty, at),
            Kind::Pointer { .. } => self.pointer(ty, at),
        }
    }

    fn check_scalar(&self, node: &Node, raw: u128) -> Result<()> {
        let is_valid = match node.kind {
            Kind::Scalar(Scalar::Bool) => raw <= 1,
            Kind::Scalar(Scalar::Char) => char::from_u32(raw as u32).is_some(),
            _ => node.role.allows(raw),
        };
        match is_valid {
            true => Ok(()),
            false => Err(S::invalid(ValidationError::not_a(
                raw as u64,
                &node.name.shown,
            ))),
        }
    }

    /// Moves the index of one of the `count` variants of `node`, which a save gets from `on_device`.
    #[inline(always)]
    fn variant(
        &mut self,
        node: &Node,
        count: usize,
        on_device: impl FnOnce(&mut S) -> Result<u64>,
    ) -> Result<usize> {
        match self.side.number(index_bytes(count), on_device)? as usize {
            index if index < count => Ok(index),
            index => Err(S::invalid(ValidationError::no_variant(
                index as u128,
                &node.name.shown,
            ))),
        }
    }

    fn optional_pointer(&mut self, option: &Node, pointer: TypeIx, at: u64) -> Result<()> {
        match self.variant(option, 2, |side| Ok((side.word(at)? != 0).into()))? {
            0 => self.side.store(at, 8, 0),
            _ => self.pointer(pointer, at),
        }
    }

    fn pointer(&mut self, ty: TypeIx, at: u64) -> Result<()> {
        if let Some(pool) = self.schema.pool_of(ty) {
            return self.side.shared(at, pool);
        }
        let to = self.schema[ty]
            .kind
            .target_type()
            .expect("a pointer has a target");
        let element = self.schema[to].element;
        let address = self.side.run(at, 1, element)?;
        self.count(ty, 0, 1);
        self.children(to, address, element.size, 1)
    }

    /// Adds one container of the type `ty` to the totals.
    #[inline(always)]
    pub fn count(&mut self, ty: TypeIx, rows: usize, elements: usize) {
        let (containers, rows, elements) = (1, rows as u64, elements as u64);
        self.totals[ty.index()].add(Totals {
            containers,
            rows,
            elements,
        });
    }

    #[inline(always)]
    fn plain_list(&mut self, ty: TypeIx, item: TypeIx, at: u64) -> Result<()> {
        let (len, element) = (self.side.length(at + 8)?, self.schema[item].element);
        let address = self.side.run(at, len, element)?;
        self.count(ty, 0, len);
        self.children(item, address, element.size, len)
    }

    fn string(&mut self, ty: TypeIx, at: u64) -> Result<()> {
        let (len, mut text) = (self.side.length(at + 8)?, Utf8::default());
        let address = self.side.run(at, len, Element::leaf(1, 1))?;
        self.count(ty, 0, len);
        self.side.bytes(address, len, |piece| text.add(piece))?;
        match text.is_invalid || !text.unfinished.is_empty() {
            true => Err(S::invalid("a string is not UTF-8")),
            false => Ok(()),
        }
    }
}

/// Checks text that comes in pieces.
#[derive(Default)]
struct Utf8 {
    /// The start of the character that the last piece has ended in.
    unfinished: Vec<u8>,
    is_invalid: bool,
}

impl Utf8 {
    fn add(&mut self, mut piece: &[u8]) {
        while !self.unfinished.is_empty()
            && let Some(byte) = piece.split_off_first()
        {
            let longer = [&std::mem::take(&mut self.unfinished)[..], &[*byte]].concat();
            self.add(&longer);
        }
        match str::from_utf8(piece) {
            Ok(_) => {}
            Err(cause) if cause.error_len().is_some() => self.is_invalid = true,
            Err(cause) => self.unfinished = piece[cause.valid_up_to()..].into(),
        }
    }
}

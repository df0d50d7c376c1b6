//! What a file says before its records, and how its numbers are written.

use std::collections::BTreeSet;
use std::ops::Range;

use nestra_backend::error;
use nestra_backend::error::{Error, Result};
use nestra_engine::packed::{BodyReader, BodyWriter, Entry, Frames, Header, Totals, damaged};

use super::table::Counts;
use super::types::StoredType;

/// The low bits of a record's first number are its tag.
pub const TAG_BITS: u32 = 3;
pub const ZEROS: usize = 0;
pub const BYTES: usize = 1;
pub const NULL: usize = 2;
pub const POINTER: usize = 3;
pub const SHIFTED_POINTER: usize = 4;
pub const VECTOR: usize = 5;
pub const TABLE_OF_POINTERS: usize = 6;
pub const TABLE_OF_VECTORS: usize = 7;

/// No type is aligned more strictly than this, and no image is larger.
const MAX_ALIGN: usize = 1 << 28;
const MAX_BYTES: u64 = 1 << 48;

/// The most bytes that the walk over an image may look at, if the records have given `supplied`
/// bytes of it. Arrays may overlap, so without a limit a short file could keep its reader busy for
/// hours.
pub fn work_limit(supplied: usize) -> usize {
    supplied.saturating_mul(64).saturating_add(1 << 20)
}

#[derive(Default)]
pub struct Head {
    /// As in [`Contents`](super::Contents).
    pub types: BTreeSet<StoredType>,
    pub has_segments: bool,
    pub counts: Vec<Counts>,
    /// The size of the image, and its alignment.
    pub bytes: usize,
    pub align: usize,
    pub root_offset: usize,
    /// The offsets of the elements, if the root is a `std::vector` that has any.
    pub elements: Range<usize>,
}

pub fn other_type(cause: impl std::fmt::Display) -> Error {
    error!(InvalidData, "the file holds another type: {cause}")
}

/// Fails unless `header` was written for a handle whose type has this `name`.
pub fn check_name(header: &Header, name: &str) -> Result<()> {
    match &header.types[0] {
        root if !root.kind.starts_with("c++") => {
            Err(other_type("it was saved from Rust or Python"))
        }
        root if root.name != name => Err(other_type(format!("it is a `{}`", root.name))),
        _ => Ok(()),
    }
}

/// Appends `number` in LEB128.
#[inline(always)]
pub fn push_number(bytes: &mut Vec<u8>, mut number: usize) {
    // The sizes of rows take one byte or two at random, so this case has no branch on which.
    if number < 1 << 14 {
        let is_long = number >= 128;
        bytes.extend_from_slice(&[number as u8 | u8::from(is_long) << 7, (number >> 7) as u8]);
        return bytes.truncate(bytes.len() - usize::from(!is_long));
    }
    while number >= 128 {
        bytes.push(number as u8 | 128);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline(always)]
pub fn read_number(body: &mut BodyReader<'_, '_>) -> Result<usize> {
    if let [first, second, ..] = *body.peek()
        && first & second < 128
    {
        let is_long = usize::from(first >> 7);
        body.skip(1 + is_long);
        return Ok(usize::from(first & 127) | (usize::from(second) * is_long) << 7);
    }
    let (mut number, mut byte) = (0, [0]);
    for shift in (0..usize::BITS).step_by(7) {
        body.read(&mut byte)?;
        number |= usize::from(byte[0] & 127) << shift;
        if byte[0] < 128 {
            return Ok(number);
        }
    }
    Err(damaged("a number has no end"))
}

impl Head {
    /// Gives `output` the header for a handle whose type has this `name`, and starts the body.
    pub fn write<'a, 'f>(
        &self,
        name: &str,
        output: &'a mut Frames<'f>,
    ) -> Result<BodyWriter<'a, 'f>> {
        let entry = |kind: String, name: &str, members| Entry {
            kind,
            name: name.into(),
            members,
        };
        let members = (1..=self.types.len() as i64).map(|index| (String::new(), index));
        let mut types = vec![entry("c++".into(), name, members.collect())];
        types.extend((self.types.iter()).map(|it| entry(it.kind(), &it.name, Vec::new())));
        let mut totals = vec![Totals::default(); types.len()];
        totals[0].elements = self.bytes as u64;
        let mut body = BodyWriter::new(output, Header { types, totals }.to_bytes())?;

        let Range { start, end } = self.elements;
        let numbers = [
            self.align,
            self.has_segments.into(),
            self.root_offset,
            start,
            end,
            self.counts.len(),
        ];
        let counts =
            (self.counts.iter()).flat_map(|level| [level.len()].into_iter().chain(level.iter()));
        let mut bytes = Vec::new();
        for number in numbers.into_iter().chain(counts) {
            push_number(&mut bytes, number);
            if bytes.len() >= 4096 {
                body.write(&bytes)?;
                bytes.clear();
            }
        }
        body.write(&bytes).map(|()| body)
    }

    /// Takes the header from `input`. The fields that the body gives are left to
    /// [`read_body`](Self::read_body).
    pub fn read_header(name: &str, input: &mut Frames<'_>) -> Result<Self> {
        let header = Header::read(input)?;
        check_name(&header, name)?;
        let types = header.types[1..].iter().map(StoredType::read);
        match (types.collect(), header.totals[0].elements) {
            (Some(types), bytes @ ..MAX_BYTES) => Ok(Self {
                types,
                bytes: bytes as usize,
                ..Self::default()
            }),
            _ => Err(damaged("its header has an impossible size")),
        }
    }

    /// Reads up to the records. A root of this type has at most `stars` levels of counts.
    pub fn read_body(&mut self, body: &mut BodyReader<'_, '_>, stars: usize) -> Result<()> {
        let mut next = || read_number(body);
        (self.align, self.has_segments, self.root_offset) = (next()?, next()? != 0, next()?);
        let (start, end, levels) = (next()?, next()?, next()?);
        if !self.align.is_power_of_two() || self.align > MAX_ALIGN {
            return Err(damaged("its alignment is impossible"));
        } else if start > end || end.max(self.root_offset) > self.bytes || levels > stars {
            return Err(damaged("its root is impossible"));
        }
        self.elements = start..end;
        for _ in 0..levels {
            let mut level = Counts::default();
            (0..next()?).try_for_each(|_| next().map(|count| level.push(count)))?;
            self.counts.push(level);
        }
        Ok(())
    }
}

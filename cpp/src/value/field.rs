//! One call of a `describe`, and what it means for a host value.

use std::ffi::CStr;
use std::ptr;

use nestra_backend::error::ErrorKind;

use super::context::Fault;
use super::live::Origin;
use super::{Failed, Live, Outcome, Values};
use crate::abi::{FieldCall, FieldKind, Shape, StateKind};
use crate::shape::ShapeKey;

pub struct Field<'a> {
    pub owner: &'a Live<'a>,
    /// Which value of `owner` it is in.
    pub index: usize,
    /// How many calls came before it.
    pub ordinal: usize,
    /// Where in the value it is. All its bytes are inside.
    pub offset: usize,
    pub edge: &'a FieldCall<'a>,
}

/// What a field of a host value leads to.
pub enum Link<'a> {
    /// A run that it owns, which may be empty.
    Child(Live<'a>),
    Object(ShapeKey, usize),
    Alias(ShapeKey, usize),
    /// An object or an alias that is not there.
    Null,
    /// The field is kept, skipped or only mentioned.
    Nothing,
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub fn shape(&self) -> &'static Shape {
        self.edge.shape.expect("a pointer has a shape")
    }

    /// A pointer in the field: its only one, or one of a vector's three.
    #[inline(always)]
    pub fn word(&self, number: usize) -> usize {
        assert!(8 * number + 8 <= self.edge.bytes);
        // SAFETY: the field has these bytes.
        unsafe { self.edge.field.cast::<usize>().add(number).read_unaligned() }
    }

    #[cold]
    pub fn fail(&self, kind: ErrorKind, words: String) -> Failed {
        self.owner.cx.fail(kind, self.path(), words)
    }

    /// The count that `describe` gave, if an array can have it.
    #[inline(always)]
    pub fn count(&self, kind: ErrorKind) -> Outcome<usize> {
        let (count, of) = (self.edge.count, self.shape().ty);
        let bytes = (count as usize).checked_mul(of.size);
        match bytes {
            Some(bytes) if bytes <= self.owner.cx.limit => Ok(count as usize),
            _ => Err(self.refuse_count(kind)),
        }
    }

    #[cold]
    fn refuse_count(&self, kind: ErrorKind) -> Failed {
        let (count, of, limit) = (self.edge.count, self.shape().ty, self.owner.cx.limit);
        let (kind, words) = match count.checked_mul(of.size as i64) {
            _ if count < 0 => (kind, format!("its count {count} is negative")),
            _ if count == i64::MAX => (
                kind,
                "its count overflows; it may be a negative number made unsigned".into(),
            ),
            None => (kind, format!("its count {count} of `{of}` overflows")),
            Some(bytes) => (
                match kind {
                    ErrorKind::InvalidArgument => ErrorKind::OutOfMemory,
                    other => other,
                },
                format!("its count {count} of `{of}` takes {bytes} bytes; the device has {limit}"),
            ),
        };
        let bytes = (count as usize).checked_mul(of.size);
        self.owner.cx.keep(Fault {
            kind,
            location: self.path(),
            words,
            bytes: bytes.filter(|_| kind == ErrorKind::OutOfMemory),
        })
    }

    /// The const of a pointer is shallow, and that of a vector deep.
    #[inline(always)]
    pub fn is_writable(&self) -> bool {
        !self.edge.is_const && (self.owner.values.writable || self.edge.kind != FieldKind::Vector)
    }

    /// The `count` values at `start`, as this field's child.
    #[inline(always)]
    pub fn child(&'a self, start: *mut u8, count: usize) -> Live<'a> {
        let (owner, shape, kind) = (&self.owner.values, self.shape(), self.edge.kind);
        let values = Values {
            single: matches!(kind, FieldKind::UniquePtr | FieldKind::Object),
            writable: self.is_writable(),
            text: kind == FieldKind::String,
            depth: owner.depth + 1,
            closures: match shape.state_kind {
                StateKind::Closure => owner.closures + 1,
                _ => 0,
            },
            landmark: owner.landmark,
            ..Values::new(shape, start, count)
        };
        Live {
            values,
            cx: self.owner.cx,
            state: self.edge.state,
            origin: Origin::Field(self),
        }
    }

    /// Reads the field of a host value, and checks it.
    #[inline(always)]
    pub fn link(&'a self) -> Outcome<Link<'a>> {
        const BAD: ErrorKind = ErrorKind::InvalidArgument;
        let count = match self.edge.kind {
            FieldKind::Keep | FieldKind::Skip | FieldKind::Opaque => return Ok(Link::Nothing),
            FieldKind::Object | FieldKind::Alias if self.word(0) == 0 => return Ok(Link::Null),
            FieldKind::Object => {
                self.check_plain()?;
                return Ok(Link::Object(ShapeKey(self.shape()), self.word(0)));
            }
            FieldKind::Alias => return Ok(Link::Alias(ShapeKey(self.shape()), self.word(0))),
            FieldKind::Array if !self.owner.values.is_scratch() => self.count(BAD)?,
            FieldKind::Array | FieldKind::Scratch => {
                return Ok(Link::Child(self.child(ptr::null_mut(), self.count(BAD)?)));
            }
            FieldKind::Vector => self.word(1).wrapping_sub(self.word(0)) / self.shape().ty.size,
            FieldKind::UniquePtr => usize::from(self.word(0) != 0),
            FieldKind::String if self.word(0) == 0 => 0,
            FieldKind::String => {
                let start = ptr::with_exposed_provenance(self.word(0));
                // SAFETY: the description says that it is a string.
                unsafe { CStr::from_ptr(start) }.count_bytes() + 1
            }
        };
        let mut child = self.child(ptr::with_exposed_provenance_mut(self.word(0)), count);
        if count > 0 {
            if child.values.start.is_null() {
                return Err(self.fail(BAD, format!("it is null, but its count is {count}")));
            }
            self.check_plain()?;
            self.check_cycle(&mut child.values)?;
        }
        Ok(Link::Child(child))
    }

    #[inline(always)]
    fn check_plain(&self) -> Outcome {
        match self.shape().hidden_pointer() {
            Some(words) => Err(self.fail(ErrorKind::InvalidArgument, words)),
            None => Ok(()),
        }
    }

    /// Brent's method: the landmark moves at each power of two, so a cycle soon comes back to it.
    #[inline(always)]
    fn check_cycle(&self, child: &mut Values) -> Outcome {
        let shape = ptr::from_ref(child.shape).addr();
        let this = [child.start.addr(), child.count, shape];
        if this == child.landmark {
            let words = "it leads back to an array that it is part of. Describe a pointer that \
                         can form a cycle with `f.object` or `f.alias`";
            return Err(self.fail(ErrorKind::InvalidArgument, words.into()));
        }
        if child.depth.is_power_of_two() {
            child.landmark = this;
        }
        Ok(())
    }
}

impl Shape {
    /// What to say if this is a plain type with a pointer in it.
    #[inline(always)]
    pub fn hidden_pointer(&self) -> Option<String> {
        let offset = (!self.has_children())
            .then(|| self.ty.pointers().first())??
            .offset;
        Some(format!(
            "`{}` is declared plain, but has a pointer at byte offset {offset}. Give it a \
             `describe` in place of NESTRA_PLAIN",
            self.ty
        ))
    }
}

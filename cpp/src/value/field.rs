//! What a field of a host value leads to, and the checks that come before anything is read there.
//!
//! This is where a description's pointers become [`Values`], on the trust that `values.rs` states.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ops::Range;
use std::ptr;

use nestra_backend::error::ErrorKind;

use super::context::{Failed, Failure, Outcome};
use super::run::{ActiveRun, Field, Origin};
use super::values::{HostBytes, ValuePointer, Values};
use crate::abi::FieldKind;
use crate::shape::{WIDE_BYTES, WORD};

/// What a field of a host value leads to.
pub enum Link<'a> {
    /// A run that the field owns, which may be empty.
    Child(ActiveRun<'a>),
    /// One shared object.
    Object(ActiveRun<'a>),
    /// This address, which is in something else that the upload copies.
    Alias(usize),
    /// The field is a null pointer to an object, or a null alias.
    Null,
    /// The field is kept, skipped or only mentioned.
    Nothing,
}

impl<'a> Field<'a> {
    /// The field's offsets in its value.
    #[inline(always)]
    pub fn offsets(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes
    }

    /// The field's own bytes, unless its value is scratch.
    #[inline(always)]
    pub fn host(&self) -> Option<HostBytes> {
        self.host
    }

    /// The address of those bytes, which is 0 in scratch.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.host.map_or(0, HostBytes::address)
    }

    /// A pointer in the field: its only one, or one of a vector's three. It is null in scratch.
    #[inline(always)]
    pub fn word(&self, number: usize) -> usize {
        self.host().map_or(0, |bytes| bytes.word(number * WORD))
    }

    /// The address of what a pointer leads to, which the pointer itself may lie behind.
    #[inline(always)]
    pub fn start(&self) -> usize {
        self.word(0).wrapping_sub(self.shift as usize)
    }

    /// By how many bytes the pointer on the device lies behind the start of its target.
    #[inline(always)]
    pub fn device_shift(&self) -> usize {
        match self.kind {
            FieldKind::Owned => 0,
            _ => self.shift as usize,
        }
    }

    /// Whether the field leads to the array of a map's entries. The host has no such array, so each
    /// call makes it anew, at another address.
    #[inline]
    pub fn is_map(&self) -> bool {
        self.kind == FieldKind::Owned && self.shape().has_children()
    }

    /// Whether a download must leave the field's own bytes alone.
    #[inline(always)]
    pub fn stays_on_host(&self) -> bool {
        !matches!(self.kind, FieldKind::Plain | FieldKind::Opaque)
    }

    /// Whether the field is bytes of a standard type that only the host uses.
    #[inline(always)]
    pub fn is_host_only(&self) -> bool {
        self.kind == FieldKind::Skip && self.count == 0
    }

    /// The count that the description gave, if an array can have it. An error has this `kind`.
    #[inline(always)]
    pub fn checked_count(&self, kind: ErrorKind) -> Outcome<usize> {
        match (self.count as usize).checked_mul(self.shape().ty.size) {
            Some(bytes) if bytes <= self.owner.cx.limit => Ok(self.count as usize),
            _ => Err(self.refuse_count(kind)),
        }
    }

    #[cold]
    fn refuse_count(&self, kind: ErrorKind) -> Failed {
        let (count, of, limit) = (self.count, self.shape().ty, self.owner.cx.limit);
        let (kind, reason) = match count.checked_mul(of.size as i64) {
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
        self.owner.cx.keep(Failure {
            kind,
            location: self.location(),
            reason,
            bytes: bytes.filter(|_| kind == ErrorKind::OutOfMemory),
        })
    }

    /// Whether a download may write what the field points to. The const of a pointer is shallow,
    /// and that of a container is deep.
    #[inline(always)]
    pub fn is_writable(&self) -> bool {
        let is_deep = matches!(self.kind, FieldKind::Vector | FieldKind::Owned);
        !self.is_const && (self.owner.values.is_writable || !is_deep)
    }

    /// The `count` values at `start`, as this field's child.
    #[inline(always)]
    pub fn child(&'a self, start: ValuePointer, count: usize) -> ActiveRun<'a> {
        let (owner, shape) = (&self.owner.values, self.shape());
        let mut values = Values::new(shape, start, count);
        values.is_single = matches!(self.kind, FieldKind::UniquePtr | FieldKind::Object);
        values.is_writable = self.is_writable();
        values.may_be_read_only = self.kind == FieldKind::String;
        values.is_row_of_table = owner.shape().row_element.is_some();
        values.depth = owner.depth + 1;
        values.closures = if shape.borrows { owner.closures + 1 } else { 0 };
        values.cycle_checkpoint = owner.cycle_checkpoint;
        ActiveRun {
            values,
            cx: self.owner.cx,
            description: self.description(),
            origin: Origin::Field(self),
        }
    }

    /// The fast path of [`link`](Self::link) for the edges of a graph: the address of the described
    /// object that the field points to, or 0 if it is null. Any other field, and an invalid one,
    /// gives `None`.
    #[inline(always)]
    pub fn object(&self) -> Option<usize> {
        if self.kind != FieldKind::Object || self.shift != 0 || !self.target?.has_children() {
            return None;
        }
        let address = self.word(0);
        (address == 0 || self.owner.cx.address_space.may_be_host_array(address)).then_some(address)
    }

    /// Reads the field of a host value, and checks it.
    #[inline(always)]
    pub fn link(&'a self) -> Outcome<Link<'a>> {
        const INVALID: ErrorKind = ErrorKind::InvalidArgument;
        if self.target.is_none() {
            return Ok(Link::Nothing);
        }
        let start = self.start();
        let count = match self.kind {
            FieldKind::Object | FieldKind::Alias if start == 0 => return Ok(Link::Null),
            FieldKind::Alias => return Ok(Link::Alias(start)),
            FieldKind::Array if !self.owner.values.is_scratch() => self.checked_count(INVALID)?,
            FieldKind::Array | FieldKind::Scratch => {
                let count = self.checked_count(INVALID)?;
                return Ok(Link::Child(self.child(ValuePointer::SCRATCH, count)));
            }
            FieldKind::Owned | FieldKind::Growable => self.checked_count(INVALID)?,
            FieldKind::Vector => self.word(1).wrapping_sub(start) / self.shape().ty.size,
            _ => usize::from(start != 0),
        };
        if count > 0 {
            self.check_address(start, count)?;
        }
        let count = match self.kind {
            FieldKind::String if count > 0 => {
                // SAFETY: the description says that the field points to a string.
                unsafe { CStr::from_ptr(ptr::with_exposed_provenance(start)) }.count_bytes() + 1
            }
            _ => count,
        };
        // SAFETY: the description says that the field points to `count` values of its shape.
        let mut child = self.child(unsafe { ValuePointer::new(start) }, count);
        if self.kind == FieldKind::Object {
            // A cycle may lead through an object, since each is walked once.
            child.values.cycle_checkpoint = Default::default();
            return Ok(Link::Object(child));
        }
        if count > 0 && child.values.has_fields() {
            self.check_cycle(&mut child.values)?;
        }
        Ok(Link::Child(child))
    }

    #[inline(always)]
    fn check_address(&self, start: usize, count: usize) -> Outcome {
        let (space, bytes) = (&self.owner.cx.address_space, count * self.shape().ty.size);
        match space.may_be_host_array(start)
            && (bytes < WIDE_BYTES || space.may_be_host_array(start + bytes - 1))
        {
            true => Ok(()),
            false => Err(self.refuse_address(start, count)),
        }
    }

    #[cold]
    fn refuse_address(&self, start: usize, count: usize) -> Failed {
        let reason = match self.word(0) {
            0 => format!("it is null, but its count is {count}"),
            _ if self.owner.cx.address_space.may_be_host_array(start) => format!(
                "its {count} elements reach beyond the host's memory. A count is in elements, not in bytes"
            ),
            _ => format!(
                "its pointer {start:#x} does not lead to host memory. If it is a device pointer \
                 already, describe it with `f.keep`; in an array of pointers, use `f.each` with \
                 `f.keep`. If the indices of its array do not start at 0, use `f.from`"
            ),
        };
        self.fail(ErrorKind::InvalidArgument, reason)
    }

    /// Brent's method: the checkpoint moves at each power of two, so a cycle soon comes back to it.
    #[inline(always)]
    fn check_cycle(&self, child: &mut Values) -> Outcome {
        let shape = ptr::from_ref(child.shape()).addr();
        let this = [child.address(), child.count(), shape];
        if this == child.cycle_checkpoint {
            let reason = "it leads back to an array that it is part of. Describe a pointer that \
                          can form a cycle with `f.object` or `f.alias`";
            return Err(self.fail(ErrorKind::InvalidArgument, reason.into()));
        }
        if child.depth.is_power_of_two() {
            child.cycle_checkpoint = this;
        }
        Ok(())
    }
}

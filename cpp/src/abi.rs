//! The types of `include/nestra/host/abi.hpp`, which documents their fields.

use std::cmp::Ordering;
use std::ffi::{c_char, c_int, c_void};
use std::{fmt, ptr, slice};

use nestra_backend::Handle;
use nestra_engine::identity::TypeKey;
use nestra_engine::walk::Element;

/// The least alignment of an array, and that of one with [`WIDE_BYTES`] or more.
pub const ALIGN: usize = 16;
const WIDE_ALIGN: usize = 256;
pub const WIDE_BYTES: usize = 4096;

#[repr(C)]
pub struct Call {
    pub report: unsafe extern "C" fn(*const Call, c_int, *const u8, usize),
    pub launch_error: Option<extern "C" fn() -> *const c_char>,
    pub stream: Handle,
    pub has_stream: bool,
    pub opened: extern "C" fn(c_int, &[u64; 9]),
}

#[repr(C)]
pub struct Slot {
    pub offset: usize,
    pub bytes: usize,
}

#[repr(C)]
struct Slots {
    start: *const Slot,
    count: usize,
}

#[repr(C)]
pub struct Type {
    name: *const u8,
    name_length: usize,
    pub size: usize,
    pub align: usize,
    pointers: Option<extern "C" fn() -> Slots>,
    pub record: bool,
}

// SAFETY: it is a constant, and so is the name that it points to.
unsafe impl Sync for Type {}

impl Type {
    /// Where reflection finds pointers, in order.
    #[inline]
    pub fn pointers(&self) -> &'static [Slot] {
        match self.pointers.map(|find| find()) {
            // SAFETY: the header keeps the slots for good.
            Some(found) if found.count > 0 => unsafe {
                slice::from_raw_parts(found.start, found.count)
            },
            _ => &[],
        }
    }

    /// The alignment of an array of `bytes`.
    #[inline(always)]
    pub fn align_of(&self, bytes: usize) -> usize {
        let least = if bytes < WIDE_BYTES {
            ALIGN
        } else {
            WIDE_ALIGN
        };
        self.align.max(least)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the name is part of a string literal.
        let name = unsafe { slice::from_raw_parts(self.name, self.name_length) };
        // Clang and GCC differ in this space.
        f.write_str(&String::from_utf8_lossy(name).replace(" *", "*"))
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
#[expect(dead_code, reason = "the header makes them")]
pub enum Form {
    Leaf,
    Branch,
    Pointers,
    Rows,
    Vectors,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
#[expect(dead_code, reason = "the header makes them")]
pub enum State {
    None,
    Numbers,
    Closure,
}

#[repr(C)]
pub struct Shape {
    pub of: &'static Type,
    pub form: Form,
    pub state: State,
    pub constant: bool,
    pub uniform: bool,
    pub leaf: Option<&'static Shape>,
    pub walk: Option<unsafe extern "C" fn(*const c_void, *mut u8, usize, *mut Visitor) -> bool>,
    pub counts:
        Option<unsafe extern "C" fn(*const c_void, usize, usize, *mut i64, *const Call) -> bool>,
    pub keep: Option<unsafe extern "C" fn(*const c_void, *const Call) -> *mut c_void>,
    pub release: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl Shape {
    #[inline(always)]
    pub fn is_branch(&self) -> bool {
        self.form != Form::Leaf
    }

    /// How `count` values lie on the device.
    #[inline(always)]
    pub fn element(&self, count: usize) -> Element {
        Element {
            size: self.of.size,
            align: self.of.align_of(count * self.of.size),
            has_children: self.is_branch(),
        }
    }
}

/// A shape as the class of an object: the type counts, and not how it is described.
#[derive(Clone, Copy)]
pub struct ShapeKey(pub &'static Shape);

impl Ord for ShapeKey {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        ptr::from_ref(self.0.of).cmp(&ptr::from_ref(other.0.of))
    }
}

impl PartialOrd for ShapeKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ShapeKey {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ShapeKey {}

impl TypeKey for ShapeKey {
    fn size(self) -> usize {
        self.0.of.size
    }

    /// A `float (*)[3]` can slide along an array of floats.
    fn may_overlap(self) -> bool {
        !self.0.is_branch()
    }

    /// An object with pointers that lies in plain bytes, as in an arena, needs a copy of its own.
    fn holds(self, inner: Self) -> bool {
        !inner.0.is_branch() || (self.0.is_branch() && self.0.of.record)
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
#[expect(dead_code, reason = "the header makes them")]
pub enum Kind {
    Array,
    Scratch,
    String,
    Vector,
    Box,
    Object,
    Alias,
    Keep,
    Skip,
    Mention,
}

#[repr(C)]
pub struct Name<'a> {
    pub text: *const c_char,
    pub outer: Option<&'a Name<'a>>,
}

#[repr(C)]
pub struct Edge<'a> {
    pub kind: Kind,
    pub constant: bool,
    pub field: *mut u8,
    pub bytes: usize,
    pub count: i64,
    /// There is one for the kinds up to `Alias`.
    pub shape: Option<&'static Shape>,
    pub state: *const c_void,
    pub name: &'a Name<'a>,
}

#[repr(C)]
pub struct Visitor {
    pub see: unsafe extern "C" fn(*mut Visitor, &Edge<'_>) -> bool,
    pub call: *const Call,
}

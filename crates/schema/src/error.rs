//! What can be wrong with a type, and what can be wrong with the device bytes of a value.

use std::str::Utf8Error;

use crate::kind::Name;
use crate::path::Path;

/// A type that cannot exist on a device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(pub(crate) String);

impl SchemaError {
    pub(crate) fn new(name: &Name, cause: &str) -> Self {
        Self(format!("cannot use the type `{}`: {cause}", name.shown))
    }
}

/// Device bytes that are not a valid value. It is boxed, because fast loops return it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.reason)]
pub struct ValidationError(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    reason: Reason,
    path: Option<Path>,
}

/// Why device bytes are invalid. Each message continues a sentence about the value that has them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    /// A pointer and a length reach outside the value's memory.
    #[error("its {len} elements at {address:#x} lie outside the value's device memory")]
    OutOfBounds {
        /// The pointer.
        address: u64,
        /// The length, in elements.
        len: usize,
    },
    /// A pointer does not have the alignment of its type.
    #[error("its pointer {address:#x} is not aligned to {align}")]
    Misaligned {
        /// The pointer.
        address: u64,
        /// The alignment that the type needs.
        align: usize,
    },
    /// An owning pointer leads to memory that has another owner.
    #[error("its elements at {address:#x} overlap another part of the value")]
    Aliased {
        /// The pointer.
        address: u64,
    },
    /// A shared or a weak pointer leads to none of the objects in its type's pool.
    #[error("its pointer {address:#x} is to none of the upload's shared values of its type")]
    UnknownShared {
        /// The pointer.
        address: u64,
    },
    /// Anything else, in words.
    #[error("{0}")]
    Other(String),
}

impl ValidationError {
    /// An error whose reason has no variant of its own.
    #[cold]
    pub fn other(words: impl Into<String>) -> Self {
        Reason::Other(words.into()).into()
    }

    /// The number `raw` is not a value of the scalar type `name`.
    #[cold]
    pub fn not_a(raw: u64, name: &str) -> Self {
        Self::other(format!("{raw:#x} is not a `{name}`"))
    }

    /// The number `tag` stands for no variant of the enum `name`.
    #[cold]
    pub fn no_variant(tag: u128, name: &str) -> Self {
        Self::other(format!("{tag:#x} is no variant of `{name}`"))
    }

    /// A string is not UTF-8.
    #[cold]
    pub fn not_utf8(cause: Utf8Error) -> Self {
        Self::other(format!("it is not UTF-8 at byte {}", cause.valid_up_to()))
    }

    /// Says where the invalid bytes are.
    pub fn at(mut self, path: Path) -> Self {
        self.0.path = Some(path);
        self
    }

    /// Why the bytes are invalid.
    pub fn reason(&self) -> &Reason {
        &self.0.reason
    }

    /// Where the bytes are. The fast walks keep no path, so a slower one may have to find it.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_ref()
    }
}

impl From<Reason> for ValidationError {
    #[cold]
    fn from(reason: Reason) -> Self {
        Self(Box::new(Details { reason, path: None }))
    }
}

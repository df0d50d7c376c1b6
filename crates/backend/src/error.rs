//! The one error type of every layer.

/// What kind of thing went wrong. The [`Error`]'s message has the place and the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Something that nestra needs is missing: the driver, a GPU, NVRTC or a C++ compiler.
    Unavailable,
    /// An argument, a host value or an environment variable cannot be used.
    InvalidArgument,
    /// The kernel source did not compile, or does not match its Rust signature.
    Compile,
    /// A launch was refused before it started. The device is still usable.
    Launch,
    /// There is not enough memory. The device is still usable.
    OutOfMemory,
    /// A kernel did something wrong, such as freeing a block twice. The device is still usable.
    Kernel,
    /// A download met bytes that are not a valid value.
    InvalidData,
    /// A handle was used with a device that it does not belong to.
    WrongDevice,
    /// A launch or an update that was writing the value failed. `update` makes it usable again.
    Poisoned,
    /// A kernel crashed. Every later use of the device fails in the same way.
    DeviceLost,
    /// The driver or the operating system failed in some other way.
    Backend,
}

/// A failure, with a [kind](Error::kind) to match on and a message for people.
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Shows the message unescaped, since `main` and `unwrap` print compiler output through this.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

/// A result whose error is nestra's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes an error. It is no method, so that `nestra` can export the type without it.
pub fn new(kind: ErrorKind, message: String) -> Error {
    let message = message.into();
    Error { kind, message }
}

/// Makes an [`Error`] of the named kind from a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::error::new($crate::error::ErrorKind::$kind, format!($($format)+))
    };
}

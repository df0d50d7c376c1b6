//! What a kernel did wrong, in words.

use super::site::{Check, Site};
use crate::heap::Heap;
use nestra_backend::error::ErrorKind;

/// `Fault` of `include/nestra/detail/fault.cuh`, with its values.
pub(super) enum Deed {
    OutOfMemory(u64),
    /// What it did to the heap, and advice.
    Misuse(String, &'static str),
    Check(Check),
    Assertion(String),
}

impl Deed {
    pub fn new(kind: u32, values: [u64; 7], text: &[u8]) -> Self {
        let value = values[0];
        let damage = || Self::Misuse("overwrote nestra's fault record".into(), "");
        match kind {
            1 => Self::OutOfMemory(value),
            2 => Self::Misuse(format!("freed {value:#x} twice"), ""),
            3 => Self::Misuse(
                format!("freed {value:#x}, which is not a live block"),
                ". It was freed before, or is not a pointer that the heap gave",
            ),
            4 => Self::Misuse(
                format!("called `realloc` on {value:#x}, which is not a live block"),
                ". To enlarge an array of an upload, allocate a block and copy it",
            ),
            5 => Self::Misuse(
                format!("asked for an alignment of {value}"),
                ". It must be a power of two up to 65536",
            ),
            6 => Check::new(values).map_or_else(damage, Self::Check),
            7 => Self::Assertion(assertion(values, text)),
            _ => damage(),
        }
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::OutOfMemory(_) => ErrorKind::OutOfMemory,
            _ => ErrorKind::Kernel,
        }
    }

    /// The container that it was done to.
    pub fn site(&self) -> Option<&Site> {
        match self {
            Self::Check(check) => Some(&check.site),
            _ => None,
        }
    }

    /// The sentence on `kernel`. `path` leads to the site.
    pub fn describe(&self, kernel: &str, path: Option<&str>, place: &str, heap: Heap) -> String {
        match self {
            Self::OutOfMemory(bytes) => {
                let shortage = heap.shortage();
                format!("{kernel} could not allocate {bytes} bytes, {place}. {shortage}")
            }
            Self::Misuse(deed, advice) => format!("{kernel} {deed}, {place}{advice}"),
            Self::Check(check) => format!("{kernel}: {}, {place}", check.describe(path)),
            Self::Assertion(words) => format!("{kernel}: {words}, {place}"),
        }
    }
}

/// Numbers for which the message has no `{}` follow it.
fn assertion([line, kinds, numbers @ ..]: [u64; 7], text: &[u8]) -> String {
    let mut texts = text.split(|byte| *byte == 0).map(String::from_utf8_lossy);
    let [file, condition, message] = [(); 3].map(|()| texts.next().unwrap_or_default());
    let shown = |(kind, bits): (u8, u64)| match kind {
        1 => Some(bits.to_string()),
        2 => Some((bits as i64).to_string()),
        3 => Some(format!("{:?}", f32::from_bits(bits as u32))),
        4 => Some(format!("{:?}", f64::from_bits(bits))),
        _ => None,
    };
    let mut message = message.into_owned();
    for number in kinds
        .to_le_bytes()
        .into_iter()
        .zip(numbers)
        .map_while(shown)
    {
        message = match message.split_once("{}") {
            Some((before, after)) => format!("{before}{number}{after}"),
            None => format!("{message} {number}"),
        };
    }
    format!("the assertion `{condition}` failed at {file}:{line}: {message}")
}

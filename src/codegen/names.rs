//! Rust's names as C++ can have them.

use crate::shape::Names;

/// Keywords, and the macros that a kernel source may see.
const RESERVED: &str = include_str!("reserved.txt");

/// Each of these, followed by 1 to 4, is one of CUDA's vector types.
const VECTORS: &str =
    "char uchar short ushort int uint long ulong longlong ulonglong float double dim";

fn reserved(name: &str) -> bool {
    let implementations = name.starts_with("__")
        || (name.strip_prefix('_')).is_some_and(|rest| rest.starts_with(char::is_uppercase));
    implementations || RESERVED.split_whitespace().any(|word| word == name)
}

/// The names of some fields or variants. One that is reserved or `taken` gets underscores until no
/// other has it.
pub(super) fn members(all: impl Iterator<Item = Names>, taken: &[&str]) -> Vec<String> {
    let wanted: Vec<_> = all.map(|(rust, renamed)| renamed.unwrap_or(rust)).collect();
    let each = wanted.iter().map(|&name| {
        if name.starts_with(|c: char| c.is_ascii_digit()) {
            return format!("_{name}");
        }
        let mut free = name.to_owned();
        if reserved(name) || taken.contains(&name) {
            while wanted.contains(&free.as_str()) {
                free.push('_');
            }
        }
        ascii(&free)
    });
    each.collect()
}

/// The name of a struct or an enum.
pub(super) fn record(name: &str) -> String {
    let stem = name.strip_suffix(['1', '2', '3', '4']);
    let vector = VECTORS.split(' ').any(|vector| Some(vector) == stem);
    let taken = vector || reserved(name) || matches!(name, "nestra" | "std" | "size_t");
    ascii(name) + if taken { "_" } else { "" }
}

/// NVRTC takes other letters only as escapes.
fn ascii(name: &str) -> String {
    let escaped = |c: char| {
        if c.is_ascii() {
            c.into()
        } else {
            format!("\\U{:08x}", u32::from(c))
        }
    };
    name.chars().map(escaped).collect()
}

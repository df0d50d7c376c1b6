//! Marks the declarations of variables that hold containers, as CUDA demands of a variable with a
//! destructor. `NESTRA_SYMBOL` in `prelude.cuh` is the mark.

use crate::interface::{EntryKind, Interface};

const MARK: &str = "NESTRA_SYMBOL";

/// `text`, with the mark before each `__constant__` or `__device__` that declares one of the symbols
/// of `interface`.
pub(super) fn marked(text: &str, interface: &Interface) -> String {
    let names = (interface.entries.iter()).filter_map(|entry| match &entry.kind {
        EntryKind::Symbol(it) if interface.schema[it.ty].element.has_children => {
            entry.name.rsplit("::").next()
        }
        _ => None,
    });
    let names: Vec<_> = names.collect();
    let statements = text.split_inclusive([';', '{', '}']);
    statements.map(|text| mark(text, &names)).collect()
}

fn in_identifier(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

fn mark(statement: &str, names: &[&str]) -> String {
    // Comments before the declaration may mention anything.
    let mut start = statement.rfind("*/").map_or(0, |end| end + 2);
    let mut words = Vec::new();
    for line in statement[start..].split_inclusive('\n') {
        let code = line.split("//").next().unwrap_or(line);
        let mut at = start;
        for piece in code.split_inclusive(|c| !in_identifier(c)) {
            words.push((at, piece.trim_end_matches(|c| !in_identifier(c))));
            at += piece.len();
        }
        start += line.len();
    }
    let is_function = |from: usize, to: usize| statement[from..to].contains('(');
    let find = |any: &[&str]| words.iter().rev().find(|(_, word)| any.contains(word));
    match (find(&["__constant__", "__device__"]), find(names)) {
        (Some(&(space, _)), Some(&(name, _)))
            if space < name
                && !is_function(space, name)
                && !statement.ends_with('{')
                && find(&[MARK]).is_none() =>
        {
            // The mark takes the place of a storage class.
            let (at, old) = find(&["static", "extern"]).copied().unwrap_or((space, ""));
            format!(
                "{}{MARK} {}",
                &statement[..at],
                &statement[at + old.len()..]
            )
        }
        _ => statement.into(),
    }
}

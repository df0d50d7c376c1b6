//! Reads the declarations of variables in the user's text.
//!
//! CUDA demands a mark on a variable with a destructor, and `NESTRA_SYMBOL` in `prelude.cuh` is that
//! mark. The declarations also tell which variables kernels can write.

use nestra_backend::compile::included_files;

use super::lints::may_return_before_loop;
use super::tokens::{Statement, statements};
use crate::interface::{EntryKind, Interface};
use crate::source::Source;

const MARK: &str = "NESTRA_SYMBOL";

/// `text`, with the mark before each `__constant__` or `__device__` that declares one of the symbols
/// of `interface`.
pub(super) fn marked(text: &str, interface: &Interface) -> String {
    let names = (interface.entries.iter()).filter_map(|entry| match &entry.kind {
        EntryKind::Symbol(it) if interface.schema[it.ty].element.has_children => {
            Some(unqualified(&entry.name))
        }
        _ => None,
    });
    let names: Vec<_> = names.collect();
    statements(text)
        .iter()
        .map(|it| it.marked(&names))
        .collect()
}

/// All text that may declare a variable of a source: its own, its macros, and the files that it includes.
pub(super) struct Declarations(Vec<String>);

impl Declarations {
    pub fn of(source: &Source) -> Self {
        let files = included_files(&source.text, &source.include_dirs).unwrap_or_default();
        let files = files.values().map(|it| String::from_utf8_lossy(it).into());
        let macros = source.defines.iter().map(|(_, value)| value.clone());
        Self(files.chain(macros).chain([source.text.clone()]).collect())
    }

    fn statements(&self) -> impl Iterator<Item = Statement<'_>> {
        self.0.iter().flat_map(|text| statements(text))
    }

    /// Whether threads may return before a grid-stride loop.
    pub fn may_return_before_loop(&self) -> bool {
        self.0.iter().any(|text| may_return_before_loop(text))
    }

    /// Whether the variable `name` is known to be `__constant__`. It is safe to answer no.
    pub fn is_constant(&self, name: &str) -> bool {
        let names = [unqualified(name)];
        let mut own = (self.statements())
            .filter(|it| it.declares(&names).is_some())
            .peekable();
        own.peek().is_some() && own.all(|it| it.is_constant())
    }

    /// Whether kernels can grow a variable that is none of the symbols of `interface`.
    pub fn has_other_owners(&self, interface: &Interface) -> bool {
        let symbols =
            (interface.entries.iter()).filter(|it| matches!(it.kind, EntryKind::Symbol(_)));
        let names = Vec::from_iter(symbols.map(|entry| unqualified(&entry.name)));
        let mut marked = self.statements().filter(|it| it.find(&[MARK]).is_some());
        marked.any(|it| !it.is_constant() && it.declares(&names).is_none())
    }
}

fn unqualified(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

impl Statement<'_> {
    fn is_constant(&self) -> bool {
        self.find(&["__constant__"]).is_some()
    }

    /// The place of the memory space, if this declares a variable with one of `names`.
    fn declares(&self, names: &[&str]) -> Option<usize> {
        let ((space, _), (name, _)) = (
            self.find(&["__constant__", "__device__"])?,
            self.find(names)?,
        );
        let is_variable = space < name && !self.text[space..name].contains('(');
        (is_variable && !self.text.ends_with('{')).then_some(space)
    }

    fn marked(&self, names: &[&str]) -> String {
        let Some(space) = self
            .declares(names)
            .filter(|_| self.find(&[MARK]).is_none())
        else {
            return self.text.into();
        };
        // The mark takes the place of a storage class.
        let (at, old) = self.find(&["static", "extern"]).unwrap_or((space, ""));
        format!(
            "{}{MARK} {}",
            &self.text[..at],
            &self.text[at + old.len()..]
        )
    }
}

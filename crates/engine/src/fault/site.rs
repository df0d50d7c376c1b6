//! A check of a container that has failed, as `include/nestra/detail/check.cuh` records it.

use nestra_schema::{Path, Step};

use crate::traverse::{Container, Site};

pub(super) struct Check {
    pub site: Site,
    attempt: Attempt,
    /// The indices that led from the container to one of its rows, such as `[3]`.
    row: Vec<Step>,
}

enum Attempt {
    Index(i128, u64),
    Call(&'static str),
    Follow,
}

impl Check {
    /// Decodes the values of the fault record. `None` means that they make no sense.
    pub fn new([how, address, data, index, length, outer @ ..]: [u64; 7]) -> Option<Self> {
        let (signed, detail) = (how & 0x80 != 0, (how >> 8) as usize);
        let index = if signed {
            index as i64 as i128
        } else {
            index.into()
        };
        let indexed = Attempt::Index(index, length);
        let (container, attempt) = match how & 0x7f {
            0 => (Container::List, indexed),
            1 => (Container::Array(length as usize, detail), indexed),
            2 => (Container::List, Attempt::Call("back")),
            3 => (Container::List, Attempt::Call("pop_back")),
            4 => (Container::Option, Attempt::Follow),
            5 => (Container::Pointer, Attempt::Follow),
            _ => return None,
        };
        let is_list_index = how & 0x7f == 0;
        let outer = outer.iter().take(if is_list_index { detail } else { 0 });
        Some(Self {
            site: Site {
                container,
                address: (address != 0 && address >> 63 == 0).then_some(address),
                data: (data != 0 && is_list_index).then_some(data),
            },
            attempt,
            row: outer.map(|index| Step::Index(*index as usize)).collect(),
        })
    }

    /// The index that was out of bounds.
    pub fn index(&self) -> Option<i128> {
        match self.attempt {
            Attempt::Index(index, _) => Some(index),
            Attempt::Call(_) | Attempt::Follow => None,
        }
    }

    /// The path to what was checked, given the path to its container.
    pub fn path(&self, container: Path) -> Path {
        container.then(self.row.iter().cloned())
    }

    /// Says what went wrong with the value at `path`, which is what [`path`](Self::path) gave.
    pub fn describe(&self, path: Option<&Path>) -> String {
        let row: String = self.row.iter().map(Step::to_string).collect();
        let name = match (path, self.site.container) {
            (Some(path), _) => format!("`{path}`"),
            (None, Container::List) if !row.is_empty() => format!("row {row} of a container"),
            (None, Container::List) => "a container".into(),
            (None, Container::Array(..)) => "an array".into(),
            (None, Container::Option | Container::Pointer) => "a variable".into(),
        };
        match (&self.attempt, self.site.container) {
            (Attempt::Index(index, length), _) => {
                format!("index {index} is out of bounds for {name} (length {length})")
            }
            (Attempt::Call(function), _) => {
                format!("`{function}()` was called on {name}, which is empty")
            }
            (Attempt::Follow, Container::Option) => {
                format!("{name} was followed, but is an empty `Option`")
            }
            (Attempt::Follow, _) => format!("{name} was followed, but is a null pointer"),
        }
    }
}

//! A check of a container that has failed, as `include/nestra/detail/check.cuh` records it.

use crate::HostMirror;

/// Gives the path to the container of a failed check, if that is in the value of the image.
pub type Locator = Box<dyn Fn(&HostMirror, &Site) -> Option<String> + Send + Sync>;

/// What kind of container a check was of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// One whose elements lie elsewhere.
    List,
    /// An array of this many elements, and of this size modulo [`Container::ARRAY_BYTES`].
    Array(usize, usize),
    /// An `Option` with a tag.
    Option,
    /// A `Box`, or another pointer.
    Pointer,
}

impl Container {
    /// The record has no room for more of an array's size.
    pub const ARRAY_BYTES: usize = 1 << 24;
}

/// The container of a failed check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// Its kind.
    pub container: Container,
    /// Its device address, unless it is a view.
    pub address: Option<u64>,
    /// The address of its elements, if it is a list and has some.
    pub data: Option<u64>,
}

pub(super) struct Check {
    pub site: Site,
    attempt: Attempt,
    /// The indices that led from the container to one of its rows, such as `[3]`.
    row: String,
}

enum Attempt {
    Index(i128, u64),
    Call(&'static str),
    Follow,
}

impl Check {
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
            row: outer.map(|index| format!("[{index}]")).collect(),
        })
    }

    /// What went wrong with the container at `path`.
    pub fn describe(&self, path: Option<&str>) -> String {
        let row = &self.row;
        let name = match (path, self.site.container) {
            (Some(path), _) => format!("`{path}{row}`"),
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

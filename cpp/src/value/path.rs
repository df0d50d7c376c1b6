//! The way from the root to a value, as errors show it: `Optics[+0][3]` or `Optics.tubes[3]`.

use std::ffi::CStr;

use nestra_schema::{Path, Step};

use super::live::Origin;
use super::{Field, Live};
use crate::abi::{FieldName, Shape};
use crate::shape::ShapeKey;

/// A path spells out this many pointers. Longer ones share their start, and so cost nothing.
const MAX_POINTERS: usize = 10;

/// Where a value is.
#[derive(Clone, Default)]
pub struct Location {
    /// The pooled object that the path starts from, if it does not start from the root.
    pub object: Option<(ShapeKey, usize)>,
    pub path: Path,
}

impl Location {
    /// The location of a root, which goes by the name of its type.
    pub fn root(shape: &Shape) -> Self {
        let (object, path) = (None, Path::new(shape.ty.to_string()));
        Self { object, path }
    }
}

impl Live<'_> {
    /// The location of the run, or of its last owner that a path spells out.
    pub fn path(&self) -> Location {
        match self.origin {
            Origin::Kept(run) => run.path.clone(),
            Origin::Field(field) if field.owner.values.depth > MAX_POINTERS => field.owner.path(),
            Origin::Field(field) => field.path(),
        }
    }

    /// The location of one value.
    pub fn path_of(&self, index: usize) -> Location {
        let values = &self.values;
        if let Some(address) = values.gathered(index) {
            let (object, path) = (Some((ShapeKey(values.shape), address)), Path::default());
            return Location { object, path };
        }
        let mut location = self.path();
        if values.depth > MAX_POINTERS {
            (location.path).push(Step::Gap(values.shape.ty.to_string().into()));
        }
        if !values.single {
            location.path.push(Step::Index(index));
        }
        location
    }
}

impl Field<'_> {
    pub fn path(&self) -> Location {
        let mut location = self.owner.path_of(self.index);
        push_names(self.edge.name, &mut location.path);
        if self.edge.name.text.is_null() && self.owner.values.shape.ty.is_record {
            location.path.push(Step::Offset(self.offset));
        }
        location
    }
}

fn push_names(name: &FieldName<'_>, path: &mut Path) {
    if let Some(outer) = name.outer {
        push_names(outer, path);
    }
    if !name.text.is_null() {
        // SAFETY: it is the string that `named` was given, during that call of `describe`.
        let text = unsafe { CStr::from_ptr(name.text) };
        path.push(Step::Field(text.to_string_lossy().into()));
    }
}

//! The way from the root to a value, as errors show it: `Optics[+0][3]` or `Optics.tubes[3]`.

use std::ffi::CStr;
use std::fmt::{self, Write};
use std::sync::Arc;

use super::live::Origin;
use super::{Field, Live};
use crate::abi::FieldName;
use crate::shape::ShapeKey;

/// A path spells out this many pointers. Longer ones share their start, and so cost nothing.
const MAX_STEPS: usize = 12;

#[derive(Clone, Default)]
pub struct Path {
    /// The pooled object that it starts from, if it does not start from the root.
    pub object: Option<(ShapeKey, usize)>,
    text: Option<Arc<str>>,
}

impl Path {
    pub fn then(&self, more: impl fmt::Display) -> Self {
        Self {
            object: self.object,
            text: Some(format!("{}{more}", self.text()).into()),
        }
    }

    pub fn text(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }
}

impl Live<'_> {
    /// The path to the run.
    pub fn path(&self) -> Path {
        match self.origin {
            Origin::Kept(run) => run.path.clone(),
            Origin::Field(field) if field.owner.values.depth > MAX_STEPS => field.owner.path(),
            Origin::Field(field) if self.values.depth > MAX_STEPS => field.path().then(" … "),
            Origin::Field(field) => field.path(),
        }
    }

    /// The path to one value.
    pub fn path_of(&self, index: usize) -> Path {
        let values = &self.values;
        if let Some(address) = values.gathered(index) {
            let object = Some((ShapeKey(values.shape), address));
            return Path { object, text: None };
        }
        let mut path = self.path();
        if values.depth > MAX_STEPS {
            path = path.then(values.shape.ty);
        }
        match values.single {
            true => path,
            false => path.then(format_args!("[{index}]")),
        }
    }
}

impl Field<'_> {
    pub fn path(&self) -> Path {
        let mut step = String::new();
        spell(self.edge.name, &mut step);
        if self.edge.name.text.is_null() && self.owner.values.shape.ty.is_record {
            let _ = write!(step, "[+{}]", self.offset);
        }
        self.owner.path_of(self.index).then(step)
    }
}

fn spell(name: &FieldName<'_>, out: &mut String) {
    if let Some(outer) = name.outer {
        spell(outer, out);
    }
    if !name.text.is_null() {
        // SAFETY: it is the string that `named` was given, during that call of `describe`.
        let text = unsafe { CStr::from_ptr(name.text) };
        let _ = write!(out, ".{}", text.to_string_lossy());
    }
}

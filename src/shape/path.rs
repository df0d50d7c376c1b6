//! Works out the path to some bytes of a downloaded value, such as `Scene.meshes[3].name`.
//!
//! This is slow, and runs only after a failure, so that the fast walks need not keep a path.

use nestra_engine::error::Error;
use nestra_engine::{Claims, Image, Invalid, error};

use super::{Kind, Type, sequences, short_name};

/// A longer path loses its middle.
const MAX_STEPS: usize = 24;

/// The error for `invalid`, whose root is called `name` and has the type `root`.
pub(crate) fn explain(invalid: &Invalid, name: Option<&str>, root: Type) -> Error {
    let name = name.map_or_else(|| short_name(root.rust_name), String::from);
    let mut steps = search(&invalid.image, root, invalid.offset);
    if steps.len() > MAX_STEPS {
        let middle = MAX_STEPS / 2..steps.len() - MAX_STEPS / 2;
        let gap = format!(" … {} more steps … ", middle.len());
        steps.splice(middle, [gap]);
    }
    let (path, problem) = (steps.concat(), &invalid.problem);
    error!(InvalidData, "cannot download `{name}{path}`: {problem}")
}

/// A value whose parts are being searched.
struct Open {
    ty: Type,
    /// The offset of its first part.
    start: usize,
    /// The next part, and the one after the last.
    parts: std::ops::Range<usize>,
}

impl Open {
    /// Opens the value at `offset`, leaving out the parts that cannot lead to `target`.
    fn new(ty: Type, offset: usize, target: usize, image: &Image, claims: &Claims) -> Self {
        let (start, parts) = match &ty.kind {
            Kind::Scalar(_) | Kind::Text => (offset, 0..0),
            Kind::Record { fields, .. } => (offset, 0..fields.len()),
            Kind::Array(of, len) => (offset, candidates(&of(), offset, *len, target)),
            Kind::Sequence(of) => {
                let (address, len) = sequences::header(image.at(offset..offset + ty.element.size));
                let of = of();
                match image.claim(claims, address, len, of.element) {
                    Ok(bytes) => {
                        let start = image.offset_of(bytes.as_ptr().addr());
                        (start, candidates(&of, start, len, target))
                    }
                    Err(_) => (offset, 0..0),
                }
            }
        };
        Self { ty, start, parts }
    }

    /// The type and offset of the next part.
    fn next(&mut self) -> Option<(Type, usize)> {
        let index = self.parts.next()?;
        match &self.ty.kind {
            Kind::Record { fields, .. } => {
                Some(((fields[index].ty)(), self.start + fields[index].offset))
            }
            Kind::Array(of, _) | Kind::Sequence(of) => {
                let of = of();
                let offset = self.start + index * of.element.size;
                Some((of, offset))
            }
            Kind::Scalar(_) | Kind::Text => None,
        }
    }

    /// How the part that `next` gave last is written.
    fn step(&self) -> String {
        let index = self.parts.start - 1;
        match &self.ty.kind {
            Kind::Record { fields, .. } => format!(".{}", fields[index].name),
            _ => format!("[{index}]"),
        }
    }
}

/// Which of `len` values at `start` may hold `target`, themselves or through their children.
fn candidates(of: &Type, start: usize, len: usize, target: usize) -> std::ops::Range<usize> {
    match target.checked_sub(start).map(|into| into / of.element.size) {
        Some(index) if index < len => index..index + 1,
        _ if of.element.branch => 0..len,
        _ => 0..0,
    }
}

/// The steps from the root to the scalar or sequence at `target`; none if no path reaches it.
fn search(image: &Image, root: Type, target: usize) -> Vec<String> {
    let claims = image.claims();
    claims.take(0..root.element.size);
    let mut stack: Vec<Open> = Vec::new();
    let mut next = Some((root, 0));
    loop {
        match next {
            Some((ty, offset)) => {
                let whole = !matches!(ty.kind, Kind::Record { .. } | Kind::Array(..));
                if whole && offset == target {
                    return stack.iter().map(Open::step).collect();
                }
                stack.push(Open::new(ty, offset, target, image, &claims));
            }
            None => drop(stack.pop()),
        }
        let Some(open) = stack.last_mut() else {
            return Vec::new();
        };
        next = open.next();
    }
}

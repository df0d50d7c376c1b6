//! The way from a root to a value inside it, such as `Scene.meshes[3].name`.

use std::fmt;
use std::sync::Arc;

/// A longer path loses its middle, so that one through a long list stays small.
const MAX_STEPS: usize = 24;

/// One step from a value to another that it holds. Following a pointer takes no step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// A field or a variant: `.name`.
    Field(Arc<str>),
    /// An element: `[3]`.
    Index(usize),
    /// A member that is known only by its byte offset: `[+8]`.
    Offset(usize),
    /// An unknown number of steps that end at a value of this type: ` … Node`.
    Gap(Arc<str>),
}

impl Step {
    /// Reads the steps of a path that a user wrote, such as `rows[3].name`.
    pub fn parse_all(path: &str) -> Option<Vec<Self>> {
        let mut steps = Vec::new();
        for piece in path.strip_prefix('.').unwrap_or(path).split('.') {
            let mut pieces = piece.split('[');
            let name = pieces.next()?;
            if !name.is_empty() || !steps.is_empty() {
                name.starts_with(|c: char| c == '_' || c.is_alphanumeric())
                    .then_some(())?;
                steps.push(Self::Field(name.into()));
            }
            for index in pieces {
                steps.push(Self::Index(index.strip_suffix(']')?.parse().ok()?));
            }
        }
        Some(steps)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(name) => write!(f, ".{name}"),
            Self::Index(index) => write!(f, "[{index}]"),
            Self::Offset(offset) => write!(f, "[+{offset}]"),
            Self::Gap(name) => write!(f, " … {name}"),
        }
    }
}

/// The name of a root, and the steps from there. Cloning one is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(Option<Arc<Steps>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Steps {
    root: Arc<str>,
    kept: Vec<Step>,
    /// How many steps were dropped from the middle of `kept`.
    omitted: usize,
}

impl Path {
    /// The path to a root of this name.
    pub fn new(root: impl Into<Arc<str>>) -> Self {
        Self(Some(Arc::new(Steps {
            root: root.into(),
            ..Steps::default()
        })))
    }

    /// Adds a step.
    pub fn push(&mut self, step: Step) {
        let steps = Arc::make_mut(self.0.get_or_insert_default());
        if steps.kept.len() == MAX_STEPS {
            steps.kept.remove(MAX_STEPS / 2);
            steps.omitted += 1;
        }
        steps.kept.push(step);
    }

    /// This path, followed by `steps`.
    #[must_use]
    pub fn then(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        steps.into_iter().for_each(|step| self.push(step));
        self
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(steps) = &self.0 else { return Ok(()) };
        f.write_str(&steps.root)?;
        for (number, step) in steps.kept.iter().enumerate() {
            if number == MAX_STEPS / 2 && steps.omitted > 0 {
                write!(f, " … {} more steps … ", steps.omitted)?;
            }
            step.fmt(f)?;
        }
        Ok(())
    }
}

//! Lets a slow walk follow pointers to any depth, with a bounded stack.

use nestra_engine::walk::MAX_DEPTH;

/// The work of the walk `W` that lies too deep to recurse to.
pub(super) struct Deferred<'v, W> {
    depth: usize,
    work: Vec<Work<'v, W>>,
}

type Work<'v, W> = Box<dyn FnOnce(&mut W) + 'v>;

impl<W> Default for Deferred<'_, W> {
    #[inline]
    fn default() -> Self {
        let work = Vec::new();
        Self { depth: 0, work }
    }
}

/// A walk that keeps [`Deferred`] work.
pub(super) trait Descend<'v>: Sized {
    fn deferred(&mut self) -> &mut Deferred<'v, Self>;

    /// Whether [`descend`](Self::descend) would put its work off.
    #[inline]
    fn is_too_deep(&mut self) -> bool {
        self.deferred().depth == MAX_DEPTH
    }

    /// Runs `walk`, which looks behind a pointer, now or in [`finish`](Self::finish).
    #[inline]
    fn descend(&mut self, walk: impl FnOnce(&mut Self) + 'v) {
        match self.is_too_deep() {
            true => self.deferred().work.push(Box::new(walk)),
            false => self.descend_now(walk),
        }
    }

    /// Runs `walk`, which looks behind a pointer, in a walk that is not too deep.
    #[inline]
    fn descend_now(&mut self, walk: impl FnOnce(&mut Self)) {
        self.deferred().depth += 1;
        walk(self);
        self.deferred().depth -= 1;
    }

    /// Does all deferred work.
    #[inline]
    fn finish(&mut self) {
        while let Some(walk) = self.deferred().work.pop() {
            walk(self);
        }
    }
}

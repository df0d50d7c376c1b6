//! Lets a value of any depth be dropped without recursing through all of it.

use std::ops::DerefMut;

use nestra_engine::walk::MAX_DEPTH;

use super::Nested;

/// The parts that lay too deep, cut off from their owners.
pub struct Pile {
    depth: usize,
    cut_off: Vec<Box<dyn FnOnce(&mut Pile)>>,
}

/// Drops, piece by piece, whatever lies deep in `values`. Dropping the rest takes little stack.
pub(crate) fn loosen<T: Nested>(values: &mut [T]) {
    let (depth, cut_off) = Default::default();
    let mut pile = Pile { depth, cut_off };
    pile.each(values);
    while let Some(part) = pile.cut_off.pop() {
        part(&mut pile);
    }
}

impl Pile {
    pub(super) fn each<T: Nested>(&mut self, values: &mut [T]) {
        if T::__FORM.element.branch {
            values.iter_mut().for_each(|value| T::__shed(value, self));
        }
    }

    pub(super) fn sequence<T: Nested, S>(&mut self, values: &mut S)
    where
        S: DerefMut<Target = [T]> + Default + 'static,
    {
        if self.depth < MAX_DEPTH {
            self.depth += 1;
            self.each(values);
            self.depth -= 1;
        } else if T::__FORM.element.branch && !values.is_empty() {
            let mut values = std::mem::take(values);
            (self.cut_off).push(Box::new(move |pile| pile.each(&mut values)));
        }
    }
}

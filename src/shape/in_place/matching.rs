//! Recognises the structs of one type, before and after a download, by their fields.
//!
//! On the device a struct is nothing but its fields, so only those can tell. A *key* is some of the
//! fields. If the values of a key are still the same, but lie in other places, then the structs have
//! moved, and that key says where. If no key shows that, each struct is taken to be the
//! expected one.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::shape::walk::{Place, mix};

/// How many changed values of a field are looked up to tell whether that field can be part of a key.
const SAMPLES: usize = 64;

/// Values that occur many times show a move only if this many different ones have changed places.
/// Flags that kernels set and clear then never do.
const MIN_REPEATED_VALUES: usize = 3;

/// The numbers of some fields.
pub(super) type Key = Vec<usize>;

/// Which struct from before the download a new one is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// The one with this index in the old table.
    Old(usize),
    /// None of them.
    New,
    /// One of several that fit equally well.
    Ambiguous,
}

impl Source {
    pub fn index(self) -> Option<usize> {
        match self {
            Self::Old(index) => Some(index),
            Self::New | Self::Ambiguous => None,
        }
    }
}

/// The structs of one type. There is at least one.
pub(super) struct Table {
    /// Whether the type has skipped fields of its own, and not only in the structs that it holds.
    pub has_skipped: bool,
    pub places: Vec<Place>,
    /// A hash of each field of each struct, struct by struct.
    pub fields: Vec<u64>,
}

impl Table {
    pub fn new(has_skipped: bool) -> Self {
        let (places, fields) = Default::default();
        Self {
            has_skipped,
            places,
            fields,
        }
    }

    /// The struct in each of the places with these `ids`. That is fastest if they are in order.
    pub fn find_all(&self, ids: impl Iterator<Item = u64>) -> Vec<Source> {
        let (mut indices, mut next) = (None, 0);
        let all = || FxHashMap::from_iter(self.places.iter().map(|it| it.id()).zip(0..));
        let mut find = |id| {
            let index = match self.places.get(next) {
                Some(place) if place.id() == id => next,
                _ => *indices.get_or_insert_with(all).get(&id)?,
            };
            next = index + 1;
            Some(index)
        };
        ids.map(|id| find(id).map_or(Source::New, Source::Old))
            .collect()
    }

    fn len(&self) -> usize {
        self.places.len()
    }

    fn width(&self) -> usize {
        self.fields.len() / self.len()
    }

    /// The fields of the struct `index`.
    pub fn row(&self, index: usize) -> &[u64] {
        let width = self.width();
        &self.fields[index * width..][..width]
    }

    /// For each struct, a hash of the fields in `key`.
    fn values(&self, key: &[usize]) -> Vec<u64> {
        let value = |row: &[u64]| key.iter().fold(0, |hash, &field| mix(hash, row[field]));
        self.fields.chunks_exact(self.width()).map(value).collect()
    }
}

/// A hash of all `fields` of a struct.
pub(super) fn whole_digest(fields: &[u64]) -> u64 {
    fields.iter().copied().fold(0, mix)
}

/// The structs of one type before and after a download.
pub(super) struct Change<'a> {
    old: &'a Table,
    new: &'a Table,
    /// For each new struct, the old one that it is unless it has moved.
    expected: &'a [Source],
}

/// How the values of a key have changed.
#[derive(Default)]
struct Tally {
    /// The new structs that have the value of the expected one.
    fixed: usize,
    /// Those that have a value from another place, which no other struct has or had.
    displaced: usize,
    /// The number of different values that have come from another place.
    displaced_values: usize,
    /// The values that have gone for a new one. Structs that were only added or removed do not count.
    exchanged: usize,
}

impl<'a> Change<'a> {
    pub fn new(old: &'a Table, new: &'a Table, expected: &'a [Source]) -> Self {
        Self { old, new, expected }
    }

    /// The key that best explains the change as moves, if any does.
    pub fn best_key(&self) -> Option<Key> {
        let scored = (self.keys().into_iter()).filter_map(|key| Some((self.score(&key)?, key)));
        scored.max_by_key(|it| it.0).map(|(_, key)| key)
    }

    /// Whether each new struct has the same `key` as the old one that it is expected to be.
    pub fn agrees_on(&self, key: &[usize]) -> bool {
        (self.pairs()).all(|(old, new)| {
            key.iter()
                .all(|&it| self.old.row(old)[it] == self.new.row(new)[it])
        })
    }

    /// The indices of each old struct and of the new one that it is expected to be.
    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        (self.expected.iter().enumerate()).filter_map(|(new, old)| Some((old.index()?, new)))
    }

    /// The keys that are worth trying. Each includes the fields that have changed in no place, so that
    /// an id which has stayed outweighs other values that happen to be the same as before.
    fn keys(&self) -> Vec<Key> {
        let width = self.old.width();
        let mut samples = vec![FxHashSet::default(); width];
        let (stride, mut changes) = (self.new.len().div_ceil(SAMPLES), vec![0; width]);
        let mut common = 0;
        for (old, new) in self.pairs() {
            let fields = self.old.fields[old * width..]
                .iter()
                .zip(&self.new.fields[new * width..][..width]);
            for (field, (_, &value)) in fields.enumerate().filter(|(_, (old, new))| old != new) {
                if changes[field] < SAMPLES || changes[field] % stride == 0 {
                    samples[field].insert(value);
                }
                changes[field] += 1;
            }
            common += 1;
        }
        let (unchanged, changed): (Vec<_>, Vec<_>) = (0..width).partition(|&it| changes[it] == 0);
        let mut keys = Vec::new();
        if common < self.old.len().min(self.new.len()) {
            // Places have gone and others have come, so structs may have moved between those.
            keys.extend(unchanged.iter().map(|&field| vec![field]));
            keys.extend((unchanged.len() > 1).then(|| unchanged.clone()));
        }
        let was_there = |&field: &usize| {
            let (mut missing, wanted) = (samples[field].clone(), samples[field].len());
            (self.old.fields[field..].iter().step_by(width)).for_each(|it| _ = missing.remove(it));
            2 * missing.len() <= wanted
        };
        let familiar = Vec::from_iter(changed.into_iter().filter(was_there));
        keys.extend(
            familiar
                .iter()
                .map(|&field| [&unchanged[..], &[field]].concat()),
        );
        if familiar.len() > 1 {
            let is_conserved = |&&field: &&usize| self.tally(&[field]).exchanged == 0;
            let conserved = Vec::from_iter(familiar.iter().filter(is_conserved).copied());
            keys.extend((conserved.len() > 1).then(|| [&unchanged[..], &conserved].concat()));
            keys.extend((conserved.len() < familiar.len()).then(|| [unchanged, familiar].concat()));
        }
        keys
    }

    fn tally(&self, key: &[usize]) -> Tally {
        let (old, new) = (self.old.values(key), self.new.values(key));
        let mut counts = FxHashMap::<u64, [usize; 2]>::default();
        old.iter()
            .for_each(|&it| counts.entry(it).or_default()[0] += 1);
        new.iter()
            .for_each(|&it| counts.entry(it).or_default()[1] += 1);
        let (mut tally, mut displaced_values) = (Tally::default(), FxHashSet::default());
        for (value, expected) in new.iter().zip(self.expected) {
            if expected.index().is_some_and(|index| old[index] == *value) {
                tally.fixed += 1;
            } else if counts[value][0] > 0 {
                tally.displaced += usize::from(counts[value] == [1, 1]);
                displaced_values.insert(value);
            }
        }
        let survivors: usize = counts.values().map(|&[old, new]| old.min(new)).sum();
        tally.exchanged = old.len().min(new.len()) - survivors;
        tally.displaced_values = displaced_values.len();
        tally
    }

    /// How well `key` explains the change as moves, if it does at all. A greater score is better.
    fn score(&self, key: &[usize]) -> Option<impl Ord + Copy + use<>> {
        let tally = self.tally(key);
        let is_reshaped = self.pairs().count() < self.old.len().max(self.new.len());
        let spare = usize::from(is_reshaped);
        let shows_moves = match tally.exchanged {
            0 => tally.displaced + spare >= 2 || tally.displaced_values >= MIN_REPEATED_VALUES,
            // Arithmetic also turns some values into others that were there, as `i + 1` and `2 * i`
            // do. But it leaves none fixed, or exchanges as many as it seems to displace.
            exchanged => tally.fixed > 0 && tally.displaced + spare > exchanged,
        };
        shows_moves.then_some((std::cmp::Reverse(tally.exchanged), tally.displaced))
    }

    /// Matches the structs that are entirely the same, and then the others by `key`.
    pub fn follow(&self, key: &[usize]) -> Vec<Source> {
        let unmatched = |it: &Source| it.index().map_or(*it, |_| Source::New);
        let mut sources = Vec::from_iter(self.expected.iter().map(unmatched));
        let mut is_free = vec![true; self.old.len()];
        for (old, new) in self
            .pairs()
            .filter(|&(old, new)| self.old.row(old) == self.new.row(new))
        {
            (sources[new], is_free[old]) = (Source::Old(old), false);
        }
        let all = Vec::from_iter(0..self.old.width());
        // Structs that are entirely the same are interchangeable, so those keep their order.
        for (key, are_interchangeable) in [(&all[..], true), (key, false)] {
            let mut groups = FxHashMap::<u64, (Vec<usize>, Vec<usize>)>::default();
            for (old, value) in self
                .old
                .values(key)
                .into_iter()
                .enumerate()
                .filter(|it| is_free[it.0])
            {
                groups.entry(value).or_default().0.push(old);
            }
            for (new, value) in self
                .new
                .values(key)
                .into_iter()
                .enumerate()
                .filter(|it| sources[it.0].index().is_none())
            {
                groups.entry(value).and_modify(|group| group.1.push(new));
            }
            for (olds, news) in groups.into_values() {
                if !are_interchangeable && olds.len() * news.len() > 1 {
                    news.iter()
                        .for_each(|&new| sources[new] = Source::Ambiguous);
                    continue;
                }
                for (old, new) in olds.into_iter().zip(news) {
                    (sources[new], is_free[old]) = (Source::Old(old), false);
                }
            }
        }
        sources
    }
}

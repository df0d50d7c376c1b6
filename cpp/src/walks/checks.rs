//! Refuses bytes that nobody described, and that would reach the device as host addresses.
//!
//! Reflection finds the pointers of most types, and a description must mention each of those. Where
//! reflection cannot see, the values are scanned: a word that points into the process's memory is a
//! forgotten pointer.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::ErrorKind;
use nestra_engine::threads;
use smallvec::SmallVec;

use crate::abi::{FieldKind, Form, HiddenField, PointerField, Shape, StateKind, Type};
use crate::shape::{Reflected, WORD};
use crate::value::{ActiveRun, Context, Field, HostBytes, Outcome, Row, Values};

/// How many values of a plain array one thread scans at a time.
const SCANNED_VALUES: usize = 16 << 10;

/// When a word looks like a pointer, the same word is sampled in this many other values.
const SAMPLED_VALUES: usize = 32;

/// Notes whether the counts of values of `shape` can depend on bytes that a kernel may change.
#[inline]
pub fn note_description(cx: &Context, shape: &Shape) {
    let is_users = shape.ty.is_record || shape.state_kind != StateKind::None;
    if shape.form == Form::Described && is_users {
        cx.has_described.raise();
    }
}

/// Checks the `values` that `field` leads to, if they are plain.
#[inline(always)]
pub fn check_target(field: &Field<'_>, values: &Values) -> Outcome {
    match problem_in_plain(field.owner.cx, values) {
        Some(reason) => Err(field.fail(ErrorKind::InvalidArgument, reason)),
        None => Ok(()),
    }
}

/// Whether a row of `element`s passes what [`Field::link`] and [`check_target`] would check.
#[inline(always)]
pub fn accepts_row(cx: &Context, element: &'static Shape, row: Row) -> bool {
    row.bytes() == 0
        || (cx.address_space.may_be_host_array(row.address())
            && (element.ty.reflect.is_none()
                || problem_in_plain(cx, &row.values(element, false)).is_none()))
}

/// The index of a row that is not [accepted](accepts_row), among `rows` of `element`s with hidden
/// fields.
pub fn first_refused_row(
    cx: &Context,
    element: &'static Shape,
    rows: impl Iterator<Item = (usize, Row)>,
) -> Option<usize> {
    let hidden = element.ty.reflected().hidden;
    for (index, row) in rows.filter(|(_, row)| row.bytes() > 0) {
        if !accepts_row(cx, element, row) {
            return Some(index);
        }
        // One value without a null word shows that the type has numbers there.
        if hidden_words(hidden).all(|(field, at)| !field.is_union && row.host().word(at) != 0) {
            break;
        }
    }
    None
}

/// Whether a value of `run` needs no description to be measured and checked, given that the value
/// `first` has been. That holds for an object whose only pointers are the same table pointers, and
/// whose other words cannot be addresses.
#[inline(always)]
pub fn is_like_first(run: &ActiveRun<'_>, found: &Reflected, first: usize, index: usize) -> bool {
    let (values, space) = (&run.values, &run.cx.address_space);
    let is_like = |(first, value): (HostBytes, HostBytes)| {
        let is_known = |at| value.word(at) == first.word(at) || !space.is_plausible(value.word(at));
        value.word(0) == first.word(0) && hidden_words(found.hidden).all(|(_, at)| is_known(at))
    };
    values.shape().has_only_tables
        && index != first
        && values
            .get(first)
            .zip(values.get(index))
            .is_some_and(is_like)
}

/// What is wrong with `values`, if they are taken to be plain but cannot be copied as bytes.
#[inline(always)]
pub fn problem_in_plain(cx: &Context, values: &Values) -> Option<String> {
    let shape = values.shape();
    let is_checked = !shape.has_children() && shape.ty.reflect.is_some();
    (is_checked && values.count() > 0 && !values.is_scratch()).then(|| scan_plain(cx, values))?
}

fn scan_plain(cx: &Context, values: &Values) -> Option<String> {
    let ty = values.shape().ty;
    let found = ty.reflected();
    if found.has_unsized_array {
        return Some(unsized_array(ty));
    }
    if found.has_short_tail {
        return Some(short_tail(ty));
    }
    // A member that is no union is a pointer in all values or in none, so the first that is not
    // null decides.
    let find_pointer = |(hidden, offset): (&HiddenField, usize)| {
        let scan = |_: &mut (), first: usize, _: &mut _| {
            let indices = first..values.count().min(first + SCANNED_VALUES);
            let words = indices.filter_map(|index| Some((index, values.get(index)?.word(offset))));
            let is_set = |index| {
                hidden.is_union || !found.has_number || !looks_uninitialised(cx, values, index)
            };
            let words = words.filter(|&(index, word)| word != 0 && is_set(index));
            let mut verdicts = words.map(|(index, word)| {
                is_host_pointer(cx, values, hidden, offset, word).then_some(index)
            });
            (verdicts.find(|pointer| pointer.is_some() || !hidden.is_union)).map_or(Ok(()), Err)
        };
        let rest = (SCANNED_VALUES..values.count()).step_by(SCANNED_VALUES);
        let scan_rest = |()| match rest.len() {
            0 => Ok(()),
            _ => threads::run_jobs(cx.threads, rest.collect(), scan).map(drop),
        };
        Some((
            offset,
            scan(&mut (), 0, &mut Vec::new())
                .and_then(scan_rest)
                .err()??,
        ))
    };
    let (offset, index) = match found.pointers.first() {
        Some(pointer) => (pointer.offset, 0),
        None => hidden_words(found.hidden).find_map(find_pointer)?,
    };
    Some(format!(
        "`{ty}` is copied as bytes, but has a pointer at byte offset {offset}{}{}. Give it a \
         `describe`, in place of any NESTRA_PLAIN{}",
        match values.count() {
            1 => String::new(),
            _ => format!(" in element {index}"),
        },
        virtual_base_hint(&found, offset),
        match found.pointers {
            [] => "; if that is a number, say so there with `f.plain`, or initialise it",
            _ => "",
        }
    ))
}

/// Whether one of `values` looks uninitialised, so that an address in it is only left over from an
/// earlier use of the memory. The type has a number somewhere, so a value that is all addresses has
/// not been set. Nor has one that starts with the links of a free block.
fn looks_uninitialised(cx: &Context, values: &Values, index: usize) -> bool {
    /// `malloc` leaves the links of its free lists in the first bytes of a block.
    const LINK_BYTES: usize = 4 * WORD;
    let (size, all) = (values.shape().ty.size, values.slice(0..values.count()));
    let are_addresses = |offsets: Range<usize>| {
        let is_address = |at| all.is_some_and(|it| cx.address_space.is_address(it.word(at)));
        // A packed struct may end in less than a word, which is then a number.
        offsets.len().is_multiple_of(WORD) && offsets.step_by(WORD).all(is_address)
    };
    let is_followed = index + 1 < values.count();
    are_addresses(index * size..(index + 1) * size)
        || (index * size < LINK_BYTES && is_followed && are_addresses(0..2 * WORD))
}

/// The offset of each word of `fields`.
#[inline(always)]
pub fn hidden_words(fields: &[HiddenField]) -> impl Iterator<Item = (&HiddenField, usize)> {
    fields.iter().flat_map(|field| {
        let offsets = field.offset..field.offset + field.bytes;
        offsets.step_by(WORD).map(move |offset| (field, offset))
    })
}

/// Whether `word`, which one of `values` has at `offset`, is a pointer to host memory. Among
/// millions of numbers one may look like an address by chance, so the other values can outvote it.
#[inline(always)]
fn is_host_pointer(
    cx: &Context,
    values: &Values,
    field: &HiddenField,
    offset: usize,
    word: usize,
) -> bool {
    let is_number_elsewhere = || {
        let indices = (0..values.count()).step_by(values.count().div_ceil(SAMPLED_VALUES));
        let words = indices.filter_map(|index| Some(values.get(index)?.word(offset)));
        let vote = |word| match cx.address_space.is_address(word) {
            true => -1,
            false => 1,
        };
        words.filter(|&word| word != 0).map(vote).sum::<i32>() > 1
    };
    // Clang cannot tell where padding is. A round `float` before the upper half of an old pointer
    // often makes the address of one of malloc's arenas, to which no program points.
    let is_round = word.trailing_zeros() >= 22;
    !is_round && cx.address_space.is_address(word) && (field.is_union || !is_number_elsewhere())
}

/// An addition to an error message, if the pointer at `offset` may be the one that the compiler
/// adds for a virtual base.
fn virtual_base_hint(found: &Reflected, offset: usize) -> &'static str {
    match found
        .hidden
        .iter()
        .any(|it| offset == 0 && it.offset == 0 && !it.is_union)
    {
        true => " (if the class has a virtual base, it also needs a virtual function)",
        false => "",
    }
}

fn unsized_array(ty: &Type) -> String {
    format!(
        "`{ty}` has an array of length 0, whose elements lie beyond the struct and would not be \
         copied. Make that member a pointer, and describe it with `f.array`"
    )
}

fn short_tail(ty: &Type) -> String {
    format!(
        "`{ty}` ends in an array of one element, and any elements beyond the struct would not be \
         copied. If there are more, make that member a pointer, and describe it with `f.array`; if \
         not, say so with `f.plain` in a `describe`, or with `f.member` for a last member that has one"
    )
}

/// Which parts of one value its description has mentioned so far.
pub struct Mentions<'a> {
    found: &'a Reflected,
    /// How many of the reflected pointers came in order.
    ordered: usize,
    /// How many of them have been mentioned in all.
    count: usize,
    /// Most descriptions name each pointer in order, in a type without hidden fields, and then this
    /// stays `None`.
    details: Option<Details>,
}

#[derive(Default)]
struct Details {
    /// One bit for each reflected pointer that was mentioned out of order.
    bits: SmallVec<[u64; 2]>,
    /// The offsets of the fields, if the type has hidden ones or a short tail.
    fields: SmallVec<[Range<usize>; 4]>,
}

impl<'a> Mentions<'a> {
    /// `found` is what reflection has found in the value's type.
    #[inline(always)]
    pub fn new(found: &'a Reflected) -> Self {
        Self {
            found,
            ordered: 0,
            count: 0,
            details: None,
        }
    }

    /// Whether the reflected pointer with this `number` has been mentioned.
    fn has(&self, number: usize) -> bool {
        let word = (self.details.as_ref())
            .and_then(|it| it.bits.get(number / 64))
            .unwrap_or(&0);
        number < self.ordered || word >> (number % 64) & 1 == 1
    }

    /// Notes the next field of the description. Fails if a pointer is mentioned twice.
    #[inline(always)]
    pub fn add(&mut self, field: &Field<'_>) -> Outcome {
        if !self.found.hidden.is_empty() || self.found.has_short_tail {
            self.add_hidden(field);
        }
        // Any part of a class stands for all of it.
        let is_next = |it: &PointerField| {
            it.offset <= field.offset && field.offset + field.bytes <= it.offset + it.bytes
        };
        let last = (self.ordered.checked_sub(1)).map(|last| &self.found.pointers[last]);
        if last.is_some_and(|it| it.bytes > WORD && is_next(it)) {
            return Ok(());
        }
        let next = self.found.pointers.get(self.ordered);
        if self.ordered != self.count || !next.is_some_and(is_next) {
            return self.add_out_of_order(field);
        }
        self.ordered += 1;
        self.count += 1;
        Ok(())
    }

    /// Keeps a field from being scanned, and teaches the type where it has pointers.
    #[inline(never)]
    fn add_hidden(&mut self, field: &Field<'_>) {
        if field.kind != FieldKind::Opaque {
            self.details
                .get_or_insert_default()
                .fields
                .push(field.offsets());
        }
        if field.target.is_none() || !field.offset.is_multiple_of(WORD) {
            return;
        }
        for word in field.offsets().step_by(WORD).map(|offset| offset / WORD) {
            let (bits, bit) = (self.found.pointer_words.get(word / 64), 1 << (word % 64));
            if let Some(bits) = bits.filter(|bits| bits.load(Relaxed) & bit == 0) {
                bits.fetch_or(bit, Relaxed);
            }
        }
    }

    #[inline(never)]
    fn add_out_of_order(&mut self, field: &Field<'_>) -> Outcome {
        let (pointers, end) = (self.found.pointers, field.offset + field.bytes);

        let first = pointers.partition_point(|it| it.offset + it.bytes <= field.offset);
        let touched = pointers[first..].iter().take_while(|it| it.offset < end);
        for (number, pointer) in (first..).zip(touched) {
            if !self.has(number) {
                let bits = &mut self.details.get_or_insert_default().bits;
                bits.resize(pointers.len().div_ceil(64), 0);
                bits[number / 64] |= 1 << (number % 64);
                self.count += 1;
            } else if pointer.bytes == WORD
                && field.bytes >= WORD
                && field.kind != FieldKind::Opaque
            {
                let reason = "its description mentions it twice".into();
                return Err(field.fail(ErrorKind::InvalidArgument, reason));
            }
        }
        Ok(())
    }

    /// Fails if the description of this value of `run` has left out a pointer.
    #[inline(always)]
    pub fn check(&self, run: &ActiveRun<'_>, index: usize) -> Outcome {
        let found = self.found;
        let may_go_on = found.has_unsized_array || found.has_short_tail;
        if self.count == found.pointers.len() && found.hidden.is_empty() && !may_go_on {
            return Ok(());
        }
        match self.problem(run, index) {
            Some(reason) => Err(run.fail(index, ErrorKind::InvalidArgument, reason)),
            None => Ok(()),
        }
    }

    #[inline(never)]
    fn problem(&self, run: &ActiveRun<'_>, index: usize) -> Option<String> {
        let (found, ty) = (self.found, run.values.shape().ty);
        if found.has_unsized_array {
            return Some(unsized_array(ty));
        }
        if self.count < found.pointers.len() {
            let forgotten = &found.pointers[(0..).find(|&number| !self.has(number))?];
            let calls = match forgotten.bytes {
                WORD => {
                    "`f.array` or `f.object`, `f.member` if it is a smart pointer, or `f.function`"
                }
                _ => "`f.member` if it is in a vector, a string, a map or another class",
            };
            return Some(format!(
                "`{ty}` has a pointer at byte offset {} that its description does not mention. \
                 Describe it, as with {calls}, or leave it out with `f.skip`; if a class or a union \
                 is there that holds no pointer, say so with `f.plain`, or declare its type NESTRA_PLAIN",
                forgotten.offset
            ));
        }
        let mentioned = || self.details.iter().flat_map(|it| &it.fields);
        // Only padding follows the tail.
        if found.has_short_tail && !mentioned().any(|it| it.end > ty.size - ty.align) {
            return Some(short_tail(ty));
        }
        let value = run.values.get(index)?;
        let (_, offset) = hidden_words(found.hidden).find(|&(hidden, offset)| {
            let word = value.word(offset);
            run.cx.address_space.is_plausible(word)
                && !mentioned().any(|it| it.start < offset + WORD && offset < it.end)
                && is_host_pointer(run.cx, &run.values, hidden, offset, word)
        })?;
        Some(format!(
            "`{ty}` has a pointer at byte offset {offset} that its description does not mention{}. \
             Describe it, or its base class with `f.member`, or leave it out with `f.skip`; if it is a number that only looks like the \
             address {:#x}, say so with `f.plain`",
            virtual_base_hint(found, offset),
            value.word(offset)
        ))
    }
}

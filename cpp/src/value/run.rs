//! Runs of values, and the walk over the fields of one value.
//!
//! A `describe` reports each child with a describer that lies on its own stack. While that call
//! lasts, the child is an [`ActiveRun`]. To be walked later, or on another thread, it is kept as a
//! [`Run`]. The describer is then copied, unless it may refer to other variables on that stack. In
//! that case the same `describe` is run again, up to the same call, whenever the describer is
//! needed.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use nestra_backend::error::ErrorKind;
use nestra_schema::{Path, Step};

use super::context::{Context, Failed, Outcome};
use super::describer::{CountBuffer, Describer, OwnedDescriber, Reported};
use super::location::Location;
use super::transcript::{RecordedCall, RecordedCount, Transcript};
use super::values::{HostBytes, ValuePointer, Values};
use crate::abi::{FieldKind, Form, Shape, StateKind};
use crate::shape::{ShapeKey, WORD};

/// A closure that is nested in more than this many others is copied, since running those again
/// would recurse as deep as the data.
const MAX_RERUN_CLOSURES: usize = 8;

/// A path spells out this many pointers. Deeper values reuse the path of an owner, so that the cost
/// of a path does not grow with the depth of the data.
const MAX_PATH_POINTERS: usize = 10;

/// Some values and their description, independent of the call that reported them.
#[derive(Clone)]
pub struct Run {
    pub values: Values,
    location: Location,
    description: KeptDescription,
}

/// How the values of a [`Run`] are described.
#[derive(Clone)]
enum KeptDescription {
    /// By their type, which needs no state.
    ByType,
    /// By a copy of the describer.
    Copied(Arc<OwnedDescriber>),
    /// By running a `describe` again. The fields are the run that owns the values, the index of the
    /// owning value in that run, and the number of the call.
    Rerun(Arc<(Run, usize, usize)>),
    /// By replaying a transcript.
    Recorded(Option<Arc<Transcript>>),
    /// The closure refers to variables that are gone, and is nested too deeply to be made again.
    Dangling,
}

/// How the values of an [`ActiveRun`] are described.
#[derive(Clone, Copy)]
pub(super) enum Description<'a> {
    Native(Describer<'a>),
    /// There is no transcript if the run was empty when it was recorded.
    Recorded(Option<&'a Arc<Transcript>>),
}

impl Description<'_> {
    fn by_type(shape: &'static Shape) -> Self {
        Describer::stateless(shape).map_or(Self::Recorded(None), Self::Native)
    }
}

/// What an [`ActiveRun`] was made from, which gives its path.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Kept(&'a Run),
    Field(&'a Field<'a>),
}

/// A run whose description can be used now.
#[derive(Clone, Copy)]
pub struct ActiveRun<'a> {
    pub values: Values,
    pub cx: &'a Context,
    pub(super) description: Description<'a>,
    pub(super) origin: Origin<'a>,
}

/// One call of a description, which names one field of one value.
pub struct Field<'a> {
    pub owner: &'a ActiveRun<'a>,
    /// Which value of `owner` the field is in.
    pub index: usize,
    /// How many calls came before this one.
    pub ordinal: usize,
    /// The field's place in the value. All of its bytes are inside.
    pub offset: usize,
    pub bytes: usize,
    pub kind: FieldKind,
    /// Whether the field points to const.
    pub is_const: bool,
    /// The count as the description gave it, which may be negative.
    pub count: i64,
    /// [`FieldCall::shift`](crate::abi::FieldCall::shift).
    pub(super) shift: isize,
    /// The shape of what the field points to, if it is a pointer.
    pub target: Option<&'static Shape>,
    /// The field's own bytes, unless its value is scratch.
    pub(super) host: Option<HostBytes>,
    source: CallSource<'a>,
}

#[derive(Clone, Copy)]
enum CallSource<'a> {
    Native(Reported<'a>),
    Recorded(&'a RecordedCall),
}

impl Run {
    /// The root of an upload, without a host value yet.
    pub fn root(describer: Describer<'_>, cx: &Context) -> Self {
        let mut values = Values::new(describer.shape(), ValuePointer::SCRATCH, 1);
        values.is_single = true;
        Self {
            values,
            location: Location::root(describer.shape()),
            description: KeptDescription::copy(describer, cx),
        }
    }

    /// Values that their type describes.
    pub fn by_type(values: Values) -> Self {
        Self {
            values,
            location: Location::default(),
            description: KeptDescription::ByType,
        }
    }

    /// The same description of the values at `start`.
    pub fn at(&self, start: ValuePointer) -> Self {
        let values = self.values.moved_to(start);
        Self {
            values,
            ..self.clone()
        }
    }

    /// The same values, described by `transcript`.
    pub fn recorded(&self, transcript: Arc<Transcript>) -> Self {
        Self {
            description: KeptDescription::Recorded(Some(transcript)),
            ..self.clone()
        }
    }

    pub fn is_recorded(&self) -> bool {
        matches!(self.description, KeptDescription::Recorded(_))
    }

    /// Calls `work` once, with the description ready for use.
    pub fn enter(&self, cx: &Context, work: &mut dyn FnMut(&ActiveRun<'_>) -> Outcome) -> Outcome {
        let shape = self.values.shape();
        let mut work = |description: Description<'_>| {
            work(&ActiveRun {
                values: self.values,
                cx,
                description,
                origin: Origin::Kept(self),
            })
        };
        let (owner, index, ordinal) = match &self.description {
            KeptDescription::ByType => return work(Description::by_type(shape)),
            KeptDescription::Copied(copy) => return work(Description::Native(copy.get()?)),
            KeptDescription::Recorded(calls) => return work(Description::Recorded(calls.as_ref())),
            KeptDescription::Rerun(call) => &**call,
            KeptDescription::Dangling => {
                let reason = "a recursive `f.each` describes it with a function that has captured a \
                              local variable by reference. Capture that by value";
                return Err(cx.fail(
                    ErrorKind::InvalidArgument,
                    self.location.clone(),
                    reason.into(),
                ));
            }
        };
        let mut is_done = false;
        owner.enter(cx, &mut |owner| {
            owner.walk(*index, |field| {
                if field.ordinal != *ordinal || !field.target.is_some_and(|it| ptr::eq(it, shape)) {
                    return Ok(());
                }
                is_done = true;
                work(field.description())
            })
        })?;
        is_done.then_some(()).ok_or_else(|| {
            let reason = "its `describe` made other calls when it was run again; it must be pure";
            let location = self.location.clone();
            cx.fail(ErrorKind::InvalidArgument, location, reason.into())
        })
    }
}

impl KeptDescription {
    fn copy(describer: Describer<'_>, cx: &Context) -> Self {
        match describer.shape().state_kind {
            StateKind::None => Self::ByType,
            _ => Self::Copied(Arc::new(describer.to_owned(cx))),
        }
    }
}

impl ActiveRun<'_> {
    /// Describes one value, and shows `see` each of its fields. The first failure ends the walk.
    #[inline(always)]
    pub fn walk(&self, index: usize, mut see: impl FnMut(&Field<'_>) -> Outcome) -> Outcome {
        let describer = match self.description {
            Description::Native(describer) => describer,
            Description::Recorded(transcript) => return self.replay(transcript, index, &mut see),
        };
        let (shape, value, mut calls) = (self.values.shape(), self.values.get(index), 0);
        let size = value.map_or(shape.ty.size, HostBytes::len);
        let location = || self.location_of(index);
        describer.describe(
            self.cx,
            (shape, value, index),
            &location,
            move |reported, offset| {
                let (call, ordinal) = (reported.call(), calls);
                calls += 1;
                let Some(end) = offset.checked_add(call.bytes).filter(|end| *end <= size) else {
                    return Err(self.refuse_call(index, calls, reported, offset));
                };
                see(&self.field(
                    index,
                    ordinal,
                    reported,
                    offset,
                    value.map(|it| it.part(offset..end)),
                ))
            },
        )
    }

    /// If a field is an `f.resident`, the device pointer that its `host` bytes stand for in a download. Only
    /// an upload may look at the handle. Other calls get a skipped pointer, or the constant that the upload
    /// has recorded.
    #[inline(always)]
    fn resident_pointer(
        &self,
        kind: FieldKind,
        is_const: bool,
        host: Option<HostBytes>,
    ) -> Option<u64> {
        let is_resident = is_const && matches!(kind, FieldKind::Skip | FieldKind::Constant);
        self.cx
            .resident_pointer(host.filter(|_| is_resident)?.word(0))
    }

    /// The field that a `describe` has just `reported`, whose own bytes are `host`.
    #[inline(always)]
    fn field<'f>(
        &'f self,
        index: usize,
        ordinal: usize,
        reported: Reported<'f>,
        offset: usize,
        host: Option<HostBytes>,
    ) -> Field<'f> {
        let call = reported.call();
        let resident = self.resident_pointer(call.kind, call.is_const, host);
        Field {
            owner: self,
            index,
            ordinal,
            offset,
            bytes: call.bytes,
            kind: resident.map_or(call.kind, |_| FieldKind::Constant),
            is_const: call.is_const,
            count: resident.map_or(call.count, u64::cast_signed),
            shift: call.shift as isize,
            target: call.shape,
            host,
            source: CallSource::Native(reported),
        }
    }

    #[cold]
    fn refuse_call(
        &self,
        index: usize,
        number: usize,
        call: Reported<'_>,
        offset: usize,
    ) -> Failed {
        if let Some(reason) = call.refusal() {
            let kind = match call.call().count {
                0 => ErrorKind::InvalidArgument,
                _ => ErrorKind::InvalidData,
            };
            let names = Vec::from_iter(call.names());
            return self
                .cx
                .fail(kind, self.location_in(index, offset, &names), reason);
        }
        let reason = format!(
            "call {number} of its description names something that is not a member of this `{}`. \
             A description takes its value by reference. What a pointer or a vector leads to is described \
             by its own `describe`, or by `f.each`. Elements beyond the end of the struct, as after `tail[1]`, \
             need a pointer and `f.array`",
            self.values.shape().ty
        );
        self.fail(index, ErrorKind::InvalidArgument, reason)
    }

    #[inline(never)]
    fn replay(
        &self,
        transcript: Option<&Arc<Transcript>>,
        index: usize,
        see: &mut dyn FnMut(&Field<'_>) -> Outcome,
    ) -> Outcome {
        let shape = self.values.shape();
        let row;
        let calls = if shape.form == Form::PlainRow {
            let count = self.row_counts(index, 1, &mut CountBuffer::new())?[0];
            row = [RecordedCall {
                kind: FieldKind::Array,
                is_const: shape.is_const,
                field: 0..WORD,
                count: RecordedCount::Fixed(count as i64),
                shift: 0,
                shape: shape.row_element,
                target: None,
                names: Box::default(),
            }];
            &row[..]
        } else {
            (transcript.and_then(|it| it.calls(index))).ok_or_else(|| self.not_recorded(index))?
        };
        let (value, mut ordinals) = (self.values.get(index), 0..usize::MAX);
        for call in calls {
            if call.kind == FieldKind::Member {
                self.describe_member(index, call, &mut ordinals, see)?;
                continue;
            }
            let host = value.map(|value| value.part(call.field.clone()));
            let resident = self.resident_pointer(call.kind, call.is_const, host);
            see(&Field {
                owner: self,
                index,
                ordinal: ordinals.next().ok_or(Failed)?,
                offset: call.field.start,
                bytes: call.field.len(),
                kind: resident.map_or(call.kind, |_| FieldKind::Constant),
                is_const: call.is_const,
                count: resident.map_or_else(|| call.count.of(value), u64::cast_signed),
                shift: call.shift,
                target: call.shape,
                host,
                source: CallSource::Recorded(call),
            })?;
        }
        Ok(())
    }

    /// Runs the header's own description of the `member` that a transcript has left to it.
    fn describe_member(
        &self,
        index: usize,
        member: &RecordedCall,
        ordinals: &mut Range<usize>,
        see: &mut dyn FnMut(&Field<'_>) -> Outcome,
    ) -> Outcome {
        let (describer, value) = (
            member.shape.and_then(Describer::stateless),
            self.values.get(index),
        );
        let (describer, value) = describer.zip(value).ok_or(Failed)?;
        let described = (describer.shape(), Some(value.part(member.field.clone())), 0);
        let location = || self.location_of(index);
        describer.describe(self.cx, described, &location, |reported, within| {
            let (call, offset) = (reported.call(), member.field.start.wrapping_add(within));
            let ordinal = ordinals.next().ok_or(Failed)?;
            let Some(end) = offset
                .checked_add(call.bytes)
                .filter(|end| *end <= value.len())
            else {
                return Err(self.refuse_call(index, ordinal + 1, reported, offset));
            };
            see(&self.field(
                index,
                ordinal,
                reported,
                offset,
                Some(value.part(offset..end)),
            ))
        })
    }

    /// The counts of the row `first` and of up to `n - 1` rows after it, in a run of the form
    /// [`Form::PlainRow`]. A negative count reads as a huge one.
    #[inline(always)]
    pub fn row_counts<'c>(
        &self,
        first: usize,
        n: usize,
        buffer: &'c mut CountBuffer,
    ) -> Outcome<&'c mut [usize]> {
        match self.description {
            Description::Native(describer) => describer.row_counts(self.cx, first, n, buffer),
            Description::Recorded(transcript) => transcript
                .and_then(|it| it.row_counts(first, n, buffer))
                .ok_or_else(|| self.not_recorded(first)),
        }
    }

    #[cold]
    fn not_recorded(&self, index: usize) -> Failed {
        let recorded = match self.description {
            Description::Recorded(Some(transcript)) => transcript.count(),
            _ => 0,
        };
        let reason = format!(
            "the upload saw only {recorded} such elements. The function that it was given has \
             captures, so only the upload calls it. To follow new elements, describe them in a \
             `describe`, or in a function without captures"
        );
        self.fail(index, ErrorKind::InvalidData, reason)
    }

    /// The same run, for use after the call that reported it has returned.
    #[cold]
    pub fn keep(&self) -> Run {
        let (values, shape) = (self.values, self.values.shape());
        let field = match self.origin {
            Origin::Kept(run) => return run.clone(),
            Origin::Field(_) if !shape.has_children() => return Run::by_type(values),
            Origin::Field(field) => field,
        };
        // The `describe` that has reported this run has its variables on the stack between the two
        // runs.
        let its_frames = ptr::from_ref(self).addr()..ptr::from_ref(field.owner).addr();
        let description = match self.description {
            Description::Recorded(transcript) => KeptDescription::Recorded(transcript.cloned()),
            Description::Native(_) if shape.borrows && values.closures <= MAX_RERUN_CLOSURES => {
                KeptDescription::Rerun(Arc::new((field.owner.keep(), field.index, field.ordinal)))
            }
            Description::Native(describer) if describer.refers_to(its_frames) => {
                KeptDescription::Dangling
            }
            Description::Native(describer) => KeptDescription::copy(describer, self.cx),
        };
        Run {
            values,
            location: self.location(),
            description,
        }
    }

    /// The location of the run, or of its last owner that a path spells out.
    pub fn location(&self) -> Location {
        match self.origin {
            Origin::Kept(run) => run.location.clone(),
            Origin::Field(field) if field.owner.values.depth > MAX_PATH_POINTERS => {
                field.owner.location()
            }
            Origin::Field(field) => field.location(),
        }
    }

    /// The location of one value.
    pub fn location_of(&self, index: usize) -> Location {
        let (values, shape) = (&self.values, self.values.shape());
        if let Some(object) = values.get(index).filter(|_| values.is_pool()) {
            let (object, path) = (Some((ShapeKey(shape), object.address())), Path::default());
            return Location { object, path };
        }
        let mut location = self.location();
        if values.depth > MAX_PATH_POINTERS {
            location.path.push(Step::Gap(shape.ty.to_string().into()));
        }
        if !values.is_single {
            location.path.push(Step::Index(index));
        }
        location
    }

    /// The location of the field at `offset` in one value, which has these `names`.
    fn location_in(&self, index: usize, offset: usize, names: &[Option<String>]) -> Location {
        let mut location = self.location_of(index);
        for name in names.iter().flatten() {
            location.path.push(Step::Field(name.as_str().into()));
        }
        let is_named = names.last().is_some_and(Option::is_some);
        if !is_named && self.values.shape().ty.is_record {
            location.path.push(Step::Offset(offset));
        }
        location
    }

    /// Fails the walk because of one value.
    #[cold]
    pub fn fail(&self, index: usize, kind: ErrorKind, reason: String) -> Failed {
        self.cx.fail(kind, self.location_of(index), reason)
    }
}

impl<'a> Field<'a> {
    /// The shape of what the field points to. Only a field that is a pointer may be asked.
    #[inline(always)]
    pub fn shape(&self) -> &'static Shape {
        self.target.expect("a pointer has a shape")
    }

    /// How what the field points to is described.
    #[inline(always)]
    pub(super) fn description(&self) -> Description<'a> {
        match self.source {
            CallSource::Native(reported) => {
                (reported.describer()).map_or(Description::Recorded(None), Description::Native)
            }
            CallSource::Recorded(call) => match &call.target {
                Some(transcript) => Description::Recorded(Some(transcript)),
                None => Description::by_type(self.shape()),
            },
        }
    }

    pub fn location(&self) -> Location {
        (self.owner).location_in(self.index, self.offset, &self.names())
    }

    fn names(&self) -> Box<[Option<String>]> {
        match self.source {
            CallSource::Native(reported) if reported.is_named() => reported.names().collect(),
            CallSource::Native(_) => Box::default(),
            CallSource::Recorded(call) => call.names.clone(),
        }
    }

    /// This call as a transcript holds it. `target` describes what the field points to.
    pub fn record(&self, target: Option<Arc<Transcript>>) -> RecordedCall {
        RecordedCall {
            kind: self.kind,
            is_const: self.is_const,
            field: self.offset..self.offset + self.bytes,
            count: (self.count_member()).unwrap_or(RecordedCount::Fixed(self.count)),
            shift: self.shift,
            shape: self.target,
            target,
            names: self.names(),
        }
    }

    /// The member of the same value that was passed as the count, if one was.
    fn count_member(&self) -> Option<RecordedCount> {
        let (CallSource::Native(reported), Some(value)) =
            (self.source, self.owner.values.get(self.index))
        else {
            return None;
        };
        let variable = reported.call().count_variable;
        let offset = variable.at.addr().checked_sub(value.address())?;
        (offset + usize::from(variable.bytes) <= value.len()).then_some(RecordedCount::Member {
            offset,
            bytes: variable.bytes,
            is_signed: variable.is_signed,
        })
    }

    /// The offsets of that member in the value. They are empty if there is none.
    pub fn count_offsets(&self) -> Range<usize> {
        match self.count_member() {
            Some(RecordedCount::Member { offset, bytes, .. }) => {
                offset..offset + usize::from(bytes)
            }
            _ => 0..0,
        }
    }

    /// Whether a `describe` has computed the field's count, or that of an array that the field
    /// leads to. Such a count may depend on any array of the value.
    #[inline]
    pub fn has_computed_count(&self) -> bool {
        let has_inner_counts =
            || matches!(self.shape().form, Form::CountedPointer | Form::PlainRow);
        matches!(self.kind, FieldKind::Array | FieldKind::Scratch)
            && matches!(self.source, CallSource::Native(_))
            && self.owner.values.shape().form == Form::Described
            && (has_inner_counts() || self.count_member().is_none())
    }

    /// Fails the walk because of this field.
    #[cold]
    pub fn fail(&self, kind: ErrorKind, reason: String) -> Failed {
        self.owner.cx.fail(kind, self.location(), reason)
    }
}

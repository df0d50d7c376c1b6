//! Clones a value, makes images of it, and makes a new value from an image.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::{error, lock};
use nestra_engine::mirror::HostMirror;
use nestra_engine::packed::{Frames, Piece, damaged, write_beside};
use nestra_engine::resident::Resident;
use nestra_engine::walk::Element;
use nestra_engine::{Buffer, Duplicate};

use super::memory::MemorySet;
use super::send::{Seen, pointee};
use super::value::{State, Value};
use crate::abi::{Call, StateKind};
use crate::device::Device;
use crate::image::{Contents, Image, Loaded, check_types, work_limit};
use crate::paging::{FaultsAllowed, PagedMirror};
use crate::shape::{WIDE_ALIGN, WORD};
use crate::value::{Context, Describer, Run};
use crate::walks::described_type::DescribedType;
use crate::walks::discover::explain;
use crate::walks::edges::Fetch;
use crate::walks::record::record;
use crate::walks::survey::{Purpose, Survey};

/// The images of a value, and the memory of other uploads that they are read from.
pub struct Images {
    pub all: Vec<Image>,
    _borrowed: MemorySet,
}

/// A value in new memory.
struct Fresh {
    memory: Buffer,
    /// The size and the alignment of the value with all its arrays.
    extent: (usize, usize),
    root_offset: usize,
    has_segments: bool,
    array_count: usize,
}

/// Runs `survey` on the `root` at `offset` in a new `map`, and gives `then` what it has found while the
/// mirror is still there. An error says that the call could not `verb`.
fn with_survey<R>(
    cx: &Context,
    (survey, verb): (Survey, &str),
    map: impl Fn() -> Result<HostMirror>,
    (root, offset): (&Run, usize),
    then: impl FnOnce(Contents, &Run, Arc<HostMirror>) -> Result<R>,
) -> Result<R> {
    let (mirror, _faults) = (PagedMirror::new(map()?)?, FaultsAllowed::new());
    let found = survey.of(cx, &mirror, root, offset).map_err(Into::into);
    let result = found.and_then(|(contents, found)| {
        if contents.has_overlap {
            let (purpose, other) = (Purpose::CheckOverlaps, PagedMirror::new(map()?)?);
            let checked = Survey { purpose, ..survey }.of(cx, &other, root, offset);
            other.check()?;
            checked?;
        }
        then(contents, &found, mirror.map.clone())
    });
    mirror.check()?;
    result.map_err(|cause| explain(cx, root, verb, cause))
}

impl Value {
    fn survey(
        &self,
        call: &Call,
        state: &State,
        (purpose, piece, verb): (Purpose, Option<Piece>, &str),
        borrowed: &MemorySet,
    ) -> Result<(Contents, Arc<HostMirror>)> {
        let (cx, ty) = (
            &Context::new(call, &self.device.engine).on_mirror(),
            state.resident.ty(),
        );
        let survey = Survey {
            purpose,
            has_segments: state.seen.has_segments(),
            piece,
        };
        let (map, root) = (|| state.mirror(borrowed), (ty.root(), ty.root_offset));
        with_survey(cx, (survey, verb), map, root, |contents, _, map| {
            Ok((contents, map))
        })
    }

    /// Makes an image of the value, or of each of some `pieces` of it.
    fn images_for(
        &self,
        call: &Call,
        state: &State,
        purpose: Purpose,
        pieces: Option<usize>,
        verb: &str,
    ) -> Result<Images> {
        let attempt = |borrowed: MemorySet| {
            let all = (0..pieces.unwrap_or(1)).map(|index| {
                let piece = pieces.map(|count| Piece { index, count });
                let (contents, map) =
                    self.survey(call, state, (purpose, piece, verb), &borrowed)?;
                Image::new(&self.device.engine, map, contents)
            });
            Ok(Images {
                all: all.collect::<Result<_>>()?,
                _borrowed: borrowed,
            })
        };
        let mut images: Result<Images> = attempt(MemorySet::default());
        // Kernels may have given the value arrays of other uploads. Looking for those fetches more,
        // so it comes last.
        for fetch in [Fetch::Pointers, Fetch::All] {
            if images
                .as_ref()
                .is_err_and(|it| it.kind() == ErrorKind::InvalidData)
            {
                let foreign = state.arrays(state.resident.ty(), fetch)?.foreign;
                if !foreign.is_empty() {
                    images = attempt(foreign);
                }
            }
        }
        images
    }

    /// Waits for the call's stream, and makes an image of the value for a file or a message. With a
    /// number of `pieces`, the root is a `std::vector`, and each piece of it gets an image.
    pub fn images(&self, call: &Call, pieces: Option<usize>, verb: &str) -> Result<Images> {
        let state = self.wait(call)?;
        if pieces.is_some()
            && state.resident.ty().root().values.shape().state_kind != StateKind::None
        {
            let ty = self.shape().ty;
            return Err(error!(
                InvalidArgument,
                "cannot {verb} this `{ty}`: its elements must have a `describe`"
            ));
        }
        self.images_for(call, &state, Purpose::Export, pieces, verb)
    }

    /// The number of the value's GPU, which is 0 for the emulator.
    pub fn ordinal(&self) -> c_int {
        self.device.ordinal.max(0)
    }

    /// Copies the value to the GPU with the number `ordinal`, or without one to its own device.
    pub fn copy(&self, call: &Call, ordinal: Option<&c_int>) -> Result<Arc<Self>> {
        let (device, state) = (self.device.or_numbered(call, ordinal)?, self.wait(call)?);
        let is_elsewhere = !Arc::ptr_eq(&device, &self.device);
        let duplicate = (!is_elsewhere)
            .then(|| self.duplicate(call, &state))
            .transpose()?;
        let fresh = duplicate
            .flatten()
            .map_or_else(|| self.rebuild(call, &state, &device), Ok)?;
        let seen = state.seen.of_copy(fresh.has_segments);
        let copy = Self::of_fresh(
            call,
            device,
            (fresh, seen),
            state.resident.ty().root(),
            state.description.clone(),
        )?;
        let residents = lock(&state.residents).clone();
        let residents = residents.iter().filter(|_| !is_elsewhere);
        copy.attach(
            residents.map(|it| (&it.value, it.host)),
            std::iter::empty(),
            0,
        )?;
        copy.inherit_exposure(self);
        Ok(copy)
    }

    /// Copies the value's allocation as it is, unless the value has arrays elsewhere.
    fn duplicate(&self, call: &Call, state: &State) -> Result<Option<Fresh>> {
        let (resident, storage) = (&state.resident, state.resident.storage());
        let allocation = match &storage.allocated()[..] {
            [only] if lock(&state.borrowed).is_empty() => only.clone(),
            _ => return Ok(None),
        };
        // Under `NESTRA_GUARD` an allocation lacks the padding of the plan.
        let bytes = resident
            .bytes()
            .min((allocation.end - allocation.start) as usize);
        let (from, align) = (allocation.start, resident.align());
        // The walk overlaps with the copy.
        let duplicate = Duplicate::start(&self.device.engine, from, bytes, align)?;
        let relocated = match self.survey(
            call,
            state,
            (Purpose::Relocate, None, "copy"),
            &MemorySet::default(),
        ) {
            // Relocation would not lead a pointer to the proxy into the copy.
            Ok((contents, map)) if !map.has_forwarded() => {
                contents.relocate(duplicate, from, bytes)?
            }
            _ => None,
        };
        Ok(relocated.map(|(memory, array_count)| Fresh {
            memory,
            extent: (bytes, align),
            root_offset: resident.ty().root_offset,
            has_segments: state.seen.has_segments(),
            array_count,
        }))
    }

    /// Builds the value's image on `device`.
    fn rebuild(&self, call: &Call, state: &State, device: &Arc<Device>) -> Result<Fresh> {
        let is_own = Arc::ptr_eq(device, &self.device);
        let purpose = if is_own {
            Purpose::Gather
        } else {
            Purpose::Export
        };
        let images = self.images_for(call, state, purpose, None, "copy")?;
        let (image, head) = (&images.all[0], &images.all[0].head);
        let read = |input: &mut Frames<'_>| Loaded::read(&device.engine, ("", usize::MAX), input);
        let memory = match is_own {
            true => image.gather()?,
            false => write_beside(|output| image.write_here("", output), read)?.memory,
        };
        Ok(Fresh {
            memory,
            extent: (head.bytes, head.align),
            root_offset: head.root_offset,
            has_segments: head.has_segments,
            array_count: image.array_count(),
        })
    }

    /// Checks an image on `device` that is not trusted, and makes it a value that `describer`
    /// describes.
    pub fn restore(
        call: &Call,
        device: Arc<Device>,
        loaded: Loaded,
        describer: Describer<'_>,
    ) -> Result<Arc<Self>> {
        let (
            Loaded {
                memory,
                head,
                supplied,
            },
            ty,
        ) = (loaded, describer.shape().ty);
        if head.root_offset + ty.size > head.bytes
            || !head.root_offset.is_multiple_of(ty.align)
            || ty.align > head.align.max(WIDE_ALIGN)
        {
            return Err(damaged("its root is not inside it"));
        }
        let cx = &Context::new(call, &device.engine).on_mirror();
        let description = Run::root(describer, cx);
        let survey = Survey {
            purpose: Purpose::Check(work_limit(supplied)),
            has_segments: head.has_segments,
            piece: None,
        };
        let map = || device.engine.mirror_alone(memory.address(), head.bytes);
        let checked = with_survey(
            cx,
            (survey, "read"),
            map,
            (&description, head.root_offset),
            |contents, root, _| {
                check_types(&contents.types, &head.types)?;
                if contents.has_stray {
                    return Err(error!(InvalidData, "one of its pointers leads out of it"));
                }
                let layout = pointee(cx, root).map(|it| it.1);
                // As in an upload, a function with captures is not called again.
                let root = if describer.shape().borrows {
                    record(cx, root)?
                } else {
                    description.clone()
                };
                Ok((root, contents.array_count, layout))
            },
        );
        let (root, array_count, layout) = checked.map_err(|cause| match cause.kind() {
            ErrorKind::InvalidData | ErrorKind::InvalidArgument => {
                error!(
                    InvalidData,
                    "the file holds another type, or another version of this one: {cause}"
                )
            }
            _ => cause,
        })?;
        let fresh = Fresh {
            memory,
            extent: (head.bytes, head.align),
            root_offset: head.root_offset,
            has_segments: head.has_segments,
            array_count,
        };
        let seen = Seen::of_image(head.has_segments, layout);
        Self::of_fresh(call, device, (fresh, seen), &root, description)
    }

    /// `root` describes the value on the device, and `description` what later updates are given.
    fn of_fresh(
        call: &Call,
        device: Arc<Device>,
        (fresh, seen): (Fresh, Seen),
        root: &Run,
        description: Run,
    ) -> Result<Arc<Self>> {
        let (engine, of, (bytes, align)) = (&device.engine, root.values.shape().ty, fresh.extent);
        let mut pointer = vec![0; if of.is_pointer { WORD } else { 0 }];
        if of.is_pointer {
            (engine.transfers()).read(
                fresh.memory.address() + fresh.root_offset as u64,
                &mut pointer,
            )?;
        }
        let ty = DescribedType::new(root, fresh.root_offset, &Context::new(call, engine));
        let extent = (Element::leaf(of.size, of.align), bytes, align);
        let resident = Resident::unplanned(fresh.memory, ty, extent, device.options);
        let value = Self::new(device, resident, description, (seen, pointer));
        let state = value.state();
        state.is_relinked.store(true, Relaxed);
        // The value has no manifest of its own that would tell when a kernel has moved one of its
        // arrays away.
        *lock(&state.array_count) = Some(fresh.array_count);
        drop(state);
        Ok(value)
    }
}

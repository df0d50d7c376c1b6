//! The device memory of an upload: one allocation, or under `NESTRA_GUARD` one for each array.
//!
//! Either way the plan and the host's images see one range of bytes.

use std::ops::Range;
use std::sync::Arc;

use memmap2::{Advice, MmapMut};
use nestra_backend::ALLOCATION_ALIGN;
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::{Buffer, Engine, steps};

/// The address that a guarded upload is planned for. It suits any alignment, and is never used.
pub const PLANNED_BASE: u64 = 1 << 40;

#[derive(Clone)]
pub enum Memory {
    Whole(Arc<Buffer>, usize),
    Guarded(Arc<Pieces>, usize),
}

pub struct Pieces {
    /// Each array's bytes in the plan, in order, and its allocation.
    pieces: Vec<(Range<usize>, Buffer)>,
    /// Indices into `pieces`, in the order of their device addresses.
    by_address: Vec<usize>,
}

impl Pieces {
    /// Allocates the sorted `arrays`, each at a multiple of `align`.
    pub fn new(engine: &Arc<Engine>, arrays: Vec<Range<usize>>, align: usize) -> Result<Self> {
        let (mut pieces, mut spacers) = (Vec::new(), Vec::new());
        for array in arrays {
            let touches_next = array.len().is_multiple_of(ALLOCATION_ALIGN);
            let buffer = steps::allocate(engine, array.len(), align)?;
            pieces.push((array, buffer));
            // An overrun must land in no allocation. Spacers are freed when all pieces are made.
            if touches_next {
                spacers.push(steps::allocate(engine, ALLOCATION_ALIGN, 1)?);
            }
        }
        let mut by_address: Vec<_> = (0..pieces.len()).collect();
        by_address.sort_by_key(|&index| pieces[index].1.address());
        Ok(Self { pieces, by_address })
    }

    pub fn suit(&self, arrays: &[Range<usize>]) -> bool {
        self.pieces.iter().map(|(array, _)| array).eq(arrays)
    }

    /// The device address of the array that the plan has at `planned`. Null stays null.
    #[inline(always)]
    pub fn real(pieces: Option<&Self>, planned: u64) -> u64 {
        match pieces {
            Some(pieces) if planned != 0 => pieces.find(planned),
            _ => planned,
        }
    }

    #[cold]
    fn find(&self, planned: u64) -> u64 {
        let offset = (planned - PLANNED_BASE) as usize;
        let found = self.pieces.binary_search_by_key(&offset, |p| p.0.start);
        // Only a value that changed during the call has other arrays, and the engine refuses it.
        found.map_or(0, |index| self.pieces[index].1.address())
    }

    pub fn write(&self, engine: &Engine, image: &[u8]) -> Result<()> {
        let mut all = self.pieces.iter();
        all.try_for_each(|(array, to)| steps::write(engine, to.address(), &image[array.clone()]))
    }

    #[cold]
    fn rest(&self, address: u64) -> Option<Range<usize>> {
        let after = (self.by_address).partition_point(|&i| self.pieces[i].1.address() <= address);
        let (array, buffer) = &self.pieces[self.by_address[after.checked_sub(1)?]];
        let offset = (address - buffer.address()) as usize;
        (offset <= array.len()).then(|| array.start + offset..array.end)
    }
}

impl Memory {
    /// The size of the plan.
    pub fn bytes(&self) -> usize {
        let (Self::Whole(_, bytes) | Self::Guarded(_, bytes)) = self;
        *bytes
    }

    /// The address that the plan's offsets count from.
    pub fn base(&self) -> u64 {
        match self {
            Self::Whole(buffer, _) => buffer.address(),
            Self::Guarded(..) => PLANNED_BASE,
        }
    }

    pub fn pieces(&self) -> Option<&Pieces> {
        match self {
            Self::Whole(..) => None,
            Self::Guarded(pieces, _) => Some(pieces),
        }
    }

    /// The device address of the root or the array at an offset of the plan.
    pub fn address(&self, offset: usize) -> u64 {
        Pieces::real(self.pieces(), self.base() + offset as u64)
    }

    /// The offsets in the plan from a device address to the end of its allocation.
    #[inline(always)]
    pub fn rest(&self, address: u64) -> Option<Range<usize>> {
        match self {
            Self::Whole(buffer, bytes) => {
                let offset = address.wrapping_sub(buffer.address()) as usize;
                (offset <= *bytes).then_some(offset..*bytes)
            }
            Self::Guarded(pieces, _) => pieces.rest(address),
        }
    }

    pub fn read(&self, engine: &Engine, image: &mut [u8]) -> Result<()> {
        match self {
            Self::Whole(buffer, _) => steps::read(engine, buffer.address(), image),
            Self::Guarded(all, _) => all.pieces.iter().try_for_each(|(array, from)| {
                steps::read(engine, from.address(), &mut image[array.clone()])
            }),
        }
    }
}

/// Host memory for a copy of `bytes` of an upload.
pub fn new_image(bytes: usize) -> Result<MmapMut> {
    let refused = |cause| {
        error!(
            OutOfMemory,
            "{bytes} bytes of host memory are needed: {cause}"
        )
    };
    let image = MmapMut::map_anon(bytes).map_err(refused)?;
    // Only a hint, which saves most of the page faults where it is heeded.
    let _ = image.advise(Advice::HugePage);
    Ok(image)
}

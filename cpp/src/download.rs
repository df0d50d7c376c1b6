//! The two downloads. Both start from an image: a host copy of the upload's bytes.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use memmap2::{MmapMut, MmapRaw};
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::steps;

use crate::abi::Call;
use crate::device::Device;
use crate::heap::Blocks;
use crate::layout::{Layout, explain};
use crate::memory::{Memory, new_image};
use crate::upload::Upload;
use crate::value::{Context, Run, Values};
use crate::walks::compare::compare;
use crate::walks::follow::follow;
use crate::walks::passes::{Scatter, Verify, Writable};

/// A smaller upload comes sooner in one copy than in two.
const STREAM_BYTES: usize = 1 << 20;

/// What a `nestra::Snapshot` holds. The root is at the start of the image.
pub struct HostCopy {
    pub image: MmapMut,
    _blocks: Option<MmapRaw>,
}

/// A snapshot in the making.
pub struct Snapshot<'a> {
    memory: &'a Memory,
    /// The host addresses of the image.
    image: Range<usize>,
    pub blocks: Option<&'a Blocks>,
}

impl Snapshot<'_> {
    /// The host memory from where a pointer leads to the end of its allocation. A pointer that has
    /// been made a host pointer already stays where it is.
    #[inline]
    pub fn resolve(&self, address: usize) -> Option<Range<usize>> {
        let Range { start, end } = self.image;
        match self.memory.rest(address as u64) {
            Some(rest) => Some(start + rest.start..start + rest.end),
            None => (self.blocks.and_then(|blocks| blocks.resolve(address)))
                .or((start..=end).contains(&address).then_some(address..end)),
        }
    }
}

/// Turns `image`, a copy of `memory`, into a host value that `root` describes.
pub fn follow_image(
    device: &Device,
    call: &Call,
    memory: &Memory,
    root: &Run,
    image: &mut [u8],
    blocks: Option<&Blocks>,
) -> Result<()> {
    let (cx, start) = (device.context(call), image.as_mut_ptr());
    let snapshot = Snapshot {
        memory,
        image: start.expose_provenance()..start.addr() + image.len(),
        blocks,
    };
    let root = root.at(start);
    let followed = follow(&cx, &snapshot, root.clone(), device.engine.threads());
    blocks.map_or(Ok(()), Blocks::check)?;
    followed.map_err(|failed| explain(&cx, &root, "download", failed.into()))
}

impl Upload {
    pub fn download(&self, call: &Call) -> Result<HostCopy> {
        self.ready(call)?;
        let (mut image, blocks) = (new_image(self.memory.bytes())?, Blocks::of(&self.device)?);
        self.memory.read(&self.device.engine, &mut image)?;
        self.follow(call, &mut image, blocks.as_ref())?;
        let _blocks = blocks.map(Blocks::into_memory);
        Ok(HostCopy { image, _blocks })
    }

    /// Turns `image`, a copy of the upload's bytes, into a host value.
    pub fn follow(&self, call: &Call, image: &mut [u8], blocks: Option<&Blocks>) -> Result<()> {
        follow_image(&self.device, call, &self.memory, &self.root, image, blocks)
    }

    /// # Safety
    /// `host` is a value of the root's type, which nothing else uses during the call.
    pub unsafe fn download_into(&self, call: &Call, host: *mut u8) -> Result<()> {
        self.ready(call)?;
        let (cx, root) = (self.device.context(call), self.root.at(host));
        let spare = lock(&self.spare).take();
        let spare = spare.filter(|image| image.len() == self.memory.bytes());
        let mut image = spare.map_or_else(|| new_image(self.memory.bytes()), Ok)?;
        let done = self.overwrite(&cx, &root, &mut image);
        *lock(&self.spare) = Some(image);
        done.map_err(|error| explain(&cx, &root, "download into", error))
    }

    /// Planning the host value again tells what every pointer on the device should be. Nothing is
    /// written until those, and all counts, are known to be unchanged.
    fn overwrite(&self, cx: &Context, root: &Run, image: &mut [u8]) -> Result<()> {
        let (engine, memory) = (&self.device.engine, &self.memory);
        let mut layout = Layout::of(engine, cx, root)?;
        if layout.plan.bytes() != memory.bytes() {
            return Err(error!(
                InvalidArgument,
                "cannot download into this `{}`: it has another shape than the upload, and would \
                 take {} bytes where that takes {}. `download()` needs no host value",
                root.values.shape.ty,
                layout.plan.bytes(),
                memory.bytes()
            ));
        }
        layout.place(memory)?;
        // Where no count can be on the device, the leaves need not wait in the image.
        let large = memory.pieces().is_none() && memory.bytes() > STREAM_BYTES;
        let pointers = layout.pointers_alone().filter(|_| large);
        match &pointers {
            Some(ranges) => ranges.iter().try_for_each(|range| {
                steps::read(
                    engine,
                    memory.address(range.start),
                    &mut image[range.clone()],
                )
            }),
            None => memory.read(engine, image),
        }?;

        let pools = layout.roots().skip(1).map(|(pool, at)| {
            let flags = (0..pool.values.count).map(|_| AtomicBool::new(false));
            (pool.values, memory.address(at.start), flags.collect())
        });
        let writable = &Writable(pools.collect());
        let verify = Verify {
            memory,
            image: (pointers.is_none()).then(|| image.as_mut_ptr().expose_provenance()),
            writable,
        };
        layout.pack(verify, memory, image)?;
        if pointers.is_some() {
            return layout.receive(Scatter(writable), memory).map(drop);
        }

        let start = image.as_mut_ptr();
        start.expose_provenance();
        let pairs = layout.roots().map(|(host, at)| {
            let Values { shape, count, .. } = host.values;
            let twin = match at.start {
                0 => host.at(start),
                at => Run::by_type(Values::new(shape, start.wrapping_add(at), count)),
            };
            (host.clone(), twin)
        });
        compare(cx, pairs.collect(), engine.threads())?;
        layout.pack(Scatter(writable), memory, image).map(drop)
    }
}

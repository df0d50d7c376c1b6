//! The two downloads. `download` follows the pointers in a host mirror wherever they lead, and
//! `download_into` overwrites a host value whose shape is still that of the upload.

use std::sync::atomic::AtomicBool;

use memmap2::{Advice, MmapMut, MmapRaw};
use nestra_backend::error::Result;
use nestra_backend::{error, lock};
use nestra_engine::resident::HostValue;
use nestra_engine::traverse;

use crate::abi::Call;
use crate::host_value::{Described, explain, with_described};
use crate::upload::Upload;
use crate::value::{Context, Failed, Run, Values};
use crate::walks::compare::compare;
use crate::walks::passes::{Scatter, Verify, Writable};

/// A smaller upload comes sooner in one copy than in two.
const TWO_COPIES_BYTES: usize = 1 << 20;

/// What a `nestra::Snapshot` holds. The root is at the start of the memory.
pub struct HostCopy(pub MmapRaw);

impl Upload {
    pub fn download(&self, call: &Call) -> Result<HostCopy> {
        self.wait(call)?;
        let (cx, ty) = (Context::new(call, &self.device.engine), self.resident.ty());
        let mirror = self.resident.storage().mirror()?;
        let followed = traverse::follow(&mirror, &ty.edges(&cx), cx.threads);
        mirror.check()?;
        followed.map_err(|_| explain(&cx, ty.root(), "download", Failed.into()))?;
        Ok(HostCopy(mirror.into_memory()))
    }

    /// # Safety
    /// `host` is a value of the root's type, which nothing else uses during the call.
    pub unsafe fn download_into(&self, call: &Call, host: *mut u8) -> Result<()> {
        self.wait(call)?;
        let (cx, bytes) = (
            Context::new(call, &self.device.engine),
            self.resident.bytes(),
        );
        let spare = lock(&self.spare).take().filter(|copy| copy.len() == bytes);
        let mut copy = spare.map_or_else(|| host_memory(bytes), Ok)?;
        let done = with_described(&cx, self.resident.ty(), host, "download into", |value| {
            self.overwrite(&cx, value, &mut copy)
        });
        *lock(&self.spare) = Some(copy);
        done
    }

    /// Planning the host value again tells what every pointer on the device should be. Nothing is
    /// written until those pointers, and all counts, are known to be unchanged.
    fn overwrite(&self, cx: &Context, value: &Described<'_>, copy: &mut [u8]) -> Result<()> {
        let (plan, runs) = self.resident.plan_again(value.roots())?;
        let Some(placed) = &self.resident.place(&plan) else {
            return Err(error!(
                InvalidArgument,
                "cannot download into this `{}`: it has another shape than the upload, and would \
                 take {} bytes where that takes {}. `download()` needs no host value",
                self.shape().ty,
                plan.bytes(),
                self.resident.bytes()
            ));
        };
        value.place(placed, &runs)?;

        // If no count can be on the device, only the pointers need checking. The plain values then go
        // straight from the staging buffers to their places.
        let pointers_alone = placed.bytes() > TWO_COPIES_BYTES
            && !self.device.options.separate_arrays
            && !value.has_objects()
            && cx.described.get().is_none();
        match pointers_alone {
            true => {
                placed.read_pointers(copy, |run| runs[run].run.values.shape.row_element.is_some())
            }
            false => placed.read(copy),
        }?;

        let roots = || runs.iter().map(|task| &task.run).zip(placed.roots());
        let pools = roots().skip(1).map(|(pool, (address, _))| {
            let flags = (0..pool.values.count).map(|_| AtomicBool::new(false));
            (pool.values, address, flags.collect())
        });
        let writable = &Writable(pools.collect());
        let verify = Verify {
            placed,
            copy: (!pointers_alone).then(|| copy.as_mut_ptr().expose_provenance()),
            writable,
        };
        value.pass(verify, &runs, |tasks| placed.pack(tasks, copy))?;
        if pointers_alone {
            return value.pass(Scatter(writable), &runs, |tasks| placed.receive(tasks));
        }

        let start = copy.as_mut_ptr();
        start.expose_provenance();
        let pairs = roots().map(|(host, (_, offsets))| {
            let Values { shape, count, .. } = host.values;
            let twin = match offsets.start {
                0 => host.at(start),
                at => Run::by_type(Values::new(shape, start.wrapping_add(at), count)),
            };
            (host.clone(), twin)
        });
        compare(cx, pairs.collect(), cx.threads)?;
        value.pass(Scatter(writable), &runs, |tasks| placed.pack(tasks, copy))
    }
}

/// Host memory for a copy of `bytes` of an upload.
fn host_memory(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes).map_err(|cause| {
        error::out_of_memory(
            bytes,
            format!("{bytes} bytes of host memory are needed: {cause}"),
        )
    })?;
    // This is only a hint, which saves most of the page faults where it is heeded.
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

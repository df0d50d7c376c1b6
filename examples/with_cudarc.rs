//! nestra and cudarc in one process, sharing memory and streams in both directions. It needs a GPU.

use anyhow::{Context, Result, ensure};
use cudarc::driver::{CudaContext, DevicePtrMut, result};
use nestra::{Device, DevicePtr, Launch};

const SOURCE: &str = r#"
__global__ void sum_rows(const nestra::Vec<nestra::Vec<float>>* rows, float* sums) {
    for (auto i : nestra::grid(rows->size()))
        for (float x : (*rows)[i]) sums[i] += x;
}"#;

fn share(device: &Device, ordinal: usize) -> Result<()> {
    // Both use the GPU's primary context.
    let theirs = CudaContext::new(ordinal)?.new_stream()?;
    let sum_rows = device.kernel::<(&Vec<Vec<f32>>, DevicePtr<f32>)>(SOURCE, "sum_rows")?;
    let mut rows = device.upload(&vec![vec![1.0, 2.0], vec![], vec![3.0, 4.0, 5.0]])?;

    // In: nestra launches on cudarc's stream, and writes cudarc's memory.
    let mut sums = theirs.alloc_zeros::<f32>(3)?;
    // SAFETY: `theirs` outlives `borrowed`.
    let borrowed = unsafe { device.stream_from_raw(theirs.cu_stream().cast()) }?;
    {
        let (address, _in_use) = sums.device_ptr_mut(&theirs);
        // SAFETY: there is a sum for each row, and one thread for each sum.
        unsafe {
            sum_rows.launch_on(
                &borrowed,
                Launch::threads(3),
                (&rows, DevicePtr::new(address)),
            )
        }?;
    }
    ensure!(theirs.clone_dtoh(&sums)? == [3.0, 0.0, 12.0]);

    // Out: cudarc copies into one of nestra's rows, on nestra's stream.
    let ours = device.stream()?;
    let (from, _in_use) = sums.device_ptr_mut(&theirs);
    ours.lend_mut(&mut *rows.part_mut::<f32>("[2][0]")?, |to| {
        // SAFETY: both hold three floats, and the stream is alive.
        unsafe { result::memcpy_dtod_async(to, from, 12, ours.as_raw().cast()) }
    })??;
    let rows = rows.download()?;
    println!("{rows:?}, on {device}");
    ensure!(rows == [vec![1.0, 2.0], vec![], vec![3.0, 0.0, 12.0]]);
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::auto()?;
    share(
        &device,
        device
            .cuda_ordinal()
            .context("cudarc needs a GPU, and there is only the emulator")?,
    )
}

#[test]
#[ignore = "takes a GPU"]
fn checks_its_own_result() -> Result<()> {
    main()
}

//! Ten rows of two floats, and 20 fields of different lengths, all filled by one kernel.

use anyhow::{Result, ensure};
use nestra::{Device, Launch};

const SOURCE: &str = r#"
__global__ void fill(nestra::Vec<nestra::Vec<float>>* rows) {
    auto& row = (*rows)[blockIdx.x];
    for (size_t j = threadIdx.x; j < row.size(); j += blockDim.x)
        row[j] = blockIdx.x + 0.5f * j;
}"#;

fn main() -> Result<()> {
    let device = Device::auto()?;
    let fill = device.kernel::<(&mut Vec<Vec<f32>>,)>(SOURCE, "fill")?;

    let rows = vec![vec![0f32; 2]; 10];
    let fields = (0..20).map(|i| vec![0.0; 50 * i]).collect();
    for mut host in [rows, fields] {
        let mut on_device = device.upload(&host)?;
        // SAFETY: each element is written by one thread.
        unsafe { fill.launch(Launch::new(host.len() as u32, 32), (&mut on_device,)) }?;
        on_device.download_into(&mut host)?;

        println!("row 9 starts with {:?}", &host[9][..2]);
        for (i, row) in host.iter().enumerate() {
            ensure!((row.iter().enumerate()).all(|(j, &x)| x == i as f32 + 0.5 * j as f32));
        }
    }
    Ok(())
}

#[test]
fn checks_its_own_result() -> Result<()> {
    main()
}

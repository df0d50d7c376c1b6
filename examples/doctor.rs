//! Says which driver, GPUs, NVRTC and compilers this machine has, and how to get what is missing. Then it
//! uploads some rows, runs a kernel on them, and downloads them. It fails only if that round trip does.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use nestra::{Device, Launch};
use nestra_backend::doctor::{row, survey};

const SOURCE: &str = r#"
__global__ void extend(nestra::Vec<nestra::Vec<int>>* rows) {
    for (auto i : nestra::grid(rows->size())) (*rows)[i].push_back(7);
}"#;

/// Returns the name of the device that it used.
fn round_trip() -> Result<String> {
    let device = Device::auto()?;
    let mut rows = device.upload(&vec![vec![1, 2], vec![]])?;
    let extend = device.kernel::<(&mut Vec<Vec<i32>>,)>(SOURCE, "extend")?;
    // SAFETY: each thread writes only its own rows.
    unsafe { extend.launch(Launch::threads(2), (&mut rows,)) }?;
    let rows = rows.download()?;
    ensure!(
        rows == [vec![1, 2, 7], vec![7]],
        "the rows came back as {rows:?}"
    );
    Ok(match device.cuda_ordinal() {
        Some(_) => device.to_string(),
        None => format!("{device}, which needs nothing that is missing above"),
    })
}

fn main() -> ExitCode {
    print!("{}", survey());
    let (state, text, code) = match round_trip() {
        Ok(device) => ("works", format!("on {device}"), ExitCode::SUCCESS),
        Err(error) => ("FAILS", error.to_string(), ExitCode::FAILURE),
    };
    print!("{}", row("Round trip", state, &text));
    code
}

#[test]
fn the_round_trip_works() {
    assert_eq!(main(), ExitCode::SUCCESS);
}

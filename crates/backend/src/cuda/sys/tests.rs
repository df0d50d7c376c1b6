//! Has nvcc check the bindings against NVIDIA's headers.

use std::ffi::{c_int, c_uint, c_void};
use std::process::Command;

use super::driver::Driver;
use super::nvrtc::Nvrtc;
use super::static_asserts::{CType, function};
use super::types::CONSTANTS;
use crate::Handle;

/// Compiles `assertions` with nvcc, and returns the errors if any assertion fails.
fn compile_errors(assertions: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let source = include_str!("compatible.hpp").to_owned() + assertions;
    std::fs::write(folder.path().join("assertions.cpp"), source).unwrap();
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-std=c++17", "-c", "assertions.cpp"]);
    let output = nvcc.current_dir(&folder).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
}

/// To check another version of CUDA, put its headers before the toolkit's with
/// `NVCC_PREPEND_FLAGS=-I...`.
#[test]
#[ignore = "takes nvcc"]
fn every_declaration_matches_nvidias_headers() {
    let constant = |(name, value): &(_, _)| format!("static_assert({name} == {value});\n");
    let constants: String = CONSTANTS.iter().map(constant).collect();
    if let Some(errors) =
        compile_errors(&(Driver::assertions() + &Nvrtc::assertions() + &constants))
    {
        panic!("{errors}");
    }
}

#[test]
#[ignore = "takes nvcc"]
fn wrong_declarations_do_not_match_nvidias_headers() {
    let wrong = [
        ("cuInit", vec![c_int::c_name as fn(&mut _) -> _]),
        ("cuCtxSynchronize", vec![Handle::c_name]),
        ("cuMemFree", vec![u64::c_name]),
        ("cuMemFree_v2", vec![c_uint::c_name]),
        ("cuMemFreeHost", vec![<*const c_void>::c_name]),
        ("cuCtxGetCurrent", vec![Handle::c_name]),
        ("cuDeviceGetCount", vec![<*mut u64>::c_name]),
    ];
    let assertions = wrong.each_ref().map(|(name, list)| function(name, list));
    let errors = compile_errors(&assertions.concat()).unwrap();
    for (name, _) in wrong {
        let messages = [format!("failed: {name}\n"), format!("#error {name} ")];
        let is_named = messages.iter().any(|text| errors.contains(text));
        assert!(is_named, "{name} passed: {errors}");
    }
}

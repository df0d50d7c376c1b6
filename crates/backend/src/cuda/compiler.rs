//! Compiles a translation unit to a cubin with NVRTC, which needs no GPU.

use std::ffi::{CString, c_int};
use std::path::PathBuf;

use super::raii::Program;
use super::sys::Nvrtc;
use super::toolkit;
use crate::compile::{self, Binary, Unit};
use crate::error;
use crate::error::Result;

/// The oldest compute capability that NVRTC 13 compiles for. Drivers for CUDA 13.0 still run older
/// GPUs.
const OLDEST_FOR_13: c_int = 75;

impl Nvrtc {
    /// Compiles `unit` for `architecture`, such as `sm_90`, or finds the result in the disk cache.
    /// If the architecture is too old for this NVRTC, NVRTC 12 is used instead.
    pub fn compile(&self, unit: &Unit, architecture: &str) -> Result<Binary> {
        let digits = architecture.trim_matches(|letter: char| !letter.is_ascii_digit());
        let number = digits.parse().unwrap_or(c_int::MAX);
        let nvrtc = match number < OLDEST_FOR_13 && !self.architectures()?.contains(&number) {
            true => Self::get(12)?,
            false => self,
        };
        let supported = nvrtc.architectures()?;
        if !supported.contains(&number) {
            return Err(error!(
                Unavailable,
                "{} cannot compile for {architecture}, only for {supported:?}. Install one that \
                 can, and set NESTRA_NVRTC to the library's path",
                nvrtc.name()?
            ));
        }
        compile_cached(nvrtc, unit, architecture)
    }
}

fn compile_cached(nvrtc: &Nvrtc, unit: &Unit, architecture: &str) -> Result<Binary> {
    // A virtual architecture ends the compilation before ptxas, which a check does not need. The ptxas
    // of CUDA 13.0 also crashes on some code that is never meant to run.
    let architecture = match unit.is_check_only {
        true => architecture.replace("sm_", "compute_"),
        false => architecture.into(),
    };
    let mut options = Vec::from_iter(
        ["--device-as-default-execution-space", "--device-int128"].map(String::from),
    );
    if unit.option(&["-std", "--std"]).is_none() {
        options.push("--std=c++17".into());
    }
    if unit.option(&["-arch", "--gpu-architecture"]).is_none() {
        options.push(format!("--gpu-architecture={architecture}"));
    }
    options.extend(unit.options.iter().cloned());
    compile::cached(unit, &format!("{} {options:?}", nvrtc.name()?), || {
        let toolkit = toolkit::include_dirs(nvrtc);
        let folders = unit.include_dirs.iter().chain(&toolkit);
        let includes = folders.map(|folder| format!("--include-path={}", folder.display()));
        let options = c_strings(options.iter().cloned().chain(includes))?;
        build(nvrtc, unit, &options, &toolkit)
    })
}

fn build(nvrtc: &Nvrtc, unit: &Unit, options: &[CString], toolkit: &[PathBuf]) -> Result<Binary> {
    let source = c_strings([unit.text.as_str()])?;
    let header_names = c_strings(unit.headers.iter().map(|header| header.name))?;
    let header_texts = c_strings(unit.headers.iter().map(|header| header.text))?;
    let program = Program::new(nvrtc, &source[0], &header_names, &header_texts)?;

    let exported = unit.kernels.iter().chain(&unit.symbols);
    let expressions = c_strings(exported.map(|name| format!("&{name}")))?;
    for expression in &expressions {
        program.add_name_expression(expression)?;
    }
    let succeeded = program.compile(options);
    let log = program.log()?;
    let log = with_advice(String::from_utf8_lossy(&log).trim_end_matches('\0'));
    let warnings = unit.diagnose("NVRTC", succeeded, &log, toolkit)?;

    let names = expressions.iter().map(|name| program.lowered_name(name));
    Ok(Binary {
        names: names.collect::<Result<_>>()?,
        code: match unit.is_check_only {
            true => Vec::new(),
            false => Some(program.cubin()?)
                .filter(|code| !code.is_empty())
                .ok_or_else(|| {
                    error!(
                        InvalidArgument,
                        "the options {:?} keep NVRTC from making machine code", unit.options
                    )
                })?,
        },
        warnings,
    })
}

/// Parts of NVRTC's errors, each with what to do about it.
const ADVICE: [(&str, &str); 2] = [
    (
        "dynamic initialization is not supported",
        "If the variable holds containers, name it as a `Symbol` in this `compile`, or write \
         NESTRA_SYMBOL before its declaration",
    ),
    (
        "open source file",
        "If that is a header of CUDA, install the toolkit, set CUDA_HOME to it, or run `pip install \
         nvidia-cuda-runtime nvidia-cuda-cccl nvidia-cuda-crt`",
    ),
];

fn with_advice(log: &str) -> String {
    let fitting = ADVICE.iter().filter(|(error, _)| log.contains(error));
    fitting.fold(log.into(), |log, (_, advice)| log + advice)
}

fn c_strings<T: Into<Vec<u8>>>(texts: impl IntoIterator<Item = T>) -> Result<Vec<CString>> {
    let converted: Result<_, _> = texts.into_iter().map(CString::new).collect();
    converted.map_err(|cause| error!(InvalidArgument, "cannot pass text to NVRTC: {cause}"))
}

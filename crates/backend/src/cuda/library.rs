//! Finds and opens NVIDIA's shared libraries.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libloading::Library;

use crate::error;
use crate::error::Result;

fn open(path: impl AsRef<OsStr>) -> Result<Library, libloading::Error> {
    // SAFETY: NVIDIA's libraries have no initialisers with preconditions.
    unsafe { Library::new(path) }
}

/// Opens the driver.
pub(super) fn driver() -> Result<Library> {
    const PLACES: [&str; 3] = [
        "libcuda.so.1",
        "/usr/lib/wsl/lib/libcuda.so.1",
        "/usr/local/nvidia/lib64/libcuda.so.1",
    ];
    let found = PLACES.into_iter().find_map(|place| open(place).ok());
    found.ok_or_else(|| {
        error!(
            Unavailable,
            "the CUDA driver was not found. Looked for {} on the system's library path, then {}. \
             Install NVIDIA's driver (in a container, pass `--gpus all`), or set \
             NESTRA_DEVICE=emulator",
            PLACES[0],
            PLACES[1..].join(" and ")
        )
    })
}

/// Opens the newest NVRTC whose major version is at most `newest`, since a driver cannot load
/// what a later one compiles.
pub(super) fn nvrtc(newest: u32) -> Result<Library> {
    if let Some(path) = env::var_os("NESTRA_NVRTC").filter(|path| !path.is_empty()) {
        return open_nvrtc(Path::new(&path))
            .map_err(|cause| error!(Unavailable, "cannot load NESTRA_NVRTC: {cause}"));
    }
    let names: Vec<_> = (12..=newest.max(12))
        .rev()
        .map(|major| format!("libnvrtc.so.{major}"))
        .collect();
    let mut looked = String::new();
    // Asking Python is slow, so it happens only when the rest has failed.
    let pip = std::iter::once_with(|| pip_folders(newest)).flatten();
    for folder in std::iter::once(PathBuf::new())
        .chain(toolkit_folders())
        .chain(pip)
    {
        if let Some(found) = names.iter().find_map(|n| open_nvrtc(&folder.join(n)).ok()) {
            return Ok(found);
        }
        looked += &match folder.to_string_lossy().as_ref() {
            "" => "\n  the system's library path".to_owned(),
            folder => format!("\n  {folder}"),
        };
    }
    let package = match newest {
        ..13 => "nvidia-cuda-nvrtc-cu12",
        _ => "nvidia-cuda-nvrtc",
    };
    Err(error!(
        Unavailable,
        "NVRTC, which compiles kernels, was not found. Looked for {} in:{looked}\n\
         Run `pip install {package}`, or install the CUDA toolkit, or set NESTRA_NVRTC to the \
         library's path",
        names.join(" or ")
    ))
}

/// NVRTC opens its built-ins by bare name, so those beside it are loaded first.
fn open_nvrtc(path: &Path) -> Result<Library, libloading::Error> {
    let library = open(path)?;
    let siblings = path.parent().and_then(|folder| folder.read_dir().ok());
    for sibling in siblings.into_iter().flatten().flatten() {
        let name = sibling.file_name();
        if name.to_string_lossy().starts_with("libnvrtc-builtins.so.") {
            std::mem::forget(open(sibling.path()));
        }
    }
    Ok(library)
}

fn toolkit_folders() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].map(env::var_os);
    let programs = env::var_os("PATH").unwrap_or_default();
    let nvcc = env::split_paths(&programs).find_map(|bin| bin.join("nvcc").canonicalize().ok());
    (named.into_iter().flatten().map(PathBuf::from))
        .chain(nvcc.and_then(|nvcc| Some(nvcc.parent()?.parent()?.to_owned())))
        .chain(["/usr/local/cuda".into(), "/opt/cuda".into()])
        .filter(|root| root.is_absolute())
        .flat_map(|root| [root.join("lib64"), root.join("lib")])
}

fn pip_folders(newest: u32) -> Vec<PathBuf> {
    let asked = Command::new("python3")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output();
    let output = asked.map(|output| output.stdout).unwrap_or_default();
    let later = (13..=newest)
        .rev()
        .map(|major| format!("nvidia/cu{major}/lib"));
    let packages: Vec<_> = later.chain(["nvidia/cuda_nvrtc/lib".into()]).collect();
    (String::from_utf8_lossy(&output).lines().map(Path::new))
        .filter(|site| site.is_absolute() && site.is_dir())
        .flat_map(|site| packages.iter().map(|package| site.join(package)))
        .collect()
}

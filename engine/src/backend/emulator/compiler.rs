//! Builds the runner and kernel modules with the host's C++ compiler.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use object::{Object, ObjectSymbol, SymbolKind};
use tempfile::TempDir;

use crate::backend::cuda::Nvrtc;
use crate::compile::{self, Binary, Header, Unit};
use crate::error;
use crate::error::{Error, Result};

macro_rules! headers {
    ($($name:literal),*) => {
        &[$(Header {
            name: concat!("emulator/", $name),
            text: include_str!(concat!("../../../emulator/", $name)),
        }),*]
    };
}

const MODULE_HEADERS: &[Header] = headers!(
    "interface.hpp",
    "cuda.hpp",
    "atomics.hpp",
    "math.hpp",
    "vectors.hpp",
    "entry.hpp"
);
const RUNNER_HEADERS: &[Header] =
    headers!("interface.hpp", "block.hpp", "channel.hpp", "crash.hpp");

const SOURCE: &str = "nestra.cpp";

/// No system header is visible, as under NVRTC. CUDA code puns types freely, and has no exceptions.
const MODULE_OPTIONS: &[&str] = &[
    "-std=c++17",
    "-O2",
    "-fPIC",
    "-nostdinc",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fsigned-char",
    "-Werror=return-type",
    "-include",
    "emulator/cuda.hpp",
    "-shared",
];

/// The runner switches stacks with `_longjmp`, which a fortified C library refuses.
const RUNNER_OPTIONS: &[&str] = &[
    "-std=c++17",
    "-O1",
    "-U_FORTIFY_SOURCE",
    "-pthread",
    "-rdynamic",
];

/// Compiles `unit` to a shared object that the runner can load.
pub(super) fn module(unit: &Unit) -> Result<Binary> {
    if let Some(architecture) = env::var_os("NESTRA_ALSO_COMPILE").filter(|set| !set.is_empty()) {
        Nvrtc::get(13)?.compile(unit, &architecture.to_string_lossy())?;
    }
    let whole = Unit {
        name: unit.name.clone(),
        text: unit.text.clone() + &tables(unit),
        headers: [&unit.headers, MODULE_HEADERS].concat(),
        include_dirs: unit.include_dirs.clone(),
        ..Unit::default()
    };
    build(&whole, MODULE_OPTIONS, |workshop| {
        let compile = || {
            let mut command = workshop.compile();
            workshop.run(
                command
                    .args(MODULE_OPTIONS)
                    .arg("-o")
                    .arg(workshop.output()),
            )
        };
        compile()?;
        let aliases = dynamic_shared_aliases(&fs::read(workshop.output()).map_err(scratch)?)?;
        if aliases.is_empty() {
            return Ok(());
        }
        fs::write(workshop.source(), whole.text.clone() + &aliases).map_err(scratch)?;
        compile()
    })
}

/// Compiles the runner.
pub(super) fn runner() -> Result<Binary> {
    let unit = Unit {
        name: "the emulator's runner".into(),
        text: include_str!("../../../emulator/runner.cpp").into(),
        headers: RUNNER_HEADERS.into(),
        ..Unit::default()
    };
    build(&unit, RUNNER_OPTIONS, |workshop| {
        let mut command = workshop.compile();
        command.args(RUNNER_OPTIONS).args(["-ldl", "-o"]);
        workshop.run(command.arg(workshop.output()))
    })
}

/// The lists through which the runner finds a unit's kernels and symbols.
fn tables(unit: &Unit) -> String {
    let mut text = String::from("\n#include <emulator/entry.hpp>\nNESTRA_KERNELS = {");
    for name in &unit.kernels {
        let _ = write!(text, "::nestra::emulator::kernel<&{name}>({name:?}), ");
    }
    text += "{}};\nNESTRA_SYMBOLS = {";
    for name in &unit.symbols {
        let _ = write!(text, "(void*)&{name}, ");
    }
    text + "nullptr};\n"
}

/// Every `extern __shared__` array is an undefined thread-local symbol. These lines make them all
/// one buffer, as they are on a GPU.
fn dynamic_shared_aliases(object: &[u8]) -> Result<String> {
    let file = object::File::parse(object)
        .map_err(|cause| error!(Backend, "cannot read the C++ compiler's output: {cause}"))?;
    let undefined = file
        .dynamic_symbols()
        .filter(|symbol| symbol.is_undefined());
    let aliases = undefined.filter_map(|symbol| {
        let name = symbol.name().ok()?;
        let target = match symbol.kind() {
            SymbolKind::Tls if !name.starts_with("nestra_") => "nestra_dynamic_shared",
            // The array's initialiser, which g++ calls from templates although it does not exist.
            _ if name.starts_with("_ZTH") => "nestra_nothing",
            _ => return None,
        };
        Some(format!("asm(\".set {name}, {target}\");\n"))
    });
    Ok(aliases.collect())
}

fn build(
    unit: &Unit,
    options: &[&str],
    steps: impl FnOnce(&Workshop<'_>) -> Result<()>,
) -> Result<Binary> {
    let (compiler, version) = find_compiler()?;
    let identity = format!("{version} {} {options:?}", env::consts::ARCH);
    compile::cached(unit, &identity, || {
        let workshop = Workshop::new(unit, compiler).map_err(scratch)?;
        steps(&workshop)?;
        Ok(Binary {
            code: fs::read(workshop.output()).map_err(scratch)?,
            names: Vec::new(),
        })
    })
}

/// The compiler's command, and what it says of its version.
fn find_compiler() -> Result<(OsString, String)> {
    let candidates = match env::var_os("NESTRA_CXX").filter(|set| !set.is_empty()) {
        Some(chosen) => vec![chosen],
        None => ["c++", "g++", "clang++"].map(OsString::from).into(),
    };
    let found = candidates.iter().find_map(|name| {
        let output = Command::new(name).arg("--version").output().ok()?;
        let version = String::from_utf8_lossy(&output.stdout).into_owned();
        output.status.success().then(|| (name.clone(), version))
    });
    found.ok_or_else(|| {
        error!(
            Unavailable,
            "the emulator needs a C++ compiler, and cannot run any of {candidates:?}. Install g++ \
             (`apt install g++`), or set NESTRA_CXX to a compiler's path"
        )
    })
}

fn scratch(cause: io::Error) -> Error {
    let folder = env::temp_dir();
    error!(Backend, "cannot compile in {}: {cause}", folder.display())
}

/// A temporary folder that holds a unit and its headers.
struct Workshop<'a> {
    unit: &'a Unit,
    compiler: OsString,
    folder: TempDir,
}

impl<'a> Workshop<'a> {
    fn new(unit: &'a Unit, compiler: OsString) -> io::Result<Self> {
        let folder = TempDir::with_prefix("nestra-")?;
        let headers = unit.headers.iter().map(|header| (header.name, header.text));
        for (name, text) in headers.chain([(SOURCE, unit.text.as_str())]) {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            fs::write(path, text)?;
        }
        Ok(Self {
            unit,
            compiler,
            folder,
        })
    }

    fn source(&self) -> PathBuf {
        self.folder.path().join(SOURCE)
    }

    fn output(&self) -> PathBuf {
        self.folder.path().join("output")
    }

    fn compile(&self) -> Command {
        let mut command = Command::new(&self.compiler);
        command.arg("-I").arg(self.folder.path());
        for folder in &self.unit.include_dirs {
            command.arg("-I").arg(folder);
        }
        command.arg(self.source());
        command
    }

    fn run(&self, command: &mut Command) -> Result<()> {
        let output = command.stdin(Stdio::null()).output().map_err(scratch)?;
        let folder = format!("{}/", self.folder.path().display());
        let log = String::from_utf8_lossy(&output.stderr).replace(&folder, "");
        let compiler = self.compiler.to_string_lossy();
        self.unit.verdict(&compiler, output.status.success(), &log)
    }
}

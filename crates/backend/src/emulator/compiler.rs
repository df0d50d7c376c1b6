//! Builds the runner and kernel modules with the host's C++ compiler.

mod lacks;
mod symbols;

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use tempfile::TempDir;

use crate::compile::{self, Binary, Header, Unit};
use crate::cuda::Nvrtc;
use crate::error;
use crate::error::{Error, Result};

macro_rules! headers {
    ($($name:literal),*) => {
        &[$(Header {
            name: concat!("emulator/", $name),
            text: include_str!(concat!("../../emulator/", $name)),
        }),*]
    };
}

const MODULE_HEADERS: &[Header] = headers!(
    "interface.hpp",
    "device/atomics.hpp",
    "device/bits.hpp",
    "device/conversions.hpp",
    "device/cuda.hpp",
    "device/entry.hpp",
    "device/math.hpp",
    "device/shortcut.hpp",
    "device/vectors.hpp",
    "device/warp.hpp"
);
const RUNNER_HEADERS: &[Header] = headers!(
    "interface.hpp",
    "runner/access.hpp",
    "runner/block.hpp",
    "runner/channel.hpp",
    "runner/crash.hpp",
    "runner/fiber.hpp",
    "runner/hooks.hpp",
    "runner/launch.hpp",
    "runner/report.hpp",
    "runner/warp.hpp",
    "runner/workers.hpp"
);

const SOURCE: &str = "nestra.cpp";

/// Where a module's line tables say that nestra's own files are.
pub(super) const OWN_FOLDER: &str = "/<nestra>";

const MODULE_OPTIONS: &[&str] = &[
    "-std=c++17",
    "-O1",
    "-foptimize-sibling-calls",
    "-g1",
    "-pipe",
    "-fPIC",
    "-fno-plt",
    "-fvisibility=hidden",
    // No system header is visible, as under NVRTC. CUDA code puns types, and has no exceptions.
    "-nostdinc",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-math-errno",
    "-fsigned-char",
    "-Werror=return-type",
    // The runner stands in for the sanitizers' libraries.
    "-fsanitize=thread,alignment",
    "-fno-sanitize-recover=alignment",
    "-nodefaultlibs",
    "-include",
    "emulator/device/cuda.hpp",
    "-shared",
    "-lgcc",
];

/// Volatile accesses get hooks of their own. Calls stay single and in the source's order, which
/// `__activemask` goes by. No frame is larger than a GPU allows.
const GCC_OPTIONS: &[&str] = &[
    "--param=tsan-distinguish-volatile=1",
    "-fno-thread-jumps",
    "-fno-reorder-blocks",
    "-Werror=frame-larger-than=524288",
];
const CLANG_OPTIONS: &[&str] = &[
    "-mllvm",
    "-tsan-distinguish-volatile",
    "-mllvm",
    "-tsan-instrument-read-before-write",
    "-mllvm",
    "-disable-block-placement",
    "-fno-finite-loops",
    "-Wframe-larger-than=524288",
    "-Werror=frame-larger-than",
];

/// The runner switches stacks with `_longjmp`, which a fortified C library refuses.
const RUNNER_OPTIONS: &[&str] = &[
    "-std=c++17",
    "-O2",
    "-U_FORTIFY_SOURCE",
    "-pthread",
    "-rdynamic",
    // Modules take their math from the runner's libraries.
    "-Wl,--no-as-needed",
    "-lm",
    "-ldl",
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
    let compiler = Compiler::find()?;
    let clang = compiler.version.contains("clang");
    let options = [
        MODULE_OPTIONS,
        if clang { CLANG_OPTIONS } else { GCC_OPTIONS },
    ]
    .concat();
    compiler.build(&whole, &options, |workshop| {
        let code = workshop.compile()?;
        let file = object::File::parse(&code[..])
            .map_err(|cause| error!(Backend, "cannot read the C++ compiler's output: {cause}"))?;
        symbols::check_shared_sizes(&whole, &file)?;
        let aliases = symbols::bind_undefined(&whole, &file)?;
        if aliases.is_empty() {
            return Ok(code);
        }
        fs::write(workshop.source(), whole.text.clone() + &aliases).map_err(scratch)?;
        workshop.compile()
    })
}

/// Compiles the runner.
pub(super) fn runner() -> Result<Binary> {
    let unit = Unit {
        name: "the emulator's runner".into(),
        text: include_str!("../../emulator/runner/main.cpp").into(),
        headers: RUNNER_HEADERS.into(),
        ..Unit::default()
    };
    Compiler::find()?.build(&unit, RUNNER_OPTIONS, |workshop| workshop.compile())
}

/// The lists through which the runner finds a unit's kernels and symbols.
fn tables(unit: &Unit) -> String {
    let mut text = format!("\n#line 1 \"{OWN_FOLDER}/tables\"\n");
    text += "#include <emulator/device/entry.hpp>\nNESTRA_KERNELS = {";
    for name in &unit.kernels {
        let _ = write!(text, "::nestra::emulator::kernel<&{name}>({name:?}), ");
    }
    text += "{}};\nNESTRA_SYMBOLS = {";
    for name in &unit.symbols {
        let _ = write!(text, "(void*)&{name}, ");
    }
    text + "nullptr};\n"
}

struct Compiler {
    command: OsString,
    /// All that it says of its version.
    version: String,
}

impl Compiler {
    fn find() -> Result<Self> {
        let candidates = match env::var_os("NESTRA_CXX").filter(|set| !set.is_empty()) {
            Some(chosen) => vec![chosen],
            None => ["c++", "g++", "clang++"].map(OsString::from).into(),
        };
        let found = candidates.iter().find_map(|name| {
            let output = Command::new(name).arg("--version").output().ok()?;
            output.status.success().then(|| Self {
                command: name.clone(),
                version: String::from_utf8_lossy(&output.stdout).into_owned(),
            })
        });
        found.ok_or_else(|| {
            error!(
                Unavailable,
                "the emulator needs a C++ compiler, and cannot run any of {candidates:?}. Install \
                 g++ (`apt install g++`), or set NESTRA_CXX to a compiler's path"
            )
        })
    }

    /// Finds `unit` in the cache, or makes its code with `steps`.
    fn build(
        &self,
        unit: &Unit,
        options: &[&str],
        steps: impl FnOnce(&Workshop<'_>) -> Result<Vec<u8>>,
    ) -> Result<Binary> {
        let identity = format!("{} {} {options:?}", self.version, env::consts::ARCH);
        compile::cached(unit, &identity, || {
            let workshop = Workshop::new(unit, self, options).map_err(scratch)?;
            Ok(Binary {
                code: steps(&workshop)?,
                names: Vec::new(),
            })
        })
    }
}

fn scratch(cause: io::Error) -> Error {
    let folder = env::temp_dir();
    error!(Backend, "cannot compile in {}: {cause}", folder.display())
}

/// A temporary folder that holds a unit and its headers.
struct Workshop<'a> {
    unit: &'a Unit,
    compiler: &'a Compiler,
    options: &'a [&'a str],
    folder: TempDir,
}

impl<'a> Workshop<'a> {
    fn new(unit: &'a Unit, compiler: &'a Compiler, options: &'a [&'a str]) -> io::Result<Self> {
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
            options,
            folder,
        })
    }

    fn source(&self) -> PathBuf {
        self.folder.path().join(SOURCE)
    }

    fn compile(&self) -> Result<Vec<u8>> {
        let (folder, code) = (self.folder.path(), self.folder.path().join("output"));
        let mut command = Command::new(&self.compiler.command);
        command.arg("-I").arg(folder);
        for folder in &self.unit.include_dirs {
            command.arg("-I").arg(folder);
        }
        let folder = folder.display();
        command.arg(format!("-fdebug-prefix-map={folder}={OWN_FOLDER}"));
        command.arg(self.source()).args(self.options);
        // `lacks` reads the errors, so they must be in English.
        command.arg("-o").arg(&code).env("LC_ALL", "C");
        let output = command.stdin(Stdio::null()).output().map_err(scratch)?;

        let log = String::from_utf8_lossy(&output.stderr).replace(&format!("{folder}/"), "");
        let compiler = self.compiler.command.to_string_lossy();
        (self.unit).verdict(&compiler, output.status.success(), &lacks::explain(&log))?;
        fs::read(code).map_err(scratch)
    }
}

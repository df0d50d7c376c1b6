//! What the tests share.

use std::fmt::Debug;
use std::process::Command;

use nestra::{Device, ErrorKind, Launch, Nested, OnDevice};

/// The calling thread's device. Each test has its own, which is closed when the test ends.
pub fn device() -> Device {
    thread_local!(static DEVICE: Device = Device::auto().unwrap());
    DEVICE.with(Device::clone)
}

pub fn on_gpu() -> bool {
    device().to_string().starts_with("cuda")
}

/// Returns whether the device is fast enough for the largest inputs, which would take many minutes
/// on the emulator or under compute-sanitizer.
pub fn is_fast() -> bool {
    on_gpu() && !nestra_backend::settings::is_sanitized()
}

/// Checks that `value` comes back, both fresh and into `other`. Values are too large to print.
#[track_caller]
pub fn round_trip_into<T: Nested + PartialEq>(value: &T, mut other: T) {
    let uploaded = device().upload(value).unwrap();
    assert!(uploaded.download().unwrap() == *value, "`download` differs");
    for _ in 0..2 {
        uploaded.download_into(&mut other).unwrap();
        assert!(other == *value, "`download_into` differs");
    }
}

#[track_caller]
pub fn round_trip<T: Nested + PartialEq + Default>(value: T) {
    round_trip_into(&value, T::default());
}

/// Uploads `value`, and launches `__global__ void run(T*)` from `source` on it.
#[track_caller]
pub fn launched<T: Nested>(
    value: &T,
    launch: Launch,
    source: impl Into<nestra::Source>,
) -> OnDevice<T> {
    let mut uploaded = device().upload(value).unwrap();
    let kernel = device().kernel::<(&mut T,)>(source, "run").unwrap();
    // SAFETY: the tests' kernels stay inside their arguments.
    unsafe { kernel.launch(launch, (&mut uploaded,)) }.unwrap();
    uploaded
}

/// `value` after one thread has run `source` on it.
#[track_caller]
pub fn after<T: Nested>(value: T, source: &str) -> T {
    launched(&value, Launch::new(1, 1), source)
        .download()
        .unwrap()
}

#[track_caller]
pub fn assert_fails<T>(
    result: nestra::Result<T>,
    kind: ErrorKind,
    phrases: &[impl AsRef<str> + Debug],
) {
    let error = result.err().expect("it did not fail");
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(
            error.to_string().contains(phrase.as_ref()),
            "{phrase:?} is not in: {error}"
        );
    }
}

/// Runs the calling test again in a process of its own, with `environment`, and gives its output.
/// In that process it runs `body`, and gives `None`.
pub fn in_child(environment: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    if std::env::var_os("NESTRA_TEST_CHILD").is_some() {
        body();
        return None;
    }
    Some(child_output(&mut child(environment)))
}

/// The command behind [`in_child`].
pub fn child(environment: &[(&str, &str)]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
    command
        .env("NESTRA_TEST_CHILD", "1")
        .envs(environment.iter().copied());
    command
}

pub fn child_output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(text.contains("test result: ok. 1 passed"), "{text}");
    text
}

/// Runs `body`, and returns what nestra has logged on this thread meanwhile. The caller must be
/// [`in_child`], because `tracing` lets the threads of other tests switch an event off.
pub fn logged(body: impl FnOnce()) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    tracing::subscriber::with_default(log.with_writer(file.reopen().unwrap()).finish(), body);
    std::fs::read_to_string(file).unwrap()
}

/// Runs `body` on a thread that has only 256 KiB of stack.
pub fn on_small_stack(body: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread.spawn(body).unwrap().join().unwrap();
}

/// Rows of lengths up to `longest`, in which every number differs from its neighbours.
pub fn rows(count: usize, longest: usize) -> Vec<Vec<u32>> {
    let row = |i: usize| {
        (0..i * 7919 % (longest + 1))
            .map(|j| (i * 31 + j) as u32)
            .collect()
    };
    (0..count).map(row).collect()
}

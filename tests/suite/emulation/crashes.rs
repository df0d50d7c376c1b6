//! What the emulator says when a kernel crashes.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use nestra::{Device, ErrorKind, Launch, OnDevice};

use super::Kernels;
use crate::support::{assert_fails, child, child_output, in_child};

const KERNELS: Kernels = Kernels("crashes.cu", include_str!("crashes.cu"));

/// The thread that makes each mistake.
const CULPRIT: &str = "in block (0,2,0), thread (37,0,0)";

/// The line that ends in the comment `marker`.
fn line(marker: &str) -> String {
    let marked = |line: &str| line.ends_with(&format!("// {marker}"));
    format!(
        "crashes.cu:{}",
        KERNELS.1.lines().position(marked).unwrap() + 1
    )
}

struct Scene {
    device: Device,
    row: OnDevice<Vec<i32>>,
}

impl Scene {
    fn new() -> Self {
        let device = Device::emulator().unwrap();
        let row = device.upload(&vec![0; 8]).unwrap();
        Self { device, row }
    }

    fn run(&mut self, name: &str, number: usize) -> nestra::Result<()> {
        let kernel = KERNELS.find::<(&mut Vec<i32>, usize)>(&self.device, name)?;
        let launch = Launch::new([1, 4, 1], 64).shared_bytes(40);
        // SAFETY: the emulator's kernels cannot reach this process.
        unsafe { kernel.launch(launch, (&mut self.row, number)) }?;
        self.device.synchronize()
    }

    /// Checks that kernel `name` is blamed at its own marked line, for `cause`.
    #[track_caller]
    fn explains(mut self, name: &str, number: usize, cause: &str) {
        let place = format!("{cause}, at {}, {CULPRIT}", line(name));
        assert_lost(
            self.run(name, number),
            &[&format!("kernel `{name}` "), &place],
        );
    }

    /// A new upload of 256 bytes, and its address.
    fn upload(&self) -> (OnDevice<[u8; 256]>, usize) {
        let source = "__device__ size_t at(size_t, const nestra::Array<uint8_t, 256>* p) { return size_t(p); }";
        let at = self.device.function::<(&[u8; 256],), usize>(source, "at");
        let uploaded = self.device.upload(&[0; 256]).unwrap();
        // SAFETY: it touches no memory.
        let address = unsafe { at.unwrap().call(1, (&uploaded,)) }.unwrap()[0];
        (uploaded, address)
    }
}

#[track_caller]
fn assert_lost(result: nestra::Result<()>, phrases: &[&str]) {
    assert_fails(result, ErrorKind::DeviceLost, phrases);
}

fn is_child() -> bool {
    std::env::var_os("NESTRA_TEST_CHILD").is_some()
}

#[test]
fn a_null_pointer_is_named_in_a_whole_sentence() {
    assert_eq!(
        Scene::new().run("read_at", 8).unwrap_err().to_string(),
        format!(
            "device lost: kernel `read_at` made an illegal memory access: it read 4 bytes at 0x8, \
             through a null pointer, at {}, {CULPRIT}",
            line("read_at")
        )
    );
}

#[test]
fn a_crash_in_a_function_also_names_the_kernels_line() {
    let place = format!("at {} (called from {}),", line("put"), line("write_at"));
    assert_lost(
        Scene::new().run("write_at", 0),
        &["wrote 8 bytes at 0x0", &place],
    );
}

#[test]
fn a_crash_in_nestras_code_or_a_library_names_the_users_line() {
    for name in ["count_at", "copy_from", "print_from", "index_a_row"] {
        Scene::new().explains(name, 64, "through a null pointer");
    }
}

#[test]
fn a_call_through_a_bad_pointer_names_the_thread() {
    assert_lost(Scene::new().run("call_at", 64), &["null pointer", CULPRIT]);
}

/// Without address randomisation, the runner starts with the same addresses as the program.
#[test]
fn a_host_pointer_is_named_even_if_the_runner_has_that_address_too() {
    static GLOBAL: i32 = 1;
    let (local, small, large) = (1, Box::new(1), vec![1; 1 << 20]);
    for host in [&GLOBAL, &local, &*small, &large[1 << 19]] {
        let address = std::ptr::from_ref(host).addr();
        Scene::new().explains(
            "read_at",
            address,
            &format!("{address:#x}, through a host pointer"),
        );
    }
    let mut fixed = Command::new("setarch");
    // Containers may forbid it.
    if !is_child()
        && Command::new("setarch")
            .args(["-R", "true"])
            .status()
            .is_ok_and(|s| s.success())
    {
        let again = child(&[]);
        fixed
            .arg("-R")
            .arg(again.get_program())
            .args(again.get_args());
        child_output(fixed.env("NESTRA_TEST_CHILD", "1"));
    }
}

#[test]
fn an_allocation_ends_exactly_and_its_neighbour_is_not_next() {
    for (name, offset, cause) in [
        (
            "read_at",
            256,
            "outside every allocation, 0 bytes after the end of one",
        ),
        (
            "copy_from",
            240,
            "outside every allocation, 0 bytes after the end of one",
        ),
        (
            "count_at",
            300,
            "outside every allocation, 44 bytes after the end of one",
        ),
        ("read_at", 1 << 26, "outside every allocation"),
        ("read_at", 1 << 44, "outside every allocation"),
        ("read_at", 1 << 62, "outside every allocation"),
    ] {
        let mut scene = Scene::new();
        let ((_kept, address), _neighbour) = (scene.upload(), scene.upload());
        scene.run("read_at", address + 252).unwrap();
        scene.explains(name, address + offset, cause);
    }
}

#[test]
fn freed_memory_is_named() {
    let mut scene = Scene::new();
    let (uploaded, address) = scene.upload();
    scene.run("read_at", address).unwrap();
    drop(uploaded);
    scene.explains("read_at", address, "in an allocation that was freed");
}

#[test]
fn a_misaligned_access_names_the_alignment() {
    for (name, what) in [
        ("read_at", "'int'"),
        ("count_at", "the operand of an atomic"),
    ] {
        let scene = Scene::new();
        let (_kept, address) = scene.upload();
        let cause = format!("{what} needs a multiple of 4, and is at {:#x}", address + 2);
        scene.explains(name, address + 2, &cause);
    }
    let mut scene = Scene::new();
    scene.run("read_float4", 4).unwrap();
    let phrases = [
        "misaligned",
        "float4' needs a multiple of 16",
        &line("read_float4"),
    ];
    assert_lost(scene.run("read_float4", 1), &phrases);
}

#[test]
fn dynamic_shared_memory_ends_where_the_launch_says() {
    let mut scene = Scene::new();
    scene.run("write_shared", 9).unwrap();
    scene.explains(
        "write_shared",
        10,
        "of which the launch made 40 bytes dynamic",
    );
}

#[test]
fn local_variables_are_for_their_own_thread_and_not_for_atomics() {
    Scene::new().explains("borrow_a_local", 0, "outside its own stack");
    Scene::new().explains(
        "count_in_a_local",
        0,
        "on a local variable, which a GPU cannot do",
    );
}

#[test]
fn a_stack_overflows_from_many_frames_or_large_ones_until_the_limit_is_raised() {
    for (name, depth) in [("recurse", 1000), ("recurse_with_large_frames", 5)] {
        let place = format!("overflowed its stack, at {}", line("descend"));
        let advice = "The limit is 1024 bytes; `set_stack_limit` raises it";
        assert_lost(Scene::new().run(name, depth), &[&place, CULPRIT, advice]);

        let mut scene = Scene::new();
        scene.device.set_stack_limit(500 << 10).unwrap();
        scene.run(name, depth).unwrap();
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_division_by_zero_is_named() {
    Scene::new().explains(
        "divide",
        0,
        "divided an integer by zero, or the least one by -1",
    );
}

#[test]
fn a_failed_assertion_is_quoted() {
    Scene::new().explains("insist", 5, "failed the assertion `number > 5`");
}

#[test]
fn a_barrier_that_only_some_threads_reach_is_named_with_the_other() {
    let (own, other) = (line("skip_a_barrier"), line("the_other_barrier"));
    let sentence = format!(
        "has a barrier that only some threads reach, at {other}, in block (0,2,0), thread (0,0,0). \
         Meanwhile thread (37,0,0) waits at another barrier, at {own}."
    );
    assert_lost(Scene::new().run("skip_a_barrier", 0), &[&sentence]);
}

#[test]
fn a_warp_operation_that_only_some_threads_reach_says_where_the_others_are() {
    for (name, others, marker) in [
        (
            "skip_a_shuffle",
            "0xffffffff names lane 0, but thread (32,0,0) waits at a barrier",
            "after_the_shuffle",
        ),
        (
            "disagree_on_a_mask",
            "0x00000060 names lane 6, but thread (38,0,0) waits at another one with the mask 0x000000e0",
            "the_other_mask",
        ),
    ] {
        let sentence = format!(
            "has a warp operation that only some threads reach, at {}, {CULPRIT}. Its mask \
             {others}, at {}",
            line(name),
            line(marker)
        );
        assert_lost(Scene::new().run(name, 0), &[&sentence]);
    }
}

#[test]
fn a_bad_mask_or_width_is_named() {
    Scene::new().explains(
        "vote_with_mask",
        15,
        "0x0000000f, which leaves out its own lane 5",
    );
    Scene::new().explains("shuffle_with_width", 12, "is not 1, 2, 4, 8, 16 or 32");
}

#[test]
fn the_time_limit_stops_an_endless_kernel() {
    in_child(&[("NESTRA_EMULATOR_SECONDS", "0.5")], || {
        for name in ["loop_forever", "wait_forever"] {
            let mut scene = Scene::new();
            scene.run("insist", 6).unwrap();
            // The limit is for each launch, and the time between them does not count.
            std::thread::sleep(std::time::Duration::from_millis(600));
            scene.run("insist", 6).unwrap();
            scene.explains(name, 0, "ran past the time limit of 0.5 s");
        }
    });
}

#[test]
fn a_time_limit_that_is_no_number_is_refused() {
    in_child(&[("NESTRA_EMULATOR_SECONDS", "soon")], || {
        let phrases = ["NESTRA_EMULATOR_SECONDS is \"soon\"", "from 0.001"];
        assert_fails(
            Scene::new().run("insist", 6),
            ErrorKind::InvalidArgument,
            &phrases,
        );
    });
}

#[test]
fn the_runner_dies_with_a_program_that_is_killed_under_an_endless_kernel() {
    if is_child() {
        let source = r#"__global__ void run() { printf("spinning\n"); for (;;) clock64(); }"#;
        let device = Device::emulator().unwrap();
        let kernel = device.kernel::<()>(source, "run").unwrap();
        // SAFETY: it touches no memory.
        unsafe { kernel.launch(Launch::new(1, 1), ()) }.unwrap();
        return device.synchronize().unwrap();
    }
    let mut command = child(&[("NESTRA_EMULATOR_SECONDS", "")]);
    let mut program = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(program.stdout.take().unwrap());
    assert!(
        (&mut output)
            .lines()
            .any(|line| line.unwrap().ends_with("spinning"))
    );
    program.kill().unwrap();
    program.wait().unwrap();

    // The runner holds the pipe open for as long as it lives.
    let (ended, end) = std::sync::mpsc::channel();
    std::thread::spawn(move || ended.send(output.read_to_end(&mut Vec::new())));
    let closed = end.recv_timeout(std::time::Duration::from_secs(60));
    assert!(closed.is_ok(), "the runner outlived the program");
}

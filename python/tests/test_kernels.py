"""Compiling, launching and calling, and the checks of arguments."""

import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from support import Colour, Link, Node, Particle, Point, Track, assert_same, refused

import nestra
from nestra import Interleaved, Soa, f32, i32, u8

Shape = Point | f32 | str

SOURCE = r"""
__device__ int launches;
__device__ float helper(float x) { return x; }  // __global__ void commented(Nothing* x) {}

__global__ void step(nestra::Vec<Track>* t, float k) {
    if (blockIdx.x + threadIdx.x == 0) launches++;
    for (auto i : nestra::grid(t->size())) (*t)[i].hits.push_back(k * (*t)[i].mass);
}
__global__ void poke(nestra::Vec<Track>* __restrict__ t, unsigned char at) {
    (*t)[blockIdx.y].hits[threadIdx.x * at] = 1;
}
__global__ void spoil(nestra::Vec<Track>* t) { (*t)[0].name[0] = char(0xff); }
namespace rows { extern "C" __global__ void __launch_bounds__(64) scale(nestra::Vec<float>* row) {
    extern __shared__ float factor[];
    factor[threadIdx.x] = 2;
    (*row)[threadIdx.x] *= factor[threadIdx.x];
} }
__global__ void by_reference(int& x) {}
__global__ void make_room(nestra::Vec<float>* row, size_t length) { row->reserve(length); }

__device__ int launch_count(size_t) { return launches; }
__device__ void nothing(size_t) {}
__device__ Track copy(size_t i, const nestra::Vec<Track>* t) {
    Track made{"copy", (*t)[i].mass, {}};
    made.hits.push_back((*t)[i].hits.size());
    return made;
}
__device__ nestra::Tuple<double, bool> mixed(size_t i, const Point& p, Colour c, float3 v, double2 z,
                                             nestra::Option<int> n, const float* none) {
    return {p.x + p.y + v.z + z.y + (n ? *n : 0), c == Colour::GREEN && !none};
}
__device__ float sum(size_t i, const nestra::Vec<float>* numbers) { return (*numbers)[i] + 1; }
"""


@pytest.fixture(scope="module")
def code(device):
    return device.compile(SOURCE)


def test_a_kernel_grows_rows_and_shares_its_variables_with_the_others(device, code):
    tracks, (before,) = device.upload([Track("a", 2.0, [1.0])]), code.launch_count.call(1)
    code.step.launch(tracks, 3, threads=len(tracks))
    code.step.launch(tracks, np.float64(0.5), grid=2, block=(4, 2), stream=device.stream())
    assert tracks.download() == [Track("a", 2.0, [1.0, 6.0, 1.0])]
    assert code.launch_count.call(1) > before
    del tracks
    assert device.heap_live_bytes() == 0


def test_trimming_the_heap_frees_what_a_dropped_row_took(device, code):
    row, size = device.upload([], list[f32]), 128 << 20
    code.make_room.launch(row, size // 4, grid=1, block=1)
    grown = device.heap_stats()
    assert size <= grown.live_bytes <= grown.peak_bytes <= grown.reserved_bytes
    del row
    device.trim_heap()
    assert device.heap_stats().reserved_bytes < size


def test_a_part_can_be_an_argument(device, code):
    tracks = device.upload([Track("a", 2.0, [1.0, 2.0])])
    code["rows::scale"].launch(tracks.part("[0].hits"), grid=1, block=2, shared_bytes=8)
    assert tracks.download()[0].hits == [2.0, 4.0]


def test_results_come_back_or_stay_for_the_next_kernel(device, code):
    tracks = device.upload([Track("a", 2.0, [1.0, 1.0])])
    assert code.copy.call(1, tracks, returns=Track) == [Track("copy", 2.0, [2.0])]
    once = code.sum.map(2, tracks.part("[0].hits"), returns=f32)
    assert_same(code.sum.call(len(once), once), np.array([3, 3], "f4"))
    assert code.copy.map(1, tracks).part("[0].name").download() == "copy"
    assert (code.nothing.call(3), len(code.sum.call(0, once))) == (None, 0)


def test_values_are_converted_to_their_parameters(code):
    results = code.mixed.call(1, Point(1, 2), Colour.GREEN, (0, 0, 4), 8j, 16, None)
    assert results == [(31.0, True)]


def test_a_failed_check_has_its_path_and_poisons_the_value(device, code):
    host = [Track("a", 1.0, [0.0] * 9), Track("b", 1.0, [0.0])]
    tracks = device.upload(host)
    code.poke.launch(tracks, 5, grid=(1, 2), block=2)
    with pytest.raises(nestra.KernelError) as caught:
        tracks.download()
    error = caught.value
    assert (error.path, error.index) == ("value[1].hits", 5)
    assert (error.block, error.thread) == ((0, 1, 0), (1, 0, 0))
    with pytest.raises(nestra.PoisonedError):
        tracks.download()
    tracks.update(host)
    assert tracks.download() == host


def test_damaged_bytes_have_their_path_and_leave_the_host_value(device, code):
    tracks, host = device.upload([Track("a", 1.0, [])]), []
    code.spoil.launch(tracks, threads=1)
    with refused("UTF-8", path="value[0].name", kind=nestra.InvalidDataError):
        tracks.download_into(host)
    assert host == []


def test_wrong_arguments_are_refused_with_the_cure(device, code):
    tracks = device.upload([Track("a", 1.0, [])])
    with refused("`numbers`", "with the type `list[f32]`"):
        code.sum.call(1, device.upload([1.0]))
    with refused("takes 2 arguments", "float k"):
        code.step.launch(tracks, threads=1)
    with refused("argument 2 (`at`)", "300 does not fit"):
        code.poke.launch(tracks, 300, threads=1)
    with refused("argument 2", "`float`"):
        code.poke.launch(tracks, 1.5, threads=1)
    with refused("Upload it first"):
        code.step.launch([Track("a", 1.0, [])], 1, threads=1)
    with refused("on the host"):
        code.mixed.call(1, Point(1, 2), Colour.RED, (0, 0, 0), 0, None, np.zeros(1, "f4"))
    with refused("cannot be an upload"):
        code.step.launch(tracks, tracks, threads=1)
    with refused("returns=f32"):
        code.sum.call(0, tracks.part("[0].hits"), returns=float)
    with refused("`int&`"):
        code.by_reference.launch(1, threads=1)
    with refused("Use `launch`"):
        code.step.call(1, tracks, 1)
    with refused("either `threads`"):
        code.step.launch(tracks, 1, grid=1)
    with refused("block", kind=nestra.LaunchError):
        code.step.launch(tracks, 1, grid=1, block=5000)
    with refused("another `Device`", kind=nestra.WrongDeviceError):
        code.spoil.launch(nestra.Device.emulator().upload([Track("a", 1.0, [])]), threads=1)
    with refused("step, poke", kind=AttributeError):
        code.commented  # noqa: B018


def test_looking_for_classes_keeps_no_variable_of_the_caller_alive(device):
    uploaded = device.upload([1.0])
    alive = weakref.ref(uploaded)
    device.compile(SOURCE)
    del uploaded
    assert alive() is None


def test_a_compile_error_names_the_line(device):
    with refused("missing", "source", "2", kind=nestra.CompileError):
        device.compile("\n__global__ void k(nestra::Vec<Track>* t) { missing(); }")


def test_a_compile_error_shows_only_the_users_source(device):
    with pytest.raises(nestra.CompileError, match="Trak") as caught:
        device.compile("__global__ void k(Trak* t) {}").k.launch(device.upload(1), threads=1)
    assert "nestra_signatures" not in str(caught.value)


def test_threads_are_rounded_up_to_whole_blocks(device, tmp_path):
    (tmp_path / "one.cuh").write_text("#define ONE 1")
    source = '#include "one.cuh"\n__global__ void add(int* n) { atomicAdd(n, ONE); }'
    add, count = device.compile(source, include_dirs=str(tmp_path)).add, device.upload(0, i32)
    for threads in (0, 9):
        add.launch(count, threads=threads, block=(2, 2))
    assert count.download() == 12


def test_the_compiler_tells_the_real_parameters(device):
    code = device.compile(
        """
        typedef REAL real;
        using Rows = nestra::Vec<nestra::Vec<real>>;
        __global__ void set(Rows* rows, real x, const std_size n) { (*rows)[0][0] = x + n; }
        template <class T, int N> __device__ T times(size_t i, const nestra::Array<T, N> x) {
            return x[1] * N;
        }""",
        defines={"REAL": "float", "std_size": "unsigned long"},
        entries=["times<short, 2>"],
    )
    rows = device.upload([[0.0]], list[list[f32]])
    code.set.launch(rows, 0.5, 2, threads=1)
    assert rows.download() == [[2.5]]
    assert_same(code["times<short, 2>"].call(1, [1, 7]), np.array([14], "i2"))


def test_a_struct_without_a_class_takes_the_name_that_the_kernel_uses(device):
    code = device.compile("""
        __global__ void move(nestra::Vec<Star>* all) { for (Star& it : *all) it.x += it.speed_2; }
        template <class T> __device__ T first(size_t, const nestra::Vec<T>* all) { return (*all)[0]; }
        """)
    dicts = device.upload([{"x": 1.0, "speed 2": 2.0}])
    code.move.launch(dicts, grid=1, block=1)
    assert dicts.download() == [{"x": 3.0, "speed 2": 2.0}]
    assert_same(code.first.call(1, device.upload([5], list[u8])), np.array([5], "u1"))


def test_a_class_that_is_defined_again_works_beside_the_old_one(device):
    @dataclass
    class Sample:
        x: i32

    source = "__global__ void bump(Sample* s) { s->x += 1; }"
    code, old, old_class = device.compile(source), device.upload(Sample(1)), Sample

    @dataclass
    class Sample:
        name: str
        x: f32

    new = device.upload(Sample("a", 0.5))
    for uploaded in (old, new, old):
        code.bump.launch(uploaded, grid=1, block=1)
    assert (old.download(), new.download()) == (old_class(3), Sample("a", 1.5))
    with refused("defined again"):
        new.update(old_class(1))


def test_a_source_with_variables_is_not_compiled_again_behind_their_back(code):
    code.nothing.call(1)
    with refused("entries=", kind=nestra.CompileError):
        code["helper<int>"].call(1)


@dataclass
class Everything:
    shapes: list[Shape]
    counts: dict[str, i32]
    seen: set[Point]
    chain: Link
    particles: Soa[Particle]
    rows: Interleaved[f32]
    image: np.ndarray
    nodes: list[nestra.Shared[Node]]
    half: nestra.f16
    double: bool


def test_kernels_see_every_kind_of_type(device):
    def make():
        shapes, nodes = [Point(1, 2), 0.5, "s"], [Node(1, []), Node(2, [])]
        nodes[0].edges.append(nodes[0])
        counts, seen, image = {"é": 1, "z": 2, "b": 3}, {Point(2, 1), Point(-1, 5)}, np.eye(2, 3).T
        particles, rows = [Particle(1, 2, 3)], [[1.0], [2.0, 3.0]]
        return Everything(shapes, counts, seen, Link(1), particles, rows, image, nodes, 1.5, False)

    uploaded, wanted = device.upload(make()), make()
    device.compile("""
        __global__ void change(Everything* e) {
            e->shapes[0].as<Point>()->y += *e->shapes[1].as<float>() * 2;
            e->shapes[2] = Shape::f32{4.0f};
            e->shapes[1].emplace<nestra::String>("text");
            *e->counts.find("z") += e->seen.contains({-1, 5});
            e->chain.next = nestra::make_box<Link>(Link{2});
            e->particles[0].id = e->rows[1][1] + e->half;
            e->image[2][1] = 7;
            e->nodes[0]->edges[0] = e->nodes[1];
            e->double_ = true;
        }""").change.launch(uploaded, grid=1, block=1)
    wanted.shapes, wanted.counts["z"], wanted.chain.next = [Point(1, 3), "text", 4.0], 3, Link(2)
    wanted.particles[0].id, wanted.particles[0].x, wanted.image[2][1] = 4, 1.0, 7
    wanted.nodes[0].edges, wanted.double = [wanted.nodes[1]], True
    found = uploaded.download()
    assert_same(found, wanted)
    assert found.nodes[0].edges[0] is found.nodes[1]


def test_a_template_takes_layouts_and_other_types_that_its_source_does_not_name(device):
    code = device.compile("""
        template <class Rows> __global__ void corner(Rows* rows) { (*rows)[0][0] = 2; }
        template <class All> __global__ void first(All* all) { (*all)[0].x = 2; }
        template <class Pair> __global__ void left(Pair* pair) { pair->_0 = pair->_1.size(); }""")
    for kernel, value, hint, wanted in [
        (code.corner, [[1, 1]], nestra.Pitched[i32], [[2, 1]]),
        (code.corner, [[1], []], Interleaved[i32], [[2], []]),
        (code.first, [Point(0, 1)], Soa[Point], [Point(2, 1)]),
        (code.left, (0, {5: {6}}), None, (1, {5: {6}})),
    ]:
        uploaded = device.upload(value, hint)
        kernel.launch(uploaded, threads=1, block=1)
        assert uploaded.download() == wanted


def test_a_beginners_mistakes_name_their_cures(device):
    code = device.compile("__global__ void count(int n) {}")
    for launch in (lambda: code.count(1), lambda: code.count[1, 1](1)):
        with pytest.raises(TypeError, match=r"count\.launch"):
            launch()
    with refused("Convert it with `int`"):
        code.count.launch(2.5, threads=1)
    with refused("defines `Point`", "Delete that definition", kind=nestra.CompileError):
        device.compile("struct Point { int x; }; __global__ void f(Point* p) {}", types=[Point])


def test_a_kernel_that_python_cannot_call_leaves_the_others_alone(device):
    code = device.compile("""
        __global__ void store(double* out, nestra::Half number) { *out = float(number); }
        __global__ void sized(dim3 size) {}""")
    out = device.upload(0.0)
    code.store.launch(out, 1.5, grid=1, block=1)
    assert out.download() == 1.5
    with pytest.raises(nestra.Error, match="`dim3`.*`uint3`"):
        code.sized.launch((1, 1, 1), threads=1)

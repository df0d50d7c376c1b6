//! One kernel text serves every layout.

use nestra::layout::{Interleaved, Pitched, Soa};
use nestra::{ErrorKind, Launch, Source};

use super::{Particle, Point, World, matrix, particles, world};
use crate::support::{after, assert_fails, device, launched, rows};

/// The source of `run(ROOT*)` for a root whose C++ type is `root`.
fn over(root: &str, text: &str) -> Source {
    Source::new(text).define("ROOT", root)
}

fn on_world(body: &str) -> String {
    format!("__global__ void run(World* w) {{ {body}; }}")
}

const ROWS: &str = "
    template <class Rows> __device__ unsigned count(const Rows& rows) {
        unsigned filled = 0;
        for (auto& row : rows)
            filled += !row.empty() && &row.back() == &row[row.size() - 1];
        return filled;
    }
    __global__ void run(ROOT* root) {
        auto& m = *root;
        for (auto i : nestra::grid(m.size())) {
            for (unsigned& x : m[i]) x *= 3;
            auto& row = m[i];
            for (int j = 0; j < row.size(); j++) m[i][j] += j + i;
            if (i == 1 && !row.empty()) atomicAdd(&row[0], count(m));
        }
    }";

fn expected(mut rows: Vec<Vec<u32>>) -> Vec<Vec<u32>> {
    let filled = rows.iter().filter(|row| !row.is_empty()).count();
    for (i, row) in rows.iter_mut().enumerate() {
        (row.iter_mut().enumerate()).for_each(|(j, x)| *x = *x * 3 + (i + j) as u32);
    }
    rows[1][0] += filled as u32;
    rows
}

#[test]
fn one_text_over_rows_gives_the_same_in_every_layout() {
    let (launch, even, ragged) = (Launch::new(3, 64), matrix(1000, 37), rows(1000, 70));
    let source = over("nestra::Vec<nestra::Vec<unsigned>>", ROWS);
    let plain = launched(&ragged, launch, source).download().unwrap();
    let source = over("nestra::Interleaved<unsigned>", ROWS);
    let interleaved = launched(Interleaved::of(&ragged), launch, source).download();
    assert!(plain == expected(ragged) && interleaved.unwrap().0 == plain);
    let source = over("nestra::Pitched<unsigned>", ROWS);
    let pitched = launched(Pitched::of(&even), launch, source).download();
    assert!(pitched.unwrap().0 == expected(even));
}

/// CUDA 13.0 crashes on some uses of a pointer to such a struct.
#[test]
fn range_for_writes_interleaved_structs_that_start_with_a_byte() {
    let source = "__global__ void run(nestra::Interleaved<nestra::Option<float>>* m) {
        for (auto i : nestra::grid(m->size()))
            for (auto& x : (*m)[i])
                if (x) *x += 1;
    }";
    let cell = |j: usize, added: f32| (!j.is_multiple_of(3)).then_some(j as f32 + added);
    let with =
        |added| Vec::from_iter((0..70).map(|len| Vec::from_iter((0..len).map(|j| cell(j, added)))));
    let changed = launched(&Interleaved(with(0.0)), Launch::threads(70), source);
    assert_eq!(changed.download().unwrap().0, with(1.0));
}

/// Range-for asks the cache for elements ahead, wherever they are.
#[test]
fn range_for_writes_a_strided_row_in_shared_and_in_local_memory() {
    let source = "
    __device__ __noinline__ void add(nestra::StridedRow<int> row, int term) {
        for (int& x : row) x += term;
    }
    __global__ void run(nestra::Vec<nestra::Vec<int>>* rows) {
        __shared__ int columns[64 * 32];
        int own[2 * 64];
        auto& row = (*rows)[threadIdx.x];
        nestra::StridedRow<int> shared(columns + threadIdx.x, row.size(), 32);
        nestra::StridedRow<int> local(own, row.size(), 2);
        for (size_t j = 0; j < row.size(); j++) shared[j] = local[j] = row[j];
        for (int& x : shared) x *= 2;
        for (int& x : local) x *= 3;
        add(shared, 10);
        add(local, 100);
        for (size_t j = 0; j < row.size(); j++) row[j] = shared[j] + local[j];
    }";
    let with =
        |of: fn(i32) -> i32| Vec::from_iter((1..=32).map(|i| Vec::from_iter((i..3 * i).map(of))));
    let changed = launched(&with(|x| x), Launch::new(1, 32), source);
    assert_eq!(changed.download().unwrap(), with(|x| 5 * x + 110));
}

const STRUCTS: &str = "
    __device__ float length(Point p) { return p.x + p.y; }
    template <class All> __device__ float total(const All& all) {
        float sum = 0;
        for (auto& one : all) sum += one.speed.y;
        return sum;
    }
    __global__ void run(ROOT* root) {
        auto& p = *root;
        for (auto i : nestra::grid(p.size())) {
            p[i].at.x += p[i].speed.x;
            auto& one = p[i];
            Point before = one.at;
            one.at = {1, 2};
            one.mass = length(before) + length(one.at) + one.tag._1[2];
            one.at = one.speed;
            one.alive = !one.alive;
            for (float& x : one.trail) x += 1;
            if (i == 0) atomicAdd(&one.at.y, total(p));
        }
    }";

#[test]
fn one_text_over_structs_gives_the_same_in_columns() {
    for count in [5, 1001] {
        let (host, launch) = (particles(count), Launch::new(3, 64));
        let plain = launched(&host, launch, over("nestra::Vec<Particle>", STRUCTS));
        let columns = launched(
            Soa::of(&host),
            launch,
            over("nestra::Soa<Particle>", STRUCTS),
        );
        let columns = columns.download().unwrap().0;
        assert_eq!(
            (columns[4].mass, columns[0].at.y),
            (21.0, count as f32 + 1.0)
        );
        assert_eq!(columns, plain.download().unwrap());
    }
}

#[test]
fn whole_structs_are_copied_assigned_moved_and_swapped() {
    let source = "__global__ void run(nestra::Soa<Point>* points) {
        auto& p = *points;
        Point first = p[0];
        p[0] = p[1];
        p[1] = first;
        nestra::swap(p[2], p.back());
    }";
    let point = |x| Point { x, y: -x };
    let points = after(Soa([0.0, 1.0, 2.0, 3.0].map(point).to_vec()), source);
    assert_eq!(points.0, [1.0, 0.0, 3.0, 2.0].map(point));

    let body = "auto& p = w->particles; nestra::swap(p[1], p[2]); \
                Particle made{}; made.trail.push_back(9); p[3] = nestra::move(made)";
    let mut expected = world(5);
    expected.particles.swap(1, 2);
    expected.particles[3] = Particle {
        trail: vec![9.0],
        ..Particle::default()
    };
    assert_eq!(after(world(5), &on_world(body)), expected);
}

#[test]
fn columns_and_pitched_rows_are_plain_aligned_memory() {
    let body = "
        auto c = w->particles.columns();
        float *x = c.at.x, *speed = c.speed.x;
        for (size_t i = 0; i < w->particles.size(); i++) x[i] = speed[i] + size_t(x) % 128;
        auto& m = w->grid;
        ((unsigned*)((char*)m.data() + 5 * m.pitch()))[2] = m.stride() * 100 + m.columns() + size_t(m.data()) % 32;
        m[6].data()[3] = 0;
        auto& row = w->rows[1];
        row.first()[row.stride()] = 77";
    let mut expected = world(100);
    (expected.particles.iter_mut()).for_each(|it| it.at.x = it.speed.x);
    (
        expected.grid[5][2],
        expected.grid[6][3],
        expected.rows[1][1],
    ) = (807, 0, 77);
    assert_eq!(after(world(100), &on_world(body)), expected);
}

#[test]
fn a_warp_reads_rows_of_one_length_from_consecutive_addresses() {
    let source = "__global__ void run(nestra::Interleaved<unsigned>* m) {
        for (auto i : nestra::grid(m->size()))
            for (unsigned& x : (*m)[i]) x = size_t(&x) % 128 / 4;
    }";
    let lanes = launched(&Interleaved(matrix(96, 5)), Launch::threads(96), source);
    let expected = (0..96).map(|row| vec![row % 32; 5]);
    assert_eq!(lanes.download().unwrap().0, Vec::from_iter(expected));
}

#[test]
fn a_kernel_moves_and_swaps_whole_layouts() {
    let source = "__global__ void run(nestra::Vec<World>* all) {
        World& first = (*all)[0];
        World made;
        made.grid = nestra::move(first.grid);
        nestra::swap(first.particles, (*all)[1].particles);
        nestra::swap(first.rows, made.rows);
        all->push_back(nestra::move(made));
    }";
    let (mut first, mut second) = (world(30_000), world(9));
    std::mem::swap(&mut first.particles, &mut second.particles);
    let made = World {
        particles: Vec::new(),
        grid: std::mem::take(&mut first.grid),
        rows: std::mem::take(&mut first.rows),
    };
    assert!(after(vec![world(30_000), world(9)], source) == [first, second, made]);
}

#[test]
fn what_a_layout_cannot_do_is_a_compile_error_that_says_why() {
    for (body, why) in [
        (
            "w->particles.push_back(Particle{})",
            "push_back() changes a size",
        ),
        ("w->grid.clear()", "clear() changes a size"),
        ("w->grid[0].resize(3)", "resize() changes a size"),
        ("w->rows[0].pop_back()", "pop_back() changes a size"),
        ("w->rows[0].data()", "other rows' elements lie between"),
        ("w->particles.data()", "each field has an array of its own"),
        ("Point* p = &w->particles[0].at", "fields lie in columns"),
        ("w->grid[0] = w->grid[1]", "assign its elements"),
        ("auto copy = w->rows", "deleted"),
        ("const World& c = *w; c.grid[0][0] = 1", ""),
        ("const World& c = *w; c.rows[0][0] = 1", ""),
        ("const World& c = *w; c.particles[0].at.x = 1", ""),
    ] {
        let compiled = device().kernel::<(&mut World,)>(&*on_world(body), "run");
        assert_fails(compiled, ErrorKind::Compile, &[why]);
    }
}

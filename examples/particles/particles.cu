// Particles in a periodic square, which is cut into SIDE x SIDE cells of width 1. Particles act on
// each other only within that distance, so each looks at nine cells.
#include <nestra/algorithm.cuh>
#include <nestra/random.cuh>
#include <nestra/vector_math.cuh>

using Cells = nestra::Vec<nestra::Vec<Particle>>;

__device__ size_t cell_at(int x, int y) { return (y + SIDE) % SIDE * SIDE + (x + SIDE) % SIDE; }
__device__ size_t cell_of(const Particle& p) {
    return cell_at(int(p.position.x), int(p.position.y));
}

__device__ Particle create(size_t i, uint64_t seed) {
    nestra::Random random(seed, i);
    const float2 position = float2{random.uniform(), random.uniform()} * SIDE;
    const float2 velocity = float2{random.normal(), random.normal()} * 0.02f;
    return {position, velocity, unsigned(i), random.below(3u)};
}

/// All particles repel each other at close range. Further apart, they attract their own kind and
/// repel the others.
__device__ float2 force_on(const Particle& p, const Particle& other) {
    float2 away = p.position - other.position;
    away -= float2{rintf(away.x / SIDE), rintf(away.y / SIDE)} * SIDE;
    const float distance = length(away);
    if (distance == 0 || distance >= 1)
        return {};
    const float far = (p.kind == other.kind ? -0.3f : 0.4f) * (1 - distance);
    const float2 force = away * (distance < 0.4f ? 2 - 5 * distance : far) / distance;
    // Sums of such rounded forces are exact, so the host gets the same bits in another order.
    return float2{rintf(force.x * 4096), rintf(force.y * 4096)} / 4096;
}

/// The loop gives every warp the same number of particles, however crowded their cells are.
__global__ void accelerate(Cells* cells) {
    nestra::for_each_element(*cells, [=](Particle& p, size_t cell, size_t) {
        float2 force{};
        for (int k = 0; k < 9; k++)
            for (auto& other : (*cells)[cell_at(cell % SIDE + k % 3 - 1, cell / SIDE + k / 3 - 1)])
                force += force_on(p, other);
        p.velocity = p.velocity * 0.875f + force * 0.0078125f;
    });
}

/// Moves the particles, and sends those that leave their cells to the `arrivals` of the new ones.
__global__ void drift(Cells* cells, Cells* arrivals) {
    for (auto cell : nestra::grid(cells->size()))
        for (Particle& p : (*cells)[cell]) {
            p.position += p.velocity;
            p.position -= float2{floorf(p.position.x / SIDE), floorf(p.position.y / SIDE)} * SIDE;
            if (cell_of(p) != cell)
                (*arrivals)[cell_of(p)].atomic_push_back(p);
        }
    nestra::retain_rows(*cells,
                        [](const Particle& p, size_t cell, size_t) { return cell_of(p) == cell; });
}

/// Takes in the arrivals. They come in any order, so sorting makes every run give the same cells.
__global__ void admit(Cells* cells, Cells* arrivals) {
    for (auto cell : nestra::grid(cells->size())) {
        for (const Particle& p : (*arrivals)[cell])
            (*cells)[cell].push_back(p);
        (*arrivals)[cell].clear();
    }
    nestra::sort_rows(*cells, [](const Particle& a, const Particle& b) { return a.id < b.id; });
}

__global__ void scatter(const nestra::Vec<Particle>* all, Cells* arrivals) {
    for (auto i : nestra::grid(all->size()))
        (*arrivals)[cell_of((*all)[i])].atomic_push_back((*all)[i]);
}

__global__ void add_energy(const Cells* cells, double* total) {
    for (auto cell : nestra::grid(cells->size()))
        for (const Particle& p : (*cells)[cell])
            nestra::atomic_sum(total, dot(p.velocity, p.velocity) / 2);
}

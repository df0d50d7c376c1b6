// Writes words that lie far apart, which would otherwise take one copy each.
#include <nestra/grid.cuh>

/// For each of `count` pairs, stores the second word at the address in the first. Any grid will do.
extern "C" __global__ void nestra_scatter(const size_t* pairs, size_t count) {
    for (size_t i : nestra::grid(count))
        *reinterpret_cast<size_t*>(pairs[2 * i]) = pairs[2 * i + 1];
}

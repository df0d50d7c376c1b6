// Writes words that lie far apart, which would otherwise take one copy each.

/// For each of `count` pairs, stores the second word at the address in the first. The grid has a
/// thread for each pair.
extern "C" __global__ void nestra_scatter(const unsigned long long* pairs,
                                          unsigned long long count) {
    const unsigned long long i = blockIdx.x * (unsigned long long)blockDim.x + threadIdx.x;
    if (i < count)
        *reinterpret_cast<unsigned long long*>(pairs[2 * i]) = pairs[2 * i + 1];
}

// The heap's workloads, for whichever allocator `ALLOCATE(bytes)` and `RELEASE(block)` name.
// `nestra::Vec` and `Log` are declared in front of this.

using Word = unsigned long long;

__device__ unsigned thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ unsigned hashed(unsigned x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

__device__ unsigned size_for(unsigned seed, unsigned least, unsigned most) {
    return least + __umulhi(hashed(seed), most - least + 1);
}

// Kernels are timed on the device, between two of these.
__global__ void stamp(Log* log, unsigned index) {
    log->stamps[index] = nestra::detail::nanoseconds();
}

__global__ void take(nestra::Vec<Word>* table, unsigned least, unsigned most) {
    Word& entry = (*table)[thread_number()];
    entry = (Word)ALLOCATE(size_for(thread_number(), least, most));
}

__global__ void give(nestra::Vec<Word>* table) { RELEASE((void*)(*table)[thread_number()]); }

// Writes every byte of every block or, in a later launch, checks them.
__global__ void inspect(nestra::Vec<Word>* table, Log* log, unsigned least, unsigned most,
                        bool check) {
    unsigned first = thread_number() / 32 * 32, lane = threadIdx.x % 32;
    bool good = true;
    for (unsigned i = first; i < first + 32; i++) {
        auto* block = (unsigned*)(*table)[i];
        good &= block != nullptr;
        unsigned words = block ? (size_for(i, least, most) + 3) / 4 : 0;
        for (unsigned at = lane; at < words; at += 32)
            if (check)
                good &= block[at] == (i << 10 | at);
            else
                block[at] = i << 10 | at;
    }
    if (!good)
        atomicAdd(&log->errors, 1ull);
}

// The 16 bytes are read back, at an `offset` of 0 that the compiler cannot foresee. A read that is
// `Uncached` goes past the L1 cache, and makes the L2 cache fetch the other half of the sector.
template <bool Uncached> __global__ void churn(Log* log, unsigned offset) {
    bool good = true;
    for (unsigned round = 0; round < 16; round++) {
        unsigned seed = 16 * thread_number() + round;
        auto* block = (uint4*)ALLOCATE(size_for(seed, 16, 512));
        if (block) {
            *block = {seed, seed, seed, seed};
            unsigned& last = block[offset].w;
            good &= (Uncached ? nestra::detail::load(last) : last) == seed;
            RELEASE(block);
        }
        good &= block != nullptr;
    }
    if (!good)
        atomicAdd(&log->errors, 1ull);
}

__global__ void matrices(Log* log, unsigned threads) {
    constexpr int n = 16;
    for (int round = 0; round < 20 && thread_number() < threads; round++) {
        double seed = 20.0 * thread_number() + round, sum = 0;
        auto** rows = (double**)ALLOCATE(n * sizeof(double*));
        for (int i = 0; i < n; i++)
            rows[i] = (double*)ALLOCATE(n * sizeof(double));
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++)
                rows[i][j] = seed + i * n + j;
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++)
                sum += rows[i][j];
        for (int i = 0; i < n; i++)
            RELEASE(rows[i]);
        RELEASE(rows);
        if (sum != n * n * (seed + (n * n - 1) / 2.0))
            atomicAdd(&log->errors, 1ull);
    }
}

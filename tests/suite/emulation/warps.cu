// Shuffles, votes, matches and masks. Most kernels write a row of results for each thread.
using Ints = nestra::Vec<int>;

constexpr unsigned full = 0xffffffff;

__device__ int thread() {
    int within = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    return blockIdx.x * blockDim.x * blockDim.y * blockDim.z + within;
}

template <class... T> __device__ void write_row(Ints* out, T... values) {
    size_t at = thread() * sizeof...(T);
    (((*out)[at++] = int(values)), ...);
}

__global__ void butterfly_sum(const Ints* in, Ints* out) {
    int sum = (*in)[thread()];
    for (int step = 16; step > 0; step /= 2)
        sum += __shfl_xor_sync(full, sum, step);
    write_row(out, sum);
}

__global__ void warp_scan(const Ints* in, Ints* out) {
    int sum = (*in)[thread()];
    for (int step = 1; step < 32; step *= 2) {
        int below = __shfl_up_sync(full, sum, step);
        if (thread() % 32 >= step)
            sum += below;
    }
    write_row(out, sum);
}

__global__ void narrow_shuffles(const Ints* in, Ints* out) {
    int x = (*in)[thread()];
    write_row(out, __shfl_sync(full, x, 11, 8), __shfl_sync(full, x, -1, 4),
              __shfl_up_sync(full, x, 3, 8), __shfl_down_sync(full, x, 5, 16),
              __shfl_xor_sync(full, x, 8, 8), __shfl_down_sync(full, x, 33));
}

__global__ void wide_shuffles(const Ints* in, Ints* out) {
    int x = (*in)[thread()];
    write_row(out, __shfl_xor_sync(full, (long long)x << 36, 1) >> 36,
              __shfl_xor_sync(full, x + 0.25, 1) * 4, __shfl_xor_sync(full, x * -0.5f, 1) * 2,
              __shfl_xor_sync(full, short(-x), 1));
}

__global__ void votes(const Ints* in, Ints* out) {
    int x = (*in)[thread()];
    write_row(out, __ballot_sync(full, x & 2), __any_sync(full, x == 0), __all_sync(full, x != 1),
              __uni_sync(full, x < 98));
}

__global__ void divergent_votes(const Ints* in, Ints* out) {
    int x = (*in)[thread()];
    unsigned odd = __ballot_sync(full, x % 2), large;
    if (x % 2) {
        large = __ballot_sync(odd, x > 50);
    } else {
        __syncwarp(~odd);
        large = __ballot_sync(~odd, x > 20);
    }
    write_row(out, large, __shfl_xor_sync(full, large, 1));
}

/// The two branches meet in one shuffle, though each has its own call.
__global__ void shuffle_across_branches(const Ints* in, Ints* out) {
    int x = (*in)[thread()];
    if (thread() % 32 < 16)
        write_row(out, __shfl_xor_sync(full, x, 16));
    else
        write_row(out, __shfl_xor_sync(full, -x, 16) + 1);
}

__global__ void votes_after_exits(const Ints* in, Ints* out) {
    int x = (*in)[thread()];
    if (x % 3 == 0)
        return;
    write_row(out, __ballot_sync(full, true), __all_sync(full, x % 3));
}

__global__ void matches(const Ints* in, Ints* out) {
    int x = (*in)[thread()], same, differs;
    unsigned peers = __match_any_sync(full, x);
    unsigned agreed = __match_all_sync(peers, x * 0.5, &same);
    unsigned none = __match_all_sync(full, thread(), &differs);
    write_row(out, peers, __match_any_sync(full, (long long)x << 32), agreed, same, none, differs);
}

__global__ void reductions(const Ints* in, Ints* out) {
    int x = (*in)[thread()] - 50;
    unsigned half = thread() % 32 < 16 ? 0xffff : 0xffff0000, bits = x;
    write_row(out, __reduce_add_sync(half, x), __reduce_min_sync(half, x),
              __reduce_max_sync(half, x), __reduce_min_sync(half, bits),
              __reduce_max_sync(half, bits), __reduce_and_sync(half, bits | 0x55),
              __reduce_or_sync(half, bits & 0x1ff), __reduce_xor_sync(half, bits));
}

/// Takes a slot of `counter` for each calling thread, with one atomic for those that come together.
__device__ int take_slot(int* counter) {
    unsigned lanes = __match_any_sync(__activemask(), (unsigned long long)counter);
    int lane = thread() % 32, leader = __ffs(lanes) - 1, first = 0;
    if (lane == leader)
        first = atomicAdd(counter, __popc(lanes));
    return __shfl_sync(lanes, first, leader) + __popc(lanes & ((1u << lane) - 1));
}

/// Each half of `out` gets a count and then a list: of the odd numbers, and of the even ones.
__global__ void aggregated_append(const Ints* in, Ints* out) {
    for (auto i : nestra::grid(in->size())) {
        int x = (*in)[i];
        int* list = &(*out)[x % 2 ? 0 : out->size() / 2];
        for (int copy = 0; copy < x % 3; copy++)
            list[1 + take_slot(list)] = x;
    }
}

__device__ unsigned active() { return __activemask(); }

__global__ void active_masks(const Ints* in, Ints* out) {
    int x = (*in)[thread()];
    unsigned before = active(), inside;
    if (x % 2) {
        atomicAdd(&(*out)[out->size() - 1], 1);
        inside = active();
    } else {
        inside = ~active();
    }
    __syncwarp(before);
    write_row(out, before, inside, active());
}

__global__ void rotate_through_shared(const Ints* in, Ints* out) {
    __shared__ int ring[128];
    int x = (*in)[thread()];
    for (int turn = 0; turn < 5; turn++) {
        ring[threadIdx.x] = x;
        __syncwarp();
        x = ring[threadIdx.x / 32 * 32 + (threadIdx.x + 1) % 32];
        __syncwarp();
    }
    write_row(out, x);
}

__global__ void bitonic_sort(const Ints* in, Ints* out) {
    int x = (*in)[thread()], lane = thread() % 32;
    for (int size = 2; size <= 32; size *= 2)
        for (int step = size / 2; step > 0; step /= 2) {
            int other = __shfl_xor_sync(full, x, step);
            x = !(lane & step) == !(lane & size) ? min(x, other) : max(x, other);
        }
    write_row(out, x);
}

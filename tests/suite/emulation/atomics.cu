// Atomics, fences, and threads that wait for each other.
using Ints = nestra::Vec<int>;

__device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void histogram(const Ints* in, Ints* out) {
    for (auto i : nestra::grid(in->size()))
        atomicAdd_system(&(*out)[(*in)[i]], 1);
}

__global__ void histogram_in_shared(const Ints* in, Ints* out) {
    __shared__ unsigned bins[64];
    if (threadIdx.x < 64)
        bins[threadIdx.x] = 0;
    __syncthreads();
    for (auto i : nestra::grid(in->size()))
        atomicAdd_block(&bins[(*in)[i]], 1);
    __syncthreads();
    if (threadIdx.x < 64)
        atomicAdd(&(*out)[threadIdx.x], bins[threadIdx.x]);
}

/// One block, which applies every atomic that the histograms do not.
__global__ void every_atomic(const Ints* in, Ints* out) {
    __shared__ long long least;
    __shared__ unsigned long long most, parity, swapped;
    __shared__ unsigned up, down, cleared, set;
    __shared__ unsigned short claimed;
    __shared__ double sum;
    if (threadIdx.x == 0)
        sum = least = most = parity = swapped = up = down = set = claimed = 0, cleared = ~0u;
    __syncthreads();
    int x = (*in)[threadIdx.x];
    atomicMin_block(&least, -(long long)x * (1ll << 32));
    atomicMax(&most, (unsigned long long)x << 32);
    atomicXor_block(&parity, (unsigned long long)x << 32);
    atomicInc_block(&up, 6), atomicDec(&down, 6);
    atomicAnd(&cleared, ~(1u << x % 20)), atomicOr_block(&set, 1u << x % 20);
    atomicAdd_block(&sum, x * 0.5);
    // Each value is swapped out once, or else stays.
    atomicSub_system(&(*out)[0], atomicExch_block(&swapped, x));
    if (atomicCAS(&claimed, (unsigned short)0, (unsigned short)1) == 0)
        atomicAdd(&(*out)[1], 1);
    __syncthreads();
    long long results[] = {
        least >> 32, (long long)most >> 32, (long long)parity >> 32, up, down, cleared,
        set,         (long long)(sum * 2)};
    if (threadIdx.x < 8)
        (*out)[2 + threadIdx.x] = results[threadIdx.x];
    if (threadIdx.x == 0)
        atomicSub(&(*out)[0], swapped);
}

/// An open-addressed set of the inputs plus one.
__global__ void hash_set(const Ints* in, Ints* out) {
    int key = (*in)[thread()] + 1;
    for (int slot = key % 64;; slot = (slot + 1) % out->size()) {
        int found = atomicCAS_system(&(*out)[slot], 0, key);
        if (found == 0 || found == key)
            return;
    }
}

/// `out` is a lock and a sum. The holder sleeps between its read and its write.
__global__ void spin_lock(const Ints* in, Ints* out) {
    while (atomicExch(&(*out)[0], 1) == 1)
        __nanosleep(100);
    __threadfence();
    int sum = *(volatile int*)&(*out)[1];
    __nanosleep(100);
    *(volatile int*)&(*out)[1] = sum + (*in)[thread()];
    __threadfence();
    atomicExch(&(*out)[0], 0);
}

/// Each thread spins on a volatile word until the thread after it has had its turn.
__global__ void take_turns(const Ints* in, Ints* out) {
    __shared__ volatile int turn, sum;
    if (threadIdx.x == 0)
        turn = blockDim.x - 1, sum = 0;
    __syncthreads();
    while (turn != threadIdx.x) {
    }
    __threadfence_block();
    (*out)[threadIdx.x] = sum = sum + (*in)[threadIdx.x];
    __threadfence_block();
    turn = threadIdx.x - 1;
}

__device__ unsigned finished_blocks;

/// The block that finishes last adds up what all have written.
__global__ void last_block_sums(const Ints* in, Ints* out) {
    atomicAdd(&(*out)[1 + blockIdx.x], (*in)[thread()]);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0 && atomicInc(&finished_blocks, gridDim.x - 1) == gridDim.x - 1) {
        __threadfence_system();
        for (int block = 0; block < gridDim.x; block++)
            (*out)[0] += __ldcg(&(*out)[1 + block]);
    }
}

/// Every block waits for all the others, so they must all run at once.
__global__ void wait_for_all_blocks(const Ints* in, Ints* out) {
    int *arrived = &(*out)[0], *sum = &(*out)[1];
    if (threadIdx.x == 0) {
        atomicAdd(sum, (*in)[blockIdx.x]);
        __threadfence();
        atomicAdd(arrived, 1);
        while (atomicAdd(arrived, 0) < gridDim.x)
            __nanosleep(200);
        __threadfence();
    }
    __syncthreads();
    (*out)[2 + thread()] = __ldcv(sum);
}

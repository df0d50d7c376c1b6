// Mistakes that the emulator explains. The tests find the guilty lines by their comments.
using Ints = nestra::Vec<int>;

__device__ bool culprit() { return blockIdx.y == 2 && threadIdx.x == 37; }

__global__ void read_at(Ints* v, size_t address) {
    if (culprit())
        (*v)[0] = *(int*)address; // read_at
}

__device__ void put(double* to) {
    *to = 1; // put
}

__global__ void write_at(Ints*, size_t address) {
    if (culprit())
        put((double*)address); // write_at
}

__global__ void count_at(Ints*, size_t address) {
    if (culprit())
        atomicAdd((int*)address, 1); // count_at
}

__global__ void copy_from(Ints* v, size_t address) {
    if (culprit())
        memcpy(v->data(), (void*)address, 4 * v->size()); // copy_from
}

__global__ void print_from(Ints*, size_t address) {
    if (culprit())
        printf("<%s>\n", (char*)address); // print_from
}

__global__ void index_a_row(Ints* v, size_t address) {
    if (culprit())
        (*v)[0] = (*(Ints*)address)[0]; // index_a_row
}

__global__ void call_at(Ints*, size_t address) {
    if (culprit())
        ((void (*)())address)();
}

__global__ void read_float4(Ints* v, size_t offset) {
    if (culprit())
        (*v)[0] = ((float4*)(v->data() + offset))->w; // read_float4
}

__global__ void write_shared(Ints*, size_t index) {
    extern __shared__ int staged[];
    if (culprit())
        staged[index] = 1; // write_shared
}

__global__ void borrow_a_local(Ints* v, size_t) {
    __shared__ int* lent;
    int local = 5;
    if (threadIdx.x == 0)
        lent = &local;
    __syncthreads();
    if (culprit())
        (*v)[0] = *lent; // borrow_a_local
    __syncthreads();
}

__global__ void count_in_a_local(Ints* v, size_t index) {
    int local = 0, *targets[] = {&local, v->data()};
    if (culprit())
        atomicAdd(targets[index], 1); // count_in_a_local
}

// clang-format off
template <int Words> __noinline__ __device__ int descend(int n) { volatile int frame[Words]; frame[n % Words] = n; return n ? descend<Words>(n - 1) ^ frame[n % Words] : 0; } // descend
// clang-format on

__global__ void recurse(Ints* v, size_t depth) {
    if (culprit())
        (*v)[0] = descend<1>(depth);
}

__global__ void recurse_with_large_frames(Ints* v, size_t depth) {
    __syncthreads();
    if (culprit())
        (*v)[0] = descend<50000>(depth);
}

__global__ void divide(Ints* v, size_t by) {
    if (culprit())
        (*v)[0] = (*v)[1] / int(by); // divide
}

__global__ void insist(Ints*, size_t number) {
    if (culprit())
        assert(number > 5); // insist
}

__global__ void skip_a_barrier(Ints*, size_t) {
    if (blockIdx.y == 2 && threadIdx.x >= 37)
        __syncthreads(); // skip_a_barrier
    __syncthreads();     // the_other_barrier
}

__global__ void skip_a_shuffle(Ints* v, size_t) {
    if (culprit())
        (*v)[0] = __shfl_sync(0xffffffff, 1, 0); // skip_a_shuffle
    __syncthreads();                             // after_the_shuffle
}

__global__ void disagree_on_a_mask(Ints*, size_t) {
    if (culprit())
        __syncwarp(0x60); // disagree_on_a_mask
    if (blockIdx.y == 2 && threadIdx.x == 38)
        __syncwarp(0xe0); // the_other_mask
}

__global__ void vote_with_mask(Ints* v, size_t mask) {
    if (culprit())
        (*v)[0] = __ballot_sync(mask, true); // vote_with_mask
}

__global__ void shuffle_with_width(Ints* v, size_t width) {
    if (culprit())
        (*v)[0] = __shfl_sync(1 << 5, 1, 5, width); // shuffle_with_width
}

// clang-format off
__global__ void loop_forever(Ints*, size_t step) {
    if (culprit()) for (size_t i = 0; i != 1; i += step) {} // loop_forever
}

__global__ void wait_forever(Ints* v, size_t) {
    if (culprit()) while (atomicAdd(v->data(), 0) == 0) __nanosleep(100); // wait_forever
    __syncthreads();
}
// clang-format on

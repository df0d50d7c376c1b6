// The floor: a bump pointer, sharded 256 ways, that never reuses memory. It takes its `ARENA_BYTES`
// from nestra's heap.

constexpr unsigned long long shard_bytes = ARENA_BYTES / 256;

__device__ char* arena;
__device__ struct alignas(128) {
    unsigned long long used;
} shards[256];

__global__ void restart() {
    if (threadIdx.x == 0 && !arena)
        arena = (char*)nestra::malloc(ARENA_BYTES);
    shards[threadIdx.x].used = 0;
}

__device__ void* bump(size_t bytes) {
    unsigned shard = blockIdx.x % 256;
    bytes = (bytes + 15) / 16 * 16;
    unsigned long long at = atomicAdd(&shards[shard].used, (unsigned long long)bytes);
    return at + bytes <= shard_bytes ? arena + shard * shard_bytes + at : nullptr;
}

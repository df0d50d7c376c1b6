#include <nestra/heap/tidy.cuh>

__global__ void nestra_tidy(void* const* blocks, size_t count) {
    nestra::detail::heap::tidy(blocks, count);
}

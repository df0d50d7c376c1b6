// The grid-stride loop.
#pragma once

#include <nestra/detail/libc.cuh>

namespace nestra {
namespace detail {

/// Both the range of `nestra::grid` and its iterator.
class GridRange {
  public:
    __device__ explicit GridRange(size_t end) : end_(end) {
        unsigned threads = blockDim.x * blockDim.y * blockDim.z;
        unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
        size_t block = blockIdx.x + size_t(gridDim.x) * (blockIdx.y + gridDim.y * blockIdx.z);
        index_ = block * threads + thread;
        stride_ = size_t(gridDim.x) * (gridDim.y * gridDim.z) * threads;
    }

    __device__ GridRange begin() const { return *this; }
    __device__ size_t end() const { return end_; }
    __device__ size_t operator*() const { return index_; }
    __device__ void operator++() { index_ += stride_; }
    __device__ bool operator!=(size_t end) const { return index_ < end; }

  private:
    size_t index_, stride_, end_;
};

} // namespace detail

/// This thread's share of `0..count`, for a range-for. Over a launch of any size and any number
/// of dimensions, each index comes up exactly once. A negative count is 0.
template <class Count> __device__ detail::GridRange grid(Count count) {
    return detail::GridRange(count > 0 ? size_t(count) : 0);
}

} // namespace nestra

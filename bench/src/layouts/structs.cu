// The template is compiled for both layouts. Its twin is by hand.

template <class Particles> __global__ void drift(Particles* particles, float, float) {
    auto& p = *particles;
    for (auto i : nestra::grid(p.size()))
        p[i].position.x += p[i].velocity.x;
}

__global__ void drift_columns(float* x, const float* vx, size_t count) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count)
        x[i] += vx[i];
}

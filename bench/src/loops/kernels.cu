using Rows = nestra::Vec<nestra::Vec<float>>;

/// The yardstick: all elements in one array, and a thread for each.
__global__ void flat(float* values, size_t count, float a, float b) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = values[i] * a + b;
}

/// Any store might have changed the row's header, so each turn reads it again.
__global__ void thread_per_row(Rows* rows, float a, float b) {
    for (auto i : nestra::grid(rows->size()))
        for (size_t j = 0; j < (*rows)[i].size(); j++)
            (*rows)[i][j] = (*rows)[i][j] * a + b;
}

__global__ void range_for(Rows* rows, float a, float b) {
    for (auto i : nestra::grid(rows->size()))
        for (float& x : (*rows)[i])
            x = x * a + b;
}

__global__ void warp_per_row(Rows* rows, float a, float b) {
    for (auto i : nestra::warps(rows->size())) {
        auto& row = (*rows)[i];
        for (auto j : nestra::lanes(row.size()))
            row[j] = row[j] * a + b;
    }
}

__global__ void balanced(Rows* rows, float a, float b) {
    nestra::for_each_element(*rows, [=](float& x) { x = x * a + b; });
}

__global__ void sum(const Rows* rows, nestra::Vec<float>* sums) {
    nestra::sum_rows(*rows, [&](size_t i, float total) { (*sums)[i] = total; });
}

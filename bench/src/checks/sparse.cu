using Matrix = nestra::Vec<nestra::Vec<Entry>>;
using Vector = nestra::Vec<float>;

__global__ void thread_per_row(const Matrix* matrix, const Vector* x, Vector* y) {
    for (auto i : nestra::grid(matrix->size())) {
        const auto& row = (*matrix)[i];
        float sum = 0;
        for (size_t k = 0; k < row.size(); k++)
            sum += row[k].value * (*x)[row[k].column];
        (*y)[i] = sum;
    }
}

__global__ void range_for(const Matrix* matrix, const Vector* x, Vector* y) {
    for (auto i : nestra::grid(matrix->size())) {
        float sum = 0;
        for (const Entry& entry : (*matrix)[i])
            sum += entry.value * (*x)[entry.column];
        (*y)[i] = sum;
    }
}

__global__ void warp_per_row(const Matrix* matrix, const Vector* x, Vector* y) {
    for (auto thread : nestra::grid(32 * matrix->size())) {
        const auto& row = (*matrix)[thread / 32];
        float sum = 0;
        for (size_t k = thread % 32; k < row.size(); k += 32)
            sum += row[k].value * (*x)[row[k].column];
        for (int distance = 16; distance > 0; distance /= 2)
            sum += __shfl_down_sync(~0u, sum, distance);
        if (thread % 32 == 0)
            (*y)[thread / 32] = sum;
    }
}

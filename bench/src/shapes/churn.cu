// Stands for a user's computation: `rounds` dependent steps on every number.
__global__ void churn(nestra::Vec<nestra::Vec<float>>* rows, unsigned rounds) {
    for (size_t i = blockIdx.x; i < rows->size(); i += gridDim.x) {
        auto& row = (*rows)[i];
        for (size_t j = threadIdx.x; j < row.size(); j += blockDim.x) {
            unsigned state = __float_as_uint(row[j]);
            for (unsigned round = 0; round < rounds; round++)
                state = (state ^ state >> 7) * 2654435761u;
            row[j] = state >> 8;
        }
    }
}

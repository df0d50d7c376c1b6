// Builds the headers of rows that lie end to end, from where each row ends.
#include <nestra/grid.cuh>

/// The rows of one chunk of an upload.
struct RowChunk {
    /// For each row, the number of elements in the chunk up to the row's end.
    const unsigned* ends;
    ulonglong2* headers;
    size_t rows;
    /// The device address of the chunk's first element, and the size of an element.
    size_t elements, element_bytes;
};

/// Writes the headers of `count` chunks. Each block takes whole chunks.
extern "C" __global__ void nestra_row_headers(const RowChunk* chunks, size_t count) {
    for (size_t index = blockIdx.x; index < count; index += gridDim.x) {
        RowChunk chunk = chunks[index];
        for (size_t row = threadIdx.x; row < chunk.rows; row += blockDim.x) {
            unsigned start = row > 0 ? chunk.ends[row - 1] : 0, length = chunk.ends[row] - start;
            size_t address = length > 0 ? chunk.elements + start * chunk.element_bytes : 0;
            chunk.headers[row] = make_ulonglong2(address, length);
        }
    }
}

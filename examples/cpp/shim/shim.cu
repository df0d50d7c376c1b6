// The only C++ file of a C or Fortran program. Its callers hold bare device pointers, and no
// exception may reach them.
#include "shim.h"

#include <nestra/nestra.hpp>

#include <cstdio>

void describe(nestra::Fields& f, Row& row) { f.array(row.values, row.count); }
void describe(nestra::Fields& f, Table& table) { f.array(table.rows, table.count); }

__global__ void scale(Table* table, float factor) {
    for (int i = threadIdx.x; i < table->count; i += blockDim.x)
        for (int j = 0; j < table->rows[i].count; ++j)
            table->rows[i].values[j] *= factor;
}

Table* table_upload(const Table* host) try {
    return nestra::upload(*host).release();
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return nullptr;
}

void table_scale(Table* device, float factor) { scale<<<1, 256>>>(device, factor); }

int table_finish(Table* device, Table* host) try {
    nestra::adopt(device).download_into(*host);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

// A struct whose rows are `thrust::device_vector`s, which are on the device already.
#include <nestra/nestra.hpp>

#include <thrust/device_vector.h>

#include <cstdio>

struct Table {
    std::vector<thrust::device_vector<int>> rows;
    std::vector<int> sums;
};

void describe(nestra::Fields& f, Table& t) {
    f.each(t.rows, [](auto& f, auto& row) { f.buffer(row, row.data(), row.size()); });
    f.member(t.sums);
}

__global__ void sum_and_clear(Table* table) {
    for (int& x : nestra::view(nestra::view(table->rows)[threadIdx.x])) {
        nestra::view(table->sums)[threadIdx.x] += x;
        x = 0;
    }
}

int main() {
    Table table{{}, {0, 0, 0}};
    for (int length : {3, 0, 1000})
        table.rows.emplace_back(length, 2);
    auto d = nestra::upload(table);
    sum_and_clear<<<1, 3>>>(d.get());
    d.download_into(table);
    const bool is_right = table.sums == std::vector{6, 0, 2000} && table.rows[2][999] == 0;
    std::puts(is_right ? "the rows were read and written in place" : "wrong sums or rows");
    return !is_right;
}

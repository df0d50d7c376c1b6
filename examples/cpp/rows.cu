// Ten rows of two floats that a kernel fills through a float**, and 20 pointers to fields of
// different lengths.
#include <nestra/nestra.hpp>

#include <cstdio>

constexpr int ROWS = 10, FIELDS = 20;

struct State {
    float* fields[FIELDS];
    int lengths[FIELDS];
};

void describe(nestra::Fields& f, State& s) {
    for (int i = 0; i < FIELDS; ++i)
        f.array(s.fields[i], s.lengths[i]);
}

__global__ void fill(float** rows) {
    rows[blockIdx.x][threadIdx.x] = blockIdx.x + 0.5f * threadIdx.x;
}

__global__ void scale(State s) {
    for (int i = threadIdx.x; i < s.lengths[blockIdx.x]; i += blockDim.x)
        s.fields[blockIdx.x][i] *= blockIdx.x;
}

int main() {
    float storage[ROWS][2] = {}, *rows[ROWS];
    for (int i = 0; i < ROWS; ++i)
        rows[i] = storage[i];
    auto table = nestra::upload(rows, ROWS, 2);
    fill<<<ROWS, 2>>>(table.get());
    table.download_into(rows);

    std::vector<float> fields[FIELDS];
    State state;
    for (int i = 0; i < FIELDS; ++i) {
        fields[i].assign(50 * i, 2);
        state.fields[i] = fields[i].data();
        state.lengths[i] = 50 * i;
    }
    auto d = nestra::upload(state);
    scale<<<FIELDS, 128>>>(d.value());
    d.download_into(state);

    bool right = true;
    for (int i = 0; i < ROWS; ++i)
        right &= rows[i][0] == i && rows[i][1] == i + 0.5f;
    for (int i = 0; i < FIELDS; ++i)
        right &= fields[i] == std::vector<float>(50 * i, 2 * i);
    std::printf("the last row is %g %g; the last field ends in %g\n", rows[9][0], rows[9][1],
                fields[19].back());
    return right ? 0 : 1;
}

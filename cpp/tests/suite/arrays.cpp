// Raw pointers with counts: `f.array`, `f.each`, `f.string` and `f.scratch`.
#include "support.hpp"

#include <sys/mman.h>

#include <cstring>
#include <numeric>

#ifndef __CUDACC__
struct alignas(16) float4 {
    float x, y, z, w;
};
#endif

namespace arrays {

using nestra::Fields;

bool aligned(const void* p, std::size_t to) {
    return reinterpret_cast<std::uintptr_t>(p) % to == 0;
}

TEST(rows_of_any_number_and_length_go_up_and_come_back) {
    for (auto [count, longest] : Pairs{{0, 0}, {3, 2}, {many(100'000), 40}, {9, 200'000}}) {
        Table table(count, [longest = longest](int i) { return i * 7919 % (longest + 1); });
        auto expected = table.storage;
        for (auto& row : expected)
            for (int& x : row)
                x = 2 * x + 1;
        auto length = [&](int i) { return table.lengths[i]; };
        auto d = nestra::upload(table.rows.data(), count, length);
        auto lengths = nestra::upload(table.lengths.data(), count);
        int **rows = d.get(), *n = lengths.get(), all = count;
        launch(KERNEL {
            for (int i = 0; i < all; ++i)
                for (int j = 0; j < n[i]; ++j)
                    rows[i][j] = 2 * rows[i][j] + 1;
        });
        auto snapshot = d.download();
        for (int i = 0; i < count; ++i)
            REQUIRE(std::equal(expected[i].begin(), expected[i].end(), snapshot[i]));
        d.download_into(table.rows.data());
        REQUIRE(table.storage == expected);
    }
}

TEST(three_stars_take_three_counts_and_callables_take_the_outer_indices) {
    Table planes[] = {{2, [](int j) { return j + 1; }}, {3, [](int j) { return j + 2; }}};
    int** cube[] = {planes[0].rows.data(), planes[1].rows.data()};
    auto d = nestra::upload(
        cube, 2, [](int i) { return i + 2; }, [](int i, int j) { return i + j + 1; });
    int*** p = d.get();
    launch(KERNEL { p[1][2][3] += p[0][1][1]; });
    d.download_into(cube);
    REQUIRE(cube[1][2][3] == 203 + 101);
    REQUIRE(cube[1][2][2] == 202);
    REQUIRE(d.download()[1][2][3] == 304);
}

struct Sparse {
    int n, g;
    int* offsets;
    double* values;
    int* columns;
    float *grid, *x, *y;
};

void describe(Fields& f, Sparse& s) {
    f.array(s.offsets, s.n + 1);
    f.array(s.values, s.offsets[s.n]);
    f.array(s.columns, s.offsets[s.n]);
    f.array(s.grid, s.g * s.g);
    f.array(s.x, s.n);
    f.array(s.y, s.n);
}

TEST(counts_may_be_shared_computed_or_read_from_an_earlier_array) {
    std::vector<int> offsets{0, 1, 3}, columns{1, 0, 1};
    std::vector<double> values{2, 3, 4};
    std::vector<float> grid(9, 1), x{10, 20}, y(2);
    Sparse s{2, 3, offsets.data(), values.data(), columns.data(), grid.data(), x.data(), y.data()};
    auto d = nestra::upload(s);
    const Sparse m = d.value();
    launch(KERNEL {
        for (int i = 0; i < m.n; ++i)
            for (int k = m.offsets[i]; k < m.offsets[i + 1]; ++k)
                m.y[i] += m.values[k] * m.x[m.columns[k]] * m.grid[8];
    });
    d.download_into(s);
    REQUIRE(y == std::vector<float>{40, 110});
    REQUIRE(s.y == y.data());
    auto snapshot = d.download();
    REQUIRE(snapshot->values[2] == 4);
    REQUIRE(snapshot->y[1] == 110);
}

struct Layer {
    int** weights;
    int rows;
};

struct Network {
    Layer* layers;
    int count, width;
};

// The closures refer to locals of `describe`, and to each other's captures.
void describe(Fields& f, Network& net) {
    const int width = net.width;
    f.each(net.layers, net.count, [&](Fields& f, Layer& layer) {
        const int odd = layer.rows % 2;
        f.array(layer.weights, layer.rows, [&](int i) { return width - odd * (i % 2); });
    });
}

TEST(counts_held_by_a_parent_reach_children_that_other_threads_pack) {
    for (auto [count, rows] : Pairs{{2, 3}, {many(30'000), 3}, {3, many(60'000) + 1}}) {
        std::vector<Table> tables;
        std::vector<Layer> layers;
        for (int i = 0; i < count; ++i) {
            tables.emplace_back(rows, [](int i) { return 4 - i % 2; });
            layers.push_back({tables.back().rows.data(), rows});
        }
        Network net{layers.data(), count, 4};
        auto d = nestra::upload(net);
        Network* p = d.get();
        const int last = count - 1, row = rows - 1;
        launch(KERNEL { p->layers[last].weights[row][3] += p->layers[0].weights[1][2]; });
        REQUIRE(d.download()->layers[last].weights[row][3] == 100 * row + 3 + 102);
        d.download_into(net);
        REQUIRE(tables[last].storage[row][3] == 100 * row + 3 + 102);
    }
}

TEST(an_array_of_strings_may_hold_literals_nulls_and_empty_ones) {
    char own[] = "tube";
    char* words[] = {const_cast<char*>("literal"), own, nullptr, const_cast<char*>("")};
    char** host = words;
    auto d = nestra::upload(host, [](Fields& f, char**& p) {
        f.each(p, 4, [](Fields& f, char*& word) { f.string(word); });
    });
    char** p = d.get();
    launch(KERNEL { p[1][0] = p[2] || p[3][0] ? '?' : p[0][6]; });
    d.download_into(host);
    REQUIRE(std::strcmp(own, "lube") == 0);
    REQUIRE(std::strcmp(d.download()[0], "literal") == 0);

    launch(KERNEL { p[1][2] = 0; });
    REQUIRE_ERROR(d.download_into(host), invalid_data, "`char**[1]`", "length is no longer 4");
    REQUIRE(std::strcmp(d.download()[1], "lu") == 0);
}

struct Tagged {
    char tag;
    float4 colour;
    union {
        int* numbers;
        double number;
    };
    union {
        float* unused;
        const char* name;
    } label;
    float4* points;
};

void describe(Fields& f, Tagged& t) {
    if (t.tag == 'n')
        f.array(t.numbers, 2);
    if (t.tag == 'n')
        f.string(t.label.name);
    else
        f.skip(t.label.unused);
    f.array(t.points, 1);
}

TEST(unions_follow_their_tag_and_float4_keeps_its_alignment) {
    int numbers[] = {5, 6};
    float4 points[] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
    Tagged host[2] = {{'n', {0, 0, 0, 9}, {numbers}, {}, points}, {'d', {}, {}, {}, points + 1}};
    host[0].label.name = "x";
    host[1].number = 0.5;
    host[1].label.unused = &points[0].x;
    auto d = nestra::upload(host, 2);
    Tagged* p = d.get();
    launch(KERNEL {
        p[1].colour = p[1].points[0];
        p[1].number += p[0].numbers[1] + p[0].colour.w + (p[1].label.unused ? 1000 : 0);
    });
    d.download_into(host);
    REQUIRE(host[1].number == 15.5);
    REQUIRE(host[1].colour.z == 7);
    REQUIRE(host[1].label.unused == &points[0].x);

    launch(KERNEL { p[0].tag = 'd'; });
    REQUIRE_ERROR(d.download_into(host), invalid_data, "Tagged*[0][+32]", "other calls");
}

struct Span {
    float* data;
    int n;
};

void describe(Fields& f, Span& s) { f.array(s.data, s.n); }

TEST(a_garbage_pointer_with_count_0_is_null_on_the_device_and_stays_on_the_host) {
    float* const garbage = reinterpret_cast<float*>(0xdead'beef'0001);
    Span span{garbage, 0};
    auto d = nestra::upload(span);
    REQUIRE(d.value().data == nullptr);
    REQUIRE(d.download()->data == nullptr);
    d.download_into(span);
    REQUIRE(span.data == garbage);
    float* rows[] = {garbage, garbage};
    REQUIRE(nestra::upload(rows, 2, 0).download()[1] == nullptr);
}

TEST(arrays_are_aligned_to_16_and_large_ones_to_256) {
    Table table(40, [](int i) { return i % 3 == 2 ? 1024 + i : 1 + i; });
    auto d = nestra::upload(table.rows.data(), 40, [&](int i) { return table.lengths[i]; });
    for (int i = 0; i < 40; ++i)
        REQUIRE(aligned(d.part()[i].data(), i % 3 == 2 ? 256 : 16));
}

struct alignas(64) Line {
    int value;
};
NESTRA_PLAIN(Line);

TEST(an_over_aligned_type_keeps_its_alignment) {
    std::vector<std::vector<Line>> rows{{{1}}, {{2}, {3}}};
    auto d = nestra::upload(rows);
    REQUIRE(aligned(d.part()[0].data(), 64));
    REQUIRE(aligned(d.part()[1].data(), 64));
    REQUIRE(d.download()[1][1].value == 3);
}

TEST(allocate_gives_zeros_that_download_like_an_upload) {
    const int count = many(50'000);
    nestra::upload(std::vector<int>(40 * count, -1)).reset();
    auto d = nestra::allocate<int**>(count, [](int i) { return 1 + i % 30; });
    int** p = d.get();
    launch(KERNEL { p[count - 1][0] = 7; });
    Table table(count, [](int i) { return 1 + i % 30; });
    d.download_into(table.rows.data());
    long sum = 0;
    for (const auto& row : table.storage)
        sum = std::accumulate(row.begin(), row.end(), sum);
    REQUIRE(sum == 7);
    REQUIRE(d.download()[count - 1][0] == 7);
    REQUIRE(nestra::allocate<Span*>(3).download()[2].data == nullptr);
}

struct Workspace {
    char** rows;
    int count, step;
};

std::size_t row_length(const Workspace& w, std::size_t row) { return 1 + row % 7 * w.step; }

void describe(Fields& f, Workspace& w) {
    f.scratch(w.rows, w.count, [&](std::size_t row) { return row_length(w, row); });
}

TEST(the_rows_of_a_large_scratch_table_are_zeros_that_do_not_overlap) {
    for (Workspace host : {Workspace{nullptr, many(20'000), 100}, Workspace{nullptr, 900, 5'000},
                           Workspace{nullptr, 30, 400'000}}) {
        auto d = nestra::upload(host);
        char** const rows = d.value().rows;
        const int last = host.count - 1;
        launch(KERNEL { rows[last][0] = 7; });
        d.download_into(host);
        const auto written = d.download();
        REQUIRE(written->rows[last][0] == 7);

        d.update(host);
        const auto zeroed = d.download();
        std::vector<std::pair<const char*, std::size_t>> all;
        for (int row = 0; row < host.count; ++row)
            all.emplace_back(zeroed->rows[row], row_length(host, row));
        std::sort(all.begin(), all.end());
        const char* end = nullptr;
        for (auto [start, length] : all) {
            REQUIRE((start >= end && std::all_of(start, start + length, std::logical_not<>())));
            end = start + length;
        }
    }
}

struct Mixed {
    const int* input;
    int** work;
    int* foreign;
    std::string note;
    int result;
};

void describe(Fields& f, Mixed& m) {
    f.array(m.input, 2);
    f.scratch(m.work, 2, 3);
    f.keep(m.foreign);
    f.skip(m.note);
}

TEST(a_device_pointer_in_place_of_a_host_value_is_an_error) {
    std::vector<int> numbers(4);
    auto d = nestra::upload(numbers);
    auto plain = nestra::upload(numbers.data(), 4);
    REQUIRE_ERROR(d.download_into(*d.get()), invalid_argument, "device pointer");
    REQUIRE_ERROR(d.update(*d.get()), invalid_argument, "device pointer");
    REQUIRE_ERROR(nestra::upload(*d.get()), invalid_argument, "device pointer");
    REQUIRE_ERROR(d.part().update(*d.get()), invalid_argument, "device pointer");
    REQUIRE_ERROR(plain.part().read(plain.get(), 4), invalid_argument, "device pointer");
    REQUIRE_ERROR(plain.part().write(plain.get(), 4), invalid_argument, "device pointer");
}

struct Filter {
    int *in, *out, n;
};
void describe(Fields& f, Filter& s) { f.array(s.in, s.n), f.array(s.out, s.n); }

TEST(an_input_that_no_kernel_changes_may_be_read_only_and_a_count_must_stay_in_memory) {
    constexpr int most = 1 << 20;
    auto* const input =
        static_cast<int*>(mmap(nullptr, 16 * most, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(mprotect(input, 4 * most, PROT_READ) == 0);
    for (int n : {5, most}) {
        std::vector<int> output(n);
        Filter filter{input, output.data(), n};
        auto d = nestra::upload(filter);
        d.part(&Filter::out)[n - 1].write(7);
        d.download_into(filter);
        REQUIRE(output.back() == 7);
    }
    REQUIRE_ERROR(nestra::upload(input, most * sizeof(int)), invalid_argument, "not in bytes");
    munmap(input, 16 * most);
}

TEST(const_scratch_kept_and_skipped_fields_leave_the_host_alone) {
    static const int input[] = {3, 4};
    auto other = nestra::allocate<int*>(1);
    Mixed m{input, nullptr, other.get(), std::string(100, 'x'), 0};
    auto d = nestra::upload(m);
    Mixed* p = d.get();
    launch(KERNEL {
        p->work[1][2] += p->input[1];
        p->result = *p->foreign = p->work[1][2] + *reinterpret_cast<const int*>(&p->note);
        const_cast<int*>(p->input)[0] = 99;
    });
    d.download_into(m);
    REQUIRE(m.result == 4);
    REQUIRE(!m.work);
    REQUIRE(m.note.size() == 100);
    REQUIRE(other.download()[0] == 4);
    auto snapshot = d.download();
    REQUIRE(snapshot->work[1][2] == 4);
    REQUIRE(snapshot->input[0] == 99);
    REQUIRE(snapshot->foreign == other.get());
}

} // namespace arrays

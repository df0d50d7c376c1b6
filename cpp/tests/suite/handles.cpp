// What an OnDevice does besides moving everything: parts, updates, moves, streams and symbols.
#include "support.hpp"

#include <thread>

namespace handles {

struct Model {
    int** rows;
    int count, width;
    double energy;
    float bounds[2];
    std::vector<std::vector<float>> extra;
};

void describe(nestra::Fields& f, Model& m) {
    f.array(m.rows, m.count, m.width);
    f.member(m.extra);
}

TEST(one_scalar_or_one_array_is_read_and_written_alone) {
    Table table(3, [](int) { return 4; });
    Model model{table.rows.data(), 3, 4, 0.5, {1, 2}, {{}, {7, 8}}};
    auto d = nestra::upload(model);
    d.part(&Model::energy).write(2.5);
    const int fresh[] = {-1, -2};
    d.part(&Model::rows)[2].write(fresh, 2, 1);
    d.part(&Model::extra)[1][0].write(9);
    double* energy = d.part(&Model::energy).address();
    int* row = d.part(&Model::rows)[2].data();
    REQUIRE(energy == &d.get()->energy);
    launch(KERNEL { *energy *= row[2]; });

    REQUIRE(d.part(&Model::energy).read() == -5);
    REQUIRE(d.part(&Model::bounds)[1].read() == 2);
    REQUIRE(d.part(&Model::extra)[1].size() == 2);
    std::vector<int> back(4);
    d.part(&Model::rows)[2].read(back.data(), 4);
    REQUIRE(back == std::vector<int>{200, -1, -2, 203});
    REQUIRE(table.storage[2][1] == 201);
    d.download_into(model);
    REQUIRE(model.extra[1] == std::vector<float>{9, 8});
    REQUIRE(table.storage[1][3] == 103);

    REQUIRE_ERROR(d.part(&Model::extra)[2], invalid_argument, "index 2", "length 2");
    REQUIRE_ERROR(d.part(&Model::bounds)[2], invalid_argument, "index 2", "length 2");
    REQUIRE_ERROR(d.part(&Model::rows)[0][1 << 20].read(), invalid_argument, "outside the upload");
    REQUIRE_ERROR(d.part(&Model::rows)[0].read(back.data(), SIZE_MAX), invalid_argument,
                  "overflows");
}

struct Settings {
    float* data;
    int n;
    float rate;
};

void describe(nestra::Fields& f, Settings& s) { f.array(s.data, s.n); }

TEST(an_update_keeps_addresses_for_the_same_shape_and_takes_any_other) {
    std::vector<float> data(100'000, 1);
    Settings s{data.data(), 10, 0.5f};
    auto d = nestra::upload(s);
    const Settings before = d.value();
    Settings* root = d.get();
    data[9] = s.rate = 2;
    d.update(s);
    REQUIRE(d.get() == root);
    REQUIRE(d.value().data == before.data);
    REQUIRE(d.value().rate == 2);
    d.part(&Settings::rate).write(3);
    REQUIRE(d.value().rate == 3);
    REQUIRE(d.part(&Settings::data)[9].read() == 2);

    s.n = 100'000;
    d.update(s);
    REQUIRE(d.download()->data[99'999] == 1);
    REQUIRE(nestra::uploaded_bytes() < 410'000);
}

TEST(a_handle_moves_and_frees_itself_and_its_snapshot_outlives_it) {
    nestra::Snapshot<std::vector<int>> snapshot;
    nestra::OnDevice<std::vector<int>> kept;
    REQUIRE(!kept);
    REQUIRE(!kept.get());
    REQUIRE(!snapshot);
    REQUIRE_ERROR(kept.download(), invalid_argument, "empty");
    {
        auto d = nestra::upload(std::vector<int>(1000, 3));
        kept = std::move(d);
        REQUIRE(!d);
        REQUIRE(kept);
        REQUIRE(nestra::uploaded_bytes() >= 4000);
    }
    snapshot = kept.download();
    kept = {};
    REQUIRE(nestra::uploaded_bytes() == 0);
    REQUIRE(snapshot[999] == 3);
}

TEST(many_threads_may_transfer_at_once) {
    std::vector<std::thread> threads;
    std::vector<int> round_trip_ok(4);
    for (int t = 0; t < 4; ++t)
        threads.emplace_back([&, t] {
            Table table(many(20'000), [=](int i) { return (i + t) % 20; });
            auto copy = table.storage;
            for (auto& row : copy)
                row.assign(row.size(), 0);
            nestra::upload(table.storage).download_into(copy);
            round_trip_ok[t] = copy == table.storage;
        });
    for (auto& thread : threads)
        thread.join();
    REQUIRE(round_trip_ok == std::vector<int>(4, 1));
}

TEST(every_call_that_waits_takes_a_stream) {
    CUstream_st* const stream = nullptr;
    float data[] = {1, 2};
    Settings s{data, 2, 0};
    auto d = nestra::upload(s, stream);
    auto bare = nestra::upload(data, 2, stream);
    auto zeros = nestra::allocate<float*>(2, stream);
    d.update(s, stream);
    zeros.download_into(data, stream);
    nestra::synchronize(stream);
    REQUIRE(data[1] == 0);
    REQUIRE(bare.download(stream)[1] == 2);
    REQUIRE(d.part(&Settings::data, stream)[0].read() == 1);
    d.reset(stream);
}

#ifdef __CUDACC__
__constant__ Settings by_value, by_array[1];
__device__ const Settings* by_pointer;
__constant__ float* bare_symbol;

TEST(a_symbol_takes_the_value_or_its_address) {
    float data[] = {1, 2, 3, 0};
    Settings s{data, 4, 10};
    auto d = nestra::upload(s);
    auto bare = nestra::upload(data, 4);
    d.to_symbol(by_value);
    d.to_symbol(by_array, cudaStreamLegacy);
    d.to_symbol(by_pointer);
    bare.to_symbol(bare_symbol);
    launch(KERNEL { by_value.data[3] = by_array[0].data[1] * by_pointer->rate + bare_symbol[2]; });
    d.download_into(s);
    REQUIRE(data[3] == 23);
    REQUIRE_ERROR(d.to_symbol(s), invalid_argument, "symbol");

    // The symbols follow an update, and keep their uploads alive.
    s.rate = 20;
    d.update(s);
    d.reset();
    bare.reset();
    auto out = nestra::allocate<float*>(1);
    float* seen = out.get();
    launch(KERNEL {
        *seen = by_value.rate + by_array[0].data[1] * by_pointer->rate + bare_symbol[2];
    });
    REQUIRE(out.download()[0] == 63);
    nestra::clear_symbol(by_value);
    nestra::clear_symbol(by_array);
    nestra::clear_symbol(by_pointer);
    nestra::clear_symbol(bare_symbol);
}

__device__ Settings changing;

TEST(what_a_kernel_writes_to_a_device_variable_is_downloaded) {
    float data[] = {1};
    Settings s{data, 1, 10};
    auto d = nestra::upload(s);
    d.to_symbol(changing);
    launch(KERNEL { changing.rate += changing.data[0]; });
    d.download_into(s);
    REQUIRE(s.rate == 11);
    nestra::clear_symbol(changing);
}

__global__ void write_when_released(volatile int* released, int* out) {
    while (!*released) {
    }
    *out = 1;
}

__global__ void write_late(int* out) {
    for (const long long start = clock64(); clock64() - start < 50'000'000;) {
    }
    *out = 2;
}

TEST(a_download_waits_for_its_stream_alone_or_else_for_all) {
    cudaStream_t blocked, other;
    int* released;
    cudaStreamCreateWithFlags(&blocked, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaMallocHost(&released, sizeof *released);
    auto a = nestra::allocate<int*>(1), b = nestra::allocate<int*>(1);
    write_late<<<1, 1, 0, other>>>(a.get());
    REQUIRE(a.download()[0] == 2);

    *released = 0;
    write_when_released<<<1, 1, 0, blocked>>>(released, a.get());
    write_late<<<1, 1, 0, other>>>(b.get());
    const int late = b.download(other)[0];
    b.reset(other);
    *static_cast<volatile int*>(released) = 1;
    REQUIRE(late == 2);
    REQUIRE(a.download()[0] == 1);
    cudaFreeHost(released);
    cudaStreamDestroy(blocked);
    cudaStreamDestroy(other);
}
#endif

} // namespace handles

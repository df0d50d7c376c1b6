// nestra::Heap. Only kernels that nvcc builds can allocate, so most of this needs a GPU.
#include "copies.hpp"

#include <nestra/replace_malloc.cuh>

#include <unistd.h>

TEST(a_device_has_one_heap_at_a_time_and_it_starts_small) {
    for (int round = 0; round < 2; round++) {
        nestra::Heap heap;
        REQUIRE(heap.live_bytes() == 0);
        REQUIRE(heap.reserved_bytes() <= 16 << 20);
        REQUIRE_ERROR(nestra::Heap(), invalid_argument, "already");
        REQUIRE(nestra::allocate<int**>(2, 3).download()[1][2] == 0);
    }
}

#ifdef __CUDACC__

/// Frees `count` blocks on a stream, with a kernel of heap_second_unit.cpp.
void free_in_second_unit(void** blocks, int count, cudaStream_t);

namespace {

constexpr size_t MIB = 1 << 20;

struct Node {
    int value = 0;
    Node* next = nullptr;
};

struct Bucket {
    Node* list;
    float* values;
    float* last;
    int count;
    char* name;
};

void describe(nestra::Fields& f, Node& node) { f.object(node.next); }

void describe(nestra::Fields& f, Bucket& bucket) {
    f.object(bucket.list);
    f.array(bucket.values, bucket.count);
    f.alias(bucket.last);
    f.string(bucket.name);
}

/// Replaces the values of bucket `i` by `i` new ones, and puts `i % 5` nodes in front of its list.
__global__ void fill(Bucket* buckets) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    Bucket& bucket = buckets[i];
    free(bucket.values);
    bucket.values = i > 0 ? (float*)malloc(i * sizeof(float)) : nullptr;
    bucket.last = bucket.values + i;
    for (bucket.count = 0; bucket.count < i; bucket.count++)
        bucket.values[bucket.count] = i + bucket.count;
    for (int value = 1; value <= i % 5; value++)
        bucket.list = new Node{value, bucket.list};
    bucket.name = new char[2]{char('a' + i % 26), 0};
}

__global__ void allocate_blocks(void** blocks, size_t bytes) {
    blocks[blockIdx.x * blockDim.x + threadIdx.x] = malloc(bytes);
}

/// Allocates, fills and frees blocks, and counts the elements that another thread has overwritten.
__global__ void churn(int* damaged, int seed) {
    for (int round = 0; round < 200; round++) {
        int count = 1 + (threadIdx.x * 7 + round * seed) % 300,
            pattern = seed << 20 | blockIdx.x << 8 | threadIdx.x;
        volatile int* block = new int[count];
        for (int i = 0; i < count; i++)
            block[i] = pattern;
        for (int i = 0; i < count; i++)
            if (block[i] != pattern)
                atomicAdd(damaged, 1);
        delete[] block;
    }
}

struct Buckets {
    static constexpr int count = 1024;
    float values[2] = {1, 2};
    Node tail{-1, nullptr};
    std::vector<Bucket> all =
        std::vector<Bucket>(count, Bucket{&tail, values, nullptr, 2, nullptr});
};

} // namespace

TEST(download_follows_the_lists_and_arrays_that_a_kernel_allocated) {
    nestra::Heap heap;
    Buckets host;
    auto d = nestra::upload(host.all.data(), host.count);
    fill<<<host.count / 64, 64>>>(d.get());
    auto got = d.download();
    d.reset();
    for (int i = 0; i < host.count; i++) {
        REQUIRE(got[i].count == i);
        REQUIRE(got[i].last == got[i].values + i);
        REQUIRE(got[i].name == std::string(1, 'a' + i % 26));
        for (int j = 0; j < i; j++)
            REQUIRE(got[i].values[j] == i + j);
        const Node* node = got[i].list;
        for (int value = i % 5; value > 0; value--, node = node->next)
            REQUIRE(node->value == value);
        REQUIRE(node == got[0].list);
        REQUIRE(node->value == -1);
    }
}

TEST(a_reset_or_an_update_frees_the_blocks_of_that_upload_alone) {
    nestra::Heap heap;
    Buckets host;
    nestra::OnDevice<Bucket*> three[3];
    for (auto& d : three) {
        d = nestra::upload(host.all.data(), host.count);
        fill<<<host.count / 64, 64>>>(d.get());
    }
    const size_t each = heap.live_bytes() / 3;
    REQUIRE(each > 2 * MIB);
    REQUIRE_ERROR(three[0].download_into(host.all.data()), invalid_data, "download");
    three[0].reset();
    REQUIRE(heap.live_bytes() == 2 * each);
    three[1].update(host.all.data());
    REQUIRE(heap.live_bytes() == each);
    REQUIRE(three[2].download()[1000].values[999] == 1999);
    three[2].reset();
    REQUIRE(heap.live_bytes() == 0);
}

TEST(blocks_that_were_stored_through_a_pointer_from_before_an_update_are_freed_once) {
    nestra::Heap heap;
    std::vector<float> values(1 << 16);
    auto d = nestra::upload(Bucket{nullptr, values.data(), nullptr, 1, nullptr});
    Bucket* const old = d.get();
    for (int count : {1 << 8, 1 << 16}) {
        launch(KERNEL { old->list = new Node{5, new Node}; });
        REQUIRE(d.download()->list->value == 5);
        d.update(Bucket{nullptr, values.data(), nullptr, count, nullptr});
        REQUIRE(heap.live_bytes() == 0);
    }
    launch(KERNEL { old->list = new Node; });
    d.reset();
    REQUIRE(heap.live_bytes() == 0);
}

TEST(blocks_that_were_stored_through_such_a_pointer_are_freed_with_a_poisoned_value) {
    nestra::Heap heap;
    std::vector<float> values(1 << 16);
    auto d = nestra::upload(Bucket{nullptr, values.data(), nullptr, 1, nullptr});
    Bucket* const first = d.get();
    float* const stale = d.value().values;
    d.update(Bucket{nullptr, values.data(), nullptr, 1 << 16, nullptr});
    launch(KERNEL { first->list = new Node, *stale = 1; });
    REQUIRE_ERROR(d.download(), invalid_data, "before an update moved it");
    d.reset();
    REQUIRE(heap.live_bytes() == 0);
}

TEST(a_pointer_to_a_freed_or_short_block_is_refused) {
    nestra::Heap heap;
    auto d = nestra::allocate<int**>(2, 8);
    int** rows = d.get();
    launch(KERNEL { rows[1] = (int*)malloc(16); });
    REQUIRE_ERROR(d.download(), invalid_data, "[1]", "8 elements");
    launch(KERNEL { free(rows[1] = (int*)realloc(rows[1], 32)); });
    REQUIRE_ERROR(d.download(), invalid_data, "[1]", "leads outside");
}

TEST(one_heap_serves_all_translation_units_and_streams) {
    nestra::Heap heap;
    auto table = nestra::allocate<size_t*>(1 << 16);
    auto damaged = nestra::allocate<int*>(1);
    void** blocks = reinterpret_cast<void**>(table.get());
    cudaStream_t streams[4];
    for (int i = 0; i < 4; i++) {
        cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking);
        if (i > 0)
            churn<<<100, 256, 0, streams[i]>>>(damaged.get(), i);
    }
    allocate_blocks<<<256, 256, 0, streams[0]>>>(blocks, 4096);
    free_in_second_unit(blocks, 1 << 15, streams[0]);
    REQUIRE(heap.live_bytes() == 128 * MIB);
    REQUIRE(heap.peak_bytes() >= 256 * MIB);
    REQUIRE(damaged.download()[0] == 0);
    for (cudaStream_t stream : streams)
        cudaStreamDestroy(stream);

    REQUIRE_ERROR(heap.set_limit(MIB), invalid_argument, "134217728 are live");
    heap.reset();
    REQUIRE(heap.live_bytes() == 0);
    REQUIRE(heap.reserved_bytes() > 256 * MIB);
    heap.trim();
    REQUIRE(heap.reserved_bytes() == 2 * MIB);
}

TEST(the_limit_and_a_double_free_are_thrown_by_the_next_synchronization) {
    nestra::Heap heap(MIB);
    auto table = nestra::allocate<size_t*>(1024);
    void** blocks = reinterpret_cast<void**>(table.get());
    allocate_blocks<<<4, 256>>>(blocks, 3000);
    REQUIRE_ERROR(nestra::synchronize(), out_of_memory, "3000 bytes", "limit is 1048576 bytes");
    heap.reset();
    heap.set_limit(4 * MIB);
    REQUIRE_ERROR(table.download(), poisoned, "3000 bytes");
    table = nestra::allocate<size_t*>(1024);
    blocks = reinterpret_cast<void**>(table.get());
    allocate_blocks<<<4, 256>>>(blocks, 3000);
    REQUIRE(heap.live_bytes() == 1024 * 3072);
    free_in_second_unit(blocks, 1, nullptr);
    free_in_second_unit(blocks, 1, nullptr);
    REQUIRE_ERROR(table.download(), kernel, "twice");
}

TEST(a_heap_that_has_been_idle_still_grows) {
    auto table = nestra::allocate<size_t*>(1);
    nestra::Heap heap;
    usleep(300000);
    allocate_blocks<<<1, 1>>>(reinterpret_cast<void**>(table.get()), 3000 * MIB);
    REQUIRE(heap.live_bytes() == 3000 * MIB);
}

#endif

namespace copies {

TEST(a_copy_owns_the_rows_that_a_kernel_has_taken_from_another_upload) {
    // With a heap, the emulator runs the kernels that a GPU would.
    const nestra::Heap heap;
    for (const int count : {3, 300}) {
        Table table(count, [](int i) { return 1 + i % 5; });
        const auto upload = [&] {
            return nestra::upload(Ragged{table.rows.data(), table.lengths.data(), count, nullptr});
        };
        auto other = upload(), d = upload().clone();
        Ragged *from = other.get(), *to = d.get();
        launch(KERNEL {
            for (int i = 0; i < count; i += 2) {
                int* const held = to->rows[i];
                to->rows[i] = from->rows[i], from->rows[i] = held;
                to->rows[i][0] = -1;
            }
        });
        const auto clone = d.clone();
        const std::string file = saved(d);
        d.reset();
        // The clone that was `d` has counted its rows, and so knows that `other` needs its memory.
        const auto overwriting = nestra::upload(std::vector<int>(10 * count, 7));
        REQUIRE(other.download()->rows[2][1] == 201);
        other.reset();
        REQUIRE(saved(clone) == file);
        const auto found = clone.download();
        REQUIRE((found->rows[2][0] == -1 && found->rows[2][2] == 202 && found->rows[1][0] == 100));
    }
}

#ifdef __CUDACC__
TEST(a_copy_owns_the_rows_that_a_kernel_has_allocated) {
    const nestra::Heap heap;
    const int count = many(40'000);
    Table table(count, [](int) { return 1; });
    auto d = nestra::upload(Ragged{table.rows.data(), table.lengths.data(), count, nullptr});
    Ragged* root = d.get();
    launch(KERNEL {
        for (int i = 0; i < count; i += 2) {
            root->rows[i] = static_cast<int*>(nestra::malloc(3 * sizeof(int)));
            for (int j = 0; j < (root->lengths[i] = 3); ++j)
                root->rows[i][j] = i + j;
        }
    });
    for_each_copy(std::move(d), [&](auto& copy) {
        REQUIRE(heap.live_bytes() == 0);
        const auto found = copy.download();
        for (int i = 0; i < count; ++i)
            REQUIRE((i % 2 ? found->rows[i][0] == 100 * i : found->rows[i][2] == i + 2));
    });
}
#endif

} // namespace copies

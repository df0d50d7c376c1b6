// Instantiates the templates of the device headers.
#include <nestra/replace_malloc.cuh>

__device__ void sequences(Everything& all) {
    auto& row = all.rows[0];
    row.reserve(8);
    row.push_back(row.back() + all.array[1]);
    row.resize(5, 9);
    row.pop_back();
    all.rows.emplace_back().resize(2);
    nestra::swap(all.rows[0], all.rows[1]);
    all.rows[0].clear();
    all.name += "bc";
}

__device__ void variants(Everything& all) {
    NESTRA_ASSERT(all.tree.is<Tree::Leaf>(), "it is variant {}", all.tree.index());
    int leaf = all.tree.as<Tree::Leaf>()->_0;
    all.tree.emplace<Tree::Stem>(nestra::make_box<Tree>(nestra::move(all.tree)));
    all.boxed.emplace(*all.maybe + leaf);
    all.maybe.reset();
    nestra::Weak<int> weak = all.shared;
    *weak.upgrade() += 1;
}

__device__ void maps(Everything& all) {
    *all.map.find("key") += all.set.contains(3);
    for (auto& entry : all.map)
        entry.value += entry.key.size();
}

__device__ void raw_blocks() {
    void* block = realloc(calloc(3, 8), 100000);
    free(block);
    delete[] new int[3];
    nestra::free(nestra::aligned_alloc(256, 1));
    nestra::free(nestra::try_malloc(1));
}

__device__ void layouts(Everything& all) {
    all.pairs[0]._1 = all.pitched[0][1] + all.interleaved[1][0];
}

/// The whole block calls it.
__device__ void loops(Everything& all) {
    __shared__ int buffer[32];
    nestra::for_each_element(all.interleaved, [](int& x) { x *= 2; });
    nestra::sum_rows(all.pitched, [&](size_t, int total) { all.total = total; });
    __syncthreads();
    nestra::edit_staged(all.pitched[0], buffer, [](auto piece, size_t) {
        if (threadIdx.x < piece.size())
            piece[threadIdx.x] += 10;
    });
}

__global__ void run(Everything* all) {
    loops(*all);
    for (auto i : nestra::grid(40))
        all->counts.atomic_push_back(i < 40);
    if (threadIdx.x == 0) {
        sequences(*all);
        variants(*all);
        maps(*all);
        layouts(*all);
        raw_blocks();
    }
}

// Random heap operations on a table of blocks that all threads share, so that any thread frees what
// any other allocated. Every block is filled with a pattern of its own, which an overlap destroys.

using Word = unsigned long long;

__device__ Word mixed(Word x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

// Mostly small, with every class, and now and then a block of up to `largest` bytes.
__device__ unsigned random_size(Word dice, unsigned largest) {
    unsigned most = dice % 4096 == 0  ? largest
                    : dice % 256 == 0 ? 40000
                    : dice % 16 == 0  ? 2000
                                      : 200;
    return 8 + (dice >> 32) % min(most, largest);
}

// A block's first word is its size and its seed. Longer blocks are sampled, up to their last word.
template <class Each> __device__ void for_words(Word head, Each each) {
    unsigned words = unsigned(head) / 8;
    for (unsigned i = 1; i < words; i += i < 32 ? 1 : min(61u, max(words - 1 - i, 1u)))
        each(i, head * (2 * i + 1));
}

__device__ void fill(Word* block, unsigned bytes, Word seed) {
    block[0] = seed << 32 | bytes;
    for_words(block[0], [&](unsigned i, Word word) { block[i] = word; });
}

__device__ bool is_intact(const Word* block) {
    bool intact = true;
    for_words(block[0], [&](unsigned i, Word word) { intact &= block[i] == word; });
    return intact;
}

// Each round allocates a block, swaps it into the table, and checks and frees what was there.
__global__ void stress(nestra::Vec<Word>* table, Tally* tally, Word seed, unsigned rounds,
                       unsigned largest) {
    Word dice = mixed(seed << 32 | (blockIdx.x * blockDim.x + threadIdx.x));
    Word operations = 0, damaged = 0, nulls = 0;
    for (unsigned round = 0; round < rounds; round++) {
        unsigned bytes = random_size(dice = mixed(dice + 1), largest);
        auto* block = (Word*)nestra::try_malloc(bytes);
        nulls += !block;
        damaged += (Word)block % 16 != 0;
        if (block)
            fill(block, bytes, dice >> 20);
        // Some are freed by their own thread, with their neighbours.
        if ((round + blockIdx.x) % 4 != 0) {
            __threadfence();
            block = (Word*)atomicExch(&(*table)[(dice = mixed(dice)) % table->size()], (Word)block);
            __threadfence();
        }
        operations += 1 + (block != nullptr);
        damaged += block && !is_intact(block);
        nestra::free(block);
    }
    atomicAdd(&tally->operations, operations);
    atomicAdd(&tally->damaged, damaged);
    atomicAdd(&tally->nulls, nulls);
}

__global__ void empty(nestra::Vec<Word>* table, Tally* tally) {
    for (auto i : nestra::grid(table->size())) {
        auto* block = (Word*)(*table)[i];
        if (block && !is_intact(block))
            atomicAdd(&tally->damaged, 1ull);
        nestra::free(block);
        (*table)[i] = 0;
    }
}

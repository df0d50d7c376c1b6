// How much of a limited heap can be used. `workloads.cu` goes in front of this.

// Each thread chains blocks until some thread has met a null. `count` is of those that were handed
// out before that.
__global__ void exhaust(nestra::Vec<Word>* table, Log* log, unsigned bytes) {
    Word last = 0, count = 0;
    for (volatile Word& full = log->stamps[0]; !full;) {
        auto* block = (Word*)nestra::try_malloc(bytes);
        if (!block) {
            full = 1;
            break;
        }
        count += !full;
        block[0] = last;
        block[bytes / 8 - 1] = last ^ thread_number();
        last = (Word)block;
    }
    (*table)[thread_number()] = last;
    atomicAdd(&log->count, count);
}

__global__ void unchain(nestra::Vec<Word>* table, Log* log, unsigned bytes) {
    for (auto* block = (Word*)(*table)[thread_number()]; block;) {
        Word before = block[0];
        if (block[bytes / 8 - 1] != (before ^ thread_number()))
            return void(atomicAdd(&log->errors, 1ull));
        nestra::free(block);
        block = (Word*)before;
    }
}

// Frees a random 99% of the table's blocks.
__global__ void thin(nestra::Vec<Word>* table, Log* log, unsigned round) {
    if (hashed(thread_number() + (round << 20)) % 100 != 0)
        nestra::free((void*)(*table)[thread_number()]);
    else
        atomicAdd(&log->count, 1ull);
}

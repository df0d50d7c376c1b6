// Carries what a launch has written to a `__device__` variable back to the root of the variable's
// upload.
#pragma once

#include <nestra/detail/traits.cuh>
#include <nestra/grid.cuh>

namespace nestra::detail {

/// What `write_back` does. `crates/kernel/src/variables.rs` has the same list.
enum class WriteBack : unsigned {
    /// Copies the variable over the root.
    copy,
    /// Saves the variable, before a launch that can write the root in another way too.
    save,
    /// Copies only the words that differ from the saved ones.
    merge,
};

/// Takes one `step` for `variable`, with all threads of the launch. `saved` has the variable's
/// size. Returns false if a merge finds a word that has changed in both the variable and the root.
template <class T>
__device__ bool write_back(const T& variable, void* saved, void* root, WriteBack step) {
    using Word = WordOf<T>;
    auto *before = static_cast<Word*>(saved), *target = static_cast<Word*>(root);
    bool agrees = true;
    for (size_t i : grid(sizeof(T) / sizeof(Word))) {
        Word now = reinterpret_cast<const Word*>(&variable)[i];
        if (step == WriteBack::save) {
            before[i] = now;
        } else if (step == WriteBack::copy || now != before[i]) {
            agrees &= step == WriteBack::copy || target[i] == before[i];
            target[i] = now;
        }
    }
    return agrees;
}

} // namespace nestra::detail

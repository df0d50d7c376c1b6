// Gives the library what reflection has found in a type.
#pragma once

#include "abi.hpp"
#include "probe.hpp"

namespace nestra::detail::reflect {

/// Storage for a T that is never constructed.
template <class T> union Unconstructed {
    Unconstructed() {}
    ~Unconstructed() {}
    T value;
};

/// The bytes of a T, with all bits set that are no padding. It is null if the compiler cannot tell.
template <class T> const void* value_bits() {
#if NESTRA_DETAIL_HAS_BUILTIN(__builtin_clear_padding) && !defined(__CUDA_ARCH__)
    constexpr std::size_t max_bytes = 64 << 10;

    if constexpr (!is_pointer<T> && !is_container<T> && sizeof(T) <= max_bytes &&
                  !std::is_abstract_v<T>) {
        static Unconstructed<T> storage;
        std::memset(static_cast<void*>(&storage), 0xFF, sizeof storage);
        __builtin_clear_padding(&storage);
        return &storage;
    }
#endif
    return nullptr;
}

/// Whether T is declared plain, owns no memory, and may have a default constructor that sets
/// nothing.
template <class T> constexpr bool may_be_unset() {
    if constexpr (is_record<T> && !std::is_polymorphic_v<T> && sizeof(T) <= 4096)
        return is_marked_plain<T> && std::is_trivially_destructible_v<T> &&
               std::is_default_constructible_v<T>;
    else
        return false;
}

/// Like `value_bits`, but without the words that the default constructor of such a T leaves as they
/// were. A new array has old pointers of the heap there, which mean nothing.
template <class T> const void* meaningful_bits() {
    if constexpr (may_be_unset<T>()) {
        constexpr std::uint64_t unset = 0xA5A5'5A5A'A5A5'5A5A;
        constexpr std::size_t words = (sizeof(T) + 7) / 8;
        static std::uint64_t bits[words];
        alignas(T) alignas(std::uint64_t) static unsigned char specimen[words * 8];
        auto* const word = reinterpret_cast<volatile std::uint64_t*>(specimen);
        for (std::size_t i = 0; i < words; ++i) {
            word[i] = unset;
            bits[i] = UINT64_MAX;
        }
        if (const void* value = value_bits<T>())
            std::memcpy(bits, value, sizeof(T));
        ::new (static_cast<void*>(specimen)) T;
        asm volatile("" : : "r"(specimen) : "memory");
        for (std::size_t i = 0; i < words; ++i)
            bits[i] = word[i] == unset ? 0 : bits[i];
        return bits;
    } else {
        return value_bits<T>();
    }
}

/// An `abi::Reflection` with the arrays that it points to.
class Reflection : public abi::Reflection {
  public:
    /// `value_bits` is what `meaningful_bits` gives for the type, which has `size` bytes.
    [[gnu::noinline]] Reflection(const Findings& found, std::size_t size, const void* value_bits)
        : abi::Reflection{}, pointer_words_(found.fields.empty() ? 0 : (size / word + 63) / 64) {
        for (const Field& field : found.fields) {
            if (field.kinds & kind_pointer)
                pointers_.push_back({field.offset, field.bytes});
            if (field.offset % word == 0)
                add_words(field, static_cast<const char*>(value_bits));
        }
        pointers = pointers_.data();
        pointer_count = pointers_.size();
        hidden = hidden_.data();
        hidden_count = hidden_.size();
        pointer_words = pointer_words_.data();
        pointer_word_count = pointer_words_.size();
        has_unsized_array = found.has_unsized_array;
        has_short_tail = found.has_short_tail;
    }

  private:
    static constexpr std::size_t word = sizeof(void*);

    void add_words(const Field& field, const char* value_bits) {
        bool extends = false;
        for (std::size_t at = field.offset; at + word <= field.offset + field.bytes; at += word) {
            // A word with padding in it is no pointer, whatever garbage it holds.
            std::uint64_t bits = UINT64_MAX;
            if (value_bits)
                std::memcpy(&bits, value_bits + at, word);
            if (!(field.kinds & kind_hidden))
                pointer_words_[at / word / 64] |= std::uint64_t{1} << at / word % 64;
            else if (bits == UINT64_MAX && extends)
                hidden_.back().bytes += word;
            else if (bits == UINT64_MAX)
                hidden_.push_back({at, word, (field.kinds & kind_union) != 0});
            extends = bits == UINT64_MAX;
        }
    }

    std::vector<abi::PointerField> pointers_;
    std::vector<abi::HiddenField> hidden_;
    std::vector<std::uint64_t> pointer_words_;
};

/// The `reflect` callback of `abi::Type`. If a constructor throws during probing, the type counts
/// as having no pointer fields.
template <class T> const abi::Reflection* reflection() noexcept {
    static constexpr abi::Reflection nothing{};
    try {
        static const auto* const made =
            new Reflection(findings<T>(), sizeof(T), meaningful_bits<T>());
        return made;
    } catch (...) {
        return &nothing;
    }
}

} // namespace nestra::detail::reflect

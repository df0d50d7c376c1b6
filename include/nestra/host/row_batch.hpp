// Describes a batch of structs that hold rows, with no call into the library.
//
// The library has seen the calls that one struct's `describe` makes, its pattern. The loop here
// runs the `describe` of each further struct, compares its calls with the pattern, and notes only
// the rows. The compiler inlines all of that, and most of the comparisons are with constants.
#pragma once

#include <cstdint>
#include <cstring>

#include "abi.hpp"

namespace nestra::detail {

/// Thrown to end a `describe` after one of its calls has been refused.
struct StopDescribe {};

/// Receives the calls of one `describe` in the library's place. Its `on_field` is null.
class PatternVisitor : public abi::Visitor {
  public:
    /// For the value of `bytes` at `value`, whose first row is `row`.
    PatternVisitor(const abi::RowBatch& batch, abi::BatchRow* row, const void* value,
                   std::size_t bytes) noexcept
        : abi::Visitor{}, batch_(batch), row_(row), value_(reinterpret_cast<std::uintptr_t>(value)),
          bytes_(bytes) {}

    /// Where the rows of the next value start.
    abi::BatchRow* next_row() const noexcept { return row_; }

    /// Whether the value has made all calls of the pattern.
    bool is_complete() const noexcept { return calls_ == batch_.call_count; }

    bool has_large_row() const noexcept { return has_large_row_; }

    /// Returns false if the `describe` must stop, since its next count might read invalid memory.
    bool accept(const abi::FieldCall& call) noexcept {
        if (is_complete())
            return false;
        const std::size_t count_offset = offset_of(call.count_variable.at);
        const bool is_member = count_offset < bytes_;
        const abi::PatternCall& expected = batch_.calls[calls_++];
        if (call.kind != expected.kind || call.is_const != expected.is_const ||
            (is_member ? call.count_variable.bytes : 0) != expected.count_bytes ||
            (is_member ? count_offset : 0) != expected.count_offset ||
            offset_of(call.field) != expected.offset || call.shape != expected.shape ||
            (!call.shape && call.bytes != expected.bytes))
            return false;
        return !call.shape || accept_row(call);
    }

  private:
    std::size_t offset_of(const void* member) const noexcept {
        return reinterpret_cast<std::uintptr_t>(member) - value_;
    }

    static std::size_t word(const void* field, std::size_t number) noexcept {
        std::size_t found;
        std::memcpy(&found, static_cast<const char*>(field) + number * sizeof found, sizeof found);
        return found;
    }

    bool accept_row(const abi::FieldCall& call) noexcept {
        const std::size_t start = word(call.field, 0);
        std::size_t bytes;
        if (call.kind == abi::FieldKind::vector)
            bytes = word(call.field, 1) - start;
        else if (call.count < 0 ||
                 __builtin_mul_overflow(std::size_t(call.count), call.shape->ty->size, &bytes))
            return false;
        if (__builtin_expect(batch_.compares, false))
            return bytes == row_++->bytes;
        *row_++ = {start, bytes};
        has_large_row_ |= bytes >= batch_.row_limit;
        return start != 0 || bytes == 0;
    }

    const abi::RowBatch& batch_;
    abi::BatchRow* row_;
    std::uintptr_t value_;
    std::size_t bytes_, calls_ = 0;
    bool has_large_row_ = false;
};

} // namespace nestra::detail

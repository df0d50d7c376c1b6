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

/// Receives the calls of a `describe` in the library's place. Its `on_field` is null.
class PatternVisitor : public abi::Visitor {
  public:
    explicit PatternVisitor(const abi::RowBatch& batch) noexcept
        : abi::Visitor{}, batch_(batch), row_(batch.rows) {}

    /// Starts with the value of `bytes` at `value`.
    void begin(const void* value, std::size_t bytes) noexcept {
        value_ = reinterpret_cast<std::uintptr_t>(value);
        bytes_ = bytes;
        calls_ = 0;
    }

    /// Whether the value has made all calls of the pattern, and has only small rows.
    bool is_usual() const noexcept { return calls_ == batch_.call_count && !has_large_row_; }

    /// Returns false if the `describe` must stop, since its next count might read invalid memory.
    bool accept(const abi::FieldCall& call) noexcept {
        if (calls_ == batch_.call_count)
            return false;
        const abi::PatternCall& expected = batch_.calls[calls_++];
        if (call.kind != expected.kind || call.is_const != expected.is_const ||
            call.shape != expected.shape || offset_of(call.field) != expected.offset ||
            call.bytes != expected.bytes ||
            (offset_of(call.count_variable.at) < bytes_) != expected.has_member_count)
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
        if (batch_.compares)
            return bytes == row_++->bytes;
        *row_++ = {start, bytes};
        has_large_row_ |= bytes >= batch_.row_limit;
        return start != 0 || bytes == 0;
    }

    const abi::RowBatch batch_;
    abi::BatchRow* row_;
    std::uintptr_t value_ = 0;
    std::size_t bytes_ = 0, calls_ = 0;
    bool has_large_row_ = false;
};

} // namespace nestra::detail

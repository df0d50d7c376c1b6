// The private interface between these headers and libnestra. cpp/src/abi.rs is its other side.
//
// No exception and no panic crosses it. A function that fails returns false or null, after the
// cause has been left in the `Call`.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace nestra::detail::abi {

struct Call {
    void (*report)(Call*, int kind, const char* message, std::size_t length) noexcept;
    /// Takes the runtime's error from a refused launch. It is null in a program without kernels.
    const char* (*launch_error)() noexcept;
    CUstream_st* stream;
    bool has_stream;
    /// Gives kernels the link of a GPU that has just been opened.
    void (*opened)(int device, const std::uint64_t* words) noexcept;
};

/// A pointer, or a class that has pointers somewhere in it.
struct Slot {
    std::size_t offset, bytes;
};

/// Sorted by offset.
struct Slots {
    const Slot* start;
    std::size_t count;
};

struct Type {
    const char* name;
    std::size_t name_length, size, align;
    /// Where reflection finds pointers. It is null for a type that can have none.
    Slots (*pointers)() noexcept;
    /// Whether it has fields, and is not itself one pointer or container.
    bool record;
};

/// `pointers` are the inner levels of an `array`. `rows` and `vectors` own leaves, and nothing
/// else.
enum class Form : std::uint8_t { leaf, branch, pointers, rows, vectors };

/// What a shape's functions need besides the value.
enum class State : std::uint8_t { none, numbers, closure };

struct Visitor;

/// A type, and one way to describe it.
struct Shape {
    const Type* type;
    Form form;
    State state;
    /// Of `rows` and `vectors`: whether the leaves are const, whether all rows have one count, and
    /// the leaves.
    bool constant, uniform;
    const Shape* leaf;
    /// Describes the value that has `index` in its array.
    bool (*walk)(const void* state, void* value, std::size_t index, Visitor*) noexcept;
    /// Of `rows`: the counts of `n` rows.
    bool (*counts)(const void* state, std::size_t first, std::size_t n, std::int64_t* out,
                   Call*) noexcept;
    void* (*keep)(const void* state, Call*) noexcept;
    void (*release)(void* state) noexcept;
};

enum class Kind : std::uint8_t {
    array,
    scratch,
    string,
    vector,
    box,
    object,
    alias,
    keep,
    skip,
    mention
};

/// The name of a field, or null, and that of the member around it.
struct Name {
    const char* text;
    const Name* outer;
};

/// One call in a `describe`.
struct Edge {
    Kind kind;
    bool constant;
    const void* field;
    std::size_t bytes;
    std::int64_t count;
    const Shape* shape;
    const void* state;
    const Name* name;
};

struct Visitor {
    /// False means that `describe` must not go on.
    bool (*see)(Visitor*, const Edge*) noexcept;
    Call* call;
};

enum class Layout : std::uint8_t { pitched, interleaved, flat };

struct Span {
    const void* start;
    std::int64_t count;
};

/// Rows of plain values on the host, and their layout on the device.
struct HostRows {
    const Type* cell;
    Layout layout;
    /// `columns` is the length that was given for all rows, or else 0.
    std::int64_t count, columns;
    const void* state;
    /// Finds `n` rows, on any thread.
    bool (*spans)(const void* state, std::size_t first, std::size_t n, Span* out, Call*) noexcept;
};

/// Device addresses, and numbers. Each layout has only some.
struct Facts {
    void *root, *data, *offsets;
    std::size_t rows, columns, pitch, elements, bytes;
};

struct LaidOut;
struct Upload;
struct Snapshot;

extern "C" {
/// A null `host` stands for zeros.
Upload* nestra_abi1_upload(Call*, const Shape*, const void* state, const void* host) noexcept;
bool nestra_abi1_update(Call*, Upload*, const void* host) noexcept;
bool nestra_abi1_download_into(Call*, const Upload*, void* host) noexcept;
Snapshot* nestra_abi1_download(Call*, const Upload*, void** root) noexcept;
bool nestra_abi1_value(Call*, const Upload*, void* out) noexcept;
bool nestra_abi1_read(Call*, const Upload*, const void* device, void* host, std::size_t) noexcept;
bool nestra_abi1_write(Call*, Upload*, const void* device, const void* host, std::size_t) noexcept;
void* nestra_abi1_root(const Upload*) noexcept;
std::size_t nestra_abi1_bytes(const Upload*) noexcept;
void nestra_abi1_free(Call*, Upload*) noexcept;
void nestra_abi1_free_snapshot(Snapshot*) noexcept;
bool nestra_abi1_synchronize(Call*) noexcept;
bool nestra_abi1_uploaded_bytes(Call*, std::size_t* out) noexcept;

LaidOut* nestra_abi1_rows_upload(Call*, const HostRows*) noexcept;
bool nestra_abi1_rows_update(Call*, LaidOut*, const HostRows*) noexcept;
/// `in_place` says that the rows are in the order of the block, whatever the table is now.
bool nestra_abi1_rows_download_into(Call*, const LaidOut*, const HostRows*, bool in_place) noexcept;
/// The length of each row, and its place in the block.
bool nestra_abi1_rows_shape(Call*, const LaidOut*, std::size_t* lengths,
                            std::size_t* order) noexcept;
void* nestra_abi1_rows_table(Call*, LaidOut*) noexcept;
Facts nestra_abi1_rows_facts(const LaidOut*) noexcept;
void nestra_abi1_rows_free(Call*, LaidOut*) noexcept;
}

} // namespace nestra::detail::abi

// The soa layout: a struct of arrays that kernels index like an array of structs.
// `docs/internals/device-format.md` specifies the order and the size of the columns.
#pragma once

#include <nestra/containers.cuh>
#include <nestra/layouts/rows.cuh>

namespace nestra {
namespace detail {

/// A struct with the same field names as `T`, in which a field of type `F` has the type
/// `Access::Of<F>`: a pointer to a column, or a reference into one. `crates/schema` generates
/// the specialisations.
template <class T, class Access> struct FieldsOf;

/// Knows where the columns of `T` are. `at(access)` returns the `FieldsOf`, and
/// `owned(access, visit, count)` visits the columns whose elements own memory. `crates/schema`
/// generates the specialisations.
template <class T> struct ColumnsOf;

/// Accesses each column as a pointer, which points to `const` if `Byte` is `const`.
template <class Byte> struct ColumnPointers {
    template <class F> static __device__ F* as(char*);
    template <class F> static __device__ const F* as(const char*);
    template <class F> using Of = decltype(as<F>(static_cast<Byte*>(nullptr)));

    /// Returns a column. `before` is the sum of the field sizes of the columns that precede it.
    template <class F> __device__ Of<F> at(size_t before) const {
        return reinterpret_cast<Of<F>>(data + capacity * before);
    }

    Byte* data;
    size_t capacity;
};

/// Accesses the fields of the struct `index` as references.
template <class Byte> struct FieldReferences {
    template <class F> using Of = decltype(*typename ColumnPointers<Byte>::template Of<F>());

    template <class F> __device__ Of<F> at(size_t before) const {
        return columns.template at<F>(before)[index];
    }

    ColumnPointers<Byte> columns;
    size_t index;
};

/// The empty base class of a `FieldsOf`. A copy of a struct of references would still refer to the
/// columns, so it is refused.
template <class Access> struct CopyGuard {};
template <class Byte> struct CopyGuard<FieldReferences<Byte>> {
    CopyGuard() = default;
    __device__ CopyGuard(const CopyGuard&) { refuse_copy(); }

    __device__ static void refuse_copy() {
        static_assert(unsupported<Byte>,
                      "auto would not copy a struct in a soa, whose fields lie in columns; name "
                      "the struct's type to copy it, or write auto& to refer to it");
    }
};

/// Gives unchecked access to the structs.
template <class T, class Byte> struct SoaElements {
    __device__ const FieldsOf<T, FieldReferences<Byte>> unchecked(size_t i) const {
        return ColumnsOf<T>::at(FieldReferences<Byte>{columns, i});
    }

    ColumnPointers<Byte> columns;
};

// The conversions and assignments of every generated `FieldsOf`. They use two generated members:
// `nestra_value` is the struct type, and `nestra_pair(other, f)` calls `f` on each field and the
// same field of `other`.
//
// Only a variable that was declared with `auto` is a `FieldsOf` that is not `const`. Assigning from
// one is refused here too, for code that nvcc builds without the search for copies.
#define NESTRA_DETAIL_STRUCT_OF_REFERENCES(...)                                                    \
    __device__ operator nestra_value() const { return {__VA_ARGS__}; }                             \
    __device__ const FieldsOf& operator=(nestra_value&& from) const {                              \
        return nestra_pair(from, ::nestra::detail::Move{}), *this;                                 \
    }                                                                                              \
    __device__ const FieldsOf& operator=(nestra_value& from) const {                               \
        return nestra_pair(from, ::nestra::detail::Copy{}), *this;                                 \
    }                                                                                              \
    __device__ const FieldsOf& operator=(const nestra_value& from) const {                         \
        return nestra_pair(from, ::nestra::detail::Copy{}), *this;                                 \
    }                                                                                              \
    __device__ const FieldsOf& operator=(const FieldsOf& from) const {                             \
        return nestra_pair(from, ::nestra::detail::Copy{}), *this;                                 \
    }                                                                                              \
    __device__ void operator=(FieldsOf&) const { CopyGuard<NestraWay>::refuse_copy(); }            \
    template <class... NestraNone> __device__ nestra_value* operator&() const {                    \
        static_assert(::nestra::detail::unsupported<NestraNone...>,                                \
                      "a struct in a soa has no address, since its fields lie in columns; take "   \
                      "the address of a field, or copy the struct");                               \
        return nullptr;                                                                            \
    }

struct Move {
    template <class A, class B> __device__ void operator()(A& to, B& from) const {
        to = nestra::move(from);
    }
};

struct Copy {
    template <class A, class B> __device__ void operator()(A& to, B& from) const { to = from; }
};

struct Swap {
    template <class A> __device__ void operator()(A& a, A& b) const { nestra::swap(a, b); }
    template <class T, class Access>
    __device__ void operator()(const FieldsOf<T, Access>& a, const FieldsOf<T, Access>& b) const {
        a.nestra_pair(b, *this);
    }
};

} // namespace detail

/// Exchanges all the fields of two structs in a `Soa`, as in `nestra::swap(s[i], s[j])`.
template <class T, class Access>
__device__ void swap(const detail::FieldsOf<T, Access>& a, const detail::FieldsOf<T, Access>& b) {
    detail::Swap{}(a, b);
}

/// A `#[nestra(soa)]` field, with one column for each field of `T` and of the structs and tuples
/// nested in `T`. The container cannot be copied or change its size, but containers in its fields
/// can grow. The fields of a `const Soa` are `const`.
///
/// `s[i]` is a struct of references to the fields, which `auto& p = s[i]` binds to. `T p = s[i]`
/// copies the fields, `s[i] = p` writes them all, and `auto p = s[i]` is a compile error.
template <class T> class Soa : public detail::FixedSize {
    using SoaElements = detail::SoaElements<T, char>;
    using ConstSoaElements = detail::SoaElements<T, const char>;

  public:
    using value_type = T;

    Soa() = default;
    Soa(const Soa&) = delete;
    Soa& operator=(const Soa&) = delete;

    __device__ Soa(Soa&& other) { nestra::swap(*this, other); }
    __device__ Soa& operator=(Soa&& other) {
        Soa taken(nestra::move(other));
        return nestra::swap(*this, taken), *this;
    }
    __device__ ~Soa() { detail::destroy_elements(*this); }

    /// Returns the number of structs.
    __device__ size_t size() const { return size_; }
    __device__ bool empty() const { return size_ == 0; }

    /// Returns the columns as raw pointers, under the names of their fields. For example,
    /// `s.columns().position.x` is a `float*` to `size()` numbers. Accesses through these pointers
    /// are not checked.
    __device__ auto columns() { return detail::ColumnsOf<T>::at(elements().columns); }
    __device__ auto columns() const { return detail::ColumnsOf<T>::at(elements().columns); }

    template <class... A> __device__ T* data(A...) const {
        static_assert(detail::unsupported<A...>,
                      "a soa has no data(), since each field has an array of its own; "
                      "columns().field is a pointer to one");
        return nullptr;
    }

    /// Returns references to the fields of struct `i`, which are valid until the host updates or
    /// frees the upload.
    /// @pre `i < size()`, which is checked as in `Vec`.
    template <class I> __device__ decltype(auto) operator[](I i) {
        return NESTRA_DETAIL_VIEW(
            elements().unchecked(detail::checked_index(i, size_, this, data_)));
    }
    template <class I> __device__ decltype(auto) operator[](I i) const {
        return NESTRA_DETAIL_VIEW(
            elements().unchecked(detail::checked_index(i, size_, this, data_)));
    }
    /// Returns references to the fields of the first struct.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) front() { return (*this)[0]; }
    __device__ decltype(auto) front() const { return (*this)[0]; }
    /// Returns references to the fields of the last struct.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) back() { return (*this)[(long long)size_ - 1]; }
    __device__ decltype(auto) back() const { return (*this)[(long long)size_ - 1]; }

    __device__ detail::IndexIterator<SoaElements> begin() { return {elements(), 0}; }
    __device__ detail::IndexIterator<ConstSoaElements> begin() const { return {elements(), 0}; }
    __device__ detail::IndexIterator<SoaElements> end() { return {elements(), size_}; }
    __device__ detail::IndexIterator<ConstSoaElements> end() const { return {elements(), size_}; }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        detail::ColumnsOf<T>::owned(elements().columns, visit, size_);
    }

  private:
    /// Returns the length of each column with its padding. The host must use the same rule.
    __device__ size_t capacity() const { return size_ <= 32 ? size_ : (size_ + 31) / 32 * 32; }
    __device__ SoaElements elements() { return {{detail::in_global_memory(data_), capacity()}}; }
    __device__ ConstSoaElements elements() const {
        return {{detail::in_global_memory(data_), capacity()}};
    }

    char* data_ = nullptr;
    size_t size_ = 0;
};

} // namespace nestra

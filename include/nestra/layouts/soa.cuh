// A struct of arrays that reads like an array of structs. `src/shape/layouts/soa.rs` fills it.
#pragma once

#include <nestra/containers.cuh>
#include <nestra/layouts/rows.cuh>

namespace nestra {
namespace detail {

/// The fields of `T` under their names, each as what `Way::Of` makes of its type. It is generated.
template <class T, class Way> struct FieldsOf;

/// Has `at(way)`, which gives the `FieldsOf`, and `owned(way, visit, count)`, which visits the
/// columns that own something. It is generated.
template <class T> struct ColumnsOf;

/// Leads to the columns as pointers, to `const` if `Byte` is.
template <class Byte> struct Pointers {
    template <class F> static __device__ F* as(char*);
    template <class F> static __device__ const F* as(const char*);
    template <class F> using Of = decltype(as<F>(static_cast<Byte*>(nullptr)));

    /// The column that follows `before` bytes of each struct.
    template <class F> __device__ Of<F> at(size_t before) const {
        return reinterpret_cast<Of<F>>(data + capacity * before);
    }

    Byte* data;
    size_t capacity;
};

/// Leads to the fields of one struct as references.
template <class Byte> struct References {
    template <class F> using Of = decltype(*typename Pointers<Byte>::template Of<F>());

    template <class F> __device__ Of<F> at(size_t before) const {
        return columns.template at<F>(before)[index];
    }

    Pointers<Byte> columns;
    size_t index;
};

template <class T, class Byte> struct Structs {
    __device__ const FieldsOf<T, References<Byte>> unchecked(size_t i) const {
        return ColumnsOf<T>::at(References<Byte>{columns, i});
    }

    Pointers<Byte> columns;
};

// What each `FieldsOf` has beside its fields, `nestra_value` and `nestra_pair`.
#define NESTRA_STRUCT_OF_REFERENCES(...)                                                           \
    __device__ operator nestra_value() const { return {__VA_ARGS__}; }                             \
    __device__ const FieldsOf& operator=(nestra_value&& from) const {                              \
        return nestra_pair(from, ::nestra::detail::Move{}), *this;                                 \
    }                                                                                              \
    __device__ const FieldsOf& operator=(const nestra_value& from) const {                         \
        return nestra_pair(from, ::nestra::detail::Copy{}), *this;                                 \
    }                                                                                              \
    __device__ const FieldsOf& operator=(const FieldsOf& from) const {                             \
        return nestra_pair(from, ::nestra::detail::Copy{}), *this;                                 \
    }                                                                                              \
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
    template <class T, class Way>
    __device__ void operator()(const FieldsOf<T, Way>& a, const FieldsOf<T, Way>& b) const {
        a.nestra_pair(b, *this);
    }
};

} // namespace detail

/// Exchanges two structs of a `Soa`.
template <class T, class Way>
__device__ void swap(const detail::FieldsOf<T, Way>& a, const detail::FieldsOf<T, Way>& b) {
    detail::Swap{}(a, b);
}

/// A `#[nestra(soa)]` field: a column for each field of `T`, and of the structs and tuples in it.
/// It cannot be copied or change its size, though the containers in its fields can grow. The fields
/// of a `const` one are `const`.
///
/// `s[i]` is a struct of references to the fields, so `auto p = s[i]` is no copy. `T p = s[i]` is
/// one, and `s[i] = p` writes all fields.
template <class T> class Soa : public detail::FixedSize {
    using Structs = detail::Structs<T, char>;
    using ConstStructs = detail::Structs<T, const char>;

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

    /// The number of structs.
    __device__ size_t size() const { return size_; }
    __device__ bool empty() const { return size_ == 0; }

    /// The columns as plain pointers, under the fields' names: `s.columns().position.x` is a
    /// `float*` to `size()` numbers.
    __device__ auto columns() { return detail::ColumnsOf<T>::at(structs().columns); }
    __device__ auto columns() const { return detail::ColumnsOf<T>::at(structs().columns); }

    template <class... A> __device__ T* data(A...) const {
        static_assert(detail::unsupported<A...>,
                      "a soa has no data(), since each field has an array of its own; "
                      "columns().field is a pointer to one");
        return nullptr;
    }

    /// Struct `i`.
    /// @pre `i < size()`
    template <class I> __device__ decltype(auto) operator[](I i) {
        return structs().unchecked(detail::checked_index(i, size_, this, data_));
    }
    template <class I> __device__ decltype(auto) operator[](I i) const {
        return structs().unchecked(detail::checked_index(i, size_, this, data_));
    }
    /// @pre `!empty()`
    __device__ decltype(auto) back() { return (*this)[(long long)size_ - 1]; }
    __device__ decltype(auto) back() const { return (*this)[(long long)size_ - 1]; }

    __device__ detail::Counting<Structs> begin() { return {structs(), 0}; }
    __device__ detail::Counting<ConstStructs> begin() const { return {structs(), 0}; }
    __device__ detail::Counting<Structs> end() { return {structs(), size_}; }
    __device__ detail::Counting<ConstStructs> end() const { return {structs(), size_}; }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        detail::ColumnsOf<T>::owned(structs().columns, visit, size_);
    }

  private:
    __device__ size_t capacity() const { return size_ <= 32 ? size_ : (size_ + 31) / 32 * 32; }
    __device__ Structs structs() { return {{detail::in_global_memory(data_), capacity()}}; }
    __device__ ConstStructs structs() const {
        return {{detail::in_global_memory(data_), capacity()}};
    }

    char* data_ = nullptr;
    size_t size_ = 0;
};

} // namespace nestra

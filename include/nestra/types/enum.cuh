// What a Rust enum with data is in a kernel.
#pragma once

#include <nestra/detail/signature.cuh>
#include <nestra/types/tagged.cuh>

namespace nestra {

/// The fields of variant `Index` of `Self`, which calls it by its name: `Shape::Circle`.
template <class Self, unsigned Index> struct Variant;

namespace detail {

template <class V> struct Numbered;
template <class Self, unsigned Index> struct Numbered<Variant<Self, Index>> {
    using Enum = Self;
    static constexpr unsigned index = Index;
};

} // namespace detail

/// The base of a Rust enum with data. It can be copied if all its variants can. One that was moved
/// from, or made without arguments, is the first variant with every field zero or empty.
template <class Self, class Bytes, class... Variants>
class Enum : public detail::Holder<Self, Bytes, (detail::owns_nothing<Variants> && ...)> {
  public:
    Enum() = default;
    template <unsigned Index> __device__ Enum(Variant<Self, Index>&& variant) {
        this->bytes_ = made<Variant<Self, Index>>(nestra::move(variant));
    }
    template <unsigned Index> __device__ Enum(const Variant<Self, Index>& variant) {
        this->bytes_ = made<Variant<Self, Index>>(variant);
    }

    /// Which variant it is, counting from 0 in the order of the Rust definition.
    __device__ unsigned index() const { return this->bytes_.tag; }

    /// Whether it is the variant `V`.
    template <class V> __device__ bool is() const { return index() == number<V>(); }

    /// The fields of the variant `V`, or null if it is another.
    template <class V> __device__ V* as() {
        return is<V>() ? reinterpret_cast<V*>(this->bytes_.room) : nullptr;
    }
    template <class V> __device__ const V* as() const {
        return is<V>() ? reinterpret_cast<const V*>(this->bytes_.room) : nullptr;
    }

    /// Makes it the variant `V` with these fields, which may be taken from the old variant.
    template <class V, class... A> __device__ V& emplace(A&&... fields) {
        this->replace(made<V>(static_cast<A&&>(fields)...));
        return *as<V>();
    }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        ((is<Variants>() ? visit(*as<Variants>()) : void()), ...);
    }

  private:
    template <class V> __device__ static constexpr unsigned number() {
        static_assert(detail::identical<typename detail::Numbered<V>::Enum, Self>,
                      "this is a variant of another enum");
        return detail::Numbered<V>::index;
    }

    template <class V, class... A> __device__ static Bytes made(A&&... fields) {
        Bytes bytes = {number<V>()};
        detail::construct(reinterpret_cast<V*>(bytes.room), static_cast<A&&>(fields)...);
        return bytes;
    }
};

} // namespace nestra

// The device type of a Rust enum with data.
#pragma once

#include <nestra/detail/signature.cuh>
#include <nestra/types/tagged.cuh>

namespace nestra {

/// The fields of variant number `Index` of the enum `Self`. Kernels use the alias that the enum has
/// for it, such as `Shape::Circle`.
template <class Self, unsigned Index> struct Variant;

namespace detail {

template <class V> struct VariantTraits;
template <class Self, unsigned Index> struct VariantTraits<Variant<Self, Index>> {

    static constexpr unsigned index = Index;
};

/// True if the only field of the variant `V` is called `_0`, and is a `T`.
template <class V, class T, class = void> constexpr bool wraps = false;
template <class V, class T>
constexpr bool wraps<V, T, If<is_same<decltype(V::_0), T> && sizeof(V) == sizeof(T)>> = true;

} // namespace detail

/// The base class of a Rust enum with data. The enum can be copied if all its variants can. A
/// default-constructed enum holds the first variant with every field zero or empty. So does one
/// that was moved from, unless it can be copied.
///
/// A variant with a single unnamed field can also be named by the type of that field: `as<float>()`
/// gives a pointer to the `float`.
template <class Self, class Bytes, class... Variants>
class Enum : public detail::TaggedStorage<Self, Bytes, (detail::owns_nothing<Variants> && ...)>,
             detail::CopyableLike<Variants...> {
  public:
    Enum() = default;
    /// A variant converts to its enum.
    template <unsigned Index> __device__ Enum(Variant<Self, Index>&& variant) {
        this->bytes_ = make_bytes<Variant<Self, Index>>(nestra::move(variant));
    }
    template <unsigned Index> __device__ Enum(Variant<Self, Index>& variant) {
        this->bytes_ = make_bytes<Variant<Self, Index>>(variant);
    }
    template <unsigned Index> __device__ Enum(const Variant<Self, Index>& variant) {
        this->bytes_ = make_bytes<Variant<Self, Index>>(variant);
    }

    /// Returns the index of the current variant, counting from 0 in the order of the Rust
    /// definition.
    __device__ unsigned index() const { return this->bytes_.tag; }

    /// Returns true if the current variant is `V`.
    template <class V> __device__ bool is() const { return index() == index_of<V>(); }

    /// Returns the fields of the variant `V`, or null if the enum holds another variant. The
    /// pointer is not checked, and is valid until the variant changes.
    template <class V> __device__ V* as() {
        return is<V>() ? reinterpret_cast<V*>(this->bytes_.payload) : nullptr;
    }
    template <class V> __device__ const V* as() const {
        return is<V>() ? reinterpret_cast<const V*>(this->bytes_.payload) : nullptr;
    }

    /// Replaces the current variant with a `V` built from `fields`, and returns the new variant.
    /// The fields may be moved out of the old variant.
    template <class V, class... A> __device__ V& emplace(A&&... fields) {
        this->replace(make_bytes<V>(static_cast<A&&>(fields)...));
        return *as<V>();
    }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        ((is<Variants>() ? visit(*as<Variants>()) : void()), ...);
    }

  private:
    template <class V> __device__ static constexpr unsigned index_of() {
        constexpr int matches = ((detail::is_same<Variants, V> || detail::wraps<Variants, V>)+...);
        static_assert(matches > 0, "this is a variant of another enum");
        static_assert(matches < 2, "several variants hold this type; name one of them");
        return ((detail::is_same<Variants, V> || detail::wraps<Variants, V>
                     ? detail::VariantTraits<Variants>::index
                     : 0) +
                ...);
    }

    template <class V, class... A> __device__ static Bytes make_bytes(A&&... fields) {
        Bytes bytes = {index_of<V>()};
        detail::construct(reinterpret_cast<V*>(bytes.payload), static_cast<A&&>(fields)...);
        return bytes;
    }
};

} // namespace nestra

// The layouts as the Rust front has them, where their elements may own heap blocks.
#pragma once

#include <nestra/detail/signature.cuh>
#include <nestra/layouts/interleaved.cuh>
#include <nestra/layouts/pitched.cuh>
#include <nestra/layouts/soa.cuh>

namespace nestra::detail {

template <class T> struct Owning {
    static constexpr bool value = !owns_nothing<T>;
};

template <class Layout> __device__ void destroy_elements(Layout& layout) {
    Pile pile;
    Dismantle{pile}(layout);
    pile.drain();
}

template <class T> struct Canon<Soa<T>> : Is<Soa<Canonical<T>>> {};
template <class T> struct Canon<Interleaved<T>> : Is<Interleaved<Canonical<T>>> {};
template <class T, int Rank> struct Canon<Pitched<T, Rank>> : Is<Pitched<Canonical<T>, Rank>> {};

} // namespace nestra::detail

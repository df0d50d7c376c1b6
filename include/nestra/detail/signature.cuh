// Compares the real types of kernels, functions and symbols with those that Rust expects.
#pragma once

#include <nestra/containers.cuh>

namespace nestra::detail {

template <class T> struct Is {
    using type = T;
};

/// One name for all the integer types of one size and sign, however deep in `T` they are.
template <class T> struct Canon : Is<T> {};
template <class T> using Canonical = typename Canon<T>::type;
template <> struct Canon<char> : Is<signed char> {};
template <> struct Canon<char32_t> : Is<unsigned> {};
template <> struct Canon<long> : Is<long long> {};
template <> struct Canon<unsigned long> : Is<unsigned long long> {};
template <class T> struct Canon<T*> : Is<Canonical<T>*> {};
template <class T> struct Canon<const T> : Is<const Canonical<T>> {};
template <class T> struct Canon<Vec<T>> : Is<Vec<Canonical<T>>> {};
template <class T, size_t N> struct Canon<Array<T, N>> : Is<Array<Canonical<T>, N>> {};

template <class A, class B> constexpr bool alike = identical<Canonical<A>, Canonical<B>>;

/// The type of a parameter that a function does not have. The count's own check reports that.
struct Missing {};

template <int N, class... T> struct Nth : Is<Missing> {};
template <int N, class T, class... Rest> struct Nth<N, T, Rest...> : Nth<N - 1, Rest...> {};
template <class T, class... Rest> struct Nth<0, T, Rest...> : Is<T> {};

template <class Function> struct Signature;
template <class R, class... P> struct Signature<R (*)(P...)> {
    static constexpr int count = sizeof...(P);
    using Result = R;
    template <int N> using Parameter = typename Nth<N, P...>::type;
};
template <class R, class... P> struct Signature<R (*)(P...) noexcept> : Signature<R (*)(P...)> {};

template <class F> using Result = typename Signature<F>::Result;
template <class F, int N> using Parameter = typename Signature<F>::template Parameter<N>;

template <class T> struct Unbound : Is<T> {};
template <class T> struct Unbound<const T&> : Is<T> {};

/// What a kernel takes in order to pass it on to a function, which may take a value as `const T&`.
template <class F, int N> using Forwarded = typename Unbound<Parameter<F, N>>::type;

template <class F> constexpr int parameter_count = Signature<F>::count;

template <class T, class Expected>
constexpr bool fits_parameter = alike<T, Expected> || identical<T, Missing>;

template <class F, class Expected> constexpr bool fits_result = alike<Result<F>, Expected>;

template <class T, class Expected> constexpr bool fits_symbol = alike<T, Expected>;
template <class T, class Expected> constexpr bool fits_symbol<T[1], Expected> = alike<T, Expected>;

} // namespace nestra::detail

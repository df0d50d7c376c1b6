// Checked conversions between numbers. Wherever nestra converts a kernel's number to another type,
// a number that would change is an error, as an index that is out of bounds is.
#pragma once

#include <nestra/detail/check.cuh>
#include <nestra/detail/traits.cuh>

namespace nestra::detail {

/// Enables the overload that converts an `N` to the number type `T`.
template <class N, class T>
using IfOtherNumber = If<is_number<N> && is_arithmetic<T> && !is_same<N, T>>;

template <class T> constexpr bool is_signed = T(-1) < T(0);

/// Returns true if the type `To` can hold `number`. Rounding to a floating-point type is allowed,
/// but overflow is not. A `char` counts as a byte, whatever its sign.
template <class To, class From> __device__ bool fits(From number) {
    using Promoted = decltype(+number);
    if constexpr (is_same<To, From> || (is_same<From, char> && sizeof(To) == 1)) {
        return true;
    } else if constexpr (is_floating<To> && is_floating<From> && sizeof(From) > sizeof(To)) {
        return !isinf(To(number)) || isinf(number);
    } else if constexpr (is_floating<To>) {
        return true;
    } else if constexpr (is_same<To, bool>) {
        return number == From(0) || number == From(1);
    } else if constexpr (is_floating<From>) {
        const From end = 2 * From(To(1) << (8 * sizeof(To) - 1 - is_signed<To>));
        return number >= (is_signed<To> ? -end : 0) && number < end && From(To(number)) == number;
    } else {
        return (Promoted(To(number)) == number && (To(number) > To(0)) == (number > From(0))) ||
               (is_same<To, char> && Promoted((unsigned char)number) == number);
    }
}

/// Converts `value` to a `To`, and ends the thread if `value` is a number that does not fit. Any
/// number converts to a `bool`, as a truth value. `NESTRA_UNCHECKED` turns the check off.
template <class To, class From> __device__ To convert(const From& value) {
    if constexpr (checks && is_number<From> && is_arithmetic<To> && !is_same<To, bool>) {
        using Shown [[maybe_unused]] = Conditional<(sizeof(From) > 8), double, decltype(+value)>;
        NESTRA_DETAIL_REQUIRE(fits<To>(value),
                              is_floating<To> ? "the number {} does not fit in a float of {} bits"
                              : is_signed<To>
                                  ? "the number {} does not fit in a signed integer of {} "
                                    "bits; round or cast it if that is meant"
                                  : "the number {} does not fit in an unsigned integer of {} "
                                    "bits; round or cast it if that is meant",
                              Shown(value), 8 * sizeof(To));
        return static_cast<To>(value);
    } else if constexpr (is_number<From> && is_arithmetic<To>) {
        return static_cast<To>(value);
    } else {
        return value;
    }
}

/// Converts the length of a view. A negative length is treated as 0.
template <class Count> __device__ size_t to_length(Count count) {
    return count > 0 ? convert<size_t>(count) : 0;
}

/// Stands for a number in a braced list, and converts it with a check to whichever field it meets.
/// If `all_fit` is not null, a number that does not fit clears that flag instead of being an error.
template <class N> struct NumberForField {
    template <class To, class = decltype(accept<To>(declval<N>()))> __device__ operator To() const {
        if constexpr (is_arithmetic<To>)
            if (all_fit && !fits<To>(number))
                return *all_fit = false, To();
        return convert<To>(number);
    }

    N number;
    bool* all_fit;
};

/// Wraps `argument` in a `NumberForField` if it is a number, and forwards it otherwise.
template <class A> __device__ decltype(auto) for_field(A&& argument, bool* all_fit = nullptr) {
    if constexpr (is_arithmetic<Bare<A>>)
        return NumberForField<Bare<A>>{argument, all_fit};
    else
        return static_cast<A&&>(argument);
}

} // namespace nestra::detail

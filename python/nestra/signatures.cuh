// Has the compiler spell out the types of some functions, with every macro and alias resolved.
// `NESTRA_FUNCTIONS` lists the functions' pointer types. This text follows the user's source.

namespace nestra::detail {

template <class Function> __device__ const char* spelling() { return __PRETTY_FUNCTION__; }

template <class... Functions> __device__ const char* nth_spelling(size_t n) {
    const char* all[] = {spelling<Functions>()...};
    return all[n];
}

} // namespace nestra::detail

/// Returns character `i % room` of the spelling of function `i / room`, or 0 past its end.
__device__ unsigned char nestra_signatures(size_t i, size_t room) {
    const char* text = nestra::detail::nth_spelling<NESTRA_FUNCTIONS>(i / room);
    for (size_t skipped = 0; skipped < i % room && *text; skipped++)
        text++;
    return *text;
}

// `compatible<Ours, Theirs>` is true if a type in nestra's bindings can stand for the type in
// NVIDIA's header.
#include <cuda.h>
#include <nvrtc.h>

#include <cstddef>
#include <type_traits>

struct Handle;

template <class Ours, class Theirs, class = void>
constexpr bool compatible = std::is_same_v<Ours, Theirs>;

template <class Ours, class Theirs>
constexpr bool compatible<
    Ours, Theirs, std::enable_if_t<std::is_integral_v<Ours> && std::is_integral_v<Theirs>>> =
    sizeof(Ours) == sizeof(Theirs) && std::is_signed_v<Ours> == std::is_signed_v<Theirs>;

template <class Theirs>
constexpr bool compatible<int, Theirs, std::enable_if_t<std::is_enum_v<Theirs>>> =
    sizeof(Theirs) == sizeof(int);

template <class Theirs> constexpr bool compatible<Handle, Theirs*> = std::is_class_v<Theirs>;

template <class Ours, class Theirs>
constexpr bool compatible<Ours*, Theirs*> =
    std::is_const_v<Ours> == std::is_const_v<Theirs> &&
    compatible<std::remove_const_t<Ours>, std::remove_const_t<Theirs>>;

template <class Status, class... Ours, class... Theirs>
constexpr bool compatible<int(Ours...), Status(Theirs...),
                          std::enable_if_t<sizeof...(Ours) == sizeof...(Theirs)>> =
    compatible<int, Status> && (compatible<Ours, Theirs> && ...);

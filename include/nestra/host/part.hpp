// Reading and writing one part of an upload without moving the rest.
#pragma once

#include "part_place.hpp"
#include "shape.hpp"
#include "view.hpp"

namespace nestra {

template <class T> class OnDevice;

/// A T somewhere in an upload: `d.part(&Optics::tubes)[3][2]`. A part is valid until the upload is
/// freed. After an update it is what the same members and indices then lead to.
///
/// Going through a pointer reads that pointer from the device. Every access waits for the stream
/// that `part` was given, or else for all streams, and must stay inside the upload. Indices into
/// vectors and fixed arrays are checked. Indices into raw pointers cannot be checked, since a part
/// does not know their counts.
template <class T> class Part {
    using Value = detail::Unqualified<T>;
    static constexpr bool leads_to_elements =
        detail::is_pointer<Value> || detail::is_vector<Value> || detail::is_unique_ptr<Value>;

  public:
    /// The device address of the part itself.
    T* address() const { return for_kernels(located()); }

    /// A member of a struct, or of the struct that a pointer leads to.
    template <class M, class S> auto operator[](M S::* member) const {
        if constexpr (detail::is_pointer<Value> || detail::is_unique_ptr<Value>) {
            return (*this)[0][member];
        } else {
            T* const whole = located();
            return inside(whole, std::addressof(whole->*member));
        }
    }

    /// An element of an array or a vector.
    auto operator[](std::size_t index) const {
        auto* const element = elements(index, 1);
        if constexpr (detail::is_fixed_array<Value>) {
            return inside(located(), element);
        } else {
            const std::size_t size = sizeof *element, offset = index * size;
            return Part<std::remove_pointer_t<decltype(elements(0, 0))>>(
                place_.behind(reinterpret_cast<std::uintptr_t>(element), offset,
                              detail::is_vector<Value> ? offset + size : 0));
        }
    }
    /// The same for an index that may be negative, as those of a shifted pointer are.
    template <class Index,
              std::enable_if_t<std::is_integral_v<Index> && std::is_signed_v<Index>, int> = 0>
    auto operator[](Index index) const {
        return (*this)[static_cast<std::size_t>(index)];
    }

    /// The device address of the elements of an array or a vector.
    auto* data() const { return for_kernels(elements(0, 0)); }

    /// The length of a vector.
    std::size_t size() const {
        static_assert(detail::is_vector<Value>, "nestra: only a vector knows its size");
        return load<View<typename Value::value_type>>().size();
    }

    /// Reads the value from the device. Any pointer in the result is a device pointer.
    template <class U = Value> U read() const {
        static_assert(std::is_trivially_copyable_v<U>,
                      "nestra: a value that owns memory cannot be read alone; read its members");
        if constexpr (std::is_pointer_v<U>) {
            return for_kernels(load<U>());
        } else {
            give_pointers<U>();
            return load<U>();
        }
    }

    /// Overwrites a value that holds no pointer.
    void write(const Value& value) const { write_elements(located(), std::addressof(value), 1); }

    /// Overwrites `host`, which has the shape of this part, with the part and all that it leads to.
    /// A raw pointer has its counts in the root, so `host` must then be that member of the uploaded
    /// value.
    void download_into(Value& host) const { transfer(std::addressof(host), false); }

    /// Replaces the part, and all that it leads to, with `host`. With the same shape, every device
    /// address stays the same. What a raw pointer leads to must keep its shape, and so must a part
    /// that shares memory with the rest of the value.
    void update(const Value& host) const { transfer(std::addressof(host), true); }

    /// Copies `count` elements of an array or a vector, from the index `first`, to `out`.
    template <class E> void read(E* out, std::size_t count, std::size_t first = 0) const {
        const auto* from = elements(first, count);
        static_assert(
            std::is_same_v<decltype(from), const E*> && std::is_trivially_copyable_v<E>,
            "nestra: the host array must have the elements' type, which must not own memory");
        give_pointers<E>();
        place_.read(detail::device_address(from), out, bytes_of<E>(count));
    }

    /// Overwrites `count` elements of an array or a vector, from the index `first`.
    template <class E> void write(const E* values, std::size_t count, std::size_t first = 0) const {
        write_elements<E>(elements(first, count), values, count);
    }

  private:
    template <class> friend class Part;
    template <class> friend class OnDevice;

    explicit Part(detail::PartPlace place) noexcept : place_(std::move(place)) {}

    T* located() const { return detail::device_pointer<T*>(place_.address()); }

    void transfer(const Value* host, bool is_update) const {
        const detail::abi::Shape* shape = nullptr;
        if constexpr (!detail::is_pointer<Value>)
            shape = &detail::shape<Value, detail::ByType>;
        detail::Call call(place_.stream);
        call.is_upload = is_update;
        call.guards_counts = true;
        const detail::abi::DeviceAddress address = place_.address();
        call.check(detail::abi::nestra_abi2_transfer_part(&call, place_.upload, address, shape,
                                                          const_cast<Value*>(host), is_update));
        if (is_update)
            detail::attach(call, place_.upload, address, false);
    }

    /// The part at `inner`, which lies inside this one, whose address is `whole`.
    template <class U> Part<U> inside(T* whole, U* inner) const {
        return Part<U>(place_.inside(reinterpret_cast<std::uintptr_t>(inner) -
                                     reinterpret_cast<std::uintptr_t>(whole)));
    }

    /// Tells the library that kernels may now reach the upload, and returns the pointer by which
    /// they reach `address`.
    template <class U> U* for_kernels(U* address) const {
        reconcile();
        return detail::device_pointer<U*>(detail::abi::nestra_abi2_give_part(
            place_.upload, reinterpret_cast<detail::abi::DeviceAddress>(address)));
    }

    /// Tells the library that the program gets the pointers that lie in a U.
    template <class U> void give_pointers() const {
        if constexpr (!detail::is_plain<U>()) {
            reconcile();
            detail::abi::nestra_abi2_root(place_.upload, detail::abi::Given::inner);
        }
    }

    void reconcile() const {
        detail::Call call(place_.stream);
        call.check(detail::abi::nestra_abi2_reconcile(&call, place_.upload));
    }

    static std::string refusal(const std::string& reason) {
        return "cannot use this `" + std::string(detail::name_of<T>()) + "` part: " + reason;
    }

    [[noreturn]] static void refuse(const std::string& reason) {
        throw Error(ErrorKind::invalid_argument, refusal(reason));
    }

    template <class E> static std::size_t bytes_of(std::size_t count) {
        if (count > PTRDIFF_MAX / sizeof(E))
            refuse("the count or index " + std::to_string(count) + " overflows");
        return count * sizeof(E);
    }

    /// The device address of the element `first`. Throws if `count` elements from there on are
    /// known to be out of bounds.
    auto* elements(std::size_t first, std::size_t count) const {
        auto checked = [&](auto* start, std::size_t size) {
            if (first > size || count > size - first)
                throw detail::IndexError::make(
                    refusal(std::to_string(count) + " elements from index " +
                            std::to_string(first) + " are out of bounds for its length " +
                            std::to_string(size)),
                    first > size ? first : size);
            const auto offset = bytes_of<decltype(*start)>(first);
            return reinterpret_cast<decltype(start)>(reinterpret_cast<std::uintptr_t>(start) +
                                                     offset);
        };
        if constexpr (detail::is_fixed_array<Value>) {
            using E = std::remove_reference_t<decltype((*located())[0])>;
            return checked(reinterpret_cast<E*>(located()), sizeof(T) / sizeof(E));
        } else if constexpr (detail::is_vector<Value>) {
            using E = typename Value::value_type;
            const auto all = load<View<E>>();
            return checked(reinterpret_cast<E*>(all.data()), all.size());
        } else {
            static_assert(leads_to_elements,
                          "nestra: this part is not an array, a vector or a pointer");
            auto* start = load<detail::ElementOf<Value>*>();
            // The indices of a shifted pointer may be negative.
            if (detail::is_pointer<Value> && start && first > PTRDIFF_MAX)
                return reinterpret_cast<decltype(start)>(reinterpret_cast<std::uintptr_t>(start) -
                                                         bytes_of<decltype(*start)>(0 - first));
            return checked(start, start ? SIZE_MAX : 0);
        }
    }

    template <class U> U load() const {
        alignas(U) unsigned char bytes[sizeof(U)];
        place_.read(place_.address(), bytes, sizeof bytes);
        return *std::launder(reinterpret_cast<U*>(bytes));
    }

    template <class E>
    void write_elements(const E* device, const E* host, std::size_t count) const {
        static_assert(detail::is_plain<E>(), "nestra: only numbers and NESTRA_PLAIN types can be "
                                             "written in part; use update() for pointers");
        if constexpr (detail::reflect::may_hold_pointers<E>()) {
            if (const auto* found = detail::reflect::reflection<E>(); found->pointer_count > 0)
                refuse("it would get the host pointer at byte offset " +
                       std::to_string(found->pointers[0].offset));
        }
        detail::Call call(place_.stream);
        call.check(detail::abi::nestra_abi2_write(
            &call, place_.upload, detail::device_address(device), host, bytes_of<E>(count)));
    }

    detail::PartPlace place_;
};

} // namespace nestra

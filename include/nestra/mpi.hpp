// Passes uploads between the devices of MPI ranks. docs/guides/copies.md is the reference.
//
// MPI need not be CUDA-aware, and a value may have any size. What a rank receives goes to its
// current device. If a collective fails on one rank, it throws on all. The library itself does not
// link MPI.
#pragma once

#include <mpi.h>

#include "nestra.hpp"

namespace nestra::mpi {

/// The tag of the messages of `send`. No other receive on that communicator may match it.
inline constexpr int tag = detail::abi::mpi_tag;

} // namespace nestra::mpi

namespace nestra::detail {

/// A communicator, with the table through which the library uses it.
class Ranks : public abi::Communicator {
  public:
    /// A collective gets a duplicate, so that its messages meet no others.
    Ranks(MPI_Comm given, bool is_collective)
        : abi::Communicator{}, own_(given), is_duplicate_(is_collective) {
        if ((is_collective && MPI_Comm_dup(given, &own_)) || MPI_Comm_rank(own_, &rank) ||
            MPI_Comm_size(own_, &size))
            throw Error(ErrorKind::backend, "MPI cannot use this communicator");
        state = &own_;
        send = [](const void* on, int to, const std::uint8_t* bytes, int n) {
            return MPI_Send(bytes, n, MPI_BYTE, to, mpi::tag, communicator(on));
        };
        probe = [](const void* on, int from, int* n) {
            MPI_Status status;
            const int error = MPI_Probe(from, mpi::tag, communicator(on), &status);
            return error ? error : MPI_Get_count(&status, MPI_BYTE, n);
        };
        receive = [](const void* on, int from, std::uint8_t* bytes, int n) {
            return MPI_Recv(bytes, n, MPI_BYTE, from, mpi::tag, communicator(on),
                            MPI_STATUS_IGNORE);
        };
    }

    Ranks(const Ranks&) = delete;

    ~Ranks() {
        if (is_duplicate_)
            MPI_Comm_free(&own_);
    }

    /// Takes this rank's part, in which it may send the value of `handle`. Returns the new upload,
    /// or null.
    template <class T>
    void* exchange(const Call& call, abi::Exchange what, int peer, const OnDevice<T>& handle,
                   const abi::HandleType& type) const {
        void* made = nullptr;
        call.check(abi::nestra_abi2_exchange(&call, what, this, peer, Copies::upload_of(handle),
                                             &type, &made));
        return made;
    }

    /// The same for a rank that may get a value, which `fn` describes if it is given.
    template <class T, class... Fn>
    OnDevice<T> receive_from(abi::Exchange what, int peer, const OnDevice<T>& handle,
                             const Fn&... fn) const {
        const OnDevice<T> none;
        const OnDevice<T>& sent = what == abi::Exchange::gather || rank == peer ? handle : none;
        const auto make = [&](const Call& call, const abi::HandleType& type) {
            return exchange(call, what, peer, sent, type);
        };
        return Copies::build<T>(make, fn...);
    }

  private:
    static MPI_Comm communicator(const void* state) { return *static_cast<const MPI_Comm*>(state); }

    MPI_Comm own_;
    bool is_duplicate_;
};

template <class T> constexpr void check_list() {
    static_assert(is_vector<T> || is_layout<T>,
                  "nestra: scatter and gather take a std::vector, or rows in a layout");
}

} // namespace nestra::detail

namespace nestra::mpi {

/// Sends `value` to the rank `to`, which calls `receive`. Like `MPI_Send`, it may wait for that
/// call. If the value cannot be sent, the receiver throws too.
template <class T> void send(MPI_Comm communicator, const OnDevice<T>& value, int to) {
    detail::Call call;
    call.guards_counts = call.makes_image = call.is_portable = true;
    detail::Ranks(communicator, false)
        .exchange(call, detail::abi::Exchange::send, to, value, detail::Copies::handle_type<T>());
}

/// Returns the next value that the rank `source` sends, which may be `MPI_ANY_SOURCE`. `fn` is as
/// for `restore`.
template <class T, class... Fn>
[[nodiscard]] OnDevice<T> receive(MPI_Comm communicator, int source, const Fn&... fn) {
    if (MPI_Status status;
        source == MPI_ANY_SOURCE && MPI_Probe(source, tag, communicator, &status) == MPI_SUCCESS)
        source = status.MPI_SOURCE;
    return detail::Ranks(communicator, false)
        .receive_from(detail::abi::Exchange::receive, source, OnDevice<T>(), fn...);
}

/// Gives every rank, the `root` included, a copy of the root's `value`. The other ranks pass an
/// empty handle.
template <class T, class... Fn>
[[nodiscard]] OnDevice<T> broadcast(MPI_Comm communicator, const OnDevice<T>& value, int root = 0,
                                    const Fn&... fn) {
    return detail::Ranks(communicator, true)
        .receive_from(detail::abi::Exchange::broadcast, root, value, fn...);
}

/// Cuts the `list` of the `root` into consecutive pieces, and gives each rank one. The other ranks
/// pass an empty handle. The lengths of the pieces differ by at most one, and the longer come
/// first.
template <class T>
[[nodiscard]] OnDevice<T> scatter(MPI_Comm communicator, const OnDevice<T>& list, int root = 0) {
    detail::check_list<T>();
    return detail::Ranks(communicator, true)
        .receive_from(detail::abi::Exchange::scatter, root, list);
}

/// Joins the `list`s of all ranks in their order, on the `root`. The other ranks get an empty
/// handle.
template <class T>
[[nodiscard]] OnDevice<T> gather(MPI_Comm communicator, const OnDevice<T>& list, int root = 0) {
    detail::check_list<T>();
    return detail::Ranks(communicator, true)
        .receive_from(detail::abi::Exchange::gather, root, list);
}

} // namespace nestra::mpi

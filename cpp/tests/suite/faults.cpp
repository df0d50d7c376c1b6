// Whom a kernel's fault reaches, and which uploads it poisons. ../faults.cu has the messages.
#include "support.hpp"

#include <algorithm>
#include <future>

namespace faults {

using Numbers = std::vector<int>;

/// Launches a kernel that writes `*to`, and then reads past the end of `*from`.
void copy_too_much(Numbers* to, const Numbers* from) {
#ifdef __CUDACC__
    launch(KERNEL {
        for (std::size_t i = 0; i < nestra::view(*to).size(); ++i)
            nestra::view(*to)[i] = nestra::view(*from)[i];
    });
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
#else
    // Host code has no checks, so this kernel fills the `FaultRecord` as a failed one would.
    namespace abi = nestra::detail::abi;
    static auto* const record = [] {
        nestra::detail::Call call;
        abi::LinkWords link;
        int device;
        abi::nestra_abi2_heap_close(
            &call, call.check(abi::nestra_abi2_heap_open(&call, SIZE_MAX, &device, &link)));
        return nestra::detail::device_pointer<std::uint64_t*>(link[0]);
    }();
    launch(KERNEL {
        const auto source = nestra::view(*from);
        std::copy(source.begin(), source.end(), nestra::view(*to).begin());
        const std::uint64_t failed_check = 6,
                            values[] = {0, 0, nestra::detail::device_address(source.data()),
                                        source.size(), source.size()};
        std::copy(std::begin(values), std::end(values), record + 6);
        record[1] = failed_check << 32 | 1;
        record[0] = 1;
    });
#endif
}

/// Whether `call` throws a nestra::Error on a thread of its own.
template <class Call> bool throws_on_another_thread(Call call) {
    return std::async(std::launch::async,
                      [&] {
                          try {
                              call();
                          } catch (const nestra::Error&) {
                              return true;
                          }
                          return false;
                      })
        .get();
}

CUstream_st* const stream = nullptr;

TEST(a_fault_poisons_what_its_kernel_could_write_and_nothing_else) {
    Numbers host(8), ones(4, 1);
    auto to = nestra::upload(host), from = nestra::upload(ones), earlier = nestra::upload(host);
    auto constant = nestra::upload(static_cast<const int*>(ones.data()), 4);
    REQUIRE(earlier.get() != nullptr);
    nestra::synchronize();

    REQUIRE(constant.get() != nullptr);
    copy_too_much(to.get(), from.get());
    const auto error = REQUIRE_ERROR(nestra::synchronize(), kernel, "index 4 is out of bounds");
    REQUIRE(error.index() == 4);
    REQUIRE_ERROR(to.download_into(host), poisoned, "index 4 is out of bounds", "`update`");
    REQUIRE(host == Numbers(8));
    REQUIRE(*earlier.download() == host);
    REQUIRE(constant.download()[3] == 1);
    to.update(ones);
    REQUIRE(*to.download() == ones);
}

TEST(a_fault_poisons_what_was_reached_through_pointers_from_before_the_last_wait) {
    auto to = nestra::upload(Numbers(8)), from = nestra::upload(Numbers(4));
    Numbers *p = to.get(), *q = from.get();
    nestra::synchronize();
    copy_too_much(p, q);
    REQUIRE_ERROR(to.download(), kernel, "index 4");
    REQUIRE_ERROR(to.download(), poisoned, "index 4");
}

TEST(a_fault_reaches_the_thread_that_launched_and_not_one_that_waits_first) {
    auto to = nestra::upload(Numbers(8)), from = nestra::upload(Numbers(4));
    auto other = nestra::upload(Numbers(8));
    copy_too_much(to.get(), from.get());
    REQUIRE(!throws_on_another_thread([&] {
        (void)other.get();
        nestra::synchronize(stream);
        (void)other.download(stream);
    }));
    REQUIRE_ERROR(to.download(stream), kernel, "index 4");
    REQUIRE(other.download()->size() == 8);
}

TEST(a_thread_that_waits_for_the_whole_device_does_not_take_a_fault_away) {
    auto to = nestra::upload(Numbers(8)), from = nestra::upload(Numbers(4));
    copy_too_much(to.get(), from.get());
    REQUIRE(throws_on_another_thread([] { nestra::synchronize(); }));
    REQUIRE_ERROR(nestra::synchronize(stream), kernel, "index 4");
}

TEST(a_fault_reaches_a_thread_that_launched_with_the_pointers_of_another) {
    auto to = nestra::upload(Numbers(8)), from = nestra::upload(Numbers(4));
    REQUIRE(throws_on_another_thread([p = to.get(), q = from.get()] {
        copy_too_much(p, q);
        nestra::synchronize(stream);
    }));
    REQUIRE_ERROR(to.download(), poisoned, "index 4");
}

} // namespace faults

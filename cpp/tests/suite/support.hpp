// A small test runner, and kernels that run on a GPU under nvcc and on the emulator under g++.
#pragma once

#include <nestra/nestra.hpp>

#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

bool add_test(const char* name, void (*body)());
[[noreturn]] void fail(const char* file, int line, const std::string& words);

#define TEST(name)                                                                                 \
    void name();                                                                                   \
    const bool name##_added = add_test(#name, name);                                               \
    void name()

#define CHECK(...) ((__VA_ARGS__) ? void() : fail(__FILE__, __LINE__, #__VA_ARGS__))

/// Checks that `call` throws a nestra::Error of `kind` whose message has all the given texts.
#define CHECK_THROWS(call, kind, ...)                                                              \
    check_throws(__FILE__, __LINE__, [&] { (void)(call); }, nestra::ErrorKind::kind, {__VA_ARGS__})

void check_throws(const char* file, int line, const std::function<void()>& call, nestra::ErrorKind,
                  std::initializer_list<const char*> texts);

/// `large`, or far less under NESTRA_GUARD, where each array costs an allocation and a copy.
int many(int large);

#ifdef __CUDACC__
#define KERNEL [=] __device__()

template <class Kernel> __global__ void one_thread(Kernel kernel) { kernel(); }
template <class Kernel> void launch(Kernel kernel) { one_thread<<<1, 1>>>(kernel); }
#else
#define KERNEL [=]()

/// Runs `kernel` with the emulator's memory mapped at its device addresses. At all other times,
/// following a device pointer on the host is a crash.
void launch(const std::function<void()>& kernel);
#endif

/// Rows as C code has them, each an allocation of its own. Element j of row i is `100 * i + j`.
struct Table {
    template <class Length> Table(int count, Length length) : storage(count) {
        for (int i = 0; i < count; ++i) {
            lengths.push_back(length(i));
            for (int j = 0; j < lengths[i]; ++j)
                storage[i].push_back(100 * i + j);
            rows.push_back(storage[i].data());
        }
    }

    std::vector<std::vector<int>> storage;
    std::vector<int*> rows;
    std::vector<int> lengths;
};

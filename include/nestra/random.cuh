// Random numbers for kernels. With nvcc, host code can use the same class to repeat them.
#pragma once

#include <nestra/detail/check.cuh>
#include <nestra/detail/libc.cuh>
#include <nestra/detail/traits.cuh>

namespace nestra {

/// The generator Philox4x32-10, from Salmon and others, "Parallel Random Numbers: As Easy as 1, 2,
/// 3" (2011). It encrypts a counter, so it needs no set-up and no memory, and gives the same bits
/// on every device and in a launch of any shape.
///
///     nestra::Random random(seed, i);
///     float x = random.uniform();
class Random {
  public:
    /// `seed` is the key. `stream` is the upper half of the counter, so each stream has numbers of
    /// its own. `position` is the lower half, which advances by one for every four results of
    /// `next()`.
    template <class Seed = uint64_t, class Stream = uint64_t, class Position = uint64_t>
    __host__ __device__ Random(Seed seed, Stream stream, Position position = 0)
        : seed_(uint64_t(seed)), stream_(uint64_t(stream)), position_(uint64_t(position)) {
        static_assert(!detail::is_floating<Seed> && !detail::is_floating<Stream> &&
                          !detail::is_floating<Position>,
                      "nestra: a seed and a stream are integers, since a float would lose its "
                      "fraction; pass the number of the step");
    }

    /// Returns the next 32 bits.
    __host__ __device__ uint32_t next() {
        if (left_ == 0)
            refill();
        // Shifting the words down keeps them in registers, which an index would not.
        const uint32_t word = words_[0];
        for (int i = 0; i < 3; i++)
            words_[i] = words_[i + 1];
        left_--;
        return word;
    }

    /// Returns a number that is at least 0 and below 1, from the top 24 bits of `next()`.
    __host__ __device__ float uniform() { return float(next() >> 8) * 0x1p-24f; }

    /// Like `uniform`, with 53 bits from two calls of `next()`.
    __host__ __device__ double uniform_double() { return double(next_64() >> 11) * 0x1p-53; }

    /// Returns a normally distributed number with the mean 0 and the variance 1. It is the
    /// Box-Muller transform of two calls of `next()`.
    __host__ __device__ float normal() {
        const float above_zero = (float(next()) + 0.5f) * 0x1p-32f;
        return sqrtf(-2 * logf(above_zero)) * cosf(6.2831853f * uniform());
    }

    /// Returns an integer that is at least 0 and below `bound`. All are equally likely.
    /// @pre `bound > 0`, which is asserted.
    template <class Integer> __host__ __device__ Integer below(Integer bound) {
        static_assert(
            !detail::is_floating<Integer> && sizeof(Integer) <= 8,
            "nestra: below() takes an integer of at most 64 bits; multiply uniform() for a float");
        NESTRA_DETAIL_REQUIRE(bound > 0, "there is no random number from 0 to below {}", bound);
        if (uint64_t(bound) >> 32 == 0) {
            // This is Lemire's method, which rejects the products that would favour some results.
            const uint32_t small = uint32_t(bound);
            for (;;)
                if (const uint64_t product = uint64_t(next()) * small;
                    uint32_t(product) >= small || uint32_t(product) >= (0 - small) % small)
                    return Integer(product >> 32);
        }
        for (const uint64_t large = uint64_t(bound);;)
            if (const uint64_t bits = next_64(); bits >= (0 - large) % large)
                return Integer(bits % large);
    }

  private:
    __host__ __device__ uint64_t next_64() {
        const uint64_t high = next();
        return high << 32 | next();
    }

    __host__ __device__ void refill() {
        uint32_t key[] = {uint32_t(seed_), uint32_t(seed_ >> 32)};
        words_[0] = uint32_t(position_), words_[1] = uint32_t(position_ >> 32);
        words_[2] = uint32_t(stream_), words_[3] = uint32_t(stream_ >> 32);
        for (int round = 0; round < 10; round++) {
            const uint64_t a = uint64_t(0xD2511F53) * words_[0],
                           b = uint64_t(0xCD9E8D57) * words_[2];
            words_[0] = uint32_t(b >> 32) ^ words_[1] ^ key[0], words_[1] = uint32_t(b);
            words_[2] = uint32_t(a >> 32) ^ words_[3] ^ key[1], words_[3] = uint32_t(a);
            key[0] += 0x9E3779B9, key[1] += 0xBB67AE85;
        }
        position_++;
        left_ = 4;
    }

    uint64_t seed_, stream_, position_;
    uint32_t words_[4] = {}, left_ = 0;
};

} // namespace nestra

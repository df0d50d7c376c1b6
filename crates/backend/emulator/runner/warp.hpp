// Which of 32 threads may run, and what the others wait for.
#pragma once

#include "fiber.hpp"

namespace nestra::emulator {

/// The numbers of the set bits, for a range-for.
struct Lanes {
    unsigned bits;

    Lanes begin() const { return *this; }
    unsigned end() const { return 0; }
    unsigned operator*() const { return __builtin_ctz(bits); }
    void operator++() { bits &= bits - 1; }
    bool operator!=(unsigned) const { return bits != 0; }
};

struct Lane {
    Fiber* fiber;
    WarpOperation operation;
    unsigned mask, source;
    long long value, result;
};

/// A suspended lane is `ready`, `meeting`, `gathering`, or else at the block's barrier.
struct Warp {
    /// Have not ended.
    unsigned live;
    unsigned ready;
    /// Wait in a warp operation.
    unsigned meeting;
    /// Wait in `__activemask`.
    unsigned gathering;
    Lane lanes[32];

    void reset(unsigned threads) {
        live = threads < 32 ? (1u << threads) - 1 : ~0u;
        ready = meeting = gathering = turns_waited_ = 0;
    }

    /// Makes ready the lanes whose wait is over.
    void settle() {
        for (unsigned rest = meeting; rest;) {
            const Lane& first = lanes[*Lanes{rest}];
            unsigned group = partners(first);
            rest &= ~group;
            if (group == (first.mask & live))
                combine(group);
        }
        if (gathering)
            gather();
    }

    /// The lanes that wait in the same operation as `lane`.
    unsigned partners(const Lane& lane) const {
        return where(lane.mask & meeting, [&](const Lane& other) {
            return other.mask == lane.mask && other.operation == lane.operation;
        });
    }

  private:
    /// How many turns `__activemask` waits for other lanes, which may be waiting for it.
    static constexpr unsigned patience = 256;

    template <class Test> unsigned where(unsigned among, Test test) const {
        unsigned found = 0;
        for (unsigned i : Lanes{among})
            found |= unsigned(test(lanes[i])) << i;
        return found;
    }

    void combine(unsigned group) {
        const Lane& first = lanes[*Lanes{group}];
        long long common = fold(group);
        for (unsigned i : Lanes{group}) {
            Lane& lane = lanes[i];
            if (first.operation == WarpOperation::shuffle)
                lane.result = group >> lane.source & 1 ? lanes[lane.source].value : poison;
            else if (first.operation == WarpOperation::match_any)
                lane.result = equal(group, lane.value);
            else
                lane.result = common;
        }
        meeting &= ~group;
        ready |= group;
    }

    unsigned equal(unsigned group, long long value) const {
        return where(group, [=](const Lane& lane) { return lane.value == value; });
    }

    /// The result of an operation that gives all lanes the same.
    long long fold(unsigned group) const {
        const Lane& first = lanes[*Lanes{group}];
        auto reduce = [&](auto step) {
            long long all = first.value;
            for (unsigned i : Lanes{group & (group - 1)})
                all = step(all, lanes[i].value);
            return all;
        };
        switch (first.operation) {
        case WarpOperation::ballot:
            return group & ~equal(group, 0);
        case WarpOperation::match_all:
            return equal(group, first.value) == group ? group : 0;
        case WarpOperation::add:
            return reduce([](auto a, auto b) { return a + b; });
        case WarpOperation::min:
            return reduce([](auto a, auto b) { return a < b ? a : b; });
        case WarpOperation::max:
            return reduce([](auto a, auto b) { return a > b ? a : b; });
        case WarpOperation::bit_and:
            return reduce([](auto a, auto b) { return a & b; });
        case WarpOperation::bit_or:
            return reduce([](auto a, auto b) { return a | b; });
        case WarpOperation::bit_xor:
            return reduce([](auto a, auto b) { return a ^ b; });
        default:
            return 0;
        }
    }

    /// Once no more lanes can come, lets go those that are earliest in the code. They may then
    /// catch up with the others, as the branches of a GPU's warp do.
    void gather() {
        bool overdue = ++turns_waited_ > patience;
        while (gathering && (overdue || !ready)) {
            const Path* earliest = &lanes[*Lanes{gathering}].fiber->path;
            for (unsigned i : Lanes{gathering})
                if (lanes[i].fiber->path.compare(*earliest) < 0)
                    earliest = &lanes[i].fiber->path;
            unsigned group = where(gathering, [=](const Lane& lane) {
                return lane.fiber->path.compare(*earliest) == 0;
            });
            for (unsigned i : Lanes{group})
                lanes[i].result = group;
            gathering &= ~group;
            ready |= group;
        }
        if (!gathering)
            turns_waited_ = 0;
    }

    unsigned turns_waited_;
};

} // namespace nestra::emulator

// The scheduling state of a warp: which of its 32 lanes may run, and what the others wait for.
#pragma once

#include "fiber.hpp"

namespace nestra::emulator {

/// Iterates over the lane numbers in a mask, lowest first.
struct Lanes {
    unsigned bits;

    Lanes begin() const { return *this; }
    unsigned end() const { return 0; }
    unsigned operator*() const { return __builtin_ctz(bits); }
    void operator++() { bits &= bits - 1; }
    bool operator!=(unsigned) const { return bits != 0; }
};

/// A suspended lane, with the operands and the result of its warp operation.
struct Lane {
    Fiber* fiber;
    WarpOperation operation;
    unsigned mask, source;
    long long value, result;
};

/// A suspended lane is in one of the masks `ready`, `in_collective` and `in_activemask`, or else
/// waits at the block's barrier.
struct Warp {
    /// The lanes that have not ended.
    unsigned live;
    /// The lanes that may be resumed.
    unsigned ready;
    /// The lanes that wait in a warp operation, such as a shuffle or a ballot.
    unsigned in_collective;
    /// The lanes that wait in `__activemask`.
    unsigned in_activemask;
    Lane lanes[32];

    void reset(unsigned threads) {
        live = threads < 32 ? (1u << threads) - 1 : ~0u;
        ready = in_collective = in_activemask = rounds_waited_ = 0;
    }

    /// Moves the lanes whose wait is over to `ready`.
    void wake_lanes() {
        for (unsigned rest = in_collective; rest;) {
            const Lane& first = lanes[*Lanes{rest}];
            unsigned group = partners(first);
            rest &= ~group;
            if (group == (first.mask & live))
                complete(group);
        }
        if (in_activemask)
            reconverge();
    }

    /// Returns the lanes that wait in the same operation as `lane`, with the same mask.
    unsigned partners(const Lane& lane) const {
        return lanes_where(lane.mask & in_collective, [&](const Lane& other) {
            return other.mask == lane.mask && other.operation == lane.operation;
        });
    }

  private:
    /// How many scheduling rounds `__activemask` waits for other lanes. There must be a limit,
    /// because those lanes may be spinning until the waiting ones go on.
    static constexpr unsigned max_rounds_waited = 256;

    template <class Test> unsigned lanes_where(unsigned among, Test test) const {
        unsigned found = 0;
        for (unsigned i : Lanes{among})
            found |= unsigned(test(lanes[i])) << i;
        return found;
    }

    /// Gives each lane of `group` the result of their warp operation, and makes it ready.
    void complete(unsigned group) {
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
        in_collective &= ~group;
        ready |= group;
    }

    unsigned equal(unsigned group, long long value) const {
        return lanes_where(group, [=](const Lane& lane) { return lane.value == value; });
    }

    /// Returns the result of an operation that gives the same value to all lanes.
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

    /// Once no more lanes can reach an `__activemask`, releases those that wait earliest in the
    /// code. They may then catch up with the others, as the divergent branches of a GPU's warp
    /// reconverge.
    void reconverge() {
        bool overdue = ++rounds_waited_ > max_rounds_waited;
        while (in_activemask && (overdue || !ready)) {
            const CallStack* earliest = &lanes[*Lanes{in_activemask}].fiber->call_stack;
            for (unsigned i : Lanes{in_activemask})
                if (lanes[i].fiber->call_stack.compare(*earliest) < 0)
                    earliest = &lanes[i].fiber->call_stack;
            unsigned group = lanes_where(in_activemask, [=](const Lane& lane) {
                return lane.fiber->call_stack.compare(*earliest) == 0;
            });
            for (unsigned i : Lanes{group})
                lanes[i].result = group;
            in_activemask &= ~group;
            ready |= group;
        }
        if (!in_activemask)
            rounds_waited_ = 0;
    }

    unsigned rounds_waited_;
};

} // namespace nestra::emulator

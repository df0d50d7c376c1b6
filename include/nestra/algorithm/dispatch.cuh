// Hands a block one chunk of a long row after the other: first of the block's own rows, and then of
// other blocks' rows.
//
// The block's first warp does this, and keeps its state in shared memory. The state then takes no
// registers while the block works on a chunk.
#pragma once

#include <nestra/algorithm/board.cuh>
#include <nestra/algorithm/elements.cuh>

namespace nestra::detail::algorithm {

/// The `Carry` of an algorithm whose chunks pass nothing on.
struct NoCarry {};

/// A part of a long row, which one block works on.
template <class Carry> struct Chunk {
    /// This is null if the block works alone, and so takes the chunks in order.
    Job<Carry>* job;
    /// The row's number and its length.
    size_t row, size;
    /// The chunk's number within its row and its phase, and within its job.
    u64 number, ticket;
    u32 phase;
};

/// A *batch* is one row for each thread of a block. Its tickets run through the phases, within a
/// phase through the long rows, and within a row through its chunks.
template <class Rows, class Algorithm> class Dispatcher {
  public:
    using Carry = typename Algorithm::Carry;

    /// What the block is to do next, unless `has_chunk` is false.
    Chunk<Carry> chunk;
    bool has_chunk;

    /// Starts the work for `call`, which is a number that tells one call of an algorithm from all
    /// others. A block with long rows reserves its slot now, so that the other blocks stay to help.
    /// A whole warp must make the call.
    __device__ void start(u64 call, bool has_long_rows) {
        const u32 slot = has_long_rows ? reserve_at_once(call) : none;
        if (lane() == 0) {
            has_chunk = false;
            call_ = call;
            own_slot_ = slot;
            next_batch_ = has_long_rows ? block_number() * block_threads() : SIZE_MAX;
        }
        __syncwarp();
    }

    /// Marks the last chunk as done, and finds the next. A whole warp must make the call.
    __device__ void advance(Rows& rows) {
        if (lane() == 0 && has_chunk && chunk.job)
            atomic_add_release(chunk.job->tickets_done, 1);
        for (;;) {
            const bool is_found = lane() == 0 && has_chunk && find_chunk(rows);
            // The first lane exits if it waits for a thread that has failed.
            if (__ballot_sync(all_lanes, !is_found) != all_lanes)
                return;
            __syncwarp();
            if (!(next_batch_ != SIZE_MAX && post(rows)) && !join(rows.size()))
                return;
        }
    }

  private:
    /// A view is passed by value, so that its caller can keep it in registers.
    using RowsArgument = Conditional<__is_constructible(Rows, Rows&), Rows, Rows&>;

    static constexpr u32 none = Board<Carry>::none;
    /// A block that finds the board full waits for a slot only if it has rows of over this length.
    static constexpr size_t huge_row = 16384;
    /// This many blocks may start together with the owners, before those have reserved their slots.
    static constexpr u32 first_wave = 2048;

    __device__ static Board<Carry>& board() { return Board<Carry>::of_module(); }

    __device__ __noinline__ static u32 reserve_at_once(u64 call) {
        return board().reserve(call, 0);
    }

    /// Returns the length of `row` if it is long, and zero otherwise.
    __device__ static u64 long_size(Rows& rows, size_t row) {
        const size_t size = row_or_empty(rows.size(), rows, row).size;
        return size > Algorithm::max_short_row ? size : 0;
    }

    /// Takes up the block's next batch that has long rows, and posts it if there is a slot. Returns
    /// false if there is no such batch. A whole warp must make the call.
    __device__ __noinline__ bool post(RowsArgument rows) {
        const size_t stride = grid_blocks() * block_threads();
        u32 slot = own_slot_, count = 0;
        size_t first = next_batch_;
        for (; first < rows.size(); first += stride) {
            u64 huge = 0;
#pragma unroll 1
            for (u32 i = lane(); i < block_threads(); i += 32) {
                const u64 size = long_size(rows, first + i);
                count += __popc(__ballot_sync(all_lanes, size > 0));
                huge += size > huge_row ? size : 0;
            }
            // Waiting for a slot for longer than the work takes without one could not pay.
            if (count > 0 && slot == none)
                slot = board().reserve(call_, warp_sum(huge) * Algorithm::nanoseconds_per_element);
            if (count > 0)
                break;
        }
        if (count > 0 && slot != none)
            fill(board().jobs[slot], rows, first);
        __syncwarp();
        if (lane() == 0) {
            own_slot_ = count > 0 ? slot : none;
            next_batch_ = count > 0 ? first + stride : SIZE_MAX;
            if (count > 0)
                begin(slot, first, slot == none ? block_threads() : count);
            if (slot != none && count > 0)
                board().open(slot, first, count, first + stride >= rows.size());
            else if (slot != none)
                board().release(slot);
        }
        return count > 0;
    }

    __device__ static void fill(Job<Carry>& job, Rows& rows, size_t first) {
#pragma unroll 1
        for (u32 i = lane(), count = 0; i < block_threads(); i += 32) {
            const u64 size = long_size(rows, first + i);
            const u32 long_ones = __ballot_sync(all_lanes, size > 0);
            if (size > 0)
                job.rows[count + __popc(long_ones & low_bits(lane()))] = size * 1024 + i;
            count += __popc(long_ones);
        }
#pragma unroll 1
        for (u32 i = lane(); i < job.round + 2 && !is_same<Carry, NoCarry>; i += 32)
            for (u64& word : job.totals[i])
                word = 0;
    }

    /// Joins another block's job. Returns false if none is left. A whole warp must make the call.
    __device__ bool join(size_t rows) {
        if (block_number() * block_threads() >= rows && block_number() < first_wave && !has_chunk)
            __nanosleep(3000);
        const u32 slot = board().join(call_);
        if (lane() == 0 && slot == none)
            has_chunk = false;
        else if (lane() == 0)
            begin(slot, load(board().jobs[slot].first_row), load(board().jobs[slot].row_count));
        return slot != none;
    }

    __device__ void begin(u32 slot, size_t first_row, u32 entries) {
        has_chunk = true;
        slot_ = slot, first_row_ = first_row, entries_ = entries;
        chunk.job = slot == none ? nullptr : &board().jobs[slot];
        chunk.ticket = ~0ull;
        phase_start_ = row_start_ = row_end_ = chunk.phase = next_entry_ = 0;
    }

    /// Draws a ticket, and waits until its chunk may start. If the batch has no chunks left, the
    /// block leaves it, and the result is false. One lane makes the call.
    __device__ __noinline__ bool find_chunk(RowsArgument rows) {
        Job<Carry>* job = chunk.job;
        const u64 ticket = chunk.ticket =
            job ? atomicAdd(&job->next_ticket, 1ull) : chunk.ticket + 1;
        while (ticket >= row_end_) {
            if (next_entry_ == entries_) {
                if (row_end_ == phase_start_)
                    return leave(), false;
                phase_start_ = row_end_;
                chunk.phase++;
                next_entry_ = 0;
            }
            const u32 i = next_entry_++;
            const u64 entry = job ? job->rows[i] : long_size(rows, first_row_ + i) * 1024 + i;
            chunk.row = first_row_ + entry % 1024, chunk.size = entry / 1024;
            row_start_ = row_end_;
            row_end_ += chunk.size > 0 ? Algorithm::chunks(chunk.size, chunk.phase) : 0;
        }
        chunk.number = ticket - row_start_;
        const u64 needed =
            is_same<Carry, NoCarry> ? phase_start_ : ticket - ticket % Job<Carry>::round;
        if (job && needed > 0) {
            job->wait_until([&] { return load(job->tickets_done) >= needed; });
            fence();
        }
        return true;
    }

    __device__ void leave() {
        if (slot_ != none)
            board().leave(slot_);
        if (slot_ != none && slot_ == own_slot_)
            board().wait_for_members(slot_);
    }

    u64 call_;
    /// The first row of the block's next batch, and of the current one.
    size_t next_batch_, first_row_;
    /// The slot that the block has reserved, and that of the current job.
    u32 own_slot_, slot_;
    /// How many rows of the batch may be long, and how many of those the tickets have reached.
    u32 entries_, next_entry_;
    /// The first ticket of the current phase, and the tickets of the current row in it.
    u64 phase_start_, row_start_, row_end_;
};

} // namespace nestra::detail::algorithm

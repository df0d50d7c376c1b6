// Arrays that touch or overlap on the host, and so on the device.
#include "support.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

namespace overlap {

using nestra::Fields;

std::vector<int> upto(std::size_t count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

/// Pointers to `count` rows that lie one behind the other in `block`.
template <class Length> std::vector<int*> carve(std::vector<int>& block, int count, Length length) {
    std::vector<int*> rows;
    for (int i = 0, at = 0; i < count; at += length(i++))
        rows.push_back(block.data() + at);
    return rows;
}

TEST(rows_that_were_carved_from_one_block_work_as_one_block) {
    for (int count : {2, 300'000}) {
        const int size = 3 * count;
        auto block = upto(size);
        auto rows = carve(block, count, [](int) { return 3; });
        auto d = nestra::upload(rows.data(), count, 3);
        REQUIRE(d.bytes() < count * 20u + 512);
        int** p = d.get();
        launch(KERNEL {
            for (int i = 0; i < size; ++i)
                p[0][i] = -p[0][i];
            p[count - 1][1] = int(p[count - 1] - p[0]);
        });
        auto expected = upto(size);
        for (int& x : expected)
            x = -x;
        expected[size - 2] = size - 3;
        REQUIRE(std::equal(expected.begin(), expected.end(), d.download()[0]));
        d.download_into(rows.data());
        REQUIRE(block == expected);

        Table separate(count, [](int) { return 3; });
        d.download_into(separate.rows.data());
        REQUIRE(separate.storage.back() == std::vector{3 - size, size - 3, 1 - size});

        block[size - 1] = 7;
        d.update(rows.data());
        REQUIRE(d.get() == p);
        REQUIRE(d.part()[count - 1][2].read() == 7);
    }
}

TEST(an_empty_row_in_one_block_keeps_its_place) {
    const int lengths[] = {0, 2, 0, 3, 0};
    auto block = upto(5);
    auto length = [&](int i) { return lengths[i]; };
    auto rows = carve(block, 5, length);
    auto d = nestra::upload(rows.data(), 5, length);
    for (int i = 0; i < 5; ++i)
        REQUIRE(d.part()[i].read() - d.part()[0].read() == rows[i] - rows[0]);
}

TEST(arrays_in_one_block_are_as_aligned_as_on_the_host) {
    alignas(16) int block[16] = {};
    int* rows[] = {block + 1, block + 4};
    auto d = nestra::upload(rows, 2, 3);
    REQUIRE(reinterpret_cast<std::uintptr_t>(d.part()[1].data()) % 16 == 0);
}

struct Step {
    int *out, *in;
    int n;
};

void describe(Fields& f, Step& s) {
    f.array(s.out, s.n);
    f.array(s.in, s.n);
}

TEST(two_pointers_to_one_buffer_share_it_on_the_device) {
    auto buffer = upto(4);
    Step step{buffer.data(), buffer.data(), 4};
    auto d = nestra::upload(step);
    Step* p = d.get();
    launch(KERNEL {
        p->out[0] = 42;
        p->in[1] = p->in[0] + 1;
    });
    d.download_into(step);
    REQUIRE(buffer == std::vector{42, 43, 2, 3});

    launch(KERNEL { p->n = 3; });
    REQUIRE_ERROR(d.download_into(step), invalid_data, "4 on the host, but 3 on the device");
    launch(KERNEL { p->n = 4, p->out[0] = 0, ++p->in; });
    REQUIRE_ERROR(d.download_into(step), invalid_data, "`overlap::Step[+8]`", "changed it");
    REQUIRE(buffer[0] == 42);
}

TEST(an_update_finds_arrays_that_have_come_to_overlap) {
    auto a = upto(4), b = upto(4);
    auto d = nestra::upload(Step{a.data(), b.data(), 4});
    Step shared{a.data(), a.data() + 1, 3};
    d.update(shared);
    REQUIRE(d.value().in == d.value().out + 1);
    d.update(Step{a.data(), b.data(), 4});
    d.part(&Step::in)[0].write(9);
    REQUIRE(d.download()->out[1] == 1);
}

TEST(a_target_whose_arrays_overlap_where_the_uploaded_ones_did_not_is_refused) {
    auto a = upto(4), b = upto(4), both = upto(6);
    auto d = nestra::upload(Step{a.data(), b.data(), 4});
    Step target{both.data(), both.data() + 2, 4};
    REQUIRE_ERROR(d.download_into(target), invalid_argument, "`overlap::Step[+8]`", "overlaps");
    REQUIRE(both == upto(6));
}

TEST(rows_that_all_share_one_buffer_take_its_memory_once) {
    auto buffer = upto(1 << 20);
    std::vector<int*> rows(1 << 20, buffer.data());
    auto d = nestra::upload(rows.data(), rows.size(), buffer.size());
    REQUIRE(d.bytes() < 13 << 20);
    REQUIRE(d.part()[777][999].read() == 999);
}

struct Cursor {
    const int* all;
    int* at;
    const int* other;
};

void describe(Fields& f, Cursor& c) {
    f.array(c.all, 4);
    f.alias(c.at);
    f.array(c.other, 4);
}

TEST(a_write_through_an_alias_comes_back_although_the_owner_is_const) {
    for (int offset : {2, 4}) {
        auto buffer = upto(4), other = upto(4);
        Cursor cursor{buffer.data(), buffer.data() + offset, other.data()};
        auto d = nestra::upload(cursor);
        Cursor* p = d.get();
        launch(KERNEL { p->at[-1] = 42; });
        other[0] = 9;
        d.download_into(cursor);
        REQUIRE(buffer[offset - 1] == 42);
        REQUIRE(other[0] == 9);
    }
}

TEST(read_only_memory_behind_an_alias_is_not_written_if_it_is_unchanged) {
    static const int fixed[] = {1, 2, 3, 4};
    Cursor cursor{fixed, const_cast<int*>(fixed), fixed};
    auto d = nestra::upload(cursor);
    d.download_into(cursor);
    REQUIRE(d.download()->at[3] == 4);
}

struct Halves {
    int *x, *cursor, *y;
};

void describe(Fields& f, Halves& h) {
    f.array(h.x, 3);
    f.alias(h.cursor);
    f.array(h.y, 3);
}

TEST(an_alias_between_two_arrays_that_touch_is_in_both) {
    auto block = upto(6);
    const auto got = nestra::upload(Halves{&block[0], &block[3], &block[3]}).download();
    REQUIRE(got->cursor == got->y);
    REQUIRE(got->cursor == got->x + 3);
    REQUIRE(*got->cursor == 3);
}

struct Small {
    int* data;
    int buffer[4];
    int** work;
};

void describe(Fields& f, Small& s) {
    f.array(s.data, 4);
    f.scratch(s.work, 2, 3);
}

TEST(an_array_inside_its_own_struct_stays_there) {
    Small small{small.buffer, {1, 2, 3, 4}, nullptr};
    auto by_value = nestra::upload(small);
    auto by_pointer = nestra::upload(&small);
    Small *a = by_value.get(), *b = by_pointer.get();
    launch(KERNEL {
        a->work[1][2] += 10;
        a->data[0] = a->work[1][2] + a->work[0][2] + (a->data == a->buffer);
        b->data[1] = 20;
    });
    by_value.download_into(small);
    REQUIRE(small.buffer[0] == 11);
    by_pointer.download_into(&small);
    REQUIRE(small.buffer[1] == 20);
    REQUIRE(small.data == small.buffer);
}

struct Cell {
    Cell* all;
    int count, value;
};

TEST(a_root_that_is_an_element_of_its_own_array_stays_there) {
    Cell cells[3] = {{}, {cells, 3, 5}, {}};
    auto d = nestra::upload(cells[1], [](Fields& f, Cell& root) {
        f.each(root.all, root.count, [](Fields& f, Cell& cell) { f.alias(cell.all); });
    });
    Cell* p = d.get();
    launch(KERNEL { p->all[1].value += int(p - p->all), p[1].value = 9; });
    REQUIRE(d.value().value == 6);
    REQUIRE(d.download()->value == 6);
    d.download_into(cells[1]);
    REQUIRE(cells[1].value == 6);
    REQUIRE(cells[2].value == 9);
    REQUIRE(cells[1].all == cells);
}

struct Arena {
    char* bytes;
    int size;
    int** table;
};

void describe(Fields& f, Arena& a) {
    f.array(a.table, 2, 2);
    f.array(a.bytes, a.size);
}

TEST(pointers_in_an_arena_of_bytes_are_rebased_and_stay_as_they_are_on_the_host) {
    struct {
        int* table[2];
        int numbers[4];
    } memory{{memory.numbers, memory.numbers + 2}, {1, 2, 3, 4}};
    Arena arena{reinterpret_cast<char*>(&memory), sizeof memory, memory.table};
    auto d = nestra::upload(arena);
    Arena* p = d.get();
    launch(KERNEL { reinterpret_cast<int**>(p->bytes)[1][1] = p->table[0][2] + 10; });
    d.download_into(arena);
    REQUIRE(memory.numbers[3] == 13);
    REQUIRE(memory.table[1] == memory.numbers + 2);
}

struct Slice {
    int* data;
    int length;
};

void describe(Fields& f, Slice& s) { f.array(s.data, s.length); }

/// Changes every element of every slice in a way that depends on the order.
void stir(Slice* slices, int count) {
    for (int i = 0; i < count; ++i)
        for (int j = 0; j < slices[i].length; ++j)
            slices[i].data[j] = (slices[i].data[j] * 3 + i) % 1009;
}

void stir_on_device(Slice* slices, int count) {
    launch(KERNEL {
        for (int i = 0; i < count; ++i)
            for (int j = 0; j < slices[i].length; ++j)
                slices[i].data[j] = (slices[i].data[j] * 3 + i) % 1009;
    });
}

/// Requires that a kernel does to `slices` of `memory` what the same code does on the host.
void require_same_as_host(std::vector<int>& memory, std::vector<Slice> slices) {
    const int count = int(slices.size());
    auto d = nestra::upload(slices.data(), count);
    const auto before = memory;
    stir(slices.data(), count);
    const auto expected = memory;
    std::copy(before.begin(), before.end(), memory.begin());

    stir_on_device(d.get(), count);
    d.download_into(slices.data());
    REQUIRE(memory == expected);
    const auto got = d.download();
    for (int i = 0; i < count; ++i)
        REQUIRE(std::equal(slices[i].data, slices[i].data + slices[i].length, got[i].data));
}

TEST(an_update_of_a_part_makes_its_rows_touch_as_on_the_host) {
    std::vector<int> block(8), apart(20);
    block[5] = 5;
    std::vector<Slice> rows{{&apart[0], 3}, {&apart[10], 3}};
    auto d = nestra::upload(rows);
    rows = {{&block[0], 3}, {&block[3], 3}};
    d.part().update(rows);
    const auto found = d.download();
    REQUIRE(((*found)[0].data + 3 == (*found)[1].data && (*found)[1].data[2] == 5));
}

TEST(random_slices_of_one_buffer_behave_as_on_the_host) {
    std::mt19937 random(11);
    for (int round = 0; round < 200; ++round) {
        auto memory = upto(round % 10 == 0 ? 20'000 : 300);
        std::vector<Slice> slices(1 + random() % 12);
        for (Slice& slice : slices) {
            const int length = int(random() % (memory.size() / 6));
            slice = {&memory[random() % (memory.size() - length)], length};
        }
        CAPTURE(round);
        require_same_as_host(memory, slices);
    }
}

TEST(one_overlap_among_many_rows_in_any_order_is_found) {
    std::mt19937 random(5);
    const int count = many(100'000);
    for (int round = 0; round < 6; ++round) {
        auto memory = upto(8 * count);
        std::vector<Slice> slices;
        for (int i = 0; i < count; ++i)
            slices.push_back({&memory[8 * i], 1 + int(random() % 5)});
        if (round % 3 == 1)
            std::shuffle(slices.begin(), slices.end(), random);
        if (round % 3 == 2)
            std::reverse(slices.begin(), slices.end());
        if (const Slice& other = slices[random() % (count / 2)]; round >= 3)
            slices[count - 1 - random() % 10] = {other.data + other.length - 1, 2};
        CAPTURE(round);
        require_same_as_host(memory, slices);
    }
}

TEST(rows_that_touch_in_any_order_do_so_on_the_device) {
    const int count = many(100'000);
    auto block = upto(2 * count);
    std::vector<int*> rows;
    // No row follows its neighbour.
    for (int first : {0, 1})
        for (int i = first; i < count; i += 2)
            rows.push_back(&block[2 * i]);
    auto d = nestra::upload(rows.data(), count, 2);
    REQUIRE(std::equal(block.begin(), block.end(), d.download()[0]));
}

TEST(download_follows_overlapping_arrays_of_pointers_on_many_threads) {
    const int count = many(400'000), windows = 8, width = count / 2;
    Table table(count, [](int) { return 2; });
    std::vector<int**> planes;
    for (int i = 0; i < windows; ++i)
        planes.push_back(&table.rows[i * (width / windows)]);
    auto d = nestra::upload(planes.data(), windows, width, 2);
    for (int round = 0; round < 3; ++round) {
        const auto got = d.download();
        int wrong = 0;
        for (int i = 0; i < windows; ++i)
            for (int j = 0; j < width; ++j)
                wrong += got[i][j][1] != planes[i][j][1];
        REQUIRE(wrong == 0);
        REQUIRE(got[1] == got[0] + width / windows);
    }
}

} // namespace overlap

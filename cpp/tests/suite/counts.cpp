// What later calls know of an upload's counts and buffers, and descriptions on nestra's own copies.
#include "support.hpp"

#include <algorithm>
#include <future>
#include <thread>

namespace counts {

using nestra::Fields;

/// Row lengths that can be made to count as gone, as a local variable is once its function returns.
struct Lengths {
    int operator()(std::size_t row) const { return is_gone ? throw "called too late" : all[row]; }

    std::vector<int> all;
    bool is_gone = false;
};

TEST(a_count_function_is_called_by_uploads_and_updates_alone) {
    for (int count : {3, many(100'000)}) {
        Table table(count, [](int i) { return i == 1 ? 70'000 : 1 + i % 5; });
        const auto uploaded = table.storage;
        Lengths lengths{table.lengths};
        auto d = nestra::upload(table.rows.data(), count, std::ref(lengths));
        lengths.is_gone = true;
        for (auto& row : table.storage)
            row.back() = -1;
        d.download_into(table.rows.data());
        REQUIRE(table.storage == uploaded);
        REQUIRE(d.download()[1][69'999] == 70'099);

        lengths.is_gone = false;
        lengths.all[1] = 2;
        d.update(table.rows.data());
        lengths.is_gone = true;
        table.storage[1][1] = table.storage[1][2] = -1;
        d.download_into(table.rows.data());
        REQUIRE(table.storage[1][1] == 101);
        REQUIRE(table.storage[1][2] == -1);
    }
}

TEST(a_layout_downloads_with_the_lengths_that_it_was_uploaded_with) {
    Table table(700, [](int i) { return i % 4; });
    const auto uploaded = table.storage;
    Lengths lengths{table.lengths};
    auto flat = nestra::upload_flat(table.rows.data(), 700, std::ref(lengths));
    auto interleaved = nestra::upload_interleaved(table.rows.data(), 700, std::ref(lengths));
    lengths.is_gone = true;
    table.storage[699][2] = 0;
    flat.download_into(table.rows.data());
    REQUIRE(table.storage == uploaded);
    table.storage[699][2] = 0;
    interleaved.download_into(table.rows.data());
    REQUIRE(table.storage == uploaded);

    flat.update(std::vector<std::vector<int>>(700, {1, 2, 3, 4}));
    REQUIRE_ERROR(flat.download_into(table.rows.data()), invalid_argument, "other lengths");
}

/// Uploads `table` with a callable whose variable ends with this function. AddressSanitizer could
/// move that variable off the stack.
template <class Upload>
[[gnu::noinline, gnu::no_sanitize_address]] auto with_local_lengths(Table& table, Upload upload) {
    const int lengths[] = {table.lengths[0], table.lengths[1]};
    return upload(table.rows.data(), 2, [&](std::size_t i) { return lengths[i]; });
}

/// Updates from a frame that lies where those of earlier calls were.
template <class Handle> [[gnu::noinline]] void update_from_below(Handle& handle, int** rows) {
    volatile char overwritten[4096];
    std::fill(std::begin(overwritten), std::end(overwritten), 0x11);
    handle.update(rows);
}

TEST(an_update_sees_that_variables_are_gone_from_any_depth_and_takes_new_counts) {
    Table table(2, [](int i) { return 3 - i; }), longer(3, [](int i) { return 4 + i; });
    auto rows =
        with_local_lengths(table, [](const auto&... all) { return nestra::upload(all...); });
    auto flat =
        with_local_lengths(table, [](const auto&... all) { return nestra::upload_flat(all...); });
    REQUIRE_ERROR(rows.update(table.rows.data()), invalid_argument, "has returned", "anew");
    REQUIRE_ERROR(update_from_below(rows, table.rows.data()), invalid_argument, "has returned");
    REQUIRE_ERROR(update_from_below(flat, table.rows.data()), invalid_argument, "has returned");
    REQUIRE((rows.download()[1][1] == 101 && flat.download() == table.storage));
    const auto length = [&](std::size_t i) { return longer.lengths[i]; };
    rows.update(longer.rows.data(), 3, length);
    flat.update(longer.rows.data(), 3, length);
    REQUIRE(rows.download()[2][5] == 205);
    REQUIRE(flat.download() == longer.storage);
    longer.lengths[2] = 1;
    update_from_below(flat, longer.rows.data());
    REQUIRE(flat.download()[2].size() == 1);
}

TEST(an_update_sees_that_the_variables_of_another_thread_are_gone) {
    Table table(2, [](int i) { return 3 - i; });
    const auto upload = [](const auto&... all) { return nestra::upload(all...); };
    nestra::OnDevice<int**> rows;
    std::promise<void> has_uploaded, may_end;
    std::thread worker([&] {
        rows = with_local_lengths(table, upload);
        has_uploaded.set_value();
        may_end.get_future().wait();
    });
    has_uploaded.get_future().wait();
#ifdef __x86_64__
    CHECK_THROWS_WITH(rows.update(table.rows.data()), doctest::Contains("has returned"));
#endif
    may_end.set_value();
    worker.join();
    REQUIRE_ERROR(rows.update(table.rows.data()), invalid_argument, "has returned");

    // The variables of a function that is still running serve any thread.
    with_local_lengths(table, [&](const auto&... all) {
        rows = nestra::upload(all...);
        table.storage[1][1] = 5;
        std::async(std::launch::async, [&] { rows.update(table.rows.data()); }).get();
    });
    REQUIRE(rows.download()[1][1] == 5);
}

int global_width = 0;

struct Wide {
    int* data;
};

void describe(Fields& f, Wide& w) { f.array(w.data, global_width); }

TEST(a_count_that_has_changed_on_the_host_alone_is_refused) {
    std::vector<int> a{1, 2, 3, 4}, b{5, 6, 7, 8};
    Wide both[] = {{a.data()}, {b.data()}};
    global_width = 3;
    auto d = nestra::upload(both, 2);
    // The fourth element would come from the padding behind each array.
    global_width = 4;
    REQUIRE_ERROR(d.download_into(both), invalid_argument, "another shape");
    REQUIRE(a[3] == 4);
}

struct Bin {
    int* items;
};

TEST(counts_may_lie_beside_the_elements_and_be_found_by_index_or_by_address) {
    Table table(2, [](int i) { return 11 + 9 * i; });
    std::vector<Bin> storage{{table.rows[0]}, {table.rows[1]}};
    Bin* bins = storage.data();
    auto by_index = nestra::upload(storage, [&](Fields& f, std::vector<Bin>& all) {
        f.each(all,
               [&](Fields& f, Bin& bin, std::size_t i) { f.array(bin.items, table.lengths[i]); });
    });
    auto by_address = nestra::upload(bins, [&](Fields& f, Bin*& all) {
        f.each(all, 2,
               [&](Fields& f, Bin& bin) { f.array(bin.items, table.lengths[&bin - bins]); });
    });
    bins[1].items[19] = 0;
    by_index.download_into(storage);
    REQUIRE(bins[1].items[19] == 119);
    bins[1].items[19] = 0;
    by_address.download_into(bins);
    REQUIRE(bins[1].items[19] == 119);
    REQUIRE(by_address.download()[1].items[19] == 119);
}

struct Bins {
    Bin* bins;
    int count;
};

TEST(a_recorded_description_still_sees_a_kernel_change_a_count_that_is_a_member) {
    Table table(3, [](int) { return 2; });
    Bin bins[] = {{table.rows[0]}, {table.rows[1]}, {table.rows[2]}};
    Bins host{bins, 2};
    auto d = nestra::upload(host, [&](Fields& f, Bins& b) {
        f.named("bins").each(b.bins, b.count,
                             [&](Fields& f, Bin& bin) { f.array(bin.items, table.lengths[0]); });
    });
    d.part(&Bins::count).write(1);
    REQUIRE_ERROR(d.download_into(host), invalid_data, "Bins.bins`", "2 on the host, but 1");
    REQUIRE(d.download()->bins[0].items[1] == 1);
    d.part(&Bins::count).write(3);
    REQUIRE_ERROR(d.download(), invalid_data, "Bins.bins");
}

struct Chain {
    Chain* next;
    int* data;
};

struct DescribeChain {
    void operator()(Fields& f, Chain& chain) const {
        f.array(chain.data, (*lengths)(0));
        f.each(chain.next, chain.next ? 1 : 0, *this);
    }

    const Lengths* lengths;
};

TEST(a_recorded_description_may_be_as_deep_as_the_data) {
    const int count = many(100'000);
    Table table(count, [](int) { return 1; });
    // The links are kept apart, so that they do not touch.
    std::vector<Chain> links(2 * count);
    for (int i = 0; i < count; ++i)
        links[2 * i] = {i + 1 < count ? &links[2 * i + 2] : nullptr, table.rows[i]};
    Lengths lengths{{1}};
    auto d = nestra::upload(links[0], DescribeChain{&lengths});
    lengths.is_gone = true;
    table.storage.back()[0] = -1;
    d.download_into(links[0]);
    REQUIRE(table.storage.back()[0] == 100 * (count - 1));
}

/// AddressSanitizer could move `length` off the stack.
[[gnu::noinline, gnu::no_sanitize_address]] void describe_by_reference(Fields& f, Chain& chain,
                                                                       int depth) {
    const int length = 1, next = depth + 1;
    f.array(chain.data, length);
    f.each(chain.next, chain.next ? 1 : 0,
           [&next](Fields& f, Chain& link) { describe_by_reference(f, link, next); });
}

TEST(a_recursive_description_that_refers_to_its_locals_is_refused_where_those_would_be_gone) {
    Table table(100, [](int) { return 1; });
    std::vector<Chain> links(200);
    for (int i = 0; i < 100; ++i)
        links[2 * i] = {i < 99 ? &links[2 * i + 2] : nullptr, table.rows[i]};
    const auto description = [](Fields& f, Chain& chain) { describe_by_reference(f, chain, 0); };
    REQUIRE(nestra::upload(links[192], description).download()->next->data[0] == 9700);
    REQUIRE_ERROR(nestra::upload(links[0], description), invalid_argument, "Capture that by value");
}

struct ManyTables {
    int** tables[300];
};

void describe(Fields& f, ManyTables& all) {
    for (int i = 0; i < 300; ++i)
        f.array(all.tables[i], i == 299 ? many(50'000) : 0, [&i](std::size_t) { return i - 297; });
}

TEST(a_count_may_refer_to_the_locals_of_a_long_description) {
    Table table(many(50'000), [](int) { return 2; });
    ManyTables all{};
    all.tables[299] = table.rows.data();
    auto d = nestra::upload(all);
    table.storage.back()[1] = 0;
    d.download_into(all);
    REQUIRE(table.storage.back()[1] == 100 * (many(50'000) - 1) + 1);
}

struct Shape {
    int tag;
};
struct Disc : Shape {
    float radius;
};
struct Box : Shape {
    float width, height;
};
NESTRA_PLAIN(Disc);
NESTRA_PLAIN(Box);

template <class Holder> void describe_shape(Fields& f, Holder& holder) {
    if (holder.shape->tag == 0)
        f.object(reinterpret_cast<Disc*&>(holder.shape));
    else
        f.object(reinterpret_cast<Box*&>(holder.shape));
}

struct Scene {
    Shape* shape;
    int *prefixed, *on_device;
};

void describe(Fields& f, Scene& scene) {
    describe_shape(f, scene);
    f.array(scene.prefixed, scene.prefixed[0] + 1);
    f.keep(scene.on_device);
}

struct Constructed {
    explicit Constructed(Shape* shape) : shape(shape) {}
    Shape* shape;
};

void describe(Fields& f, Constructed& c) { describe_shape(f, c); }

TEST(a_description_may_look_through_a_pointer_before_it_describes_that) {
    Box box{{1}, 2, 3};
    std::vector<int> prefixed{2, 7, 8};
    auto d = nestra::upload(Scene{&box, prefixed.data(), nullptr});
    Scene* p = d.get();
    launch(KERNEL { p->on_device = p->prefixed; });
    const auto got = d.download();
    REQUIRE(static_cast<Box*>(got->shape)->height == 3);
    REQUIRE(got->prefixed[2] == 8);
    REQUIRE(got->on_device == d.value().prefixed);
    REQUIRE(static_cast<Box*>(nestra::upload(Constructed(&box)).download()->shape)->height == 3);
}

struct Sizes {
    int* count;
};
struct Deep {
    Sizes* sizes;
    int* data;
};

void describe(Fields& f, Sizes& s) { f.object(s.count); }
void describe(Fields& f, Deep& d) {
    f.array(d.data, *d.sizes->count);
    f.object(d.sizes);
}

struct Indexed {
    int* data;
    int changed;
};
Indexed all_indexed[2];
const int indexed_sizes[] = {1, 2};

/// AddressSanitizer would report the stray read before nestra could.
__attribute__((no_sanitize("address", "undefined"))) void describe(Fields& f, Indexed& it) {
    f.array(it.data, indexed_sizes[&it - all_indexed]);
}

TEST(a_description_that_crashes_on_a_copy_is_an_error) {
    Table table(3, [](int) { return 2; });
    Sizes sizes{&table.lengths[0]};
    Deep deep{&sizes, table.rows[2]};
    auto d = nestra::upload(deep);
    REQUIRE_ERROR(d.download(), invalid_data, "`counts::Deep` crashed", "behind a pointer");
    d.part(&Deep::data)[0].write(5);
    d.download_into(deep);
    REQUIRE(table.storage[2][0] == 5);

    all_indexed[0].data = table.rows[0], all_indexed[1].data = table.rows[1];
    auto e = nestra::upload(all_indexed, 2);
    REQUIRE_ERROR(e.download(), invalid_data, "Indexed");
}

struct Grid {
    int *now, *next;
};

void describe(Fields& f, Grid& g) {
    f.array(g.now, 2);
    f.array(g.next, 2);
}

TEST(buffers_that_the_host_has_swapped_are_not_crossed) {
    // The second distance makes the two buffers touch.
    for (int distance : {3, 2}) {
        std::vector<int> memory{1, 2, 3, 4, 5};
        Grid grid{&memory[0], &memory[distance]};
        auto d = nestra::upload(grid);
        std::swap(grid.now, grid.next);
        REQUIRE_ERROR(d.download_into(grid), invalid_argument, "`counts::Grid[+0]`",
                      "another place");
        REQUIRE(memory == std::vector{1, 2, 3, 4, 5});
        std::fill(memory.begin(), memory.end(), 9);
        REQUIRE_ERROR(d.download_into(grid), invalid_argument, "another place");
        d.update(grid);
        d.download_into(grid);
    }
}

TEST(rows_that_the_host_has_swapped_are_not_crossed) {
    const int count = many(100'000);
    Table table(count, [](int) { return 3; });
    auto pointers = nestra::upload(table.rows.data(), count, 3);
    auto vectors = nestra::upload(table.storage);
    std::swap(table.rows[77], table.rows[count - 1]);
    std::swap(table.storage[77], table.storage[count - 1]);
    REQUIRE_ERROR(pointers.download_into(table.rows.data()), invalid_argument, "[77]`");
    REQUIRE_ERROR(vectors.download_into(table.storage), invalid_argument, "[77]`");
    REQUIRE(table.storage[77][0] == 100 * (count - 1));
}

template <class Upload> void require_no_crossed_rows(const Upload& upload, int count, int length) {
    Table table(count, [&](int) { return length; });
    auto pointers = upload(table.rows.data(), count, length);
    auto vectors = upload(table.storage);
    pointers.download_into(table.rows.data());
    vectors.download_into(table.storage);
    const auto swap = [&] {
        std::swap(table.rows[1], table.rows[count - 1]);
        std::swap(table.storage[1], table.storage[count - 1]);
    };
    swap();
    REQUIRE_ERROR(pointers.download_into(table.rows.data()), invalid_argument, "after a swap");
    REQUIRE_ERROR(vectors.download_into(table.storage), invalid_argument, "after a swap");
    REQUIRE(table.storage[1][0] == 100 * (count - 1));
    vectors.update(table.storage);
    vectors.download_into(table.storage);
    swap();
    pointers.download_into(table.rows.data());

    // The rows move up by one, and a new one comes in.
    std::vector<int> spare(length);
    std::vector<int*> before = table.rows;
    std::copy(before.begin() + 1, before.end(), table.rows.begin());
    table.rows.back() = spare.data();
    REQUIRE_ERROR(pointers.download_into(table.rows.data()), invalid_argument, "in row ");

    // Buffers that were freed and handed out again have other contents.
    for (auto& row : table.storage)
        row.assign(length, 0);
    vectors.download_into(table.storage);
    REQUIRE(table.storage[1][0] == 100 * (count - 1));
}

TEST(rows_of_a_layout_that_the_host_has_swapped_are_not_crossed) {
    for (auto [count, length] : Pairs{{3, 2}, {30'000, 5}, {3, 100'000}}) {
        require_no_crossed_rows([](auto&&... all) { return nestra::upload_pitched(all...); }, count,
                                length);
        require_no_crossed_rows([](auto&&... all) { return nestra::upload_flat(all...); }, count,
                                length);
        require_no_crossed_rows([](auto&&... all) { return nestra::upload_interleaved(all...); },
                                count, length);
    }
}

TEST(a_new_row_of_zeros_at_the_address_of_an_old_one_is_no_swap_in_a_layout) {
    int zeros[2] = {}, ones[2] = {1, 1}, fresh[2] = {};
    int* rows[] = {zeros, ones};
    auto d = nestra::upload_flat(rows, 2, 2);
    rows[0] = fresh, rows[1] = zeros;
    d.download_into(rows);
    REQUIRE(zeros[1] == 1);
}

TEST(rows_that_differ_only_behind_their_start_are_not_crossed) {
    using Rows = std::vector<std::vector<float>>;
    for (auto [count, length] : Pairs{{2, 8}, {17, 8}, {1000, 8}, {3, 50'000}})
        for (float boundary : {0, 1}) {
            Rows rows(count, std::vector<float>(length, boundary));
            for (int i = 0; i < count; ++i)
                std::fill(rows[i].begin() + length / 2, rows[i].end() - 2, i);
            auto plain = nestra::upload(rows);
            auto flat = nestra::upload_flat(rows);
            std::swap(rows[0], rows[1]);
            REQUIRE_ERROR(plain.download_into(rows), invalid_argument, "after a swap");
            REQUIRE_ERROR(flat.download_into(rows), invalid_argument, "after a swap");
            REQUIRE_ERROR(plain.part().download_into(rows), invalid_argument, "after a swap");
            REQUIRE(rows[0][length / 2] == 1);
        }
}

TEST(a_row_that_the_host_has_resized_is_named) {
    for (int length : {2, 20, 400}) {
        std::vector<std::vector<int>> rows(5000, std::vector<int>(12));
        auto d = nestra::upload(rows);
        rows[4321].resize(length);
        REQUIRE_ERROR(d.download_into(rows), invalid_argument, "[4321]`", "another shape");
    }
}

TEST(rows_that_are_alike_are_a_swap_only_if_the_program_may_hold_their_addresses) {
    int a[2] = {}, b[2] = {};
    int *rows[] = {a, b}, *reversed[] = {b, a};
    auto d = nestra::upload(rows, 2, 2);
    int** on_device = d.get();
    launch(KERNEL { on_device[0][1] = 5; });
    d.download_into(reversed);
    REQUIRE(b[1] == 5);
    REQUIRE(d.part()[0].data() != nullptr);
    REQUIRE_ERROR(d.download_into(reversed), invalid_argument, "another place of the value");
}

TEST(buffers_that_were_freed_and_handed_out_again_are_no_swap) {
    // An allocator gives the same addresses again, in another order and with other contents.
    Table table(4, [](int) { return 3; });
    const auto uploaded = table.storage;
    auto d = nestra::upload(table.rows.data(), 4, 3);
    std::reverse(table.rows.begin(), table.rows.end());
    for (auto& row : table.storage)
        std::fill(row.begin(), row.end(), 0);
    d.download_into(table.rows.data());
    REQUIRE(table.storage[3] == uploaded[0]);

    using Rows = std::vector<std::vector<int>>;
    auto zeros = nestra::upload(Rows(4, {0, 0, 0}));
    Rows out(4, {0, 0, 0});
    zeros.part()[3][2].write(1);
    zeros.download_into(out);
    REQUIRE(out[3][2] == 1);
}

TEST(buffers_that_a_kernel_swapped_between_two_uploads_are_followed_by_download) {
    Table table(4, [](int) { return 2; });
    Grid first{table.rows[0], table.rows[1]}, second{table.rows[2], table.rows[3]};
    auto a = nestra::upload(first), b = nestra::upload(second);
    Grid *p = a.get(), *q = b.get();
    launch(KERNEL {
        int* held = p->next;
        p->next = q->next;
        q->next = held;
    });
    REQUIRE_ERROR(a.download_into(first), invalid_data, "Grid[+8]`");
    REQUIRE(b.download()->next[0] == 100);
    b = nestra::upload(second);
    REQUIRE(a.download()->next[0] == 300);
}

} // namespace counts

// Host buffers that have gone from one array of a value to another, as the transfer of a part sees
// them.
#include <functional>
#include <random>

#include "support.hpp"

namespace crossings {

using nestra::Fields;

constexpr int width = 4;

struct Layer {
    float* w;
    int n;
};
void describe(Fields& f, Layer& l) { f.array(l.w, l.n); }

/// Its description names the members in another order than they lie in.
struct Pair {
    float *a, *b;
};
void describe(Fields& f, Pair& p) { f.array(p.b, width), f.array(p.a, width); }

struct Net {
    float *bias, **now, **next;
    std::vector<Layer> layers;
    std::vector<Pair> pairs;
    std::vector<std::unique_ptr<Layer>> boxed;
    int count;
};
void describe(Fields& f, Net& n) {
    f.array(n.bias, width), f.array(n.now, n.count, width), f.array(n.next, n.count, width);
    f.member(n.layers), f.member(n.pairs), f.member(n.boxed);
}

/// A net whose rows all differ. They lie `distance` floats apart, so they touch if that is `width`.
struct Host {
    std::vector<float> block;
    std::vector<float*> now, next;
    Net net{};

    explicit Host(int count, int distance = width + 1) : block((6 * count + 1) * distance) {
        float* at = block.data();
        const auto row = [&] {
            std::fill_n(at, width, float(at - block.data() + 1));
            return std::exchange(at, at + distance);
        };
        net.bias = row();
        for (int i = 0; i < count; ++i) {
            now.push_back(row()), next.push_back(row());
            // Empty rows lie among the others, and have no entry in the manifest.
            net.layers.push_back({row(), i % 7 == 5 ? 0 : width});
            net.pairs.push_back({row(), row()});
            net.boxed.push_back(std::make_unique<Layer>(Layer{row(), width}));
        }
        net.now = now.data(), net.next = next.data(), net.count = count;
    }
};

/// A pointer to a row, and the transfers of a part that has it.
struct Slot {
    float** pointer;
    std::function<void()> download, update;
};

template <class Part, class Value> Slot slot(float*& pointer, Part part, Value& value) {
    return {&pointer, [part, &value] { part.download_into(value); },
            [part, &value] { part.update(value); }};
}

Slot any_slot(std::mt19937& random, nestra::OnDevice<Net>& d, Net& n) {
    int i = int(random() % n.count);
    i -= i % 7 == 5;
    switch (random() % 8) {
    case 0:
        return slot(n.bias, d.part(&Net::bias), n.bias);
    case 1:
        return slot(n.now[i], d.part(&Net::now), n.now);
    case 2:
        return slot(n.next[i], d.part(&Net::next), n.next);
    case 3:
        return slot(n.layers[i].w, d.part(&Net::layers)[i], n.layers[i]);
    case 4:
        return slot(n.layers[i].w, d.part(&Net::layers), n.layers);
    case 5:
        return slot(n.pairs[i].a, d.part(&Net::pairs)[i], n.pairs[i]);
    case 6:
        return slot(n.pairs[i].b, d.part(&Net::pairs), n.pairs);
    default:
        return slot(n.boxed[i]->w, d.part(&Net::boxed)[i], n.boxed[i]);
    }
}

TEST(no_part_downloads_into_a_buffer_that_was_swapped_with_any_other) {
    std::mt19937 random(1);
    for (int count : {3, 40, many(3000)})
        for (int distance : {width + 1, width}) {
            Host host(count, distance);
            const auto before = host.block;
            auto d = nestra::upload(host.net);
            for (int round = 0; round < 25; ++round) {
                const Slot a = any_slot(random, d, host.net), b = any_slot(random, d, host.net);
                if (a.pointer == b.pointer)
                    continue;
                std::swap(*a.pointer, *b.pointer);
                REQUIRE_ERROR(a.download(), invalid_argument, "after a swap");
                REQUIRE_ERROR(b.download(), invalid_argument, "after a swap");
                std::swap(*a.pointer, *b.pointer);
                a.download(), b.download();
                REQUIRE(host.block == before);
                // Later rounds compare with this transfer, and not with the upload.
                if (round % 5 == 4)
                    a.update();
            }
        }
}

TEST(no_part_moves_alone_once_it_shares_a_row_with_the_rest) {
    std::mt19937 random(2);
    for (int count : {3, many(3000)}) {
        Host host(count);
        Net& net = host.net;
        auto d = nestra::upload(net);
        const Slot last = slot(net.layers[1].w, d.part(&Net::layers)[1], net.layers[1]);
        for (int round = 0; round < 25; ++round) {
            const Slot other = any_slot(random, d, net);
            if (other.pointer == last.pointer)
                continue;
            const Layer own = std::exchange(net.layers[1], {*other.pointer, width});
            REQUIRE_ERROR(last.download(), invalid_argument, "another member");
            REQUIRE_ERROR(last.update(), invalid_argument, "another member");
            net.layers[1] = {*other.pointer + 1, 2};
            REQUIRE_ERROR(last.update(), invalid_argument, "another member");
            net.layers[1] = own;
            last.download(), other.update();
        }
    }
}

TEST(a_row_of_zeros_that_has_traded_places_is_a_swap) {
    Host host(2);
    for (float* row : host.next)
        std::fill_n(row, width, 0.0f);
    auto d = nestra::upload(host.net);
    std::swap_ranges(host.now.begin(), host.now.end(), host.next.begin());
    REQUIRE_ERROR(d.part(&Net::now).download_into(host.net.now), invalid_argument, "after a swap");
}

TEST(rows_may_alternate_between_two_tables_if_each_swap_is_sent) {
    Host host(2);
    auto d = nestra::upload(host.net);
    for (int step = 1; step <= 4; ++step) {
        d.part(&Net::next)[1][0].write(d.part(&Net::now)[1][0].read() + 1);
        const float expected = host.now[1][0] + 1;
        d.part(&Net::next).download_into(host.net.next);
        REQUIRE(host.next[1][0] == expected);
        std::swap_ranges(host.now.begin(), host.now.end(), host.next.begin());
        d.part(&Net::now).update(host.net.now);
    }
}

TEST(rows_that_keep_their_buffers_in_a_new_array_share_nothing) {
    Host host(3);
    auto d = nestra::upload(host.net);
    const auto layers = d.part(&Net::layers);
    // The old array still has its pointers, as freed memory has.
    const auto old = std::exchange(host.net.layers, std::vector<Layer>(host.net.layers));
    layers[2].download_into(host.net.layers[2]);
    layers.download_into(host.net.layers);
    Layer copy = host.net.layers[1];
    layers[1].download_into(copy);
    host.net.layers.push_back({});
    layers.update(host.net.layers);
    host.net.layers.erase(host.net.layers.begin());
    layers.update(host.net.layers);
    REQUIRE(d.download()->layers[0].w[0] == old[1].w[0]);
}

TEST(a_row_may_take_memory_that_another_has_given_up) {
    std::vector<float> block(16, 1);
    std::vector<Layer> layers{{&block[0], 6}, {&block[12], 4}};
    auto d = nestra::upload(layers);
    layers[0].n = 2, layers[1].w = &block[4], block[4] = 5;
    d.part()[1].update(layers[1]);
    d.part()[0].update(layers[0]);
    REQUIRE(d.download()->at(1).w[0] == 5);
}

struct Book {
    std::vector<std::vector<int>> rows;
    std::vector<std::vector<std::vector<int>>> pages;
};

TEST(one_vector_of_many_is_not_downloaded_after_a_swap) {
    Book book{{{1}, {2}}, {{{3}}, {{4}}}};
    auto d = nestra::upload(book);
    book.rows[0].swap(book.rows[1]), book.pages[0].swap(book.pages[1]);
    REQUIRE_ERROR(d.part(&Book::rows)[0].download_into(book.rows[0]), invalid_argument, "a swap");
    REQUIRE_ERROR(d.part(&Book::pages)[0].download_into(book.pages[0]), invalid_argument, "a swap");
    REQUIRE((book.rows[0][0] == 2 && book.pages[0][0][0] == 4));
}

TEST(no_row_is_downloaded_from_a_table_that_was_swapped) {
    Book book{{}, {{{3}}, {{4}}}};
    auto d = nestra::upload(book);
    const auto row = d.part(&Book::pages)[0][0];
    row.download_into(book.pages[1][0]);
    book.pages[0].swap(book.pages[1]);
    REQUIRE_ERROR(row.download_into(book.pages[0][0]), invalid_argument, "a swap");
    row.update(book.pages[0][0]);
    row.download_into(book.pages[0][0]);
}

TEST(a_row_that_was_replaced_hides_no_swap_of_others) {
    Book book{Table(100, [](int) { return 3; }).storage, {}};
    auto d = nestra::upload(book);
    book.rows[1] = std::vector<int>(3);
    book.rows[50].swap(book.rows[60]);
    REQUIRE_ERROR(d.part(&Book::rows)[50].download_into(book.rows[50]), invalid_argument, "a swap");
}

TEST(a_whole_download_knows_the_order_that_a_part_has_sent) {
    Book book{{{3}, {1}, {2}}, {}};
    auto d = nestra::upload(book);
    std::sort(book.rows.begin(), book.rows.end());
    d.part(&Book::rows).update(book.rows);
    d.part(&Book::rows)[0][0].write(7);
    d.download_into(book);
    REQUIRE((book.rows == std::vector<std::vector<int>>{{7}, {2}, {3}}));
    std::rotate(book.rows.begin(), book.rows.begin() + 2, book.rows.end());
    REQUIRE_ERROR(d.download_into(book), invalid_argument, "a swap");
}

struct Steps {
    std::vector<int> now, next;
};

TEST(members_may_alternate_if_only_the_input_is_sent) {
    Steps steps{{1}, {0}};
    auto d = nestra::upload(steps);
    for (int step = 2; step < 6; ++step) {
        d.part(&Steps::next)[0].write(d.part(&Steps::now)[0].read() + 1);
        d.part(&Steps::next).download_into(steps.next);
        steps.now.swap(steps.next);
        REQUIRE(steps.now[0] == step);
        REQUIRE_ERROR(d.part(&Steps::next).download_into(steps.next), invalid_argument, "a swap");
        d.part(&Steps::now).update(steps.now);
    }
}

TEST(new_objects_of_zeros_at_the_addresses_of_freed_ones_are_no_swap) {
    using Boxes = std::vector<std::unique_ptr<Steps>>;
    for (bool is_whole : {true, false}) {
        Boxes boxes;
        for (int i = 1; i <= 4; ++i)
            boxes.push_back(std::make_unique<Steps>(Steps{{i}, {10 * i}}));
        auto d = nestra::upload(boxes);
        std::reverse(boxes.begin(), boxes.end());
        for (auto& box : boxes)
            box->now[0] = box->next[0] = 0;
        is_whole ? d.download_into(boxes) : d.part().download_into(boxes);
        REQUIRE(boxes[3]->next[0] == 40);
    }
}

TEST(new_rows_at_the_addresses_of_freed_ones_are_downloaded_one_by_one) {
    for (int step : {0, 1}) {
        const auto rows = Table(100, [](int) { return 3; }).storage;
        Book book{rows, {}};
        auto d = nestra::upload(book);
        // An allocator gives the same addresses again, in another order.
        std::reverse(book.rows.begin(), book.rows.end());
        for (int i = 0; i < 100; ++i)
            book.rows[i].assign(3, -i * step);
        for (int i = 0; i < 100; ++i)
            d.part(&Book::rows)[i].download_into(book.rows[i]);
        REQUIRE(book.rows == rows);
    }
}

} // namespace crossings

// `download_into` from a clone or a restored value, which has no upload to compare its target with.
#include "copies.hpp"

namespace copies_in_place {

using namespace copies;

struct Buffers {
    int *now, *next;
};

void describe(nestra::Fields& f, Buffers& buffers) {
    f.array(buffers.now, 2);
    f.array(buffers.next, 2);
}

TEST(buffers_that_were_swapped_since_the_last_download_are_refused) {
    std::vector<int> a{0, 1}, b{0, 2};
    for_each_copy(nestra::upload(Buffers{a.data(), b.data()}), [](auto& copy) {
        std::vector<int> first(2), second(2);
        Buffers host{first.data(), second.data()};
        copy.download_into(host);
        std::swap(host.now, host.next);
        REQUIRE_ERROR(copy.download_into(host), invalid_argument, "contents of the wrong one");
        REQUIRE((first[1] == 1 && second[1] == 2));

        // Buffers that were filled anew are other buffers, although they start as before.
        first = {0, 8}, second = {0, 9};
        copy.download_into(host);
        REQUIRE((host.now[1] == 1 && host.next[1] == 2));
    });
}

TEST(a_new_target_may_reuse_a_buffer_of_the_last_one_with_its_contents) {
    Table source(4, [](int) { return 2; }), first(4, [](int) { return 2; }),
        second(4, [](int) { return 2; });
    const auto clone = nestra::upload(source.rows.data(), 4, 2).clone();
    clone.download_into(first.rows.data());
    second.rows[3] = first.rows[0], second.rows[0][0] = -1;
    clone.download_into(second.rows.data());
    REQUIRE((second.rows[0][0] == 0 && second.rows[3][1] == 301));
}

TEST(rows_that_were_swapped_or_moved_are_refused_among_new_ones) {
    const auto two = [](int) { return 2; };
    for (int renewed : {3, 18}) {
        Table host(20, two), other(20, two);
        const auto clone = nestra::upload(other.rows.data(), 20, 2).clone();
        clone.download_into(host.rows.data());
        Table fresh(renewed, two);
        std::copy(fresh.rows.begin(), fresh.rows.end(), host.rows.begin() + 2);
        std::swap(host.rows[0], host.rows[1]);
        REQUIRE_ERROR(clone.download_into(host.rows.data()), invalid_argument, "the wrong one");
        if (renewed == 3) {
            int last[2] = {};
            host.rows[1] = last;
            REQUIRE_ERROR(clone.download_into(host.rows.data()), invalid_argument, "the wrong one");
        }
    }
}

TEST(a_clone_knows_the_members_of_the_uploaded_struct) {
    std::vector<int> a{0, 1}, b{0, 2};
    Buffers host{a.data(), b.data()};
    const auto clone = nestra::upload(host).clone();
    std::swap(host.now, host.next);
    REQUIRE_ERROR(clone.download_into(host), invalid_argument, "contents of the wrong one");
    std::swap(host.now, host.next);
    a[1] = 7;
    clone.download_into(host);
    REQUIRE(a[1] == 1);
}

TEST(a_clone_knows_the_order_of_the_uploaded_rows) {
    for (int count : {2, 300}) {
        Table table(count, [](int) { return 2; });
        const auto clone = nestra::upload(table.rows.data(), count, 2).clone().clone();
        std::swap(table.rows[0], table.rows[1]);
        REQUIRE_ERROR(clone.download_into(table.rows.data()), invalid_argument, "the wrong one");
        REQUIRE((table.rows[0][0] == 100 && table.rows[1][0] == 0));
        std::swap(table.rows[0], table.rows[1]);
        table.rows[1][1] = -1;
        clone.download_into(table.rows.data());
        REQUIRE(table.rows[1][1] == 101);
    }

    std::vector<std::vector<int>> rows{{1, 2}, {3, 4}, {5, 6}};
    auto original = nestra::upload(rows);
    const auto before = original.clone();
    rows[0].swap(rows[2]);
    REQUIRE_ERROR(before.download_into(rows), invalid_argument, "the wrong one");
    original.update(rows);
    original.clone().download_into(rows);
    REQUIRE(rows == std::vector<std::vector<int>>{{5, 6}, {3, 4}, {1, 2}});
}

TEST(a_program_that_tells_of_its_swaps_can_return_to_a_clone) {
    std::vector<int> a{0, 1}, b{0, 2};
    Buffers host{a.data(), b.data()};
    auto d = nestra::upload(host);
    const auto checkpoint = d.clone();
    for (int round = 0; round < 4; ++round) {
        Buffers root = d.value();
        std::swap(host.now, host.next), std::swap(root.now, root.next);
        round % 2 ? d.update(host) : d.set_value(root);
        checkpoint.download_into(host);
        REQUIRE((host.now[1] == 1 && host.next[1] == 2));
    }

    // A copy whose pointers the program has still notices a swap since its own last download.
    std::swap(host.now, host.next);
    d = checkpoint.clone();
    REQUIRE(d.value().now != nullptr);
    d.download_into(host);
    REQUIRE(host.now[1] == 1);
    std::swap(host.now, host.next);
    REQUIRE_ERROR(d.download_into(host), invalid_argument, "the wrong one");
}

TEST(a_checkpoint_hears_of_the_swaps_of_a_value_that_was_returned_to_it) {
    std::vector<int> a{1, 1}, b{2, 2};
    Buffers host{a.data(), b.data()};
    auto d = nestra::upload(host);
    for (int round = 0; round < 4; ++round) {
        const auto checkpoint = d.clone();
        d = checkpoint.clone();
        Buffers root = d.value();
        std::swap(host.now, host.next), std::swap(root.now, root.next);
        round % 2 ? d.update(host) : d.set_value(root);
        const int saved = host.next[1];
        checkpoint.download_into(host);
        REQUIRE(host.now[1] == saved);
        d.update(host);
    }
}

TEST(a_clone_still_refuses_a_swap_after_updates_that_told_of_none) {
    std::vector<int> a{1, 1}, b{2, 2};
    Buffers host{a.data(), b.data()};
    auto d = nestra::upload(host);
    const auto clone = d.clone();
    d.update(host);
    d.part(&Buffers::now).update(host.now);
    d.set_value(d.value());
    d.update(host);
    std::swap(host.now, host.next);
    REQUIRE_ERROR(clone.download_into(host), invalid_argument, "the wrong one");

    Rows rows{{1, 2}, {3, 4}};
    auto of_rows = nestra::upload(rows);
    for (bool is_part : {false, true}) {
        const auto checkpoint = of_rows.clone();
        const auto update = [&] { is_part ? of_rows.part().update(rows) : of_rows.update(rows); };
        const Rows saved = rows;
        update();
        std::swap(rows[0], rows[1]);
        REQUIRE_ERROR(checkpoint.download_into(rows), invalid_argument, "the wrong one");
        update();
        checkpoint.download_into(rows);
        REQUIRE(rows == saved);
        of_rows.update(rows);
    }
}

TEST(a_new_buffer_of_zeros_may_have_the_address_of_a_freed_one) {
    std::vector<int> a{1, 2}, zeros(2), other(2);
    Buffers host{a.data(), zeros.data()};
    const auto d = nestra::upload(host);
    host = {zeros.data(), a.data()};
    REQUIRE_ERROR(d.download_into(host), invalid_argument, "the wrong one");
    host = {zeros.data(), other.data()};
    d.download_into(host);
    REQUIRE(zeros[1] == 2);
}

TEST(sparse_rows_that_were_swapped_are_refused_and_reused_memory_is_not) {
    for (int place : {300, 5}) {
        Rows rows(2, std::vector<int>(1000));
        rows[0][place] = 1, rows[1][place] = 2;
        int* table[] = {rows[0].data(), rows[1].data()};
        const auto original = nestra::upload(+table, 2, 1000), clone = original.clone();
        const auto flat = nestra::upload_flat(+table, 2, 1000);
        const auto check = [&](const auto& source) {
            std::swap(table[0], table[1]);
            REQUIRE_ERROR(source.download_into(table), invalid_argument, "the wrong one");
            if (place == 5) {
                ++table[0][0];
                REQUIRE_ERROR(source.download_into(table), invalid_argument, "the wrong one");
            }
            // This is what `free` and `malloc` leave of the rows.
            table[0][0] = 77, table[1][0] = 78;
            source.download_into(table);
            REQUIRE((table[0][place] == 1 && table[1][place] == 2 && table[0][0] == 0));
            std::swap(table[0], table[1]);
            std::swap(rows[0][place], rows[1][place]);
        };
        check(clone), check(original), check(flat);
    }
}

struct Vertex {
    int value;
    Vertex* parent;
    std::vector<Vertex> children;
    std::vector<Vertex*> edges;
};

void describe(nestra::Fields& f, Vertex& it) {
    f.object(it.parent), f.member(it.children);
    f.each(it.edges, [](nestra::Fields& f, Vertex*& edge) { f.object(edge); });
}

TEST(a_graph_whose_nodes_lie_in_an_array_comes_back_from_a_copy) {
    // The digits of `graph` are the edges of three children, of which 3 is none.
    for (int graph = 0; graph < 128; ++graph) {
        Vertex root{9, nullptr, std::vector<Vertex>(3), {}};
        for (int i = 0; i < 3; ++i) {
            root.children[i].value = i, root.children[i].parent = graph < 64 ? nullptr : &root;
            if (const int edge = graph >> 2 * i & 3; edge < 3)
                root.children[i].edges = {&root.children[edge]};
        }
        for_each_copy(nestra::upload(root), [&](auto& copy) {
            root.children[2].value = -1;
            copy.download_into(root);
            REQUIRE(root.children[2].value == 2);
        });
    }
}

struct Arena {
    char* bytes;
    Node* head;
};

void describe(nestra::Fields& f, Arena& it) {
    f.array(it.bytes, 2 * sizeof(Node)), f.object(it.head);
}

TEST(the_pointers_in_an_arena_of_bytes_stay_on_the_host) {
    Node nodes[2] = {{1, &nodes[1], {}}, {2, nullptr, {}}};
    Arena host{reinterpret_cast<char*>(nodes), nodes};
    const auto clone = nestra::upload(host).clone();
    nodes[1].value = 0;
    clone.download_into(host);
    REQUIRE((nodes[0].next == &nodes[1] && nodes[1].value == 2));
}

struct TwoViews {
    int** typed;
    void** untyped;
    int** marks;
};

void describe(nestra::Fields& f, TwoViews& it) {
    f.array(it.typed, 2, 2), f.array(it.untyped, 2, 8);
    f.each(it.marks, 2, [](nestra::Fields& f, int*& mark) { f.alias(mark); });
}

TEST(a_pointer_may_be_described_in_several_ways) {
    Table table(2, [](int) { return 2; });
    TwoViews host{table.rows.data(), reinterpret_cast<void**>(table.rows.data()),
                  table.rows.data()};
    for_each_copy(nestra::upload(host), [&](auto& copy) {
        const auto found = copy.download();
        REQUIRE((found->typed[1][1] == 101 && found->untyped[1] == found->marks[1]));
        table.rows[1][1] = 0;
        copy.download_into(host);
        REQUIRE(table.rows[1][1] == 101);
    });
}

struct Labelled {
    int* row;
    int rank;
    const char* label;
};

void describe(nestra::Fields& f, Labelled& it) {
    f.array(it.row, 2);
    f.skip(it.label);
}

TEST(structs_with_skipped_members_are_told_apart_by_their_rows) {
    Table table(2, [](int) { return 2; });
    Labelled host[] = {{table.rows[0], 0, "a"}, {table.rows[1], 0, "b"}};
    auto swapped = nestra::upload(host, 2).clone();
    Labelled* root = swapped.get();
    launch(KERNEL {
        const Labelled held = root[0];
        root[0] = root[1], root[1] = held;
    });
    REQUIRE_ERROR(swapped.download_into(host), invalid_data, "reordered");

    host[1].rank = 1;
    auto ranked = nestra::upload(host, 2).clone();
    root = ranked.get();
    launch(KERNEL { root[0].rank = 1, root[1].rank = 0; });
    ranked.download_into(host);
    REQUIRE((host[0].rank == 1 && host[1].rank == 0 && host[1].row[0] == 100));
}

struct Range {
    int *begin, *end;
};

void describe(nestra::Fields& f, Range& range) {
    f.array(range.begin, range.end - range.begin);
    f.alias(range.end);
}

TEST(the_rows_of_a_target_may_touch_but_not_overlap) {
    int apart[] = {1, 2, 3, 0, 0, 4, 5, 6};
    const std::vector<Range> source{{apart, apart + 3}, {apart + 5, apart + 8}};
    for_each_copy(nestra::upload(source), [](auto& copy) {
        int block[6] = {};
        std::vector<Range> target{{block, block + 3}, {block + 3, block + 6}};
        copy.download_into(target);
        REQUIRE((block[2] == 3 && block[3] == 4));
    });

    Table table(3, [](int) { return 2; });
    const auto clone = nestra::upload(table.rows.data(), 3, 2).clone();
    int block[3], *rows[] = {table.rows[0], block, block + 1};
    REQUIRE_ERROR(clone.download_into(+rows), invalid_data, "[1]", "overlaps another");
}

} // namespace copies_in_place

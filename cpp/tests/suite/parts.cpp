// Transfers of a part, and what they do to the rest of the value.
#include "support.hpp"

namespace parts {

using nestra::Fields;

struct Shared {
    std::shared_ptr<std::vector<int>> a, b, alone;
};

struct Row {
    float* p;
    int n;
};
void describe(Fields& f, Row& r) { f.array(r.p, r.n); }

struct Rows {
    Row window, all;
};

struct Cursor {
    std::vector<float> values, others;
    float* at;
};
void describe(Fields& f, Cursor& c) { f.member(c.values), f.member(c.others), f.alias(c.at); }

TEST(a_part_that_shares_memory_keeps_its_shape) {
    const char* const cure = "`update` the whole value";
    const auto target = std::make_shared<std::vector<int>>(2, 1);
    Shared shared{target, target, std::make_shared<std::vector<int>>(1)};
    auto d = nestra::upload(shared);
    target->resize(50), shared.alone->resize(9);
    REQUIRE_ERROR(d.part(&Shared::a).update(shared.a), invalid_argument, cure);
    REQUIRE_ERROR(d.part(&Shared::a).update(nullptr), invalid_argument, cure);
    d.part(&Shared::alone).update(shared.alone);
    const auto got = d.download();
    REQUIRE((got->a == got->b && got->a->size() == 2 && got->alone->size() == 9));

    float block[4] = {};
    Rows rows{{block, 2}, {block, 4}};
    auto overlapping = nestra::upload(rows);
    rows.window.n = 3;
    REQUIRE_ERROR(overlapping.part(&Rows::window).update(rows.window), invalid_argument, cure);

    for (int index : {0, 1, 4}) {
        Cursor cursor{{1, 2, 3, 4}, {5, 6, 7, 8}, nullptr};
        cursor.values.reserve(100);
        cursor.at = cursor.values.data() + index;
        auto aliased = nestra::upload(cursor);
        cursor.values.resize(50), cursor.others.resize(50);
        REQUIRE_ERROR(aliased.part(&Cursor::values).update(cursor.values), invalid_argument, cure);
        aliased.part(&Cursor::others).update(cursor.others);
        REQUIRE(aliased.part(&Cursor::others).size() == 50);
    }
}

TEST(a_part_whose_arrays_overlap_in_another_way_loses_no_write) {
    float a[2] = {1, 2}, b[2] = {3, 4};
    Rows apart{{a, 2}, {b, 2}}, together{{a, 2}, {a, 2}};
    auto d = nestra::upload(apart);
    REQUIRE_ERROR(d.part().download_into(together), invalid_data, "overlap");
    REQUIRE((a[0] == 1 && a[1] == 2));

    struct Outer {
        Rows rows;
    };
    auto outer = nestra::upload(Outer{together});
    outer.part(&Outer::rows).update(apart);
    auto got = outer.download();
    REQUIRE((got->rows.window.p[0] == 1 && got->rows.all.p[0] == 3));
    outer.part(&Outer::rows).update(together);
    got = outer.download();
    REQUIRE((got->rows.window.p == got->rows.all.p && got->rows.all.p[1] == 2));
}

struct Thing {
    float* shine;
};
void describe(Fields& f, Thing& t) { f.object(t.shine); }

struct Scene {
    std::vector<float> shines;
    std::vector<Thing> things;
};

TEST(a_part_that_the_host_has_pointed_elsewhere_in_the_value_is_refused) {
    const char* const cure = "`update` the whole value";
    Scene scene{{1, 2}, {}};
    auto d = nestra::upload(scene);
    scene.things = {{&scene.shines[0]}};
    REQUIRE_ERROR(d.part(&Scene::things).update(scene.things), invalid_argument, cure);

    d.update(scene);
    scene.shines[0] = 3;
    d.part(&Scene::things).update(scene.things);
    scene.things[0].shine = &scene.shines[1];
    REQUIRE_ERROR(d.part(&Scene::things).update(scene.things), invalid_argument, cure);
    REQUIRE_ERROR(d.part(&Scene::things).download_into(scene.things), invalid_data, cure);
    REQUIRE((scene.shines == std::vector<float>{3, 2} && d.download()->shines == scene.shines));

    Cursor cursor{{1, 2, 3}, {}, nullptr};
    cursor.at = &cursor.values[0];
    auto aliased = nestra::upload(cursor);
    aliased.part(&Cursor::at).update(cursor.at);
    cursor.at += 2;
    REQUIRE_ERROR(aliased.part(&Cursor::at).update(cursor.at), invalid_data, cure);

    // `other` follows the root on the host, as `block` does on the device.
    float block[4] = {};
    struct {
        float gap[4];
        Rows rows;
        float other[4];
    } host{{}, {{block, 2}, {block, 4}}, {8, 9}};
    auto overlapping = nestra::upload(host.rows);
    REQUIRE_ERROR(overlapping.part(&Rows::window).update({host.other, 2}), invalid_argument, cure);
}

struct Weights {
    float *first, *second;
    Row row;
};
void describe(Fields& f, Weights& w) { f.array(w.first, 4), f.array(w.second, 4), f.member(w.row); }

TEST(a_member_that_the_host_has_led_into_the_array_of_another_is_refused) {
    std::vector<float> a(4, 1), b(4, 2), c(2, 3);
    Weights weights{a.data(), b.data(), {c.data(), 2}};
    auto d = nestra::upload(weights);
    weights.second = weights.first;
    REQUIRE_ERROR(d.part(&Weights::second).update(weights.second), invalid_argument,
                  "another member");
    weights.second = b.data();
    for (int n : {2, 3}) {
        weights.row = {a.data() + 1, n};
        REQUIRE_ERROR(d.part(&Weights::row).update(weights.row), invalid_argument,
                      "another member");
    }
    REQUIRE((d.download()->second[0] == 2 && d.download()->row.p[0] == 3));

    // Neither a swap, nor a source that is no member, makes two members share an array.
    d.part(&Weights::row).update({a.data(), 2});
    weights.row = {c.data(), 2};
    std::swap(weights.first, weights.second);
    d.part(&Weights::first).update(weights.first);
    d.part(&Weights::second).update(weights.second);
    const auto got = d.download();
    REQUIRE((got->first[0] == 2 && got->second[0] == 1 && got->row.p[0] == 1));
}

TEST(a_part_may_get_objects_of_its_own_and_none_of_another) {
    const char* const cure = "`update` the whole value";
    const auto make = [](int value) { return std::make_shared<std::vector<int>>(1, value); };
    Shared shared{make(1), nullptr, make(2)};
    shared.b = shared.a;
    auto d = nestra::upload(shared);
    REQUIRE_ERROR(d.part(&Shared::a).update(make(5)), invalid_argument, cure);
    REQUIRE_ERROR(d.part(&Shared::alone).update(shared.a), invalid_argument, cure);
    const auto first = shared.alone;
    for (int size : {1, 4, 9, 9}) {
        shared.alone = std::make_shared<std::vector<int>>(size, size);
        d.part(&Shared::alone).update(shared.alone);
        shared.alone->back() = 0;
        d.part(&Shared::alone).download_into(shared.alone);
        REQUIRE(shared.alone->back() == size);
    }
    REQUIRE((d.download()->b->at(0) == 1 && d.bytes() > nestra::upload(shared).bytes()));

    Shared apart{make(1), make(2), nullptr};
    auto e = nestra::upload(apart);
    apart.alone = make(3);
    e.part(&Shared::alone).update(apart.alone);
    REQUIRE_ERROR(e.part(&Shared::a).update(apart.alone), invalid_argument, cure);
}

struct Work {
    float* w;
};
void describe(Fields& f, Work& w) { f.scratch(w.w, 2); }

TEST(a_scratch_member_has_no_host_array_to_transfer) {
    float numbers[2] = {};
    Work work{numbers};
    auto d = nestra::upload(work);
    REQUIRE_ERROR(d.part(&Work::w).download_into(work.w), invalid_argument, "`read` or `write`");
}

struct Grid {
    std::vector<double> now, next;
};

TEST(a_swap_is_refused_until_both_parts_are_updated) {
    Grid grid{{1}, {2}};
    auto d = nestra::upload(grid);
    grid.now.swap(grid.next);
    REQUIRE_ERROR(d.part(&Grid::now).download_into(grid.now), invalid_argument, "after a swap");
    REQUIRE((grid.now[0] == 2 && grid.next[0] == 1));
    d.part(&Grid::now).update(grid.now);
    REQUIRE_ERROR(d.download_into(grid), invalid_argument, "after a swap");
    d.part(&Grid::next).update(grid.next);
    d.part(&Grid::next)[0].write(7);
    d.download_into(grid);
    REQUIRE((grid.now[0] == 2 && grid.next[0] == 7));
    grid.now.swap(grid.next);
    REQUIRE_ERROR(d.part(&Grid::next).download_into(grid.next), invalid_argument, "after a swap");
    std::vector<double> elsewhere(1);
    d.part(&Grid::next).download_into(elsewhere);
    REQUIRE(elsewhere[0] == 7);
}

struct Sheet {
    std::vector<std::vector<int>> rows;
    std::vector<Grid> grids;
    int** raw;
    int count;
};
void describe(Fields& f, Sheet& s) {
    f.member(s.rows), f.member(s.grids), f.array(s.raw, s.count, 3);
}

TEST(deeper_rows_of_a_part_that_the_host_has_swapped_are_not_crossed) {
    // With a distance of 3, the raw rows touch.
    for (int distance : {4, 3}) {
        const int count = many(20'000);
        std::vector<int> block(count * distance);
        std::vector<int*> raw;
        for (int i = 0; i < count; ++i)
            raw.push_back(&(block[i * distance] = i));
        Sheet sheet{Table(count, [](int) { return 3; }).storage,
                    {{{1}, {2}}, {{3}, {4}}},
                    raw.data(),
                    count};
        auto d = nestra::upload(sheet);
        const auto rows = d.part(&Sheet::rows);
        rows[0][0].write(-1);
        rows.download_into(sheet.rows);
        d.part(&Sheet::raw).download_into(sheet.raw);

        std::swap(sheet.rows[7], sheet.rows[count - 1]), std::swap(raw[0], raw[8]);
        sheet.grids[1].now.swap(sheet.grids[1].next);
        REQUIRE_ERROR(rows.download_into(sheet.rows), invalid_argument, "[7]`", "after a swap");
        REQUIRE_ERROR(d.part(&Sheet::raw).download_into(sheet.raw), invalid_argument, "[0]`");
        REQUIRE_ERROR(d.part(&Sheet::grids)[1].download_into(sheet.grids[1]), invalid_argument,
                      "after a swap");
        REQUIRE((sheet.rows[7][0] == 100 * (count - 1) && sheet.grids[1].now[0] == 4));

        for (int size : {count, count + 1}) {
            sheet.rows.resize(size, {1, 2, 3});
            rows.update(sheet.rows);
            rows.download_into(sheet.rows);
            std::swap(sheet.rows[1], sheet.rows[2]);
            REQUIRE_ERROR(rows.download_into(sheet.rows), invalid_argument, "[1]`", "after a swap");
        }

        // Buffers that were freed and handed out again have new contents.
        std::reverse(sheet.rows.begin(), sheet.rows.end());
        for (auto& row : sheet.rows)
            row.assign(3, 0);
        rows.download_into(sheet.rows);
        REQUIRE(sheet.rows[0][0] == -1);
    }
}

TEST(new_rows_that_have_the_addresses_of_freed_ones_are_no_swap_in_a_part) {
    const auto make = [] { return Table(6, [](int) { return 3; }).storage; };
    Sheet sheet{make(), {}, nullptr, 0};
    auto d = nestra::upload(sheet);
    auto other = make();
    d.part(&Sheet::rows).update(other);
    // An allocator gives the same addresses again, in another order, and the program fills them as
    // before.
    for (auto* rows : {&other, &sheet.rows}) {
        std::reverse(rows->begin(), rows->end());
        for (int i = 0; i < 6; ++i)
            (*rows)[i][0] = 100 * i;
        d.part(&Sheet::rows).download_into(*rows);
        REQUIRE(*rows == make());
        d.part(&Sheet::rows).download_into(*rows);
    }
}

TEST(buffers_that_have_gone_to_rows_of_other_sizes_or_to_another_value_are_no_swap) {
    const std::vector<std::vector<int>> rows{{1, 2, 3}, {4, 5}};
    Sheet sheet{rows, {}, nullptr, 0};
    sheet.rows[1].reserve(3);
    auto d = nestra::upload(sheet);
    std::swap(sheet.rows[0], sheet.rows[1]);
    sheet.rows[0].resize(3), sheet.rows[1].resize(2);
    d.part(&Sheet::rows).download_into(sheet.rows);
    REQUIRE(sheet.rows == rows);

    sheet.rows = {{1, 2}, {3, 4}};
    d.update(sheet);
    std::vector<std::vector<int>> other;
    other.push_back(std::move(sheet.rows[1])), other.push_back(std::move(sheet.rows[0]));
    d.part(&Sheet::rows).download_into(other);
    REQUIRE(other[0][0] == 1);
}

TEST(a_part_is_found_again_after_an_update) {
    Sheet sheet{{{1, 2, 3, 4, 5, 6, 7, 8}, {9, 10}}, {}, nullptr, 0};
    auto d = nestra::upload(sheet);
    const auto rows = d.part(&Sheet::rows);
    const auto cell = rows[1][1];
    sheet.rows = {{1}, {2, 3, 4, 5, 6, 7, 8, 9}};
    d.update(sheet);
    REQUIRE(cell.read() == 3);
    rows.update({{}, {20, 21}, {}});
    cell.write(cell.read() + 1);
    REQUIRE(d.download()->rows[1][1] == 22);
    sheet.rows[1].assign(50'000, 6);
    d.update(sheet);
    REQUIRE((cell.read() == 6 && rows[1].size() == 50'000));
    sheet.rows[1].resize(1);
    d.update(sheet);
    REQUIRE_ERROR(cell.read(), invalid_argument, "no longer has that element");
}

struct Link {
    std::unique_ptr<Link> next;
    int numbers[2];
};

TEST(a_part_far_along_a_list_must_be_taken_anew_after_an_update) {
    Link list{};
    for (int i = 1; i <= 70; ++i)
        list = {std::make_unique<Link>(std::move(list)), {0, i}};
    auto d = nestra::upload(list);
    auto link = d.part();
    const auto near = link[&Link::next][&Link::numbers][1];
    for (int i = 0; i < 69; ++i)
        link = link[&Link::next][0];
    REQUIRE(link[&Link::numbers][1].read() == 1);
    d.update(*list.next);
    REQUIRE(near.read() == 68);
    REQUIRE_ERROR(link[&Link::numbers][1].read(), invalid_argument, "too many pointers");
}

struct Ghosts {
    double* u;
};
void describe(Fields& f, Ghosts& g) { f.from(-2).array(g.u, 8); }

TEST(a_shifted_pointer_has_negative_indices_and_may_be_null) {
    double cells[8] = {};
    Ghosts ghosts{cells + 2};
    auto d = nestra::upload(ghosts);
    d.part(&Ghosts::u)[-1].write(9);
    d.download_into(ghosts);
    REQUIRE(cells[1] == 9);
    REQUIRE_ERROR(d.part(&Ghosts::u)[-1000].read(), invalid_argument, "outside the upload");
    REQUIRE_ERROR(nestra::upload(Ghosts{}), invalid_argument, "it is null, but its count is 8");
}

struct ArenaNode {
    int value;
    ArenaNode* next;
};
void describe(Fields& f, ArenaNode& node) { f.object(node.next); }

struct ByteArena {
    char* bytes;
    ArenaNode* head;
};
void describe(Fields& f, ByteArena& arena) {
    f.array(arena.bytes, 2 * sizeof(ArenaNode)), f.object(arena.head);
}

TEST(a_part_of_bytes_leaves_alone_the_pointers_that_lie_in_it) {
    ArenaNode nodes[2] = {{1, &nodes[1]}, {2, nullptr}};
    ByteArena host{reinterpret_cast<char*>(nodes), nodes};
    auto d = nestra::upload(host);
    nodes[1].value = 0;
    d.part(&ByteArena::bytes).download_into(host.bytes);
    REQUIRE((nodes[0].next == &nodes[1] && nodes[1].value == 2));
    nodes[1].value = 7;
    d.part(&ByteArena::bytes).update(host.bytes);
    REQUIRE(d.download()->head->next->value == 7);
}

} // namespace parts

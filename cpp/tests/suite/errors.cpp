// Bad host values, and kernels that change the shape.
#include "support.hpp"

#include <nestra/heap/host.hpp>

#include <random>

struct Optics {
    int** tubes;
    int* lengths;
    long count;
};

void describe(nestra::Fields& f, Optics& o) {
    f.array(o.lengths, o.count);
    f.array(o.tubes, o.count, [&](int i) { return o.lengths[i]; });
}

namespace errors {

using nestra::Fields;

TEST(one_unusual_row_is_found_at_any_place_in_a_batch) {
    std::vector<std::vector<int>> storage(300, std::vector<int>(1100, 5));
    std::vector<int*> rows;
    std::vector<long> lengths;
    for (auto& row : storage)
        rows.push_back(row.data()), lengths.push_back(rows.size() % 7);
    auto on_device = nestra::upload(storage[0].data(), 9);
    const auto upload = [&] {
        return nestra::upload(rows.data(), 300, [&](std::size_t i) { return lengths[i]; });
    };
    for (const int at : {0, 77, 127, 128, 299}) {
        const std::string place = "[" + std::to_string(at) + "]`";
        lengths[at] = 1100;
        REQUIRE(upload().download()[at][1099] == 5);
        lengths[at] = (1L << 62) + 1;
        REQUIRE_ERROR(upload(), invalid_argument, place.c_str(), "overflows");
        lengths[at] = 1, rows[at] = nullptr;
        REQUIRE_ERROR(upload(), invalid_argument, place.c_str(), "null");
        rows[at] = on_device.get();
        REQUIRE_ERROR(upload(), invalid_argument, place.c_str(), "`f.keep`");
        lengths[at] = 0;
        REQUIRE(upload().download()[at] == nullptr);
    }
}

TEST(bad_counts_and_null_pointers_are_refused_with_their_path) {
    Table table(many(200'000), [](int) { return 7; });
    Optics optics{table.rows.data(), table.lengths.data(), many(200'000)};
    auto d = nestra::upload(optics);
    table.lengths[3] = -2;
    REQUIRE_ERROR(nestra::upload(optics), invalid_argument, "`Optics[+0][3]`", "-2 is negative");
    table.lengths[3] = 7;
    table.rows[1999] = nullptr;
    REQUIRE_ERROR(d.update(optics), invalid_argument, "`Optics[+0][1999]`", "null", "count is 7");
    REQUIRE(d.download()->tubes[1999][6] == 199'906);

    optics.count = 1L << 62;
    REQUIRE_ERROR(nestra::upload(optics), invalid_argument, "`Optics[+8]`", "overflows");
    optics.count = 1L << 50;
    REQUIRE_ERROR(nestra::upload(optics), out_of_memory, "`Optics[+8]`", "4503599627370496 bytes");
    REQUIRE_ERROR(nestra::upload(optics.lengths, std::size_t(-1)), invalid_argument, "overflows");
    auto negative =
        REQUIRE_ERROR(nestra::allocate<int**>(2, -1), invalid_argument, "`int**[0]`", "negative");
    REQUIRE(negative.path() == "int**[0]");
    optics = {nullptr, nullptr, 1};
    REQUIRE_ERROR(nestra::upload(optics), invalid_argument, "`Optics[+8]`", "null");
}

TEST(an_error_has_each_fact_that_the_library_reports) {
    namespace abi = nestra::detail::abi;
    using Index = nestra::Error::Index;
    using Coordinates = nestra::Error::Coordinates;
    const abi::Coordinates block{1, 2, 3}, thread{4, 5, 6};
    const std::size_t bytes = 7;
    const std::pair<abi::Int128, Index> indices[] = {{{UINT64_MAX, -1}, -1},
                                                     {{UINT64_MAX, 0}, UINT64_MAX}};
    for (const auto& [halves, index] : indices) {
        const abi::ErrorReport report{abi::ErrorKind::kernel,
                                      {"bad index", 9},
                                      {"rows[1]...", 7},
                                      &halves,
                                      &block,
                                      &thread,
                                      &bytes};
        nestra::detail::Call call;
        call.report(&call, &report);
        const auto error = REQUIRE_ERROR(call.check(false), kernel, "bad index");
        REQUIRE(error.path() == "rows[1]");
        REQUIRE(error.index() == index);
        REQUIRE(error.block() == Coordinates{1, 2, 3});
        REQUIRE(error.thread() == Coordinates{4, 5, 6});
        REQUIRE(error.bytes() == bytes);
    }
}

TEST(a_part_that_is_out_of_bounds_gives_its_index) {
    auto d = nestra::upload(std::vector<int>(2));
    REQUIRE((REQUIRE_ERROR(d.part()[5].read(), invalid_argument, "index 5").index() == 5));
}

TEST(an_error_has_no_fact_that_does_not_apply) {
    nestra::Heap heap;
    const auto error = REQUIRE_ERROR(nestra::Heap(), invalid_argument, "already");
    REQUIRE(!error.path());
    REQUIRE(!error.index());
    REQUIRE(!error.block());
    REQUIRE(!error.thread());
    REQUIRE(!error.bytes());
}

struct Scene {
    long id;
    Optics optics;
    std::vector<Optics> spares;
};

TEST(paths_use_the_names_that_were_given) {
    auto description = [](Fields& f, Scene& s) {
        f.named("optics").member(s.optics);
        f.named("spares").each(s.spares, [](Fields& f, Optics& o) {
            f.skip(o.lengths);
            f.named("tubes").array(o.tubes, o.count, 1);
        });
    };
    int* rows[] = {nullptr};
    Scene scene{0, {}, {{}, {rows, nullptr, 1}}};
    REQUIRE_ERROR(nestra::upload(scene, description), invalid_argument,
                  "Scene.spares[1].tubes[0]`");
    scene.optics.count = -1;
    REQUIRE_ERROR(nestra::upload(scene, description), invalid_argument, "Scene.optics[+16]`");
}

TEST(a_description_may_only_name_members_and_each_only_once) {
    Optics optics{}, *pointer = &optics;
    auto through = [](Fields& f, Optics*& p) { f.array(p->lengths, 0); };
    REQUIRE_ERROR(nestra::upload(pointer, through), invalid_argument, "not a member");
    auto twice = [](Fields& f, Optics& o) {
        describe(f, o);
        f.skip(o.lengths);
    };
    REQUIRE_ERROR(nestra::upload(optics, twice), invalid_argument, "`Optics[+8]`", "twice");
}

TEST(an_exception_from_a_description_reaches_the_caller_from_any_thread) {
    Table table(300'000, [](int) { return 0; });
    auto length = [](int i) { return i == 299'000 ? throw 42 : 0; };
    int caught = 0;
    try {
        nestra::upload(table.rows.data(), 300'000, length).reset();
    } catch (int thrown) {
        caught = thrown;
    }
    REQUIRE(caught == 42);
}

struct Buffers {
    int *now, *next;
    int step;
};

void describe(Fields& f, Buffers& b) {
    f.array(b.now, 2);
    f.array(b.next, 2);
}

TEST(two_buffers_that_the_kernel_swapped_stop_download_into_and_not_download) {
    int a[] = {1, 2}, b[] = {0, 0};
    Buffers host{a, b, 0};
    auto d = nestra::upload(host);
    Buffers* p = d.get();
    auto step = KERNEL {
        int* old = p->now;
        p->next[1] = old[1] + 10;
        *p = {p->next, old, p->step + 1};
    };
    launch(step);
    REQUIRE_ERROR(d.download_into(host), invalid_data, "Buffers[+0]`", "download()");
    REQUIRE(host.step == 0);
    REQUIRE(b[1] == 0);
    REQUIRE(host.now == a);
    REQUIRE(d.download()->now[1] == 12);
    launch(step);
    d.download_into(host);
    REQUIRE(host.step == 2);
    REQUIRE(a[1] == 22);
    REQUIRE(b[1] == 12);
}

TEST(a_changed_row_pointer_in_a_large_table_leaves_the_whole_host_untouched) {
    const int count = many(200'000);
    Table table(count, [](int) { return 7; });
    std::vector<int**> planes;
    for (int i = 0; i < count; i += 4)
        planes.push_back(&table.rows[i]);
    const auto before = table.storage;
    auto rows = nestra::upload(table.rows.data(), count, 7);
    auto cube = nestra::upload(planes.data(), planes.size(), 4, 7);
    auto vectors = nestra::upload(table.storage);
    int **r = rows.get(), ***c = cube.get();
    auto* v = vectors.get();
    launch(KERNEL {
        r[0][0] = c[0][0][0] = nestra::view(*v)[0][0] = -1;
        ++r[count - 1];
        c[count / 4 - 1][3] = c[0][0];
        nestra::view(*v)[count - 1] = nestra::view(*v)[1];
    });
    REQUIRE_ERROR(rows.download_into(table.rows.data()), invalid_data, "999]`");
    REQUIRE_ERROR(cube.download_into(planes.data()), invalid_data, "99][3]`");
    REQUIRE_ERROR(vectors.download_into(table.storage), invalid_data, "999]`");
    REQUIRE(table.storage == before);
    REQUIRE(cube.download()[count / 4 - 1][3][0] == -1);

    cube.update(planes.data());
    launch(KERNEL { c[count / 4 - 1][3][6] = -1; });
    cube.download_into(planes.data());
    REQUIRE(table.storage.back()[6] == -1);
    REQUIRE(table.storage[5] == before[5]);
}

TEST(a_changed_count_leaves_the_whole_host_untouched) {
    const int count = many(200'000);
    Table table(count, [](int) { return 7; });
    const auto before = table.storage;
    Optics optics{table.rows.data(), table.lengths.data(), count};
    auto d = nestra::upload(optics);
    Optics* p = d.get();
    launch(KERNEL {
        p->tubes[0][0] = p->tubes[count - 1][0] = -1;
        p->lengths[1500] = 6;
    });
    REQUIRE_ERROR(d.download_into(optics), invalid_data, "`Optics[+0][1500]`",
                  "7 on the host, but 6");
    REQUIRE(d.download()->lengths[1500] == 6);
    launch(KERNEL { p->count = 1 << 28; });
    REQUIRE_ERROR(d.download_into(optics), invalid_data, "`Optics[+8]`", "268435456 on the device");
    REQUIRE_ERROR(d.download(), invalid_data, "`Optics[+8]`", "reach outside");
    REQUIRE(table.storage == before);
    REQUIRE(optics.count == count);
    REQUIRE(table.lengths[1500] == 7);
}

TEST(a_snapshot_refuses_pointers_that_lead_nowhere) {
    Table table(4, [](int) { return 2; });
    Optics optics{table.rows.data(), table.lengths.data(), 4};
    auto d = nestra::upload(optics);
    Optics* p = d.get();
    launch(
        KERNEL { p->tubes[2] = reinterpret_cast<int*>(reinterpret_cast<char*>(p->tubes[2]) - 2); });
    REQUIRE_ERROR(d.download(), invalid_data, "`Optics[+0][2]`");
    int* on_host = table.rows[1];
    launch(KERNEL { p->tubes[1] = on_host; });
    REQUIRE_ERROR(d.download(), invalid_data, "`Optics[+0][1]`", "outside the upload");
    launch(KERNEL { p->tubes[0] = nullptr; });
    REQUIRE_ERROR(d.download(), invalid_data, "`Optics[+0][0]`", "null");
}

TEST(damaged_device_bytes_give_an_error_or_a_value_that_can_be_read) {
    if (std::getenv("NESTRA_GUARD"))
        return;
    std::mt19937_64 random(7);
    int refused = 0, accepted = 0;
    for (int round = 0; round < 300; ++round) {
        Table table(5, [](int i) { return i; });
        Scene scene{1, {table.rows.data(), table.lengths.data(), 5}, {}};
        scene.spares = {scene.optics, {}};
        auto d = nestra::upload(scene, [](Fields& f, Scene& s) {
            f.member(s.optics);
            f.member(s.spares);
        });
        auto* byte = reinterpret_cast<unsigned char*>(d.get()) + random() % d.bytes();
        const int bit = 1 << random() % 8;
        launch(KERNEL { *byte ^= bit; });
        try {
            auto snapshot = d.download();
            for (const Optics& o : snapshot->spares)
                for (int i = 0; i < o.count; ++i)
                    REQUIRE(std::vector<int>(o.tubes[i], o.tubes[i] + o.lengths[i]).size() < 999);
            d.download_into(scene);
            ++accepted;
        } catch (const nestra::Error& error) {
            REQUIRE(error.kind() == nestra::ErrorKind::invalid_data);
            REQUIRE(table.storage == Table(5, [](int i) { return i; }).storage);
            REQUIRE(scene.id == 1);
            ++refused;
        }
        REQUIRE(table.lengths[4] == 4);
        REQUIRE(scene.optics.tubes == table.rows.data());
    }
    REQUIRE(refused > 50);
    REQUIRE(accepted > 50);
}

} // namespace errors

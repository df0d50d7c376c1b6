// Clones and files. files.cpp has those that a program did not write itself, heap.cpp those that
// need a heap, and cpp/tests/ranks.cpp has the tests of <nestra/mpi.hpp>.
#include "copies.hpp"

#include <filesystem>
#include <fstream>
#include <numeric>

#include <signal.h>
#include <unistd.h>

namespace copies {

TEST(a_copy_has_standard_types_sharing_and_what_kernels_have_written) {
    auto d = nestra::upload(meshes());
    auto* root = d.get();
    launch(KERNEL { nestra::view(nestra::view(*root)[0].points)[1] = 9; });
    for_each_copy(std::move(d), [](auto& copy) {
        const auto found = copy.download();
        REQUIRE((found[0].points == std::vector{1, 9} && found[1].name == meshes()[1].name));
        REQUIRE((found[0].name == "short" && found[0].groups == meshes()[0].groups));
        REQUIRE((found[0].material == found[1].material && found[0].material->shine == 0.5f &&
                 !found[2].material));
        auto host = meshes();
        copy.download_into(host);
        REQUIRE(host[0].points[1] == 9);
        host.pop_back();
        copy.update(host);
        REQUIRE(copy.download()->size() == 2);
    });
}

TEST(a_file_has_the_counts_of_a_root_that_is_a_pointer) {
    Table table(many(5200), [](int i) { return i % 7; });
    const int count = int(table.rows.size());
    for_each_copy(
        nestra::upload(table.rows.data(), count, [&](std::size_t i) { return table.lengths[i]; }),
        [&](auto& copy) {
            Table target(count, [](int i) { return i % 7; });
            target.storage[13][5] = -1;
            copy.download_into(target.rows.data());
            REQUIRE(target.storage == table.storage);
            copy.update(target.rows.data());
            REQUIRE(copy.download()[count - 2][0] == table.storage[count - 2][0]);
        });
    Material two[] = {{'a', 1}, {'b', 2}};
    REQUIRE(restored<Material*>(saved(nestra::upload(+two, 2))).download()[1].kind == 'b');
    REQUIRE(restored<Material*>(saved(nestra::upload(two + 1))).download()->kind == 'b');
}

TEST(a_copy_keeps_touching_rows_aliases_shifts_scratch_room_and_cycles) {
    for (int capacity : {5, 200'000}) {
        std::vector<float> block{0, 1, 2, 3, 4, 5, 6, 7}, pair{0, 8, 9, 0};
        std::vector<int> items(capacity, 6);
        float* rows[] = {&block[0], &block[4]};
        Grid grid{rows, &block[8], &pair[0], "label", nullptr, items.data(), 1, capacity, &grid};
        auto d = nestra::upload(&grid);
        Grid* root = d.get();
        launch(KERNEL { root->work[2] = 11; });
        for_each_copy(std::move(d), [](nestra::OnDevice<Grid*>& copy) {
            Grid* g = copy.get();
            launch(KERNEL {
                g->items[g->capacity - 1] = g->items[0] + int(g->rows[0][7]), g->size = g->capacity;
            });
            const auto found = copy.download();
            REQUIRE((found->cursor == found->rows[0] + 8 && found->from_one[2] == 9 &&
                     found->self == found.get()));
            REQUIRE((found->label == std::string("label") && found->work[2] == 11));
            REQUIRE(found->items[found->capacity - 1] == 13);
        });
    }
}

struct Stack {
    int *items, size, capacity;
};

void describe(nestra::Fields& f, Stack& s) { f.growable(s.items, s.size, s.capacity); }

TEST(a_growable_array_whose_room_a_kernel_has_taken_is_copied) {
    int items[4] = {};
    auto d = nestra::upload(Stack{items, 0, 4});
    Stack* root = d.get();
    launch(KERNEL { root->capacity = 0; });
    for_each_copy(std::move(d), [](auto& copy) { REQUIRE(copy.download()->capacity == 0); });
}

Rows ragged_rows(int count) {
    return Table(count, [](int i) { return i % 97 == 5 ? 1100 : i % 7; }).storage;
}

TEST(a_long_table_has_one_file_wherever_its_rows_lie) {
    for (const int count : {255, 256, 257, many(17'000)}) {
        Rows rows = ragged_rows(count);
        // As uploaded, these are read from end to end. Their sizes take one to three bytes of a
        // file.
        if (count == 257)
            rows =
                Table(count, [](int i) { return i % 5 == 0 ? i / 4 : 4000 + i * i / 4; }).storage;
        auto d = nestra::upload(rows);
        auto* root = d.get();
        launch(KERNEL {
            auto* words = reinterpret_cast<std::size_t*>(&nestra::view(*root)[0]);
            for (int i = 0; i < count / 2 * 3; ++i) {
                std::size_t &a = words[i], &b = words[(count - 1 - i / 3) * 3 + i % 3], held = a;
                a = b, b = held;
            }
        });
        std::reverse(rows.begin(), rows.end());
        REQUIRE(saved(d) == saved(nestra::upload(rows)));
        for_each_copy(std::move(d), [&](auto& copy) { REQUIRE(*copy.download() == rows); });
    }
}

TEST(a_description_may_read_numbers_and_rows_that_a_copy_does_not_need) {
    Table table(many(9000), [](int i) { return 1 + i % 7; });
    for (auto& row : table.storage)
        row[0] = int(row.size());
    const int count = int(table.rows.size());
    for (int* lengths : {table.lengths.data(), static_cast<int*>(nullptr)})
        for_each_copy(nestra::upload(Ragged{table.rows.data(), lengths, count, nullptr}),
                      [&](auto& copy) {
                          const auto found = copy.download();
                          for (int i = 0; i < count; i += 13)
                              REQUIRE(std::equal(table.storage[i].begin(), table.storage[i].end(),
                                                 found->rows[i]));
                      });
}

TEST(a_thread_that_blocks_all_signals_can_save) {
    Table table(many(9000), [](int) { return 1; });
    const auto d = nestra::upload(
        Ragged{table.rows.data(), table.lengths.data(), int(table.rows.size()), nullptr});
    sigset_t all, earlier;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &earlier);
    const std::string file = saved(d);
    pthread_sigmask(SIG_SETMASK, &earlier, &all);
    REQUIRE((sigismember(&all, SIGSEGV) && file == saved(d)));
}

TEST(the_rows_of_a_long_table_stay_shared_and_keep_their_aliases) {
    Table table(300, [](int) { return 3; });
    std::vector<int> block(900);
    std::iota(block.begin(), block.end(), 0);
    Ragged ragged{table.rows.data(), table.lengths.data(), 300, table.rows[7] + 3};
    for_each_copy(nestra::upload(ragged), [](auto& copy) {
        const auto found = copy.download();
        REQUIRE((found->mark == found->rows[7] + 3 && found->rows[299][2] == 29902));
    });
    ragged.mark = nullptr, table.rows[200] = table.rows[100];
    for_each_copy(nestra::upload(ragged), [](auto& copy) {
        const auto found = copy.download();
        REQUIRE((found->rows[200] == found->rows[100] && found->rows[200][1] == 10001));
    });
    for (int i = 0; i < 300; ++i)
        table.rows[i] = &block[3 * i];
    for_each_copy(nestra::upload(ragged),
                  [](auto& copy) { REQUIRE(copy.download()->rows[0][899] == 899); });
}

TEST(a_bad_row_of_a_long_table_is_refused_with_its_path) {
    Table table(300, [](int) { return 2; });
    const auto d = nestra::upload(table.rows.data(), 300, 2);
    int** rows = d.get();
    launch(KERNEL { rows[290] = reinterpret_cast<int*>(64); });
    REQUIRE_ERROR(saved(d), invalid_data, "[290]", "outside the upload");
    REQUIRE_ERROR(d.clone(), invalid_data, "[290]", "outside the upload");
}

TEST(a_long_array_of_structs_has_one_file_wherever_their_rows_lie) {
    Tracks tracks(700);
    // A row of this size ends its batch.
    tracks.all[300].tags.assign(100'000, 7);
    auto d = nestra::upload(tracks.all.data(), 700);
    Track* root = d.get();
    launch(KERNEL {
        for (int i = 0; i < 350; ++i) {
            auto *a = reinterpret_cast<char*>(root + i),
                 *b = reinterpret_cast<char*>(root + 699 - i);
            for (std::size_t at = 0; at < sizeof(Track); ++at) {
                const char held = a[at];
                a[at] = b[at], b[at] = held;
            }
        }
    });
    std::reverse(tracks.all.begin(), tracks.all.end());
#if NESTRA_DETAIL_HAS_BUILTIN(__builtin_clear_padding)
    REQUIRE(saved(d) == saved(nestra::upload(tracks.all.data(), 700)));
#endif
    for_each_copy(std::move(d), [&](auto& copy) {
        const auto found = copy.download();
        for (int i = 0; i < 700; ++i) {
            const Track &got = found[i], &wanted = tracks.all[i];
            REQUIRE((got.count == wanted.count && got.tags == wanted.tags));
            REQUIRE(std::equal(got.hits, got.hits + got.count, wanted.hits));
        }
    });
}

TEST(a_bad_row_in_a_long_array_of_structs_is_refused_with_its_path) {
    const Tracks tracks(700);
    // The words of a track are its pointer, its count, and the three pointers of its vector.
    const std::pair<int, std::size_t> damages[] = {{0, 1}, {0, 1ull << 40}, {1, 1 << 20}, {3, 1}};
    for (const auto& damage : damages) {
        const auto d = nestra::upload(tracks.all);
        auto* root = d.get();
        const int word = damage.first;
        const std::size_t added = damage.second;
        launch(KERNEL {
            auto* words = reinterpret_cast<std::size_t*>(&nestra::view(*root)[650]);
            words[word] += added, words[4] = words[3];
        });
        REQUIRE_ERROR(saved(d), invalid_data, "[650]");
        REQUIRE_ERROR(d.clone(), invalid_data, "[650]");
        REQUIRE_ERROR(d.download(), invalid_data, "[650]");
    }
}

/// Its pointers lead to values that are also parts of it.
struct Inward {
    Assorted assorted;
    Rows rows;
    std::vector<Track> tracks;
    Assorted* whole;
    Mesh* mesh;
    std::vector<int>* row;
    Track* track;
};

void describe(nestra::Fields& f, Inward& it) {
    f.member(it.assorted), f.member(it.rows), f.member(it.tracks);
    f.object(it.whole), f.object(it.mesh), f.object(it.row), f.object(it.track);
}

TEST(values_that_share_bytes_and_agree_on_them_are_copied) {
    const Tracks tracks(100);
    Inward host{};
    host.assorted.meshes = meshes(), host.assorted.note = "short", host.assorted.keys = {1, 2};
    host.assorted.choices = {1, std::vector<short>{2, 3}, "four"};
    host.rows = ragged_rows(300), host.tracks = tracks.all;
    host.whole = &host.assorted, host.mesh = &host.assorted.meshes[0];
    host.row = &host.rows[200], host.track = &host.tracks[51];
    for_each_copy(nestra::upload(&host), [&](auto& copy) {
        const auto found = copy.download();
        REQUIRE((found->whole == &found->assorted && found->whole->note == "short"));
        REQUIRE((found->mesh == &found->assorted.meshes[0] && found->mesh->groups.at("a")[0] == 7));
        REQUIRE((found->row == &found->rows[200] && *found->row == host.rows[200]));
        REQUIRE((found->track == &found->tracks[51] && found->track->hits[2] == 51));
    });
}

TEST(a_deep_list_is_copied) {
    std::vector<Node> nodes(many(8000));
    for (std::size_t i = 0; i < nodes.size(); ++i)
        nodes[i] = {int(i), &nodes[(i + 1) % nodes.size()], {}};
    for_each_copy(nestra::upload(&nodes[0]), [&](auto& copy) {
        const auto found = copy.download();
        const Node* node = found->next;
        while (node->next != found.get())
            node = node->next;
        REQUIRE(node->value == nodes.back().value);
    });
}

struct Bare {
    int* numbers;
};

TEST(a_value_that_a_function_describes_is_restored_with_that_function) {
    int numbers[] = {4, 5, 6}, count = 3;
    const auto fn = [&](nestra::Fields& f, Bare& bare) { f.array(bare.numbers, count); };
    for_each_copy(
        nestra::upload(Bare{numbers}, fn),
        [&](auto& copy) {
            count = 1 << 20;
            REQUIRE(copy.download()->numbers[2] == 6);
        },
        fn);
    count = 3;
    const std::string file = saved(nestra::upload(Bare{numbers}, fn));
    REQUIRE_ERROR(
        restored<int**>(saved(nestra::upload(static_cast<int**>(nullptr),
                                             [](nestra::Fields& f, int**& p) { f.skip(p); }))),
        invalid_data, "pass that function");
    count = 1000;
    REQUIRE_ERROR(restored<Bare>(file, fn), invalid_data, "another type", "outside the upload");
}

TEST(rows_in_each_layout_are_copied) {
    const std::vector<std::vector<int>> ragged{{1, 2}, {}, {3}}, even{{1, 2}, {3, 4}};
    for_each_copy(nestra::upload_pitched(even),
                  [&](auto& copy) { REQUIRE((copy.download() == even && copy.columns() == 2)); });
    for_each_copy(nestra::upload_interleaved(ragged),
                  [&](auto& copy) { REQUIRE(copy.download() == ragged); });
    for_each_copy(nestra::upload_flat(ragged),
                  [&](auto& copy) { REQUIRE(copy.download() == ragged); });
    REQUIRE_ERROR(restored<nestra::Flat<int>>(saved(nestra::upload_pitched(even))), invalid_data,
                  "another type", "Pitched<int");
    REQUIRE_ERROR(nestra::upload_flat(ragged).copy_to(-1), unavailable,
                  "no GPU with the number -1");
}

TEST(restored_rows_in_a_layout_are_downloaded_in_place_and_updated) {
    const auto check = [](auto d, Rows rows) {
        for_each_copy(std::move(d), [&](auto& copy) {
            Rows host = rows;
            host.back().back() = -1;
            copy.download_into(host);
            REQUIRE(host == rows);
            host.back().back() = -2;
            copy.update(host);
            REQUIRE(copy.download() == host);
        });
    };
    const Rows ragged = ragged_rows(1000), even = Table(70, [](int) { return 33; }).storage;
    check(nestra::upload_pitched(even), even);
    check(nestra::upload_interleaved(ragged), ragged);
    check(nestra::upload_flat(ragged), ragged);
    const auto is_empty = [](auto& copy) { REQUIRE(copy.download().empty()); };
    for_each_copy(nestra::upload_pitched(Rows()), is_empty);
    for_each_copy(nestra::upload_interleaved(Rows()), is_empty);
    for_each_copy(nestra::upload_flat(Rows()), is_empty);
}

TEST(restored_rows_in_a_layout_take_row_pointers_of_their_own_lengths) {
    const auto check = [](const auto& upload, const auto& length) {
        const Table table(3, length);
        for_each_copy(upload(table.rows.data(), length), [&](auto& copy) {
            Table host(3, length);
            host.rows[2][1] = -1;
            copy.download_into(host.rows.data());
            REQUIRE(host.storage == table.storage);
            host.rows[2][1] = -2;
            copy.update(host.rows.data());
            REQUIRE(copy.download() == host.storage);
            copy.update(Rows{{1}, {2}, {3}});
            REQUIRE_ERROR(copy.download_into(host.rows.data()), invalid_argument, "other lengths");
        });
    };
    const auto even = [](std::size_t) { return 2; };
    const auto ragged = [](std::size_t i) { return int(i); };
    check([](auto rows, auto length) { return nestra::upload_pitched(rows, 3, length); }, even);
    check([](auto rows, auto length) { return nestra::upload_interleaved(rows, 3, length); },
          ragged);
    check([](auto rows, auto length) { return nestra::upload_flat(rows, 3, length); }, ragged);
}

TEST(pitched_rows_are_copied_in_the_order_of_their_pointers) {
    auto d = nestra::upload_pitched(Rows{{1}, {2}, {3}});
    int** rows = d.row_pointers();
    launch(KERNEL {
        int* const first = rows[0];
        rows[0] = rows[1], rows[1] = rows[2], rows[2] = first;
    });
    for_each_copy(std::move(d),
                  [](auto& copy) { REQUIRE((copy.download() == Rows{{2}, {3}, {1}})); });
}

struct Shape {
    BOTH virtual int sides() const { return 0; }
};

struct Square : Shape {
    BOTH int sides() const override { return 4; }
};

NESTRA_PLAIN(Square);
NESTRA_DERIVED(Shape, Square);

BOTH int twice(int x) { return 2 * x; }

struct Bound {
    Shape* shape;
    int (*function)(int);
    int* kept;
    int result;
};

void describe(nestra::Fields& f, Bound& b) {
    f.named("shape").object(b.shape);
    f.named("function").function<twice>(b.function);
    f.named("kept").keep(b.kept);
}

TEST(a_clone_keeps_tables_functions_and_device_pointers_and_a_file_refuses_them_by_name) {
    Square square;
    int five = 5;
    auto other = nestra::upload(&five, 1);
    auto copy = nestra::upload(Bound{&square, twice, other.get(), 0}).clone();
    Bound* root = copy.get();
    launch(KERNEL { root->result = root->function(root->shape->sides()) + *root->kept; });
    REQUIRE(copy.download()->result == 13);

    REQUIRE_ERROR(saved(nestra::upload(Bound{&square, nullptr, nullptr, 0})), invalid_argument,
                  "Bound.shape", "virtual table of a `copies::Square`");
    REQUIRE_ERROR(saved(nestra::upload(Bound{nullptr, twice, nullptr, 0})), invalid_argument,
                  "Bound.function", "a function");
    REQUIRE_ERROR(saved(nestra::upload(Bound{nullptr, nullptr, other.get(), 0})), invalid_argument,
                  "Bound.kept", "f.keep");
    REQUIRE(restored<Bound>(saved(nestra::upload(Bound{nullptr, nullptr, nullptr, 7})))
                .download()
                ->result == 7);
}

TEST(a_clone_keeps_a_resident_upload_alive) {
    int numbers[] = {8};
    auto shared = nestra::upload(+numbers, 1);
    auto d = nestra::upload(
        Bare{numbers}, [&](nestra::Fields& f, Bare& bare) { f.resident(bare.numbers, shared); });
    REQUIRE_ERROR(saved(d), invalid_argument, "f.resident");
    const auto copy = d.clone();
    d.reset(), shared.reset();
    REQUIRE(nestra::uploaded_bytes() > copy.bytes());
}

#if NESTRA_DETAIL_HAS_BUILTIN(__builtin_clear_padding)
TEST(a_file_does_not_depend_on_padding) {
    std::vector<Material> clean(3, {'a', 1}), dirty = clean;
    reinterpret_cast<char*>(&clean[1])[2] = 0, reinterpret_cast<char*>(&dirty[1])[2] = 77;
    REQUIRE(saved(nestra::upload(clean)) == saved(nestra::upload(dirty)));
    const std::vector<std::vector<Material>> clean_rows(300, clean), dirty_rows(300, dirty);
    REQUIRE(saved(nestra::upload(clean_rows)) == saved(nestra::upload(dirty_rows)));
    REQUIRE(saved(nestra::upload_flat(clean_rows)) == saved(nestra::upload_flat(dirty_rows)));
    REQUIRE(saved(nestra::upload_pitched(clean_rows)) == saved(nestra::upload_pitched(dirty_rows)));
}
#endif

TEST(a_file_does_not_depend_on_what_an_optional_or_a_variant_held_before) {
    using Choices = std::pair<std::optional<long>, std::variant<char, double>>;
    const auto file_after = [](long earlier) {
        std::vector<Choices> all{{earlier, double(earlier) / 3}, {5, 0.5}};
        all[0].first.reset(), all[0].second = 'c';
        return saved(nestra::upload(all));
    };
    REQUIRE(file_after(1) == file_after(-77));
    REQUIRE((*restored<std::vector<Choices>>(file_after(1)).download() ==
             std::vector<Choices>{{std::nullopt, 'c'}, {5, 0.5}}));
}

TEST(a_string_that_has_given_up_its_room_has_the_file_of_an_equal_one) {
    std::vector<std::string> texts{std::string(100, 'x')};
    texts[0] = "ab";
    texts[0].shrink_to_fit();
    REQUIRE(saved(nestra::upload(texts)) == saved(nestra::upload(std::vector<std::string>{"ab"})));
}

TEST(a_stream_that_throws_gives_the_same_errors_as_any_other) {
    constexpr auto all = std::ios::eofbit | std::ios::failbit | std::ios::badbit;
    const auto d = nestra::upload(7);
    const std::string file = saved(d);
    const auto read = [&](std::size_t bytes) {
        std::istringstream in(file.substr(0, bytes));
        in.exceptions(all);
        return nestra::restore<int>(in);
    };
    for (std::size_t bytes = 0; bytes < file.size(); bytes += 7)
        REQUIRE_ERROR(read(bytes), invalid_data, "cut short");
    REQUIRE(*read(file.size()).download() == 7);
    std::ofstream full("/dev/full");
    full.exceptions(all);
    REQUIRE_ERROR(d.save(full), backend, "cannot be written");
}

TEST(a_bad_file_is_named_as_such_and_a_failed_save_keeps_the_old_one) {
    using Meshes = std::vector<Mesh>;
    const std::string file = saved(nestra::upload(meshes()));
    for (std::size_t at = 0; at < file.size(); at += 7) {
        REQUIRE_ERROR(restored<Meshes>(file.substr(0, at)), invalid_data, "cut short");
        std::string changed = file;
        changed[at] ^= 4;
        REQUIRE_ERROR(restored<Meshes>(changed), invalid_data, "damaged");
    }
    REQUIRE_ERROR(restored<Mesh>(file), invalid_data, "another type", "std::vector<copies::Mesh");

    const auto path =
        std::filesystem::temp_directory_path() / ("nestra-" + std::to_string(getpid()));
    REQUIRE_ERROR(nestra::restore<Meshes>(std::ifstream(path)), backend, "not open");
    REQUIRE_ERROR(nestra::upload(1).save(std::ofstream(path / "below")), backend,
                  "cannot be written");
    nestra::upload(meshes()).save_to_path(path);
    REQUIRE_ERROR(nestra::upload(Bound{nullptr, twice, nullptr, 0}).save_to_path(path),
                  invalid_argument, "a function");
    REQUIRE(nestra::restore<Meshes>(std::ifstream(path)).download()->size() == 3);
    std::filesystem::remove(path);
}

struct Late {
    std::vector<char> first;
    std::unique_ptr<Ragged> last;
};

TEST(a_save_that_fails_halfway_leaves_the_old_file_and_no_other) {
    const auto folder =
        std::filesystem::temp_directory_path() / ("nestra-" + std::to_string(getpid()));
    std::filesystem::create_directory(folder);
    nestra::upload(7).save_to_path(folder / "state");
    // Only the writing finds that this alias leads nowhere, and by then some frames have been
    // written.
    const auto d = nestra::upload(Late{std::vector<char>(3 << 20), std::make_unique<Ragged>()});
    Late* root = d.get();
    launch(KERNEL {
        auto* const ends = reinterpret_cast<char**>(&root->first);
        ends[1] = ends[2] -= 1024;
        nestra::view(root->last)->mark = reinterpret_cast<int*>(ends[1] + 512);
    });
    REQUIRE_ERROR(d.save_to_path(folder / "state"), invalid_data, "alias", "leads to nothing");
    REQUIRE(*nestra::restore<int>(std::ifstream(folder / "state")).download() == 7);
    REQUIRE(std::filesystem::remove_all(folder) == 2);
}

} // namespace copies

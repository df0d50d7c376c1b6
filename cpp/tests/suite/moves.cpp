// Arrays that kernels move from one upload to another.
#include "support.hpp"

#include <array>
#include <random>

namespace moves {

using nestra::Fields;

struct Row {
    int* data;
    int count;
};

void describe(Fields& f, Row& r) { f.array(r.data, r.count); }

/// `count` exposed uploads, which make a search of all too costly for a small one.
std::vector<nestra::OnDevice<Row>> bystanders(int count) {
    std::vector<nestra::OnDevice<Row>> all(count);
    for (auto& d : all) {
        d = nestra::upload(Row{});
        REQUIRE(d.get());
    }
    return all;
}

void require_rows_kept(const int count, const int steps, const int others = 0) {
    const auto unrelated = bystanders(others);
    using Model = std::vector<std::vector<int>>;
    std::mt19937 random(7);
    int serial = 0;
    const auto fill = [&](Model& model, nestra::OnDevice<Row*>& d) {
        std::vector<Row> rows(count);
        model.resize(count);
        for (int i = 0; i < count; ++i) {
            model[i] = std::vector<int>(random() % 4, ++serial);
            rows[i] = {model[i].data(), int(model[i].size())};
        }
        d ? d.update(rows.data()) : void(d = nestra::upload(rows.data(), count));
    };
    std::vector<Model> models(4);
    std::vector<nestra::OnDevice<Row*>> handles(4);
    for (int i = 0; i < 4; ++i)
        fill(models[i], handles[i]);
    for (int step = 0; step < steps; ++step) {
        const unsigned a = random() % 4, b = random() % 4, i = random() % count,
                       j = random() % count;
        const unsigned action = random() % 6;
        if (action < 4) {
            Row *from = handles[a].get() + i, *to = handles[b].get() + j;
            const bool is_move = action == 0;
            launch(KERNEL {
                const Row held = *from;
                *from = is_move ? Row{} : *to;
                *to = held;
            });
            const auto held = models[a][i];
            models[a][i] = is_move ? std::vector<int>() : models[b][j];
            models[b][j] = held;
        } else {
            if (action == 4)
                handles[a].reset();
            fill(models[a], handles[a]);
        }
        const auto got = handles[b].download();
        for (int k = 0; k < count; ++k)
            REQUIRE(std::vector<int>(got[k].data, got[k].data + got[k].count) == models[b][k]);
    }
}

TEST(rows_keep_their_contents_through_any_swaps_moves_updates_and_resets) {
    require_rows_kept(3, 300);
    // So many structs are counted in batches.
    require_rows_kept(40, 80);
    require_rows_kept(3, 300, 60);
}

TEST(memory_does_not_pile_up_in_a_value_that_gets_an_array_in_each_step) {
    enum { swap, move, set_value };
    std::vector<int> numbers(1 << 16);
    const Row row{numbers.data(), 1 << 16};
    for (const auto& [how, others] :
         Pairs{{swap, 0}, {move, 0}, {set_value, 0}, {swap, 40}, {move, 40}}) {
        const auto unrelated = bystanders(others);
        auto kept = nestra::upload(row), next = nestra::upload(row);
        for (int step = 0; step < 40; ++step) {
            numbers[5] = step;
            step % 3 ? next.update(row) : void(next = nestra::upload(row));
            if (how == set_value) {
                kept.set_value(next.value());
            } else {
                Row *const from = next.get(), *const to = kept.get();
                const bool is_move = how == move;
                launch(KERNEL {
                    const Row held = *from;
                    *from = is_move ? Row{} : *to;
                    *to = held;
                });
            }
            REQUIRE(kept.download()->data[5] == step);
            REQUIRE(nestra::uploaded_bytes() < 10 * sizeof(int) * numbers.size());
        }
    }
}

struct RowAndRange {
    Row row;
    int *begin, *end;
};

void describe(Fields& f, RowAndRange& r) {
    f.member(r.row);
    f.array(r.begin, r.end - r.begin);
    f.alias(r.end);
}

TEST(a_pointer_just_past_an_upload_is_not_taken_for_one_into_borrowed_memory) {
    constexpr std::size_t round_bytes = 4 << 20;
    std::vector<int> numbers(round_bytes, 7), moved{1, 2, 3};
    const auto range = [&](std::size_t n) { return RowAndRange{{}, &numbers[0], &numbers[n]}; };
    const std::size_t spare_bytes = round_bytes - nestra::upload(range(2048)).bytes();
    const std::ptrdiff_t count = 2048 + spare_bytes / sizeof(int);
    auto d = nestra::upload(range(count));
    const auto unrelated = bystanders(2);
    auto other = nestra::upload(Row{moved.data(), 3});
    Row *const from = other.get(), *const to = &d.get()->row;
    launch(KERNEL { *to = *from, *from = Row{}; });
    other.reset();

    auto copy = d.clone();
    const RowAndRange on_device = copy.value();
    REQUIRE(on_device.end - on_device.begin == count);
    REQUIRE(copy.download()->row.data[2] == 3);
}

/// The first number of the row that the device pointer at `slot` leads to.
int first_of(int** slot) {
    auto seen = nestra::allocate<int*>(1);
    int* const out = seen.get();
    launch(KERNEL { *out = **slot; });
    return seen.download()[0];
}

struct Level {
    int value;
};
struct Levels {
    Level *now, *next, *spare;
};
const nestra::OnDevice<Level>* level_handles;
void describe(Fields& f, Levels& it) {
    f.resident(it.now, level_handles[0]), f.resident(it.next, level_handles[1]);
    f.resident(it.spare, level_handles[0]);
}

TEST(a_download_into_refuses_resident_pointers_that_have_moved_on_the_device_alone) {
    Level levels[] = {{1}, {2}};
    const nestra::OnDevice<Level> handles[] = {nestra::upload(levels[0]),
                                               nestra::upload(levels[1])};
    level_handles = handles;
    Levels host{&levels[0], &levels[1], nullptr};
    auto d = nestra::upload(host);
    Levels* const p = d.get();
    d.download_into(host);
    launch(KERNEL {
        Level* const held = p->now;
        p->now = p->next, p->next = held;
    });
    REQUIRE_ERROR(d.download_into(host), invalid_data, "Levels[+0]", "changed the pointer");
    REQUIRE_ERROR(d.part().download_into(host), invalid_data, "Levels");
    std::swap(host.now, host.next);
    d.download_into(host);
    launch(KERNEL { p->spare = p->now; });
    REQUIRE_ERROR(d.download_into(host), invalid_data, "Levels[+16]");
    Levels fresh{};
    d.download_into(fresh);
    REQUIRE((host.now == &levels[1] && host.spare == nullptr && fresh.now == nullptr));
}

TEST(a_resident_without_a_host_value_may_have_the_host_pointer_of_another) {
    Level level{1};
    const nestra::OnDevice<Level> handles[] = {nestra::upload(level), nestra::upload(Level{2})};
    level_handles = handles;
    Levels host{&level, &level, nullptr};
    const auto d = nestra::upload(host);
    d.download_into(host);
    REQUIRE((host.next == &level && d.download()->next == handles[1].get()));
}

TEST(a_download_into_refuses_the_moved_pointers_of_residents_without_host_values) {
    Level levels[] = {{1}, {2}};
    const nestra::OnDevice<Level> handles[] = {nestra::upload(Level{1}), nestra::upload(Level{2})};
    level_handles = handles;
    Levels host{&levels[0], &levels[1], nullptr};
    auto d = nestra::upload(host);
    Levels* const p = d.get();
    launch(KERNEL {
        Level* const held = p->now;
        p->now = p->next, p->next = held;
    });
    REQUIRE_ERROR(d.download_into(host), invalid_data, "changed the pointer");
    REQUIRE_ERROR(d.clone().download_into(host), invalid_data, "Levels");
    std::swap(host.now, host.next);
    d.download_into(host);
}

TEST(resident_pointers_that_a_lambda_describes_may_move_on_both_sides) {
    Level now{1}, next{2};
    const auto first = nestra::upload(now), second = nestra::upload(next);
    Levels host{&now, &next, nullptr};
    auto d = nestra::upload(host, [&](Fields& f, Levels& it) {
        f.resident(it.now, first), f.resident(it.next, second), f.resident(it.spare, first);
    });
    Levels* const p = d.get();
    std::swap(host.now, host.next);
    REQUIRE_ERROR(d.download_into(host), invalid_data, "changed the pointer");
    launch(KERNEL {
        Level* const held = p->now;
        p->now = p->next, p->next = held;
    });
    d.download_into(host);
    REQUIRE(d.value().now == second.get());
}

TEST(the_bytes_of_a_layout_include_the_rows_that_its_table_has_borrowed) {
    auto layout = nestra::upload_pitched(std::vector<std::vector<int>>(1, {1}));
    std::vector<int> row(5000, 2);
    int* rows[] = {row.data()};
    auto plain = nestra::upload(rows, 1, 5000);
    int **const to = layout.row_pointers(), **const from = plain.get();
    const std::size_t before = layout.bytes();
    launch(KERNEL { *to = *from; });
    plain.reset();
    REQUIRE((first_of(to) == 2 && layout.bytes() >= before + 5000 * sizeof(int)));
}

TEST(rows_keep_their_contents_when_they_move_in_and_out_of_tables_of_row_pointers) {
    for (const int others : {0, 40}) {
        const auto unrelated = bystanders(others);
        std::mt19937 random(3);
        nestra::OnDevice<nestra::Pitched<int>> layouts[2];
        nestra::OnDevice<int**> plain;
        int firsts[3][2], serial = 0;
        const auto fill = [&](int which, bool is_new) {
            std::vector<std::vector<int>> rows;
            for (int& first : firsts[which])
                rows.emplace_back(5000, first = ++serial);
            int* pointers[] = {rows[0].data(), rows[1].data()};
            if (which == 2)
                is_new ? void(plain = nestra::upload(pointers, 2, 5000)) : plain.update(pointers);
            else
                is_new ? void(layouts[which] = nestra::upload_pitched(rows))
                       : layouts[which].update(rows);
        };
        const auto table = [&](int which) {
            return which == 2 ? plain.get() : layouts[which].row_pointers();
        };
        for (int which : {0, 1, 2})
            fill(which, true);
        for (int step = 0; step < 200; ++step) {
            const int a = random() % 3, b = random() % 3, i = random() % 2, j = random() % 2;
            if (random() % 3 == 0) {
                fill(a, i);
            } else {
                int **const one = table(a) + i, **const other = table(b) + j;
                launch(KERNEL {
                    int* const held = *one;
                    *one = *other, *other = held;
                });
                std::swap(firsts[a][i], firsts[b][j]);
            }
            REQUIRE(first_of(table(b) + j) == firsts[b][j]);
            REQUIRE(plain.download()[i][4999] == firsts[2][i]);
            REQUIRE(nestra::uploaded_bytes() < 40 * 2 * 5000 * sizeof(int));
        }
    }
    REQUIRE(nestra::uploaded_bytes() == 0);
}

struct User {
    int* numbers;
};

/// An upload with the only share in a resident one, which has `count` times this `number`.
nestra::OnDevice<User> user_of(int number, int count) {
    std::vector<int> numbers(count, number);
    const auto resident = nestra::upload(numbers.data(), count);
    return nestra::upload(User{numbers.data()},
                          [&](Fields& f, User& u) { f.resident(u.numbers, resident); });
}

void swap_on_device(User* one, User* other) {
    launch(KERNEL {
        const User held = *one;
        *one = *other, *other = held;
    });
}

TEST(a_resident_upload_stays_with_the_value_that_a_kernel_moves_its_pointer_to) {
    for (const int others : {0, 40}) {
        const auto unrelated = bystanders(others);
        auto kept = user_of(0, 5000);
        for (int step = 1; step < 30; ++step) {
            auto next = user_of(step, 5000);
            swap_on_device(kept.get(), next.get());
            step % 2 ? next.reset()
                     : next.update(User{}, [](Fields& f, User& u) { f.skip(u.numbers); });
            const auto overwrites_freed = nestra::upload(std::vector<int>(5000, -1));
            REQUIRE(first_of(&kept.get()->numbers) == step);
            REQUIRE(nestra::uploaded_bytes() < 8 * 5000 * sizeof(int));
        }
    }
}

TEST(a_clone_keeps_a_resident_upload_whose_pointer_was_moved_to_its_original) {
    auto first = user_of(1, 5000), second = user_of(2, 5000);
    swap_on_device(first.get(), second.get());
    auto copy = first.clone();
    first.reset(), second.reset();
    const std::vector<int> others(5000, -1);
    const auto one = nestra::upload(others.data(), 5000), two = nestra::upload(others.data(), 5000);
    REQUIRE(first_of(&copy.get()->numbers) == 2);
}

TEST(an_update_after_set_value_can_set_a_resident_pointer_to_null) {
    int number = 1;
    const auto resident = nestra::upload(&number, 1);
    auto d =
        nestra::upload(User{&number}, [&](Fields& f, User& u) { f.resident(u.numbers, resident); });
    d.set_value(d.value());
    d.update(User{nullptr});
    REQUIRE(d.value().numbers == nullptr);
}

TEST(a_moved_resident_pointer_that_goes_stale_poisons_its_new_owner) {
    std::vector<int> numbers(10);
    auto resident = nestra::upload(numbers.data(), 10);
    auto first = nestra::upload(User{numbers.data()},
                                [&](Fields& f, User& u) { f.resident(u.numbers, resident); });
    auto second = user_of(1, 10);
    swap_on_device(first.get(), second.get());
    numbers.resize(100'000);
    resident.update(numbers.data(), 100'000);
    REQUIRE_ERROR(second.download(), poisoned, "f.resident");
}

TEST(the_host_may_swap_the_roots_of_two_uploads_again_and_again) {
    std::mt19937 random(5);
    std::vector<int> numbers(9000);
    nestra::OnDevice<Row> handles[2];
    int firsts[2] = {};
    for (int step = 0; step < 200; ++step) {
        const int i = step < 2 ? step : random() % 2;
        if (step < 2 || random() % 2) {
            numbers[0] = firsts[i] = step;
            handles[i] = nestra::upload(Row{numbers.data(), int(1 + random() % 9000)});
        } else {
            const Row a = handles[0].value(), b = handles[1].value();
            handles[0].set_value(b), handles[1].set_value(a);
            std::swap(firsts[0], firsts[1]);
        }
        REQUIRE(handles[i].download()->data[0] == firsts[i]);
    }
}

struct Rows {
    Row* rows;
    int count;
};

void describe(Fields& f, Rows& r) { f.array(r.rows, r.count); }

nestra::OnDevice<Rows> upload_numbers(int first, int length = 3) {
    std::vector<int> a(length, first), b(length, first + 1);
    Row rows[] = {{a.data(), length}, {b.data(), length}};
    return nestra::upload(Rows{rows, 2});
}

void swap_first_rows(const nestra::OnDevice<Rows>& a, const nestra::OnDevice<Rows>& b) {
    Rows *const p = a.get(), *const q = b.get();
    launch(KERNEL {
        const Row held = p->rows[0];
        p->rows[0] = q->rows[0];
        q->rows[0] = held;
    });
}

void swap_roots(nestra::OnDevice<Rows>& a, nestra::OnDevice<Rows>& b) {
    const Rows first = a.value(), second = b.value();
    a.set_value(second), b.set_value(first);
}

TEST(rows_keep_their_contents_when_kernels_and_the_host_both_swap) {
    for (int others : {0, 3, 60}) {
        const auto unrelated = bystanders(others);
        std::mt19937 random(others);
        std::vector<nestra::OnDevice<Rows>> handles(3);
        std::vector<std::array<int, 2>> models(3);
        for (int step = 0; step < 800; ++step) {
            const int a = step < 3 ? step : random() % 3, b = (a + 1 + random() % 2) % 3;
            switch (step < 3 ? 0 : random() % 6) {
            case 0:
                handles[a] = upload_numbers(2 * step, 1 + random() % 2000);
                models[a] = {2 * step, 2 * step + 1};
                break;
            case 1:
                handles[a] = handles[a].clone();
                break;
            case 2:
            case 3:
                swap_first_rows(handles[a], handles[b]);
                std::swap(models[a][0], models[b][0]);
                break;
            default:
                swap_roots(handles[a], handles[b]);
                std::swap(models[a], models[b]);
            }
            const auto found = handles[a].download();
            REQUIRE(
                (found->rows[0].data[0] == models[a][0] && found->rows[1].data[0] == models[a][1]));
        }
    }
}

TEST(a_row_that_only_a_root_on_the_host_leads_to_keeps_its_contents) {
    auto a = upload_numbers(10), b = upload_numbers(20), c = upload_numbers(30);
    swap_first_rows(a, upload_numbers(40, 2000));
    swap_first_rows(a, b);
    const Rows root = b.value();
    b.set_value(c.value());
    // Each of these ends with a search of all uploads.
    for (int i = 0; i < 2; ++i)
        REQUIRE(upload_numbers(50, 2000).get());
    c.set_value(root);
    const auto later = upload_numbers(60, 2000);
    REQUIRE(c.download()->rows[0].data[1999] == 40);
}

TEST(a_part_that_lies_in_the_memory_of_another_upload_can_be_replaced) {
    auto d = upload_numbers(0), other = upload_numbers(0);
    auto large = upload_numbers(20, 100'000);
    d.set_value(upload_numbers(10).value());
    swap_first_rows(d, large);
    large.reset();
    // The value keeps the large memory, which lies in front of its table, until the part is
    // replaced.
    swap_first_rows(d, other);
    std::vector<int> numbers(7, 5);
    d.part(&Rows::rows)[1].update(Row{numbers.data(), 7});
    REQUIRE((d.download()->rows[1].data[6] == 5 && other.download()->rows[0].data[99'999] == 20));
}

struct Counted {
    Row row;
};

int descriptions = 0;

void describe(Fields& f, Counted& c) { ++descriptions, f.member(c.row); }

TEST(values_that_have_lost_an_array_do_not_each_search_all_others) {
    constexpr int count = 300;
    int number = 0;
    const Counted host{{&number, 1}};
    std::vector<nestra::OnDevice<Counted>> all(count);
    for (auto& d : all)
        d = nestra::upload(host);
    for (bool is_update : {true, false}) {
        std::vector<Counted*> pointers;
        for (auto& d : all) {
            Counted* const pointer = d.get();
            launch(KERNEL { pointer->row = {}; });
            pointers.push_back(pointer);
        }
        descriptions = 0;
        for (int i = 0; i < count; ++i) {
            is_update ? all[i].update(host) : all[i].reset();
            REQUIRE(all[i].get() == (is_update ? pointers[i] : nullptr));
        }
        REQUIRE(descriptions < 40 * count);
    }
}

TEST(an_array_whose_pointer_was_copied_outlives_its_upload) {
    std::vector<int> numbers{1, 2, 3, 4}, later{70, 71, 72, 73};
    auto rows = nestra::allocate<Row*>(3);
    auto whole = nestra::upload(Row{numbers.data(), 4}),
         split = nestra::upload(Row{numbers.data(), 4});
    auto bare = nestra::upload(numbers.data(), 4);
    Row *const to = rows.get(), *const a = whole.get(), *const b = split.get();
    int* const c = bare.get();
    launch(KERNEL { to[0] = *a, to[1] = {b->data + 2, 2}, b->count = 2, to[2] = {c, 4}; });
    whole.reset(), split.reset(), bare.reset();
    const auto first = nestra::upload(Row{later.data(), 4}), second = first.clone(),
               third = first.clone();
    const auto found = rows.download();
    REQUIRE((found[0].data[0] == 1 && found[1].data[0] == 3 && found[2].data[3] == 4));
}

TEST(a_kernel_can_still_read_rows_whose_upload_is_gone) {
    Table first(3, [](int) { return 2; }), second(3, [](int) { return 2; });
    second.storage[1][1] = 42;
    auto a = nestra::upload(first.rows.data(), 3, 2), b = nestra::upload(second.rows.data(), 3, 2);
    int **p = a.get(), **q = b.get();
    launch(KERNEL {
        int* held = p[0];
        p[0] = q[1];
        q[1] = held;
    });
    const std::size_t both = nestra::uploaded_bytes();
    b.reset();
    REQUIRE(nestra::uploaded_bytes() == both);
    launch(KERNEL { p[2][0] = p[0][1]; });
    REQUIRE(a.download()[2][0] == 42);
}

TEST(an_upload_that_has_given_nothing_away_is_freed_at_once) {
    Table table(3, [](int i) { return i; });
    auto a = nestra::upload(table.storage);
    const std::size_t one = nestra::uploaded_bytes();
    auto b = nestra::upload(table.storage);
    const auto *p = a.get(), *q = b.get();
    b.update(table.storage);
    REQUIRE((p != q && b.get() == q));
    b.reset();
    REQUIRE(nestra::uploaded_bytes() == one);
}

} // namespace moves

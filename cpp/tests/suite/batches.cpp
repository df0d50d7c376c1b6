// Arrays of structs that hold rows, which the header describes a batch at a time. Each value here
// has a few structs that must leave that fast path.
#include "support.hpp"

#include <algorithm>
#include <random>

namespace batches {

struct Row {
    int* data;
    int length;
    int sum;
};

void describe(nestra::Fields& f, Row& row) {
    if (row.sum == -7)
        throw std::logic_error("no sum");
    if (row.sum == -1)
        f.skip(row.data);
    else
        f.named("data").array(row.data, row.length);
}

struct Rows : Table {
    template <class Length> Rows(int count, Length length) : Table(count, length), count(count) {
        for (int i = 0; i < count; ++i)
            structs.push_back({rows[i], lengths[i], 0});
    }

    auto upload() { return nestra::upload(structs.data(), count); }

    int count;
    std::vector<Row> structs;
};

TEST(rows_and_members_come_back_whatever_is_among_them) {
    std::mt19937 random(3);
    for (int count : {31, 33, 257, 1000, many(60'000)}) {
        Rows host(count,
                  [&](int) { return random() % 97 == 0 ? 1020 + random() % 9 : random() % 9; });
        for (int i = 0; i < 3; ++i)
            host.structs[random() % count].sum = -1;
        auto expected = host.storage;
        for (int i = 0; i < count; ++i)
            for (int& x : expected[i])
                x += host.structs[i].sum != -1;

        auto d = host.upload();
        Row* rows = d.get();
        launch(KERNEL {
            for (Row* row = rows; row < rows + count; ++row)
                for (int j = 0; row->data && j < row->length; ++j)
                    ++row->data[j], ++row->sum;
        });
        d.download_into(host.structs.data());
        REQUIRE(host.storage == expected);
        for (int i = 0; i < count; ++i) {
            const Row& row = host.structs[i];
            if (row.data != host.rows[i] || (row.sum != row.length && row.sum != -1))
                FAIL("struct ", i, " of ", count);
        }
    }
}

TEST(a_change_of_shape_in_a_batch_is_refused_with_its_path) {
    const int count = many(100'000), at = 777;
    Rows host(count, [](int) { return 6; });
    const auto before = host.storage;
    const auto refuses = [&](int change, const char* text) {
        auto d = host.upload();
        Row* rows = d.get();
        launch(KERNEL {
            rows[0].data[0] = rows[1].sum = 5;
            rows[at].length += change == 0 ? 1 << 30 : change == 1 ? -1 : 0;
            rows[at].data += change == 2;
            rows[at].sum -= change == 3;
        });
        REQUIRE_ERROR(d.download_into(host.structs.data()), invalid_data, "[777].data", text);
        REQUIRE(host.storage == before);
        REQUIRE(host.structs[1].sum == 0);
    };
    refuses(0, "its count is 6 on the host");
    refuses(1, "but 5 on the device");
    refuses(2, "its pointer on the device");
    refuses(3, "other calls");
}

TEST(download_follows_and_checks_the_rows_of_a_batch) {
    Rows host(1000, [](int i) { return i == 500 ? 2000 : i % 7; });
    host.structs[300].sum = -1;
    auto d = host.upload();
    Row* rows = d.get();
    launch(KERNEL { rows[700] = rows[6], --rows[701].length; });
    const auto snapshot = d.download();
    for (int i = 0; i < 1000; ++i) {
        const Row& row = snapshot[i];
        const auto& expected = host.storage[i == 700 ? 6 : i];
        if (i == 300 ? row.data != nullptr
                     : !std::equal(row.data, row.data + row.length, expected.begin(),
                                   expected.end() - (i == 701)))
            FAIL("struct ", i);
    }

    launch(KERNEL { rows[999].length = 1000; });
    REQUIRE_ERROR(d.download(), invalid_data, "[999].data", "reach outside");
    launch(KERNEL { rows[999].length = 1, rows[998].data = nullptr; });
    REQUIRE_ERROR(d.download(), invalid_data, "[998].data", "it is null");
}

TEST(a_bad_struct_in_a_batch_is_refused_with_its_path) {
    Rows host(1000, [](int) { return 6; });
    Row& bad = host.structs[777];
    const Row good = bad;
    bad.data = nullptr;
    REQUIRE_ERROR(host.upload(), invalid_argument, "[777].data", "it is null");
    bad = {good.data, -3, 0};
    REQUIRE_ERROR(host.upload(), invalid_argument, "[777].data", "negative");
    const auto on_device = nestra::allocate<int*>(6);
    bad = {on_device.get(), 6, 0};
    REQUIRE_ERROR(host.upload(), invalid_argument, "[777].data", "f.keep");
    bad = {good.data, 6, -7};
    REQUIRE_THROWS_AS(host.upload(), std::logic_error);
}

struct Mixed {
    std::vector<short> shorts;
    const int* fixed;
    int* on_device;
    short count, cache;
    float weight;
};

void describe(nestra::Fields& f, Mixed& m) {
    f.member(m.shorts);
    f.array(m.fixed, m.count);
    f.named("on_device").keep(m.on_device);
    f.skip(m.cache);
}

TEST(each_kind_of_field_in_a_batch_keeps_its_meaning) {
    const int count = many(50'000);
    Table fixed(count, [](int) { return 3; });
    const auto before = fixed.storage;
    auto shared = nestra::allocate<int*>(1);
    std::vector<Mixed> host;
    for (int i = 0; i < count; ++i)
        host.push_back({std::vector<short>(i % 40, 1), fixed.rows[i], shared.get(), 3, 9, 1});

    auto d = nestra::upload(host.data(), count);
    Mixed* all = d.get();
    launch(KERNEL {
        for (Mixed* m = all; m < all + count; ++m) {
            for (short& x : nestra::view(m->shorts))
                x = 2;
            m->weight = m->fixed[2] % 100 + m->cache;
            const_cast<int*>(m->fixed)[0] = m->cache = -1;
        }
    });
    d.download_into(host.data());
    REQUIRE(fixed.storage == before);
    for (int i = 0; i < count; ++i)
        if (host[i].shorts != std::vector<short>(i % 40, 2) || host[i].cache != 9 ||
            host[i].weight != 2)
            FAIL("struct ", i);

    launch(KERNEL { ++all[333].on_device; });
    REQUIRE_ERROR(d.download_into(host.data()), invalid_data, "[333].on_device");
}

class Private {
  public:
    Private(int* data, int* forgotten) : data_(data), forgotten_(forgotten) {}
    friend void describe(nestra::Fields& f, Private& p) { f.array(p.data_, 2); }

  private:
    int* data_;
    [[maybe_unused]] int* forgotten_;
};

TEST(a_batch_is_scanned_for_forgotten_pointers) {
    Table table(1000, [](int) { return 2; });
    std::vector<Private> host;
    for (int i = 0; i < 1000; ++i)
        host.emplace_back(table.rows[i], i == 777 ? table.rows[0] : nullptr);
    REQUIRE_ERROR(nestra::upload(host), invalid_argument, "[777]", "byte offset 8");
}

} // namespace batches

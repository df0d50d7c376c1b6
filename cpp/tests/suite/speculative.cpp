// Speculative uploads, which estimate their size from a sample and start copying before the size
// pass. Each value here has something unusual that the sample misses.
#include "support.hpp"

namespace speculative {

struct Item {
    int* values;
    int count;
    int* shared;
};

void describe(nestra::Fields& f, Item& item) {
    f.array(item.values, item.count);
    f.object(item.shared);
}

TEST(a_null_row_outside_the_sample_is_refused_with_its_path) {
    Table table(100'000, [](int) { return 24; });
    table.rows[77'777] = nullptr;
    REQUIRE_ERROR(nestra::upload(table.rows.data(), 100'000, 24), invalid_argument, "[77777]");
}

TEST(a_long_row_or_an_object_outside_the_sample_arrives) {
    const int count = many(100'000), outlier = count * 7 / 9;
    for (bool is_long : {true, false}) {
        Table table(count, [&](int i) { return is_long && i == outlier ? 200'000 : 24; });
        int shared = 5;
        std::vector<Item> items;
        for (int i = 0; i < count; ++i)
            items.push_back({table.rows[i], table.lengths[i], nullptr});
        items[outlier].shared = is_long ? nullptr : &shared;
        const auto before = table.storage;
        auto d = nestra::upload(items.data(), count);
        for (auto& row : table.storage)
            row.back() = shared = 0;
        d.download_into(items.data());
        REQUIRE(table.storage == before);
        REQUIRE(shared == (is_long ? 0 : 5));
    }
}

} // namespace speculative

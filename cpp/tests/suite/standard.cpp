// The standard library's types, and aggregates that have no line of their own.
#include "support.hpp"

#include <cstring>

namespace standard {

using nestra::Fields;
using nestra::view;

const std::string long_text = "a text that is too long to lie inside its string";

struct Material {
    float shine;
};
struct Mesh {
    std::string name;
    std::vector<float> points;
    std::shared_ptr<Material> material;
};

TEST(aggregates_of_standard_types_need_no_line) {
    const auto steel = std::make_shared<Material>(Material{2});
    std::vector<Mesh> meshes{{"cube", {1, 2}, steel}, {long_text, {3}, steel}, {"", {}, nullptr}};
    auto d = nestra::upload(meshes);
    auto* p = d.get();
    launch(KERNEL {
        const auto all = view(*p);
        view(all[0].material)->shine += view(all[0].name) == "cube" && view(all[1].name) != "cube";
        view(all[1].points)[0] = view(all[1].name).size() + (view(all[2].material) == nullptr);
        view(all[0].name)[0] = 't';
        view(all[1].name)[0] = 'A';
    });
    const auto got = d.download();
    REQUIRE(got[0].name == "tube");
    REQUIRE(std::strlen(got[1].name.c_str()) == long_text.size());
    REQUIRE(got[2].name.empty());
    REQUIRE(got[0].material.get() == got[1].material.get());
    REQUIRE(got[1].material->shine == 3);

    d.download_into(meshes);
    REQUIRE(meshes[0].name == "tube");
    REQUIRE(meshes[1].name == "A" + long_text.substr(1));
    REQUIRE(meshes[1].points[0] == long_text.size() + 1);
    REQUIRE(steel->shine == 3);
    REQUIRE(steel.use_count() == 3);
    meshes[0].name = "tubes";
    REQUIRE_ERROR(d.download_into(meshes), invalid_data, "[0]");
}

struct Point {
    constexpr Point(double x) : x(x) {}
    double x;
};
struct Numbers {
    char name[1000];
    unsigned flag : 3;
    Material materials[2];
    union {
        int i;
        float f;
    };
};
struct MoreNumbers : Material {
    Point point;
};
struct Mixed {
    unsigned flag : 3;
    int table[300];
    std::string names[2];
    std::optional<int> maybe;
};
struct Place {
    Point point;
    std::string name;
};
struct Tree {
    int value;
    std::vector<Tree> children;
    std::unique_ptr<Tree> next;
};

TEST(an_aggregate_may_have_arrays_bit_fields_bases_and_itself) {
    static_assert(nestra::detail::is_plain<Numbers>() && nestra::detail::is_plain<MoreNumbers>());
    REQUIRE(nestra::upload(MoreNumbers{{1}, 2}).download()->point.x == 2);
    Tree tree{1, {}, std::make_unique<Tree>(Tree{2, {}, nullptr})};
    tree.children.push_back({3, {}, nullptr});
    const auto got = nestra::upload(tree).download();
    REQUIRE(got->next->value + got->children[0].value == 5);
    const auto mixed = nestra::upload(Mixed{5, {}, {"a", long_text}, 8}).download();
    REQUIRE(mixed->names[1] == long_text);
    REQUIRE(mixed->flag + *mixed->maybe == 13);
    REQUIRE(nestra::upload(Place{3, long_text}).download()->name == long_text);
}

struct Fixed {
    const int id;
    std::map<int, int> numbers;
};
struct Referring {
    const std::string& name;
};

struct Weighted {
    long id;
    const double& weight;
};

TEST(an_aggregate_may_have_const_members_but_no_references) {
    REQUIRE(nestra::upload(Fixed{1, {{2, 3}}}).download()->numbers.at(2) == 3);
    REQUIRE_ERROR(nestra::upload(Referring{long_text}), invalid_argument, "not a member");
    const double number = 1;
    REQUIRE_ERROR(nestra::upload(Weighted{1, number}), invalid_argument,
                  "pointer at byte offset 8");
}

struct Labelled : Material {
    std::string label = long_text;
    Numbers numbers;
    std::string_view hint;
};
struct Versioned : Labelled {
    union {
        int version;
        float weight;
    };
    std::optional<std::string> author;
    std::vector<std::string> notes;
};

TEST(an_aggregate_with_a_base_or_an_anonymous_union_may_hold_standard_types) {
    Versioned value{};
    value.label = long_text, value.hint = "hint", value.notes = {"a", long_text},
    value.author = "me";
    const auto got = nestra::upload(value).download();
    value = {};
    REQUIRE(got->label == long_text);
    REQUIRE((got->hint == "hint" && got->author == "me"));
    REQUIRE(got->notes[1] == long_text);
}

TEST(many_strings_of_every_length_go_both_ways) {
    std::vector<std::string> words;
    for (int i = 0; i < many(60'000); ++i)
        words.emplace_back(i % 50, char('a' + i % 26));
    // This one is short, and still has memory of its own.
    words[49].resize(3);
    auto d = nestra::upload(words);
    auto* p = d.get();
    const auto uploaded = words;
    launch(KERNEL { view(view(*p)[1])[0] = view(view(*p)[49])[2] = '!'; });
    d.download_into(words);
    REQUIRE(words[1] + words[49] == "!xx!");
    REQUIRE(std::equal(words.begin() + 50, words.end(), uploaded.begin() + 50));
    REQUIRE(*d.download() == words);
    REQUIRE(*nestra::upload(std::u32string(30, U'x')).download() == std::u32string(30, U'x'));
}

struct Wrapped {
    std::optional<std::string> full, empty;
    std::variant<int, std::vector<int>, std::string> choice;
    std::variant<int, float> number;
    std::tuple<char, std::string, double, short> row;
    std::array<std::string, 2> pair;
    std::string_view hint;
};

TEST(optionals_variants_tuples_and_arrays_have_views) {
    Wrapped host{long_text,   {},    std::vector{1, 2}, 1.5f, {'c', "text", 2.5, 7},
                 {"x", "yz"}, "hint"};
    auto d = nestra::upload(host);
    auto* p = d.get();
    launch(KERNEL {
        const auto numbers = view(*view(p->choice).get_if<std::vector<int>>());
        numbers[0] = int(view(*view(p->full)).size()) + !view(p->empty);
        numbers[1] = int(view(p->choice).index()) + !view(p->choice).get_if<int>();
        *view(p->number).get_if<float>() *= 2;
        const auto row = view(p->row);
        row.get<2>() += row.get<3>() + (row.get<0>() == 'c') + (view(row.get<1>()) == "text");
        row.get<3>() = short(view(view(p->pair)[1]).size() + view(p->hint).size());
    });
    const auto got = d.download();
    d.download_into(host);
    for (const Wrapped* it : {got.get(), static_cast<const Wrapped*>(&host)}) {
        REQUIRE(std::get<1>(it->choice) == std::vector{int(long_text.size()) + 1, 2});
        REQUIRE(std::get<float>(it->number) == 3);
        REQUIRE((it->row == std::tuple{'c', "text", 11.5, 6}));
        REQUIRE((it->full == long_text && !it->empty && it->pair[1] == "yz" && it->hint == "hint"));
    }
}

TEST(damaged_standard_types_are_refused_by_both_downloads) {
    using nestra::detail::layout::variant_index;
    Wrapped host{"short", {}, 1, 1, {}, {}, {}};
    const auto* start = reinterpret_cast<const char*>(&host);
    const std::size_t size_byte = nestra::detail::layout::is_libcxx ? 0 : 8;
    for (const void* byte :
         {reinterpret_cast<const char*>(&host.number) + variant_index<decltype(host.number)>,
          reinterpret_cast<const char*>(&host.choice) + variant_index<decltype(host.choice)>,
          reinterpret_cast<const char*>(&host.empty) + sizeof(std::string), start + size_byte}) {
        auto d = nestra::upload(host);
        char* p = reinterpret_cast<char*>(d.get()) + (static_cast<const char*>(byte) - start);
        launch(KERNEL { *p = 100; });
        REQUIRE_ERROR(d.download(), invalid_data, "Wrapped");
        REQUIRE_ERROR(d.download_into(host), invalid_data, "Wrapped");
    }
    REQUIRE(host.full == "short");
}

#ifdef __cpp_lib_span
struct Spans {
    std::span<int> all;
    std::span<const int, 2> head;
};

TEST(spans_share_their_memory_as_on_the_host) {
    std::vector<int> numbers{1, 2, 3};
    Spans host{numbers, std::span(numbers).first<2>()};
    auto d = nestra::upload(host);
    auto* p = d.get();
    launch(KERNEL {
        view(p->all)[1] = 5;
        view(p->all)[2] = view(p->head)[1] + int(view(p->head).size());
    });
    REQUIRE(d.download()->all[2] == 7);
    d.download_into(host);
    REQUIRE(numbers == std::vector{1, 5, 7});
}
#endif

struct Cell {
    int x, y;
    BOTH bool operator==(const Cell& other) const { return x == other.x && y == other.y; }
};
struct HashCell {
    BOTH std::size_t operator()(const Cell& cell) const { return cell.x % 2; }
};

struct Tables {
    std::map<std::string, std::vector<int>> rows;
    std::unordered_map<int, std::string> names;
    std::set<std::pair<int, std::string>, std::greater<>> pairs;
    std::unordered_set<std::string> words;
    std::unordered_map<Cell, int, HashCell> cells;
    std::map<int, std::map<int, std::set<int>>> nested;
    std::map<int, int> none;
};

Tables tables() {
    return {{{"b", {1}}, {long_text, {2, 3}}, {"\xE9", {0, 0, 0, 0}}},
            {{7, "seven"}, {-1, long_text}},
            {{1, "a"}, {2, "b"}, {1, "c"}},
            {"x", "yz"},
            {{{1, 1}, 1}, {{3, 1}, 2}, {{2, 0}, 3}},
            {{1, {{2, {3, 4}}}}, {5, {}}},
            {}};
}

TEST(maps_and_sets_can_be_searched_in_kernels_and_read_in_snapshots) {
    Tables host = tables();
    auto d = nestra::upload(host);
    auto* p = d.get();
    launch(KERNEL {
        const auto out = view(*view(p->rows).find("\xE9"));
        for (auto& [name, row] : view(p->rows))
            out[0] = 10 * out[0] + int(view(row).size());
        out[1] = !view(p->rows).find("a") + (view(*view(p->names).find(7)) == "seven") +
                 view(p->words).contains("yz") + !view(p->words).contains("y") +
                 !view(p->none).find(0);
        for (const auto& pair : view(p->pairs))
            out[2] = 10 * out[2] + pair.first * view(p->pairs).contains(pair);
        out[3] = *view(*view(*view(p->nested).find(1)).find(2)).find(4);
        *view(p->cells).find({3, 1}) += 10 * !view(p->cells).contains({5, 1});
    });
    const auto got = d.download();
    d.download_into(host);
    const Tables before = tables();
    for (const Tables* it : {got.get(), static_cast<const Tables*>(&host)}) {
        REQUIRE(it->rows.at("\xE9") == std::vector{214, 5, 211, 4});
        REQUIRE(it->cells.at({3, 1}) == 12);
        REQUIRE(
            (it->names == before.names && it->pairs == before.pairs && it->words == before.words));
        REQUIRE((it->nested == before.nested && it->none.empty()));
    }
    host.names.erase(7), host.names[8] = "eight";
    REQUIRE_ERROR(d.download_into(host), invalid_data, "Tables");
    REQUIRE_ERROR(view(host.rows), invalid_argument, "only in a kernel");
}

struct Label {
    std::string name;
    float weight;
    bool operator<(const Label& other) const { return weight < other.weight; }
};

template <class M> void require_own_keys(const M& uploaded, M other) {
    auto d = nestra::upload(uploaded);
    REQUIRE_ERROR(d.download_into(other), invalid_data, "other keys");
    other = uploaded;
    d.download_into(other);
}

TEST(a_download_needs_the_keys_of_the_upload) {
    require_own_keys<std::set<int>>({1, 2}, {1, 3});
    require_own_keys<std::map<int, int>>({{1, 1}, {2, 2}}, {{3, 0}, {4, 0}});
    require_own_keys<std::set<Label>>({{"a", 1}}, {{"b", 1}});
}

TEST(a_short_string_with_memory_of_its_own_is_named_as_the_cause) {
    std::string text = "abc";
    auto d = nestra::upload(text);
    text.reserve(100);
    REQUIRE_ERROR(d.download_into(text), invalid_argument, "shrink_to_fit");
    text.shrink_to_fit();
    d.download_into(text);
}

TEST(a_shared_ptr_that_is_copied_from_a_snapshot_keeps_its_target) {
    Mesh mesh{"a", {}, std::make_shared<Material>(Material{3})};
    auto d = nestra::upload(mesh);
    Mesh copy = *d.download();
    mesh.material->shine = 55;
    d.update(mesh);
    const auto again = d.download();
    REQUIRE((copy.material.use_count() == 1 && copy.material->shine == 3));

    const std::set<std::shared_ptr<Material>> keys{mesh.material, copy.material};
    auto key = *nestra::upload(keys).download()->begin();
    const std::weak_ptr<Material> watcher = key;
    REQUIRE((key.use_count() == 1 && (key->shine == 3 || key->shine == 55)));
    key.reset();
    REQUIRE(watcher.expired());
}

TEST(a_large_map_keeps_its_order) {
    std::map<int, int> squares;
    for (int i = 0; i < many(70'000); ++i)
        squares[i * 7919 % many(70'000)] = 0;
    auto d = nestra::upload(squares);
    auto* p = d.get();
    launch(KERNEL {
        int rank = 0;
        for (auto& entry : view(*p))
            entry.second = rank++ - entry.first + 1;
    });
    d.download_into(squares);
    REQUIRE(std::all_of(squares.begin(), squares.end(), [](auto& it) { return it.second == 1; }));
    REQUIRE(*d.download() == squares);
}

TEST(a_large_map_is_listed_in_order_on_any_number_of_threads) {
    std::map<int, int> map;
    std::vector<const void*> expected;
    for (int key = 0; key < 70'000; ++key)
        expected.push_back(&*map.emplace_hint(map.end(), key, 0));
    for (std::size_t threads : {1, 3, 37})
        REQUIRE(nestra::detail::list_entries(map, threads).addresses == expected);
}

TEST(a_recorded_function_may_describe_standard_types) {
    struct Local {
        std::map<int, std::string> names;
        std::string title;
        int* data;
    };
    int numbers[] = {1, 2}, count = 2;
    Local host{{{1, "one"}}, "title", numbers};
    auto d = nestra::upload(host, [&](Fields& f, Local& it) {
        f.member(it.names), f.member(it.title), f.array(it.data, count);
    });
    d.part(&Local::data)[1].write(5);
    const auto got = d.download();
    REQUIRE(got->names.at(1) + got->title == "onetitle");
    d.download_into(host);
    REQUIRE(numbers[1] == 5);
}

struct Slice {
    int* data;
    std::size_t count;
};
void describe(Fields& f, Slice& slice) { f.array(slice.data, slice.count); }

struct Overlaid {
    std::vector<std::vector<int>> rows;
    Slice* slice;
};
void describe(Fields& f, Overlaid& it) { f.member(it.rows), f.object(it.slice); }

TEST(a_pointer_that_a_kernel_has_aimed_at_a_value_of_another_type_is_refused) {
    Slice slice{};
    Overlaid host{{{1, 2}, {}}, &slice};
    auto d = nestra::upload(host);
    Overlaid* const root = d.get();
    // The end of the first row's room, and the start of the second, look like an empty slice.
    launch(KERNEL {
        auto* const words = reinterpret_cast<std::size_t*>(view(root->rows).data());
        root->slice = reinterpret_cast<Slice*>(words + 2);
    });
    REQUIRE_ERROR(d.download(), invalid_data, "takes them for something else");
    REQUIRE_ERROR(d.clone().download_into(host), invalid_data, "takes them for something else");
}

#ifdef __GLIBCXX__
TEST(a_short_string_that_a_kernel_has_made_point_to_its_characters_comes_back) {
    auto d = nestra::upload(std::vector<Mesh>{{"cube", {}, nullptr}});
    auto* const words = reinterpret_cast<std::size_t**>(d.part()[0][&Mesh::name].address());
    launch(KERNEL { words[0] = reinterpret_cast<std::size_t*>(words + 2); });
    REQUIRE(d.download()[0].name == "cube");
}
#endif

/// A vector that has its three pointers in another order.
struct Backwards {
    void reserve(std::size_t n) { room_end = (begin = elements) + n; }
    void resize(std::size_t n) { end = begin + n; }
    int* data() const { return begin; }
    std::size_t capacity() const { return room_end - begin; }

    int *room_end, *end, *begin;
    static inline int elements[8];
};

TEST(a_vector_whose_pointers_have_another_order_is_refused) {
    REQUIRE_ERROR(nestra::detail::require_vector_layout<Backwards>(), unavailable, "`std::vector`");
}

} // namespace standard

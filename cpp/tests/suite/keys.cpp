// The keys of maps and sets, and pointers that lead into their entries.
#include "support.hpp"

namespace keys {

using nestra::Fields;
using nestra::view;

const std::string long_text(40, 'x');

struct Town {
    std::set<int> roads;
    Town* next;
};
void describe(Fields& f, Town& town) { f.member(town.roads), f.object(town.next); }

struct Country {
    std::map<std::string, Town> towns;
    std::unordered_map<int, int> sizes;
    Town* capital;
    const int* largest;
};
void describe(Fields& f, Country& it) {
    f.member(it.towns), f.member(it.sizes), f.object(it.capital), f.alias(it.largest);
}

TEST(pointers_into_the_entries_of_a_map_lead_there_in_a_snapshot) {
    Country host{{{"a", {{1, 2}, nullptr}}, {long_text, {{3}, nullptr}}},
                 {{1, 10}, {2, 20}},
                 nullptr,
                 nullptr};
    host.capital = host.towns.at("a").next = &host.towns.at(long_text);
    host.capital->next = &host.towns.at("a"), host.largest = &host.sizes.at(2);
    const auto found = nestra::upload(host).download();
    const Town &small = found->towns.at("a"), &capital = found->towns.at(long_text);
    REQUIRE((found->capital == &capital && small.next == &capital && capital.next == &small));
    REQUIRE((found->capital->roads == std::set{3} && capital.next->roads == std::set{1, 2}));
    REQUIRE(found->largest == &found->sizes.at(2));
}

struct Visit {
    Town* town;
    bool operator<(const Visit& other) const { return town < other.town; }
};

void describe(nestra::Fields& f, Visit& it) { f.object(it.town); }

struct Tour {
    std::map<int, Town> towns;
    Town *first, *from_one;
    std::map<Visit, int> nights;
    std::set<std::vector<Visit>> routes;
};

void describe(nestra::Fields& f, Tour& it) {
    f.member(it.towns), f.array(it.first, 1), f.from(1).array(it.from_one, 1);
    f.member(it.nights), f.member(it.routes);
}

TEST(arrays_and_keys_that_point_into_a_map_lead_there_in_a_snapshot) {
    Tour host{};
    for (int i = 0; i < 40; ++i) {
        host.towns[i * 7 % 40] = {{i * 7 % 40}, nullptr};
        host.nights[{&host.towns[i * 7 % 40]}] = i * 7 % 40;
    }
    host.first = &host.towns[3], host.from_one = &host.towns[4] - 1;
    host.routes = {{{&host.towns[5]}, {&host.towns[6]}}, {{&host.towns[7]}}};
    const auto found = nestra::upload(host).download();
    const auto visit = [&](int i) { return Visit{const_cast<Town*>(&found->towns.at(i))}; };
    REQUIRE((found->first == visit(3).town && found->from_one[1].roads == std::set{4}));
    for (int i = 0; i < 40; ++i)
        REQUIRE(found->nights.at(visit(i)) == i);
    REQUIRE(found->routes.count({visit(5), visit(6)}) + found->routes.count({visit(7)}) == 2);
}

struct Traveller {
    Town* here;
    std::map<int, Town> towns;
};

void describe(Fields& f, Traveller& it) { f.object(it.here), f.member(it.towns); }

TEST(a_pointer_may_be_described_before_the_map_that_it_leads_into) {
    Traveller host{nullptr, {{1, {{7, 8}, nullptr}}}};
    host.here = &host.towns.at(1);
    const auto found = nestra::upload(host).download();
    REQUIRE((found->here == &found->towns.at(1) && found->here->roads == std::set{7, 8}));
}

struct Word {
    std::string text;
    long number;
};
struct Words {
    std::vector<Word> listed;
    Word* sliced;
    std::map<std::string, long> mapped;
};

void describe(Fields& f, Words& it) {
    f.member(it.listed), f.array(it.sliced, 2), f.member(it.mapped);
}

TEST(an_array_whose_start_a_kernel_has_made_an_entry_stays_whole) {
    Words host{{{"a", 1}, {"b", 2}}, nullptr, {{"z", 9}}};
    host.sliced = host.listed.data();
    auto d = nestra::upload(host);
    Words* const p = d.get();
    launch(KERNEL { **reinterpret_cast<Word***>(&p->mapped) = p->sliced; });
    const auto found = d.download();
    REQUIRE((found->listed.size() == 2 && found->sliced[1].number == 2));
    REQUIRE(found->mapped.at("a") == 1);
}

struct State {
    std::set<int> items;
    std::unordered_map<std::string, int> sizes;
};
using Shared = std::shared_ptr<State>;

TEST(a_comparison_or_a_hash_may_be_a_lambda_and_may_read_other_maps) {
    const auto less = [](const Shared& a, const Shared& b) { return a->items < b->items; };
    const auto hash = [](const Shared& it) { return std::size_t(it->sizes.at("n")); };
    std::set<Shared, decltype(less)> ordered(less);
    std::unordered_set<Shared, decltype(hash)> hashed(0, hash);
    for (int i = 0; i < 30; ++i)
        hashed.insert(*ordered.insert(Shared(new State{{0, 30 - i}, {{"n", i}}})).first);
    const auto found = nestra::upload(std::pair(ordered, hashed)).download();
    int next = 1;
    for (const Shared& state : found->first)
        REQUIRE((*state->items.rbegin() == next++ && found->second.count(state) == 1));
    REQUIRE(next == 31);
}

TEST(keys_need_not_be_copyable) {
    std::set<std::unique_ptr<int>> host;
    for (int i = 0; i < 10; ++i)
        host.insert(std::make_unique<int>(i));
    const auto found = nestra::upload(host).download();
    int sum = 0;
    for (const auto& number : *found)
        sum += *number * int(found->count(number));
    REQUIRE(sum == 45);
}

struct Counter {
    int id;
    mutable int hits;
    BOTH bool operator<(const Counter& other) const { return id < other.id; }
};

TEST(a_mutable_member_of_a_key_comes_back) {
    std::set<Counter> host{{1, 0}, {2, 0}};
    auto d = nestra::upload(host);
    auto* const p = d.get();
    for (int hits : {1, 2}) {
        launch(KERNEL { ++view(*p).find({2, 0})->hits; });
        d.download_into(host);
        REQUIRE(host.rbegin()->hits == hits);
    }
}

struct Cell {
    int x, y;
    bool operator==(const Cell& other) const { return x == other.x && y == other.y; }
};
struct Colliding {
    std::size_t operator()(const Cell& cell) const { return cell.x ^ cell.y; }
    std::size_t operator()(const std::set<int>& numbers) const { return numbers.size(); }
};

TEST(equal_maps_have_one_shape_although_their_hashes_collide) {
    using Maps = std::pair<std::unordered_map<Cell, int, Colliding>,
                           std::unordered_map<std::set<int>, int, Colliding>>;
    Maps forwards, backwards;
    for (int i = 0, j = 35; i < 36; ++i, --j) {
        forwards.first[{i / 6, i % 6}] = forwards.second[{i, 99}] = i;
        backwards.first[{j / 6, j % 6}] = backwards.second[{j, 99}] = -1;
    }
    const auto d = nestra::upload(forwards);
    d.download_into(backwards);
    REQUIRE(backwards == forwards);
    forwards.first.reserve(1000);
    d.download_into(forwards);
}

struct Handle {
    int* number;
    BOTH bool operator<(const Handle& other) const { return number < other.number; }
    BOTH bool operator==(const Handle& other) const { return number == other.number; }
};
struct ByAddress {
    BOTH std::size_t operator()(const Handle& it) const { return std::size_t(it.number); }
};
struct Index {
    std::vector<Handle> all;
    std::map<Handle, int> ordered;
    std::unordered_map<Handle, int, ByAddress> hashed;
    int found;
};

void describe(Fields& f, Handle& it) { f.object(it.number); }

TEST(a_kernel_finds_keys_that_are_compared_by_their_addresses) {
    int numbers[60] = {};
    Index host{};
    for (int i = 0; i < 30; ++i) {
        host.all.push_back({numbers + i * 7 % 30 * 2});
        if (i < 20)
            host.ordered[host.all[i]] = host.hashed[host.all[i]] = i + 1;
    }
    auto d = nestra::upload(host);
    Index* const p = d.get();
    launch(KERNEL {
        for (const Handle& key : view(p->all)) {
            const int *a = view(p->ordered).find(key), *b = view(p->hashed).find(key);
            p->found += (a ? *a : 0) + (b ? *b : 0);
        }
    });
    REQUIRE(d.download()->found == 2 * 210);
}

struct Sparse {
    std::map<std::pair<char, long>, int> pairs;
    std::set<std::tuple<int, char, double>> tuples;
};

TEST(a_kernel_writes_a_pair_or_a_tuple_in_braces) {
    Sparse host{{{{1, 2}, 0}, {{1, 3}, 0}, {{2, 1}, 0}}, {{1, 2, 3}, {1, 2, 4}}};
    auto d = nestra::upload(host);
    Sparse* const p = d.get();
    launch(KERNEL {
        const unsigned i = 1;
        *view(p->pairs).find({i, 3}) = 10 + view(p->tuples).contains({i, 2, 4.0});
        *view(p->pairs).find({2, i}) = 20 + view(p->tuples).contains({i, 3, 4.0});
    });
    d.download_into(host);
    REQUIRE((host.pairs.at({1, 3}) == 11 && host.pairs.at({2, 1}) == 20));
}

} // namespace keys

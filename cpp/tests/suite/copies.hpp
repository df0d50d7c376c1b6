// The types and the helpers that the tests of copies share.
#pragma once

#include "support.hpp"

#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <variant>

namespace copies {

using Rows = std::vector<std::vector<int>>;

template <class T> std::string saved(const nestra::OnDevice<T>& value) {
    std::ostringstream out;
    value.save(out);
    return out.str();
}

template <class T, class... Fn>
nestra::OnDevice<T> restored(const std::string& file, const Fn&... fn) {
    return nestra::restore<T>(std::istringstream(file), fn...);
}

/// Gives `check` each kind of copy of `value`, after `value` has been freed.
template <class T, class Check, class... Fn>
void for_each_copy(nestra::OnDevice<T> value, Check check, const Fn&... fn) {
    const std::string file = saved(value);
    nestra::OnDevice<T> all[] = {value.clone(), value.copy_to(0), restored<T>(file, fn...),
                                 restored<T>(file, fn...).clone()};
    value.reset();
    for (auto& copy : all) {
        REQUIRE(saved(copy) == file);
        check(copy);
    }
}

// The committed files of version 1 have the names and the layouts of the types below.

struct Material {
    char kind;
    float shine;
};

struct Mesh {
    std::string name;
    std::vector<int> points;
    std::shared_ptr<Material> material;
    std::map<std::string, std::vector<int>> groups;
};

inline std::vector<Mesh> meshes() {
    const auto material = std::make_shared<Material>(Material{'m', 0.5f});
    return {{"short", {1, 2}, material, {{"a", {7}}, {"b", {}}}},
            {"a name that is too long for the string itself", {}, material, {}},
            {"", {3}, nullptr, {}}};
}

struct Assorted {
    std::vector<Mesh> meshes;
    std::optional<std::string> note;
    std::vector<std::variant<int, std::vector<short>, std::string>> choices;
    std::tuple<char, std::unique_ptr<double>, std::optional<float>> tuple;
    std::set<int> keys;
};

struct Grid {
    float** rows;
    float* cursor;
    float* from_one;
    const char* label;
    int* work;
    int *items, size, capacity;
    Grid* self;
};

inline void describe(nestra::Fields& f, Grid& g) {
    f.array(g.rows, 2, 4);
    f.alias(g.cursor);
    f.from(1).array(g.from_one, 2);
    f.string(g.label);
    f.scratch(g.work, 3);
    f.growable(g.items, g.size, g.capacity);
    f.object(g.self);
}

/// Without `lengths`, each row starts with its own length.
struct Ragged {
    int** rows;
    int* lengths;
    int count;
    int* mark;
};

/// A forged file may have any pointer here, and nestra catches the crash.
__attribute__((no_sanitize("undefined"))) inline int first_of(const int* row) { return *row; }

inline void describe(nestra::Fields& f, Ragged& r) {
    f.array(r.lengths, r.lengths ? r.count : 0);
    f.array(r.rows, r.count,
            [&](std::size_t i) { return r.lengths ? r.lengths[i] : first_of(r.rows[i]); });
    f.alias(r.mark);
}

/// A long array of these is described in batches.
struct Track {
    short* hits;
    int count;
    std::vector<int> tags;
};

inline void describe(nestra::Fields& f, Track& track) {
    f.array(track.hits, track.count);
    f.member(track.tags);
}

/// Tracks of which some have empty rows. Each array of `hits` is longer than its track says, so no
/// two of them touch.
struct Tracks {
    explicit Tracks(int count) : hits(count) {
        for (int i = 0; i < count; ++i) {
            hits[i].assign(i % 4 + 1, short(i));
            all.push_back({i % 8 ? hits[i].data() : nullptr, i % 4, std::vector<int>(i % 3, -i)});
        }
    }

    std::vector<std::vector<short>> hits;
    std::vector<Track> all;
};

struct Node {
    int value;
    Node* next;
    std::vector<Node> children;
};

inline void describe(nestra::Fields& f, Node& node) {
    f.object(node.next);
    f.member(node.children);
}

} // namespace copies

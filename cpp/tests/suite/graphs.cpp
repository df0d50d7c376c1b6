// Values with shared pointers and cycles: `f.object` and `f.alias`.
#include "support.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace graphs {

using nestra::Fields;

struct Link {
    Link* next;
    long value;
};

void describe(Fields& f, Link& link) { f.object(link.next); }

/// A list with the values 0, 1, 2..., whose links lie in `order`.
std::vector<Link> chain(const std::vector<int>& order) {
    std::vector<Link> links(order.size());
    for (std::size_t i = 0; i < order.size(); ++i)
        links[order[i]] = {i + 1 < order.size() ? &links[order[i + 1]] : nullptr, long(i)};
    return links;
}

std::vector<int> upto(int count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

TEST(a_list_of_ten_million_nodes_goes_up_and_comes_back) {
    const int count = many(10'000'000);
    auto links = chain(upto(count));
    auto d = nestra::upload(links.data());
    REQUIRE(d.bytes() <= count * sizeof(Link) + 512);
    Link* head = d.get();
    launch(KERNEL {
        for (Link* link = head; link; link = link->next)
            link->value *= 3;
    });
    auto snapshot = d.download();
    long seen = 0;
    // One assertion for each node would take longer than the transfers.
    const Link* first_wrong = snapshot.get();
    for (; first_wrong && first_wrong->value == 3 * seen; first_wrong = first_wrong->next)
        ++seen;
    REQUIRE(first_wrong == nullptr);
    REQUIRE(seen == count);
    d.download_into(links.data());
    REQUIRE(links.back().value == 3 * (count - 1L));
    REQUIRE(links[0].next == &links[1]);
}

TEST(the_same_graph_at_other_host_addresses_keeps_its_device_addresses) {
    auto order = upto(5000);
    auto first = chain(order);
    std::shuffle(order.begin(), order.end(), std::mt19937(1));
    auto second = chain(order);
    auto d = nestra::upload(first[0]);
    auto third = [&] { return d.part(&Link::next)[&Link::next].read(); };
    Link* before = third();
    second[order[2]].value = -5;
    d.update(second[order[0]]);
    REQUIRE(third() == before);
    d.download_into(first[0]);
    REQUIRE(first[2].value == -5);
    REQUIRE(first[4999].value == 4999);
}

TEST(a_snapshot_refuses_a_damaged_object_only_if_something_leads_to_it) {
    auto links = chain(upto(10'000));
    auto d = nestra::upload(links.data());
    Link* head = d.get();
    launch(KERNEL { head->next->next->next = reinterpret_cast<Link*>(8); });
    REQUIRE_ERROR(d.download(), invalid_data, "0x8", "outside the upload");
    launch(KERNEL { head->next->next = nullptr; });
    auto snapshot = d.download();
    REQUIRE(snapshot->next->value == 1);
    REQUIRE(snapshot->next->next == nullptr);
}

TEST(a_snapshot_follows_a_list_that_the_kernel_has_reversed) {
    auto links = chain(upto(100));
    Link anchor{links.data(), -1};
    auto d = nestra::upload(anchor);
    Link* root = d.get();
    launch(KERNEL {
        Link* done = nullptr;
        while (Link* link = root->next) {
            root->next = link->next;
            link->next = done;
            done = link;
        }
        root->next = done;
    });
    REQUIRE_ERROR(d.download_into(anchor), invalid_data, "`graphs::Link[+0]", "changed it");
    auto snapshot = d.download();
    long expected = 99;
    for (Link* link = snapshot->next; link; link = link->next)
        REQUIRE(link->value == expected--);
    REQUIRE(expected == -1);
}

struct Mesh;

struct Vertex {
    Vertex** neighbours;
    int degree, sum;
    Mesh* mesh;
};

struct Mesh {
    Vertex* vertices;
    int count;
};

void describe(Fields& f, Vertex& v) {
    f.each(v.neighbours, v.degree, [](Fields& f, Vertex*& other) { f.object(other); });
    f.object(v.mesh);
}

void describe(Fields& f, Mesh& m) { f.array(m.vertices, m.count); }

TEST(a_cyclic_mesh_points_at_the_elements_of_its_own_array_and_at_its_root) {
    const int count = many(50'000);
    std::vector<Vertex> vertices(count);
    std::vector<std::array<Vertex*, 3>> edges(count);
    Mesh mesh{vertices.data(), count};
    auto target = [=](int i, int k) { return (i * 31L + k * k + 1) % count; };
    for (int i = 0; i < count; ++i) {
        for (int k = 0; k < 3; ++k)
            edges[i][k] = &vertices[target(i, k)];
        vertices[i] = {edges[i].data(), 3, 0, &mesh};
    }
    // An upload that starts at a vertex finds the array only after it has found one of its
    // elements.
    auto by_vertex = nestra::upload(&vertices[7]);
    auto d = nestra::upload(mesh);
    REQUIRE(d.bytes() < count * (sizeof(Vertex) + 34) + 1024);
    REQUIRE(by_vertex.bytes() < d.bytes() + 1024);
    Mesh* p = d.get();
    launch(KERNEL {
        for (Vertex* v = p->vertices; v < p->vertices + count; ++v)
            for (int k = 0; k < 3; ++k)
                v->sum += v->mesh == p ? int(v->neighbours[k] - p->vertices) : -1;
    });
    d.download_into(mesh);
    auto snapshot = d.download();
    for (int i = 0; i < count; ++i) {
        REQUIRE(vertices[i].sum == target(i, 0) + target(i, 1) + target(i, 2));
        REQUIRE(snapshot->vertices[i].neighbours[2] == &snapshot->vertices[target(i, 2)]);
        REQUIRE(snapshot->vertices[i].mesh == snapshot.get());
    }
    auto entered = by_vertex.download();
    REQUIRE(entered.get() == &entered->mesh->vertices[7]);
}

struct Shared {
    int *a, *b;
    const int *fixed, *also_a;
    Link sentinel;
    Link* first;
};

void describe(Fields& f, Shared& s) {
    f.object(s.also_a);
    f.object(s.a);
    f.object(s.b);
    f.object(s.fixed);
    f.member(s.sentinel);
    f.object(s.first);
}

TEST(an_object_is_copied_once_and_written_back_only_if_a_pointer_to_it_is_not_const) {
    static const int fixed = 4;
    int number = 1;
    Link link{nullptr, 10};
    Shared s{&number, &number, &fixed, &number, {&link, 0}, &link};
    link.next = &s.sentinel;
    auto d = nestra::upload(s);
    Shared* p = d.get();
    launch(KERNEL {
        *p->a += *p->fixed;
        *p->b *= *p->also_a;
        p->first->next->value = p->sentinel.next->value;
        *const_cast<int*>(p->fixed) = 0;
    });
    d.download_into(s);
    REQUIRE(number == 25);
    REQUIRE(s.sentinel.value == 10);
}

struct Matrix {
    float** rows;
    float* block;
    int n, m;
};

void describe(Fields& f, Matrix& a) {
    f.each(a.rows, a.n + 1, [](Fields& f, float*& row) { f.alias(row); });
    f.array(a.block, a.n * a.m);
}

TEST(row_pointers_into_one_block_are_rebased_up_to_one_past_its_end) {
    const int n = 30'000, m = 5;
    std::vector<float> block(n * m, 1);
    std::vector<float*> rows;
    for (int i = 0; i <= n; ++i)
        rows.push_back(block.data() + i * m);
    Matrix a{rows.data(), block.data(), n, m};
    auto d = nestra::upload(a);
    const Matrix v = d.value();
    launch(KERNEL { v.rows[n - 1][4] = float(v.rows[n] - v.block); });
    d.download_into(a);
    REQUIRE(block.back() == n * m);
    auto snapshot = d.download();
    REQUIRE(snapshot->rows[n] == snapshot->block + n * m);

    float elsewhere[4];
    rows[3] = elsewhere + 1;
    REQUIRE_ERROR(nestra::upload(a), invalid_argument, "Matrix[+0][3]`", "points into nothing");
    REQUIRE_ERROR(d.update(a), invalid_argument, "Matrix[+0][3]`");
    REQUIRE(d.download()->rows[n - 1][4] == n * m);
}

struct Range {
    int *begin, *end;
};

void describe(Fields& f, Range& r) {
    f.array(r.begin, r.end - r.begin);
    f.alias(r.end);
}

TEST(the_end_of_an_array_is_not_taken_for_the_start_of_its_neighbour) {
    int numbers[] = {1, 2, 3, 4, 5};
    Range ranges[] = {
        {numbers, numbers + 3}, {numbers + 3, numbers + 5}, {numbers + 5, numbers + 5}};
    auto d = nestra::upload(ranges, 3);
    Range* p = d.get();
    launch(KERNEL {
        for (int i = 0; i < 3; ++i)
            p[1].begin[1] += 10 * int(p[i].end - p[i].begin);
    });
    d.download_into(ranges);
    REQUIRE(numbers[4] == 55);
    REQUIRE(d.download()[0].end[-1] == 3);
}

struct Owner {
    Owner* next[2];
    int* data;
    int n;
};

void describe(Fields& f, Owner& o) {
    for (Owner*& next : o.next)
        f.array(next, next ? 1 : 0);
    f.array(o.data, o.n);
}

TEST(a_cycle_of_arrays_is_refused_and_a_deep_chain_of_them_is_not) {
    std::vector<Owner> ring(many(100'000));
    for (std::size_t i = 0; i + 1 < ring.size(); ++i)
        ring[i].next[1] = &ring[i + 1];
    auto d = nestra::upload(ring[0]);
    d.download_into(ring[0]);
    REQUIRE(d.download()->next[1]->next[1] != nullptr);

    ring.back().n = -1;
    REQUIRE_ERROR(nestra::upload(ring[0]), invalid_argument, "Owner[+8][0][+8][0]",
                  " … graphs::Owner[0][+16]`");
    ring.back() = {{nullptr, &ring[5]}, nullptr, 0};
    REQUIRE_ERROR(nestra::upload(ring[0]), invalid_argument, "leads back", "f.object");
    for (std::size_t i = 1; i < ring.size(); ++i)
        ring[i].next[0] = &ring[i - 1];
    REQUIRE_ERROR(nestra::upload(ring[0]), invalid_argument, "leads back");
    REQUIRE_ERROR(nestra::upload(&ring[0]), invalid_argument, "leads back");
}

TEST(an_error_in_an_object_has_the_path_from_the_root) {
    Vertex broken{nullptr, 2, 0, nullptr};
    Vertex* edges[] = {nullptr, &broken};
    Vertex first{edges, 2, 0, nullptr};
    REQUIRE_ERROR(nestra::upload(first), invalid_argument, "`graphs::Vertex[+0][1][+0]`", "null");
}

} // namespace graphs

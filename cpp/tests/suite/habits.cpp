// What existing programs do: shifted pointers, arrays with room, other libraries' classes, and bare
// device pointers.
#include "support.hpp"

#if __has_include(<eigen3/Eigen/Core>) && !defined(__CUDACC__)
#include <eigen3/Eigen/Core>
#endif

namespace habits {

using nestra::Fields;
using nestra::view;

/// A pointer with which `first` is the index of `start[0]`.
template <class T> T* shifted(T* start, int first) {
    return reinterpret_cast<T*>(reinterpret_cast<std::intptr_t>(start) -
                                first * std::intptr_t(sizeof(T)));
}

struct Matrix {
    int** a;
    int rows;
};

void describe(Fields& f, Matrix& m) {
    f.from(1, -2).array(m.a, m.rows, [](long row) { return 4 + row; });
}

TEST(shifted_pointers_keep_their_bounds) {
    // With the first distance, the rows are carved from one block.
    for (int gap : {0, 7}) {
        std::vector<int> block(40);
        std::vector<int*> rows{shifted(&block[2], -2), shifted(&block[7 + gap], -2)};
        Matrix m{shifted(rows.data(), 1), 2};
        auto d = nestra::upload(m);
        Matrix* p = d.get();
        launch(KERNEL { p->a[1][-2] = 1, p->a[2][3] = 2, p->rows = 1; });
        REQUIRE_ERROR(d.download_into(m), invalid_data, "2 on the host, but 1");
        d.part(&Matrix::rows).write(2);
        const auto got = d.download();
        REQUIRE(got->a[1][-2] + got->a[2][3] == 3);
        d.download_into(m);
        REQUIRE((block[2] == 1 && block[12 + gap] == 2));
    }
    std::vector<double> cells(3);
    double* far = shifted(cells.data(), 1000);
    auto d =
        nestra::upload(far, [&](Fields& f, double*& p) { f.from(1000).array(p, cells.size()); });
    double* p = d.get();
    launch(KERNEL { p[1002] = 4; });
    d.download_into(far);
    REQUIRE(d.download()[1002] + cells[2] == 8);
}

struct Stack {
    int* data;
    int size, capacity;
};

void describe(Fields& f, Stack& s) { f.growable(s.data, s.size, s.capacity); }

TEST(a_growable_array_comes_back_with_its_new_size) {
    for (int capacity : {4, 1 << 20}) {
        std::vector<int> memory(capacity, 9);
        Stack stack{memory.data(), 1, capacity};
        auto d = nestra::upload(stack);
        Stack* p = d.get();
        const int* address = d.value().data;
        launch(KERNEL { p->data[p->size++] = p->data[0] + 1; });
        REQUIRE(d.download()->data[1] == 10);
        d.download_into(stack);
        REQUIRE((stack.size == 2 && memory[1] == 10 && memory[2] == 9));
        // The room of a large array has not been sent.
        REQUIRE(d.part(&Stack::data)[capacity - 1].read() == (capacity == 4 ? 9 : 0));

        memory[0] = 3;
        d.update(stack);
        REQUIRE(d.value().data == address);
        REQUIRE(d.download()->data[0] == 3);
        d.part(&Stack::size).write(capacity + 1);
        REQUIRE_ERROR(d.download_into(stack), invalid_data, "not within its capacity");
        REQUIRE_ERROR(d.download(), invalid_data, "not within its capacity");
        REQUIRE(stack.size == 2);
    }
}

struct Frontiers {
    Stack now, next;
};

TEST(growable_arrays_that_the_host_has_swapped_are_not_crossed) {
    for (int capacity : {4, 1 << 20}) {
        std::vector<int> first(capacity, 1), second(capacity, 2);
        Frontiers host{{first.data(), 2, capacity}, {second.data(), 0, capacity}};
        auto d = nestra::upload(host);
        std::swap(host.now.data, host.next.data);
        REQUIRE_ERROR(d.download_into(host), invalid_argument, "Frontiers[+0]`", "after a swap");
        REQUIRE(second[0] == 2);
        d.update(host);
        d.download_into(host);
        REQUIRE((first[0] == 1 && second[0] == 2));

        host.next.size = 1;
        std::vector<Stack> all{host.now, host.next};
        auto deeper = nestra::upload(all);
        deeper.download_into(all);
        std::swap(all[0].data, all[1].data);
        REQUIRE_ERROR(deeper.download_into(all), invalid_argument, "[0][+0]`", "after a swap");
    }
}

/// A class of another library, which keeps the two ends of its elements.
class Range {
  public:
    explicit Range(int n) : begin_(n ? new int[n]() : nullptr), end_(begin_ + n) {}
    Range(const Range&) = delete;
    ~Range() { delete[] begin_; }
    BOTH int* data() const { return begin_; }
    BOTH long size() const { return end_ - begin_; }

  private:
    int *begin_, *end_;
};

struct Ranges {
    Range full{3}, empty{0};
};

void describe(Fields& f, Ranges& r) {
    f.buffer(r.full, r.full.data(), r.full.size());
    f.buffer(r.empty, r.empty.data(), r.empty.size());
}

TEST(a_buffer_finds_the_private_pointers_of_a_class) {
    Ranges host;
    auto d = nestra::upload(host);
    Ranges* p = d.get();
    launch(KERNEL { p->full.data()[2] = int(p->full.size() + p->empty.size()); });
    REQUIRE(d.download()->full.data()[2] == 3);
    d.download_into(host);
    REQUIRE(host.full.data()[2] == 3);
    const auto elsewhere = [](Fields& f, Range& r) { f.buffer(r, r.data() + 1, 1); };
    REQUIRE_ERROR(nestra::upload(host.full, elsewhere), invalid_argument, "`f.buffer`");
}

#ifdef EIGEN_WORLD_VERSION
struct System {
    Eigen::MatrixXd a;
    Eigen::VectorXf none;
    Eigen::Matrix3d fixed;
};

void describe(Fields& f, System& s) {
    f.buffer(s.a, s.a.data(), s.a.size());
    f.buffer(s.none, s.none.data(), s.none.size());
    f.buffer(s.fixed, s.fixed.data(), s.fixed.size());
}

TEST(eigen_matrices_are_buffers) {
    System system{Eigen::MatrixXd::Constant(2, 3, 1), {}, Eigen::Matrix3d::Identity()};
    auto d = nestra::upload(system);
    System* p = d.get();
    launch(KERNEL { p->a(1, 2) = p->fixed(0, 1) = 5; });
    REQUIRE(d.download()->a.sum() == 10);
    d.download_into(system);
    REQUIRE(system.a.sum() + system.fixed.sum() == 18);
}
#endif

struct Terrain {
    std::vector<int> heights;
};
struct Walker {
    Terrain* terrain;
    int seen;
};

TEST(a_resident_upload_is_shared_and_lives_as_long_as_its_users) {
    Terrain terrain{{1, 2}}, other;
    auto resident = nestra::upload(terrain);
    const auto description = [&](Fields& f, Walker& w) { f.resident(w.terrain, resident); };
    Walker walker{&terrain, 0};
    REQUIRE_ERROR(nestra::upload(Walker{&other, 0}, description), invalid_argument,
                  "does not point to");
    auto d = nestra::upload(walker, description);
    REQUIRE(d.value().terrain == resident.get());

    terrain.heights.assign(5000, 7);
    resident.update(terrain);
    resident.reset();
    Walker* p = d.get();
    launch(KERNEL { p->seen = view(p->terrain->heights)[4999]; });
    d.download_into(walker);
    REQUIRE((walker.seen == 7 && walker.terrain == &terrain));
}

struct Model {
    std::vector<std::string> names;
    int** rows;
    int count;
};

void describe(Fields& f, Model& m) {
    f.member(m.names);
    f.array(m.rows, m.count, 2);
}

TEST(a_part_with_pointers_moves_alone) {
    Table table(3, [](int) { return 2; });
    Model model{{"one", std::string(40, 'x')}, table.rows.data(), 3};
    auto d = nestra::upload(model);
    Model* p = d.get();
    launch(KERNEL { view(view(p->names)[1])[0] = 'y', p->rows[2][1] = 5; });
    d.part(&Model::names).download_into(model.names);
    REQUIRE((model.names[1][0] == 'y' && table.storage[2][1] == 201));
    model.names[0] = "two";
    d.part(&Model::rows).download_into(model.rows);
    REQUIRE((model.names[0] == "two" && table.storage[2][1] == 5));

    table.storage[0][0] = 6;
    d.part(&Model::names).update(model.names);
    REQUIRE((d.download()->names == model.names && d.download()->rows[0][0] == 0));
    d.part(&Model::rows).update(model.rows);
    REQUIRE(d.download()->rows[0][0] == 6);
    int** elsewhere = model.rows;
    REQUIRE_ERROR(d.part(&Model::rows).download_into(elsewhere), invalid_argument,
                  "a direct member");

    model.names.assign(9, std::string(50, 'z'));
    REQUIRE_ERROR(d.part(&Model::names).download_into(model.names), invalid_data,
                  "9 on the host, but 2");
    d.part(&Model::names).update(model.names);
    const std::size_t bytes = nestra::uploaded_bytes();
    model.names.pop_back();
    d.part(&Model::names).update(model.names);
    REQUIRE(nestra::uploaded_bytes() <= bytes);
    launch(KERNEL { view(view(p->names)[7])[0] = 'w'; });
    d.download_into(model);
    REQUIRE((model.names[7][0] == 'w' && d.download()->names == model.names));
}

struct Grid {
    int *now, *next;
};

void describe(Fields& f, Grid& g) { f.array(g.now, 2), f.array(g.next, 2); }

TEST(a_root_whose_pointers_the_host_has_swapped_can_be_given_back) {
    Table table(2, [](int) { return 2; });
    Grid grid{table.rows[0], table.rows[1]};
    auto d = nestra::upload(grid);
    Grid root = d.value();
    launch(KERNEL { root.next[0] = root.now[1] + 5; });
    std::swap(root.now, root.next);
    d.set_value(root);
    REQUIRE(d.value().now == root.now);
    REQUIRE(d.download()->now[0] == 6);
    d.download_into(grid);
    REQUIRE(table.storage == std::vector<std::vector<int>>{{6, 101}, {0, 1}});
    REQUIRE_ERROR(d.set_value(grid), invalid_argument, "host pointer");

    // The program goes on with its `root`, so an update leaves the pointers as they are there.
    grid.now[0] = 20;
    d.update(grid);
    REQUIRE(d.value().now == root.now);
    launch(KERNEL { root.next[1] = root.now[0] + 1; });
    d.download_into(grid);
    REQUIRE(table.storage == std::vector<std::vector<int>>{{20, 101}, {0, 21}});
}

TEST(a_released_pointer_can_be_adopted_once) {
    Table table(2, [](int) { return 2; });
    Grid grid{table.rows[0], table.rows[1]};
    Grid* p = nestra::upload(grid).release();
    int** rows = nestra::upload(table.rows.data(), 2, 2).release();
    Grid* one = nestra::upload(&grid).release();
    launch(KERNEL { p->next[1] = 7, rows[0][0] = 8, one->now[1] = 9; });
    nestra::OnDevice<Grid> d = nestra::adopt(p);
    REQUIRE(d.download()->next[1] == 7);
    REQUIRE(nestra::adopt(rows).download()[0][0] == 8);
    nestra::adopt(one).download_into(grid);
    REQUIRE(grid.now[1] == 9);
    nestra::adopt(d.release()).download_into(grid);
    REQUIRE(grid.next[1] == 7);
    REQUIRE_ERROR(nestra::adopt(p), invalid_argument, "adopted before");
}

} // namespace habits

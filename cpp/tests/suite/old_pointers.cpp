// Device pointers that a program has taken before an update to another shape.
#include "support.hpp"

#include <random>

namespace old_pointers {

using nestra::Fields;
using Rows = std::vector<std::vector<int>>;

struct Model {
    int* values;
    int count, total;
};

void describe(Fields& f, Model& m) { f.array(m.values, m.count); }

void step(Model* model) {
    launch(KERNEL { model->total += ++model->values[model->count - 1]; });
}

/// Changes the size of a model at random, and runs kernels on the pointer that was taken last.
template <class Handle, class Host>
void require_steps_seen(Handle& d, Host& host, Model& model, int* values) {
    std::mt19937 random(3);
    Model* pointer = d.get();
    for (int round = 0; round < 60; ++round) {
        model.count = 1 << random() % 14;
        d.update(host);
        if (random() % 8 == 0)
            pointer = d.get();
        const int total = model.total, last = values[model.count - 1];
        step(pointer);
        d.download_into(host);
        REQUIRE((values[model.count - 1] == last + 1 && model.total == total + last + 1));
    }
}

TEST(the_pointer_to_a_struct_or_an_object_follows_updates) {
    std::vector<int> values(1 << 13);
    Model model{values.data(), 1, 0}, *object = &model;
    auto of_struct = nestra::upload(model);
    require_steps_seen(of_struct, model, model, values.data());
    auto of_object = nestra::upload(object);
    require_steps_seen(of_object, object, model, values.data());
}

TEST(parts_and_copies_agree_with_an_old_pointer) {
    std::vector<int> values(5000, 1);
    Model model{values.data(), 1, 0};
    auto d = nestra::upload(model);
    Model* const old = d.get();
    model.count = 5000;
    d.update(model);
    d.part(&Model::total).write(10);
    step(old);
    REQUIRE(d.part(&Model::total).read() == 12);
    step(old);
    REQUIRE(d.clone().download()->total == 15);
    step(old);
    REQUIRE(d.value().total == 19);

    step(old);
    const Model* const present = d.get();
    launch(KERNEL { present->values[0] = present->total; });
    REQUIRE_ERROR(d.download(), invalid_data, "has given a new pointer", "its pointers again");
}

TEST(the_address_of_a_member_follows_updates_until_there_is_a_new_pointer) {
    std::vector<int> values(5000, 1);
    Model model{values.data(), 1, 0};
    auto d = nestra::upload(model);
    int* const total = d.part(&Model::total).address();
    const int* count = d.part(&Model::count).address();
    for (int next : {100, 5000, 10}) {
        model.count = next;
        d.update(model);
        launch(KERNEL { *total += *count; });
        d.download_into(model);
    }
    REQUIRE(model.total == 5110);

    count = d.part(&Model::count).address();
    launch(KERNEL { *total += *count; });
    REQUIRE_ERROR(d.download_into(model), invalid_data, "has given a new pointer");
}

TEST(old_memory_stays_only_until_the_program_has_a_new_pointer) {
    std::vector<int> values(100'000);
    Model model{values.data(), 100'000, 0};
    auto d = nestra::upload(model), untouched = nestra::upload(model);
    step(d.get());
    model.count = 1;
    untouched.update(model);
    REQUIRE(untouched.bytes() < 1000);
    for (int count : {1, 200, 1, 200}) {
        model.count = count;
        d.update(model);
        REQUIRE((d.bytes() > 400'000 && nestra::uploaded_bytes() < 403'000));
    }
    step(d.get());
    d.download_into(model);
    REQUIRE((model.total == 1 && nestra::uploaded_bytes() < 2000));
}

TEST(an_array_that_a_kernel_has_moved_through_an_old_pointer_keeps_its_contents) {
    std::vector<int> values(5000, 7);
    Model model{values.data(), 1, 0};
    auto d = nestra::upload(model), other = nestra::upload(Model{values.data(), 3, 0});
    Model *const to = d.get(), *const from = other.get();
    model.count = 5000;
    d.update(model);
    launch(KERNEL { *to = *from, *from = {}; });
    other.reset();
    const auto overwriting = nestra::allocate<int*>(8);
    const auto found = d.download();
    REQUIRE((found->count == 3 && found->values[2] == 7));
}

TEST(a_table_follows_updates_that_give_it_no_more_rows) {
    // The last two tables fit the same memory, but only one of them is aligned to 256 bytes.
    for (const auto& [rows, length] : Pairs{{600, 40}, {3, 2}, {500, 2}}) {
        Table first(600, [](int) { return 2; }), second(rows, [n = length](int) { return n; });
        auto d = nestra::upload(first.rows.data(), 600, 2);
        int** const table = d.get();
        d.update(second.rows.data(), rows, length);
        const int i = rows - 1, j = length - 1;
        launch(KERNEL { table[i][j] += 1; });
        d.download_into(second.rows.data());
        REQUIRE(second.rows[i][j] == 100 * i + j + 1);
    }
}

TEST(a_write_to_an_array_that_has_moved_is_an_error) {
    std::vector<float> numbers(100'000, 1);
    auto d = nestra::upload(numbers.data(), 10);
    float* const old = d.get();
    d.update(numbers.data(), 100'000);
    REQUIRE(d.download()[9] == 1);
    launch(KERNEL { old[9] += 1; });
    REQUIRE_ERROR(d.download_into(numbers.data()), invalid_data, "before an update moved it");
    REQUIRE_ERROR(d.download(), poisoned, "its pointers again");
    d.update(numbers.data());
    float* const present = d.get();
    launch(KERNEL { present[9] += 1; });
    REQUIRE(d.download()[9] == 2);

    std::vector<int> values(5000);
    for (int count : {5000, 1000}) {
        auto model = nestra::upload(Model{values.data(), 1100, 0});
        const Model copy = model.value();
        model.update(Model{values.data(), count, 0});
        launch(KERNEL { copy.values[1] = 0; });
        REQUIRE_ERROR(model.download(), invalid_data, "before an update moved it");
    }
}

struct Node {
    int value;
    Node *next, *mark;
    std::vector<int> numbers;
};

void describe(Fields& f, Node& n) { f.object(n.next), f.alias(n.mark), f.member(n.numbers); }

void set_five(Node* node) {
    launch(KERNEL { node->value = 5; });
}

TEST(a_root_that_the_value_points_to_gets_no_copy) {
    enum { list, ring, marked };
    for (int kind : {list, ring, marked}) {
        const auto head = std::make_unique<Node>(), tail = std::make_unique<Node>();
        head->next = tail.get();
        tail->next = kind == ring ? head.get() : nullptr;
        tail->mark = kind == marked ? head.get() : nullptr;
        const auto check = [&](auto d, auto&& host) {
            Node* const old = d.get();
            tail->numbers.resize(tail->numbers.size() + 5000);
            d.update(host);
            set_five(old);
            if (kind == list)
                REQUIRE(d.download()->value == 5);
            else
                REQUIRE_ERROR(d.download(), invalid_data, "before an update moved it");
        };
        check(nestra::upload(head.get()), head.get());
        check(nestra::upload(*head), *head);
    }
}

TEST(the_pointers_to_a_layout_follow_updates_or_give_an_error) {
    auto pitched = nestra::upload_pitched(Rows(4, std::vector<int>(2)));
    int** const table = pitched.row_pointers();
    const auto* const root = reinterpret_cast<const std::size_t*>(pitched.get());
    pitched.update(Rows(3, std::vector<int>(5000)));
    launch(KERNEL { table[2][4999] = 6; });
    REQUIRE(pitched.download()[2][4999] == 6);
    const auto* const present = reinterpret_cast<const std::size_t*>(pitched.get());
    launch(KERNEL { table[0][0] = root != present && root[0] == present[0]; });
    REQUIRE(pitched.download()[0][0] == 1);

    auto flat = nestra::upload_flat(Rows{{1, 2}});
    int* const values = flat.values();
    flat.update(Rows(3, std::vector<int>(5000)));
    launch(KERNEL { values[1] = 0; });
    REQUIRE_ERROR(flat.download(), invalid_data, "before an update moved it");
}

} // namespace old_pointers

// Device pointers that a program has taken before an update to another shape.
#include "support.hpp"

#include <random>
#include <sstream>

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

/// Makes random calls on `d`, between kernels that get the first pointer or the present one.
template <class Handle, class Host>
void require_one_pointer(Handle& d, Host& host, Model& model, int* values) {
    std::mt19937 random(3);
    Model* const first = d.get();
    int* const total = d.part()[&Model::total].address();
    int expected = model.total, last = values[model.count - 1];
    for (int round = 0; round < 300; ++round) {
        switch (random() % 8) {
        case 0:
            model.count = 1 << random() % 14;
            d.update(host);
            expected = model.total, last = values[model.count - 1];
            break;
        case 1:
            d.part()[&Model::total].write(expected = round);
            break;
        case 2:
            REQUIRE(d.part()[&Model::total].read() == expected);
            break;
        case 3:
            REQUIRE(d.clone().download()->total == expected);
            break;
        case 4:
            d.download_into(host);
            REQUIRE((model.total == expected && values[model.count - 1] == last));
            break;
        case 5:
            REQUIRE(d.part()[&Model::total].address() == total);
            REQUIRE(d.part()[&Model::values][model.count - 1].read() == last);
            break;
        default:
            step(first), step(d.get());
            expected += 2 * last + 3, last += 2;
        }
    }
    REQUIRE(d.download()->total == expected);
}

TEST(the_pointer_to_a_struct_or_an_object_stays_the_same) {
    std::vector<int> values(1 << 13);
    Model model{values.data(), 1, 0}, *object = &model;
    auto of_struct = nestra::upload(model);
    require_one_pointer(of_struct, model, model, values.data());
    model.count = 1;
    auto of_object = nestra::upload(object);
    require_one_pointer(of_object, object, model, values.data());
}

TEST(every_way_to_the_root_gives_the_first_pointer) {
    std::vector<int> values(5000, 1);
    Model model{values.data(), 1, 0};
    auto of_struct = nestra::upload(model);
    auto of_object = nestra::upload(&model);
    Model *const root = of_struct.get(), *const object = of_object.get();
    model.count = 5000;
    of_struct.update(model), of_object.update(&model);
    REQUIRE(of_struct.part().address() == root);
    REQUIRE((of_object.value() == object && of_object.part().read() == object));
    REQUIRE((of_object.part().data() == object && of_object.part()[0].address() == object));

    step(root), step(object);
    Model copy = of_struct.value();
    copy.total += 10;
    of_struct.set_value(copy), of_object.set_value(object);
    step(root), step(object);
    REQUIRE((of_struct.download()->total == 15 && of_object.download()->total == 5));
    of_object.download_into(&model);
    ++model.total;
    of_object.update(&model);
    step(object);
    REQUIRE(of_object.download()->total == 10);
    REQUIRE(nestra::adopt(of_struct.release()).get() == root);
}

struct Sample {
    int number;
    std::vector<int> values;
};

TEST(an_update_of_a_part_reaches_the_first_pointer) {
    Sample sample{0, {1}};
    auto d = nestra::upload(sample);
    Sample* const first = d.get();
    sample.values.resize(5000);
    d.update(sample);
    for (int count : {5000, 7}) {
        sample = {count, std::vector<int>(count, 3)};
        d.part().update(sample);
        launch(KERNEL { first->number += nestra::view(first->values)[count - 1]; });
        REQUIRE(d.download()->number == count + 3);
    }
}

struct Tree;

struct Leaf {
    Tree *owner, *mark;
};

struct Tree {
    std::vector<Leaf> leaves;
    int number;
};

void describe(Fields& f, Leaf& l) { f.object(l.owner), f.alias(l.mark); }

TEST(a_kernel_may_store_the_first_pointer_in_the_value) {
    Tree tree{{{}}, 4};
    auto d = nestra::upload(&tree);
    Tree* const first = d.get();
    tree.leaves.resize(500);
    d.update(&tree);
    launch(KERNEL { nestra::view(first->leaves)[499] = {first, first}, ++first->number; });
    REQUIRE(d.part()[&Tree::leaves][499][&Leaf::owner][&Tree::number].read() == 5);
    std::stringstream file;
    d.save(file);
    const auto clone = d.clone(), restored = nestra::restore<Tree*>(file);
    const auto check = [](const nestra::Snapshot<Tree*>& copy) {
        const Leaf& leaf = copy->leaves[499];
        REQUIRE((leaf.owner == copy.operator->() && leaf.mark == leaf.owner && copy->number == 5));
    };
    check(d.download());
    d.reset();
    check(clone.download()), check(restored.download());
}

struct Outer {
    Model* inner;
};

TEST(a_value_that_points_to_another_need_not_follow_its_updates) {
    std::vector<int> values(5000, 1);
    Model model{values.data(), 1, 0};
    auto inner = nestra::upload(model);
    const auto outer =
        nestra::upload(Outer{&model}, [&](Fields& f, Outer& o) { f.resident(o.inner, inner); });
    model.count = 5000;
    inner.update(model);
    Outer* const pointer = outer.get();
    step(inner.get());
    launch(KERNEL { pointer->inner->total += pointer->inner->count; });
    REQUIRE((outer.download() && inner.download()->total == 5002));
}

TEST(a_value_that_points_to_an_array_is_poisoned_when_that_grows) {
    std::vector<Model> models(500);
    Outer host{models.data()};
    auto inner = nestra::upload(models.data(), 2);
    const auto description = [&](Fields& f, Outer& o) { f.resident(o.inner, inner); };
    auto outer = nestra::upload(host, description);
    Outer* const pointer = outer.get();
    inner.update(models.data(), 500);
    launch(KERNEL { pointer->inner[1].total = pointer->inner[1].values ? 0 : 5; });
    REQUIRE_ERROR(outer.download(), poisoned, "update this one too");
    REQUIRE_ERROR(inner.download(), invalid_data, "before an update moved it");
    inner.update(models.data());
    outer.update(host);
    REQUIRE(outer.value().inner == inner.get());
}

const nestra::OnDevice<Model>* resident;

struct User {
    Model* model;
};

void describe(Fields& f, User& u) { f.resident(u.model, *resident); }

TEST(an_update_of_a_part_lets_go_of_the_upload_that_the_part_pointed_to) {
    std::vector<int> values(10'000, 1);
    Model model{values.data(), 10'000, 0};
    auto inner = nestra::upload(model);
    resident = &inner;
    auto users = nestra::upload(std::vector<User>(2, {&model}));
    for (model.total = 1; model.total < 10; ++model.total) {
        inner = nestra::upload(model);
        users.part()[0].update(User{&model});
        REQUIRE(nestra::uploaded_bytes() < 81'000);
    }
    inner.reset();
    const User* const all = users.part().data();
    auto out = nestra::allocate<int*>(1);
    int* const difference = out.get();
    launch(KERNEL { *difference = all[0].model->total - all[1].model->total; });
    REQUIRE(out.download()[0] == 9);
}

TEST(only_the_memory_that_the_first_pointer_leads_to_is_kept) {
    std::vector<int> values(400'000);
    Model model{values.data(), 1000, 0};
    auto d = nestra::upload(model), untouched = nestra::upload(model);
    model.count = 1;
    untouched.update(model);
    const std::size_t others = nestra::uploaded_bytes() - d.bytes();
    REQUIRE(others < 100);
    for (int count : {1, 100'000, 400'000, 2000, 1}) {
        step(d.get());
        model.count = count;
        d.update(model);
        REQUIRE(nestra::uploaded_bytes() - others < 4u * count + 5000);
    }
}

TEST(old_arrays_stay_only_until_the_program_has_a_new_pointer) {
    std::vector<int> values(100'000);
    auto d = nestra::upload(Model{values.data(), 100'000, 0});
    REQUIRE(d.value().count == 100'000);
    for (int count : {1, 200}) {
        d.update(Model{values.data(), count, 0});
        REQUIRE((d.bytes() > 400'000 && nestra::uploaded_bytes() < 403'000));
    }
    REQUIRE(d.value().count == 200);
    REQUIRE((d.download() && nestra::uploaded_bytes() < 2000));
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

TEST(an_array_that_a_kernel_has_moved_out_of_a_poisoned_value_keeps_its_contents) {
    std::vector<int> values(5000, 7);
    auto d = nestra::upload(Model{values.data(), 1, 0}), other = nestra::upload(Model{});
    Model *const from = d.get(), *const to = other.get();
    int* const stale = d.value().values;
    d.update(Model{values.data(), 5000, 0});
    launch(KERNEL { *to = *from, *from = {}, *stale = 0; });
    REQUIRE_ERROR(d.download(), invalid_data, "before an update moved it");
    values.assign(5000, 8);
    d.update(Model{values.data(), 5000, 0});
    REQUIRE((other.download()->values[4999] == 7 && d.get() == from));
}

TEST(a_table_keeps_its_pointer_through_updates_that_give_it_no_more_rows) {
    const int most = many(140'000);
    Table first(most, [](int) { return 1; });
    auto d = nestra::upload(first.rows.data(), most, 1);
    int** const table = d.get();
    for (const auto& [rows, length] : Pairs{{most, 3}, {3, 2}, {0, 0}, {500, 2}, {most, 1}}) {
        Table next(rows, [n = length](int) { return n; });
        d.update(next.rows.data(), rows, length);
        if (rows == 0)
            continue;
        REQUIRE(d.get() == table);
        const int i = rows - 1, j = length - 1;
        launch(KERNEL { table[i][j] += 1; });
        d.download_into(next.rows.data());
        REQUIRE(next.rows[i][j] == 100 * i + j + 1);
    }
}

TEST(a_copy_keeps_its_pointers_through_its_first_update) {
    std::vector<int> values(5000, 1);
    Table wide(3, [](int) { return 5000; });
    const auto copy = [](const auto& d, bool is_restored) {
        std::stringstream file;
        d.save(file);
        return is_restored ? nestra::restore<decltype(d.get())>(file) : d.clone();
    };
    for (bool is_restored : {false, true}) {
        for (int length : {4, 1100, 9000}) {
            auto d = copy(nestra::upload(wide.rows.data(), 3, 5000), is_restored);
            int** const table = d.get();
            Table next(3, [=](int) { return length; });
            d.update(next.rows.data(), 3, length);
            launch(KERNEL { table[2][1] += 5; });
            REQUIRE((d.download()[2][1] == 206 && d.get() == table));
        }
        Model model{values.data(), 1, 0};
        auto d = copy(nestra::upload(&model), is_restored);
        int* const total = d.part()[&Model::total].address();
        model.count = 5000;
        d.update(&model);
        launch(KERNEL { *total += 3; });
        REQUIRE(d.download()->total == 3);
    }
}

TEST(a_write_through_a_table_that_has_moved_within_its_memory_is_not_lost) {
    std::vector<int> row(2000);
    std::vector<int*> block(1 + 1000, row.data());
    auto d = nestra::upload(block.data(), 1, 2000);
    int** const old = d.get();
    // The row now lies in front of the table, and touches it.
    block[900] = reinterpret_cast<int*>(block.data());
    d.update(block.data() + 900, 1, 1800);
    launch(KERNEL { *old = nullptr; });
    REQUIRE_ERROR(d.download(), invalid_data, "before an update moved it");
}

TEST(an_array_keeps_its_pointer_through_updates_that_shorten_it) {
    std::vector<int> numbers(100'000);
    auto d = nestra::upload(numbers.data(), 100'000);
    int* const first = d.get();
    for (int count : {20'000, 10, 15'000}) {
        d.update(numbers.data(), count);
        launch(KERNEL { first[count - 1] += count; });
        d.download_into(numbers.data());
        REQUIRE((numbers[count - 1] == count && d.get() == first));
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

        model.update(Model{values.data(), 1100, 0});
        int* const row = model.part(&Model::values).read();
        step(model.get());
        model.update(Model{values.data(), count, 0});
        launch(KERNEL { row[1000] = 0; });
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
    REQUIRE((root == present && pitched.row_pointers() == table));
    // The root starts with the address of the first row.
    launch(KERNEL { table[0][0] = root[0] == reinterpret_cast<std::size_t>(table[0]); });
    REQUIRE(pitched.download()[0][0] == 1);

    auto flat = nestra::upload_flat(Rows{{1, 2}});
    int* const values = flat.values();
    flat.update(Rows(3, std::vector<int>(5000)));
    launch(KERNEL { values[1] = 0; });
    REQUIRE_ERROR(flat.download(), invalid_data, "before an update moved it");
}

} // namespace old_pointers

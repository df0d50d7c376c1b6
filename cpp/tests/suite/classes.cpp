// Classes with virtual functions, and pointers to functions.
#include "support.hpp"

namespace classes {

using nestra::Fields;
using nestra::view;

// For the final class below, nvcc warns that its destructor calls host functions. No kernel calls
// it.
#ifdef __CUDACC__
#pragma nv_diag_suppress 20011
#endif
struct Shape {
    BOTH virtual float area() const = 0;
    BOTH virtual void grow() {}
    virtual ~Shape() = default;
};

struct Square : Shape {
    explicit Square(float side) : side(side) {}
    BOTH float area() const override { return side * side; }
    BOTH void grow() override { side += 1; }
    float side;
};

struct Group : Shape {
    Group(Shape** items, int count) : items(items), count(count) {}
    BOTH float area() const override {
        float sum = 0;
        for (int i = 0; i < count; ++i)
            sum += items[i] ? items[i]->area() : 0;
        return sum;
    }
    Shape** items;
    int count;
};

struct Strip final : Shape {
    explicit Strip(float length) : length(length) {}
    BOTH float area() const override { return length; }
    float length;
};

struct Named {
    BOTH virtual int letters() const { return int(view(name).size()); }
    virtual ~Named() {}
    std::string name = "a name that is too long to be short";
};

struct Sign : Named, Square {
    Sign() : Square(2) {}
    BOTH int letters() const override { return Named::letters() + int(view(widths).size()); }
    std::vector<float> widths{1, 2, 3};
};

struct Label final : Shape, Named {
    BOTH float area() const override { return float(letters()); }
};
#ifdef __CUDACC__
#pragma nv_diag_default 20011
#endif

struct Shared : virtual Shape {
    BOTH float area() const override { return size; }
    float size = 9;
};

struct Leaky : Shape {
    BOTH float area() const override { return 0; }
    const void* forgotten = nullptr;
};

struct Unlisted : Square {
    using Square::Square;
};

NESTRA_PLAIN(Square);
NESTRA_PLAIN(Strip);
NESTRA_PLAIN(Shared);
NESTRA_PLAIN(Leaky);
void describe(Fields& f, Group& g) {
    f.each(g.items, g.count, [](auto& f, auto& s) { f.object(s); });
}
void describe(Fields& f, Named& n) { f.member(n.name); }
void describe(Fields& f, Label& l) { f.member(static_cast<Named&>(l)); }
void describe(Fields& f, Sign& s) {
    describe(f, static_cast<Named&>(s));
    f.member(s.widths);
}
NESTRA_DERIVED(Shape, Square, Group, Strip, Sign, Label, Shared, Leaky);
NESTRA_DERIVED(Named, Sign, Label);

TEST(kernels_call_the_virtual_functions_of_objects_that_the_host_has_built) {
    const auto square = std::make_unique<Square>(3);
    const auto sign = std::make_unique<Sign>();
    const auto label = std::make_unique<Label>();
    const auto strip = std::make_unique<Strip>(5);
    const auto shared = std::make_unique<Shared>();
    std::vector<Shape*> items{square.get(), sign.get(),   nullptr,     strip.get(),
                              label.get(),  shared.get(), square.get()};
    Group group(items.data(), 7);
    Shape* world = &group;
    auto d = nestra::upload(world);
    auto out = nestra::upload(0.f);
    Shape* p = d.get();
    float* area = out.get();
    launch(KERNEL {
        static_cast<Group*>(p)->items[0]->grow();
        static_cast<Group*>(p)->items[1]->grow();
        *area = p->area();
    });
    const float expected = 2 * 16 + 9 + 5 + label->area() + 9;
    REQUIRE(*out.download() == expected);
    const auto got = d.download();
    REQUIRE(got->area() == expected);
    REQUIRE(dynamic_cast<Named&>(*dynamic_cast<Group&>(*got).items[1]).name == sign->name);
    d.download_into(world);
    REQUIRE(world->area() == expected);
}

struct Tagged {
    BOTH virtual int tag() const { return view(tags)[0]; }
    virtual ~Tagged() {}
    std::vector<int> tags{1, 2};
};
struct Left : virtual Tagged {};
struct Right : virtual Tagged {};
struct Diamond : Left, Right {
    BOTH int tag() const override { return view(tags)[1]; }
};

void describe(Fields& f, Tagged& it) { f.member(it.tags); }
void describe(Fields& f, Left& it) { f.member(static_cast<Tagged&>(it)); }
void describe(Fields& f, Right& it) { f.member(static_cast<Tagged&>(it)); }
void describe(Fields& f, Diamond& it) {
    f.member(static_cast<Left&>(it)), f.member(static_cast<Right&>(it));
}
NESTRA_DERIVED(Tagged, Diamond);

TEST(a_virtual_base_may_be_described_by_each_class_that_derives_from_it) {
    const auto diamond = std::make_unique<Diamond>();
    Tagged* const host = diamond.get();
    auto d = nestra::upload(host);
    Tagged* const p = d.get();
    launch(KERNEL { view(p->tags)[0] = 10 * p->tag(); });
    d.download_into(host);
    REQUIRE((host->tags[0] == 20 && d.download()->tag() == 2));
}

struct Scene {
    std::vector<std::unique_ptr<Shape>> owned;
    std::shared_ptr<Named> named;
    std::shared_ptr<const Shape> same;
    std::vector<Square> by_value;
};

TEST(smart_pointers_and_vectors_hold_objects_with_virtual_functions) {
    const auto sign = std::make_shared<Sign>();
    Scene scene{{}, sign, sign, std::vector<Square>(40, Square(1))};
    scene.owned.push_back(std::make_unique<Sign>());
    auto d = nestra::upload(scene);
    Scene* p = d.get();
    launch(KERNEL {
        Shape& last = view(p->by_value)[39];
        last.grow();
        view(view(p->owned)[0])->grow();
        static_cast<Sign*>(view(p->named))->side = float(view(p->named)->letters());
        view(p->by_value)[0].side = view(p->same)->area();
    });
    const auto got = d.download();
    d.download_into(scene);
    for (const Scene* it : {got.get(), static_cast<const Scene*>(&scene)}) {
        REQUIRE(it->owned[0]->area() + it->by_value[39].area() == 13);
        REQUIRE(it->by_value[0].side == sign->letters() * sign->letters());
    }
}

struct Both {
    Sign* all;
    Shape* last;
};

TEST(a_pointer_to_a_base_may_lead_into_an_array_or_come_from_a_recorded_function) {
    std::vector<Sign> signs(2);
    Both host{signs.data(), &signs[1]};
    const int count = int(signs.size());
    auto d = nestra::upload(host, [&](Fields& f, Both& it) {
        f.each(it.all, count, [](Fields& f, Sign& sign) { describe(f, sign); });
        f.object(it.last);
    });
    auto* p = d.get();
    launch(KERNEL { p->last->grow(); });
    const auto got = d.download();
    REQUIRE(got->last == &got->all[1]);
    REQUIRE(got->all[1].letters() + got->last->area() == signs[1].letters() + 9);
    d.download_into(host);
    REQUIRE(signs[1].side == 3);
}

TEST(an_unlisted_class_and_a_sliced_object_are_refused_with_the_cure) {
    Unlisted unlisted(1);
    Sign sign;
    Shape* items[] = {&sign, &unlisted};
    REQUIRE_ERROR(nestra::upload(Group(items, 2)), invalid_argument, "[1]`", "classes::Unlisted",
                  "NESTRA_DERIVED");
    REQUIRE_ERROR(nestra::upload(static_cast<Square&>(sign)), invalid_argument, "classes::Sign",
                  "Upload a pointer");
}

TEST(a_pointer_in_one_of_many_plain_objects_is_refused) {
    std::vector<Leaky> all(100);
    all[70].forgotten = &all;
    REQUIRE_ERROR(nestra::upload(all), invalid_argument, "[70]`", "byte offset 8");
}

TEST(a_download_checks_each_table_pointer) {
    Square square(1);
    Named named;
    Shape* items[] = {&square};
    Group group(items, 1);
    auto other = nestra::upload(&named);
    auto d = nestra::upload(&group);
    Group* p = d.get();
    Named* no_shape = other.get();
    launch(KERNEL { *reinterpret_cast<long*>(p->items[0]) += 8; });
    REQUIRE_ERROR(d.download(), invalid_data, "[0]`", "no object of a class");
    REQUIRE_ERROR(d.download_into(&group), invalid_data, "[0]");
    launch(KERNEL { p->items[0] = reinterpret_cast<Shape*>(no_shape); });
    REQUIRE_ERROR(d.download(), invalid_data, "[0]`");
    REQUIRE(square.area() == 1);
}

BOTH float square(float x) { return x * x; }
BOTH float cube(float x) { return x * x * x; }
float unlisted(float x) { return x; }

struct Operation {
    float (*function)(float);
    float value;
};

void describe(Fields& f, Operation& op) { f.function<square, cube>(op.function); }

TEST(a_pointer_to_a_listed_function_works_on_both_sides) {
    Operation all[] = {{square, 2}, {cube, 2}, {nullptr, 2}};
    auto d = nestra::upload(all, 3);
    Operation* p = d.get();
    launch(KERNEL {
        for (int i = 0; i < 3; ++i)
            p[i].value = p[i].function ? p[i].function(p[i].value) : 0;
    });
    d.download_into(all);
    REQUIRE(
        (all[0].value == 4 && all[1].value == 8 && all[2].value == 0 && all[1].function == cube));
    launch(KERNEL { p[2].function = p[1].function; });
    REQUIRE(d.download()[2].function(3) == 27);
    all[2].function = unlisted;
    REQUIRE_ERROR(d.update(all), invalid_argument, "[2]", "`f.function` does not list");
}

} // namespace classes

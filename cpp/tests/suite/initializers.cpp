// The members that nestra finds by trying initialisers. Compilers differ in those that they take.
#include "support.hpp"

namespace initializers {

using nestra::Fields;

struct Material {
    float shine;
};
struct Tail {
    int n;
    float tail[1];
};
struct NoTail {
    int n;
    Material last;
};
template <class Last> struct EndsIn {
    int n;
    Last last;
};
struct Item {
    int key;
    float value;
};
struct Wrapper {
    Item item;
};
using nestra::detail::reflect::has_short_tail;
static_assert(has_short_tail<Tail>() && has_short_tail<EndsIn<Item[1]>>());
static_assert(!has_short_tail<NoTail>() && !has_short_tail<EndsIn<Item>>() &&
              !has_short_tail<EndsIn<Item[2]>>() && !has_short_tail<EndsIn<Wrapper>>() &&
              !has_short_tail<EndsIn<std::array<float, 3>>>() && !has_short_tail<EndsIn<Tail>>());

struct Constructed {
    Constructed(float x = 0) : x(x) {}
    float x;
};
struct FromAnything {
    FromAnything() = default;
    template <class From> FromAnything(From&&) {}
};
union Payload {
    float floats[1];
    double aligned;
};
union Number {
    float real;
    int whole;
};
struct EndsInAnonymous {
    int n;
    union {
        char bytes[1];
        long aligned;
    };
};
static_assert(has_short_tail<EndsIn<Wrapper[1]>>() && has_short_tail<EndsIn<Constructed[1]>>() &&
              has_short_tail<EndsIn<std::array<float, 3>[1]>>() &&
              has_short_tail<EndsIn<Number[1]>>() && has_short_tail<EndsIn<Payload>>() &&
              has_short_tail<EndsInAnonymous>());
static_assert(!has_short_tail<EndsIn<Constructed>>() && !has_short_tail<EndsIn<FromAnything>>() &&
              !has_short_tail<EndsIn<Number>>() && !has_short_tail<EndsIn<Wrapper[2]>>() &&
              !has_short_tail<EndsIn<const Wrapper>>());

struct WrapsConstructed {
    Constructed value;
};
static_assert(has_short_tail<EndsIn<WrapsConstructed[1]>>() &&
              !has_short_tail<EndsIn<WrapsConstructed>>());

template <class Count, class Last> struct Owning {
    std::vector<std::unique_ptr<int>> owned;
    Count n;
    Last last;
};
static_assert(has_short_tail<Owning<int, float[1]>>() && has_short_tail<Owning<Item, Item[1]>>());
static_assert(!has_short_tail<Owning<float, float[1]>>() &&
              !has_short_tail<Owning<int, Wrapper>>() &&
              !has_short_tail<Owning<int, FromAnything>>() &&
              !has_short_tail<Owning<int, std::vector<std::unique_ptr<int>>>>());

struct EndsInAnonymousTail {
    int n;
    __extension__ struct {
        int length;
        float tail[1];
    };
};
static_assert(has_short_tail<EndsInAnonymousTail>());

/// A number whose constructor takes any type, and compiles only for a number.
template <int> struct FixedPoint {
    FixedPoint() = default;
    template <class From> constexpr FixedPoint(From from) : raw(int(from * 256)) {}
    int raw;
};
struct Position {
    FixedPoint<8> x;
    int id;
    FixedPoint<8> y;
};
struct Track {
    FixedPoint<8> speed;
    std::vector<Position> positions;
};

TEST(a_member_whose_constructor_takes_any_type_is_copied) {
    const auto got = nestra::upload(Track{2, {{1.5, 7, 0.5}}}).download();
    const Position& first = got->positions[0];
    REQUIRE((got->speed.raw == 512 && first.x.raw == 384 && first.id == 7 && first.y.raw == 128));
}

struct Cached {
    int value, cache;
};
void describe(Fields& f, Cached& it) { f.skip(it.cache); }
struct HoldsCached {
    int id;
    Cached cached[2];
};
struct ExtendsCached : Cached {};

TEST(the_description_of_a_member_without_pointers_is_used) {
    const auto held = nestra::upload(HoldsCached{1, {{2, 3}, {4, 5}}}).download();
    REQUIRE((held->cached[1].value == 4 && held->cached[1].cache == 0));
    REQUIRE(nestra::upload(ExtendsCached{{2, 3}}).download()->cache == 0);
}

struct WithAnonymous {
    std::vector<int> numbers;
    __extension__ struct {
        float x, y;
    };
    struct {
        std::string text;
    } named;
};

TEST(an_aggregate_with_an_anonymous_struct_needs_no_description) {
    WithAnonymous value{};
    value.numbers = {1, 2}, value.y = 3, value.named.text.assign(99, 'a');
    const auto copy = nestra::upload(value).download();
    REQUIRE((copy->numbers[1] == 2 && copy->y == 3 && copy->named.text == value.named.text));
    REQUIRE(copy->named.text.data() != value.named.text.data());
}

struct Nothing {};
static_assert(nestra::detail::is_plain<Nothing>() && nestra::detail::is_plain<EndsIn<Nothing>>());

} // namespace initializers

// Bytes that nobody described, in types that reflection cannot see into. reflection.cpp has the
// others.
#include "support.hpp"

#include <any>
#include <atomic>
#include <cstring>
#include <optional>
#include <string_view>

namespace hidden {

using nestra::Fields;

float numbers[4];

struct Constructed {
    Constructed() {}
    float *a = numbers, *forgotten = numbers;
};
class Private {
  public:
    float* a = numbers;
    float* get() const { return forgotten; }

  private:
    float* forgotten = numbers;
};
struct Anonymous {
    float* a = numbers;
    union {
        long number;
        float* forgotten = numbers;
    };
};
struct Viewing {
    float* a = numbers;
    std::string_view forgotten = "name";
};
struct Optional {
    float* a = numbers;
    std::optional<float*> forgotten = numbers;
};
struct Referring {
    float* a = numbers;
    float& forgotten;
};
struct Nested {
    float* a = numbers;
    Private forgotten[2];
};

template <class T> void require_refused(const T& value) {
    CAPTURE(std::string(nestra::detail::name_of<T>()));
    const auto description = [](Fields& f, T& it) { f.array(it.a, 4); };
    REQUIRE_ERROR(nestra::upload(value, description), invalid_argument,
                  "has a pointer at byte offset", "does not mention");
}

TEST(a_forgotten_pointer_is_found_by_its_value_where_reflection_cannot_see) {
    require_refused(Constructed());
    require_refused(Private());
    require_refused(Anonymous());
    require_refused(Viewing());
    require_refused(Optional());
    require_refused(Referring{numbers, numbers[0]});
    require_refused(Nested());
}

struct Atomic {
    float* a = numbers;
    std::atomic<float*> forgotten{numbers};
};
struct Any {
    float* a = numbers;
    std::any forgotten = 1;
};
struct Single {
    float* a = numbers;
    std::tuple<float*> forgotten{numbers};
};
struct Long {
    float* all[300];
};
struct Untagged {
    float* a = numbers;
    union {
        long number = 0;
        float* forgotten;
    };
};

void describe(Fields& f, Untagged& u) { f.array(u.a, 4); }

TEST(a_forgotten_pointer_is_found_in_members_that_take_no_probe) {
    require_refused(Atomic());
    require_refused(Any());
    require_refused(Single());
    Long many{};
    many.all[299] = numbers;
    const auto most = [](Fields& f, Long& it) {
        for (int i = 0; i < 299; ++i)
            f.skip(it.all[i]);
    };
    REQUIRE_ERROR(nestra::upload(many, most), invalid_argument, "byte offset 2392");
}

struct Machine {
    void run() {}
    int state;
    void (Machine::*step)();
};

TEST(a_pointer_to_a_member_function_is_a_host_address_unless_it_is_null) {
    REQUIRE_ERROR(nestra::upload(Machine{1, &Machine::run}), invalid_argument, "byte offset 8");
    REQUIRE(nestra::upload(Machine{1, nullptr}).download()->state == 1);
}

TEST(a_union_that_has_no_tag_must_be_mentioned) {
    REQUIRE_ERROR(nestra::upload(Untagged()), invalid_argument, "byte offset 8", "`f.plain`");
    const auto both = [](Fields& f, Untagged& u) { f.array(u.a, 4), f.plain(u.number); };
    REQUIRE(nestra::upload(Untagged(), both).download()->number == 0);
}

struct Simulation {
    Simulation() : state(4) {}
    std::vector<float> state;
    std::vector<int> log;
};

void describe(Fields& f, Simulation& s) { f.member(s.state); }

TEST(a_forgotten_vector_that_was_empty_at_the_upload_is_not_overwritten) {
    Simulation simulation;
    auto d = nestra::upload(simulation);
    simulation.log.resize(1000);
    REQUIRE_ERROR(d.download_into(simulation), invalid_argument, "byte offset 24");
    REQUIRE(simulation.log.size() == 1000);
}

class Owner {
  public:
    Owner() {}
    Owner(const Owner&) = delete;
    ~Owner() { delete[] cells; }

    long size = 0;
    double* cells = nullptr;
};
NESTRA_PLAIN(Owner);

struct Window {
    Window() {}
    double weight = 1;
    const float* start = numbers;
};
NESTRA_PLAIN(Window);

TEST(a_plain_class_that_owns_or_views_memory_is_refused_wherever_it_is) {
    std::vector<Owner> owners(10'000);
    nestra::upload(owners).reset();
    owners[9'998].cells = new double[6];
    const char* const owns =
        "`hidden::Owner` is copied as bytes, but has a pointer at byte offset 8";
    REQUIRE_ERROR(nestra::upload(owners), invalid_argument, owns, "8 in element 9998. Give");
    REQUIRE_ERROR(nestra::upload(owners[9'998]), invalid_argument, owns);
    REQUIRE_ERROR(nestra::upload(&owners[9'998]), invalid_argument, owns);

    const std::vector<std::vector<Window>> windows{{}, {Window()}};
    REQUIRE_ERROR(nestra::upload(windows), invalid_argument, "[1]`", "byte offset 8");
    REQUIRE_ERROR(nestra::upload(windows[1]), invalid_argument, "byte offset 8");
    REQUIRE_ERROR(nestra::upload_flat(windows), invalid_argument, "byte offset 8");
}

TEST(one_pointer_among_very_many_plain_values_is_found) {
    std::vector<Window> windows(100'000);
    for (std::size_t i = 0; i < windows.size(); ++i)
        windows[i].start = i == 70'001 ? numbers : nullptr;
    REQUIRE_ERROR(nestra::upload(windows), invalid_argument, "byte offset 8");
    std::vector<std::vector<Window>> rows(100, {windows[0]});
    rows[70].emplace_back();
    REQUIRE_ERROR(nestra::upload(rows), invalid_argument, "[70]`", "byte offset 8");
}

struct Base {
    int id = 7;
};
struct Virtual : virtual Base {
    float* a = numbers;
};

void describe(Fields& f, Virtual& v) { f.array(v.a, 4); }

TEST(a_class_with_a_virtual_base_is_refused) {
    REQUIRE_ERROR(nestra::upload(Virtual()), invalid_argument, "byte offset 0", "virtual base");
}

struct Keyed {
    Keyed() {}
    char tag = 0;
#ifdef __clang__
    // clang cannot tell where padding is, so an old pointer there would be refused.
    char padding[7] = {};
#endif
    std::uintptr_t key = 0;
};

TEST(a_number_that_looks_like_an_address_goes_both_ways_once_it_is_declared_plain) {
    Keyed keyed;
    keyed.key = reinterpret_cast<std::uintptr_t>(&keyed);
    REQUIRE_ERROR(nestra::upload(keyed, [](Fields&, Keyed&) {}), invalid_argument, "`f.plain`");
    auto d = nestra::upload(keyed, [](Fields& f, Keyed& k) { f.plain(k.key); });
    REQUIRE(d.part(&Keyed::key).read() == keyed.key);
    d.part(&Keyed::key).write(5);
    d.download_into(keyed);
    REQUIRE(keyed.key == 5);
}

TEST(one_number_among_many_that_looks_like_an_address_is_a_number) {
    std::vector<Keyed> all(100);
    for (std::size_t i = 0; i < all.size(); ++i)
        all[i].key = i == 50 ? reinterpret_cast<std::uintptr_t>(&all) : i;
    auto d = nestra::upload(
        all, [](Fields& f, std::vector<Keyed>& v) { f.each(v, [](Fields&, Keyed&) {}); });
    REQUIRE(d.download()[50].key == all[50].key);
}

#ifndef __clang__
struct Unset {
    Unset() {}
    double x;
};
NESTRA_PLAIN(Unset);

TEST(old_pointers_in_an_array_that_nothing_has_set_are_numbers) {
    std::vector<Unset> output(300);
    for (std::size_t i = 0; i < output.size(); ++i) {
        const void* const leftover = &output[i];
        std::memcpy(&output[i].x, &leftover, sizeof leftover);
    }
    REQUIRE(nestra::upload(output).bytes() >= 2400);
}

struct Point {
    Point() {}
    double x, y, z;
};
NESTRA_PLAIN(Point);

TEST(the_links_that_malloc_leaves_in_a_block_are_numbers) {
    std::vector<std::vector<Point>> output(1, std::vector<Point>(9));
    std::memset(static_cast<void*>(output[0].data()), 0, 9 * sizeof(Point));
    const void* const links[] = {&output, &output};
    std::memcpy(static_cast<void*>(output[0].data()), links, sizeof links);
    REQUIRE(nestra::upload(output[0]).bytes() >= 9 * sizeof(Point));
    REQUIRE(nestra::upload_flat(output).value_count() == 9);
}

template <class Number> struct Late {
    Late() {}
    float* p;
    Number n;
};
NESTRA_PLAIN(Late<int>);
NESTRA_PLAIN(Late<long>);
NESTRA_PLAIN(Late<double>);

template <class Number> void require_late_pointer_refused() {
    for (std::size_t count : {1, 2, 50}) {
        std::vector<Late<Number>> values(count);
        std::memset(static_cast<void*>(values.data()), 0, count * sizeof values[0]);
        values.back().p = numbers;
        REQUIRE_ERROR(nestra::upload(values), invalid_argument, "pointer at byte offset 0");
        std::vector<std::vector<Late<Number>>> rows(100);
        rows[77] = values;
        REQUIRE_ERROR(nestra::upload(rows), invalid_argument, "[77]", "pointer at byte offset 0");
    }
}

TEST(a_pointer_that_the_constructor_leaves_unset_is_found_once_it_is_set) {
    require_late_pointer_refused<int>();
    require_late_pointer_refused<long>();
    require_late_pointer_refused<double>();
}

class Trivial {
  public:
    float* get() const { return forgotten; }

  private:
    float* forgotten;
};
union NumberOrPointer {
    double number;
    float* forgotten;
};
#pragma pack(push, 4)
struct PackedFirst {
    Trivial hidden;
    float number;
};
template <class Hidden> struct PackedLast {
    float number;
    Hidden hidden;
};
#pragma pack(pop)

template <class Packed> void require_found_at(std::size_t offset, const char* message) {
    std::vector<Packed> values(3);
    char* const word = reinterpret_cast<char*>(&values.back()) + offset;
    const double number = 1.5;
    std::memcpy(word, &number, sizeof number);
    REQUIRE(nestra::upload(values).bytes() >= 3 * sizeof(Packed));
    const float* const pointer = numbers;
    std::memcpy(word, &pointer, sizeof pointer);
    REQUIRE_ERROR(nestra::upload(values), invalid_argument, message);
}

TEST(a_forgotten_pointer_is_found_at_any_offset_of_a_packed_struct) {
    require_found_at<PackedFirst>(0, "pointer at byte offset 0 in element 2");
    require_found_at<PackedLast<Trivial>>(4, "pointer at byte offset 4 in element 2");
    require_found_at<PackedLast<NumberOrPointer>>(4, "pointer at byte offset 4 in element 2");
}

TEST(garbage_in_padding_is_no_pointer) {
    Keyed keyed;
    const void* const address = &keyed;
    std::memcpy(static_cast<void*>(&keyed), &address, sizeof address);
    REQUIRE(nestra::upload(keyed, [](Fields&, Keyed&) {}).download()->tag == keyed.tag);
}
#endif

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
struct Record {
    int count;
    float tail[0];
};
#pragma GCC diagnostic pop
NESTRA_PLAIN(Record);

TEST(an_array_of_length_0_at_the_end_of_a_struct_is_refused) {
    Record record{};
    REQUIRE_ERROR(nestra::upload(&record), invalid_argument, "array of length 0", "`f.array`");
}

TEST(rows_that_are_on_the_device_already_are_refused_unless_they_are_kept) {
    auto row = nestra::allocate<float*>(2000);
    float* rows[] = {numbers, row.get()};
    for (int length : {2, 2000}) {
        rows[0] = length == 2 ? numbers : rows[1];
        REQUIRE_ERROR(nestra::upload(rows, 2, length), invalid_argument, "host memory", "`f.keep`");
    }
    REQUIRE_ERROR(nestra::upload(row.get(), 2), invalid_argument, "`f.keep`");
    REQUIRE_ERROR(nestra::upload_pitched(rows, 2, 2), invalid_argument, "row 0", "`f.keep`");

    float** table = rows;
    auto d = nestra::upload(table, [](Fields& f, float**& all) {
        f.each(all, 2, [](Fields& f, float*& one) { f.keep(one); });
    });
    REQUIRE(d.download()[1] == row.get());
}

} // namespace hidden

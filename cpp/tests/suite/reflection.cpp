// The check for pointers that a description forgets.
#include "support.hpp"

#include <map>
#include <mutex>
#include <optional>

namespace reflection {

using nestra::Fields;

/// Uploads `value`. Returns the byte offset of the forgotten pointer that the error names, or -1 if
/// the upload succeeds.
template <class T, class Fn> int forgotten_offset(const T& value, Fn description) {
    try {
        nestra::upload(value, description).reset();
        return -1;
    } catch (const nestra::Error& error) {
        const std::string message = error.what();
        return std::stoi(message.substr(message.find("byte offset ") + 12));
    }
}

template <class T> int forgotten_offset() {
    return forgotten_offset(T{}, [](Fields&, T&) {});
}

struct Two {
    int n;
    float *a, *b;
};

void describe(Fields& f, Two& t) { f.array(t.a, t.n); }

TEST(a_forgotten_pointer_is_named_by_type_path_and_offset_even_when_null) {
    Two all[3] = {};
    REQUIRE_ERROR(nestra::upload(all, 3), invalid_argument, "Two*[0]`",
                  "`reflection::Two` has a pointer at byte offset 16", "`f.member`",
                  "`f.function`");
}

struct Inner {
    double d;
    int* p;
};
struct Nested {
    char c;
    Inner inner[2];
};
struct Derived : Inner {
    int* q;
};
struct BehindArrays {
    char name[4096];
    int table[100][3];
    unsigned flag : 3;
    Inner inner;
};
struct Callback {
    long n;
    void (*function)();
};
struct Containers {
    std::optional<int> maybe;
    std::mutex lock;
    std::vector<int> numbers{1, 2};
};
struct Strings {
    long n;
    std::string text;
    std::map<int, int> map;
};
struct Frees {
    long n;
    int* p;
    ~Frees() { delete p; }
};
struct Holds {
    long n;
    Frees frees;
};
struct Many {
    float* fields[20];
};
#pragma pack(push, 1)
struct Packed {
    char c;
    int* p;
};
#pragma pack(pop)

TEST(reflection_finds_pointers_wherever_an_aggregate_has_them) {
    REQUIRE(forgotten_offset<Nested>() == 16);
    REQUIRE(forgotten_offset(Nested{}, [](Fields& f, Nested& n) { f.skip(n.inner[0]); }) == 32);
    REQUIRE(forgotten_offset(Derived{}, [](Fields& f, Derived& d) { f.skip(d.q); }) == 8);
    REQUIRE(forgotten_offset<BehindArrays>() == 5312);
    REQUIRE(forgotten_offset<Callback>() == 8);
    REQUIRE(forgotten_offset<Containers>() == int(8 + sizeof(std::mutex)));
    REQUIRE(forgotten_offset<Strings>() == 8);
    REQUIRE(forgotten_offset(Strings{}, [](Fields& f, Strings& s) { f.skip(s.text); }) ==
            int(8 + sizeof(std::string)));
    REQUIRE(forgotten_offset<Holds>() == 16);
    REQUIRE(forgotten_offset<Packed>() == 1);
    REQUIRE(forgotten_offset(Many{}, [](Fields& f, Many& m) {
                for (int i = 0; i < 19; ++i)
                    f.skip(m.fields[i]);
            }) == 152);
}

struct Restricted {
    float* __restrict__ x;
    const int* const __restrict__* __restrict__ rows;
};

TEST(restrict_pointers_are_pointers) {
    REQUIRE(forgotten_offset(Restricted{}, [](Fields& f, Restricted& r) { f.array(r.x, 0); }) == 8);
    const int row[] = {1, 2}, *rows[] = {row};
    auto d = nestra::upload(Restricted{nullptr, rows}, [](Fields& f, Restricted& r) {
        f.object(r.x);
        f.array(r.rows, 1, 2);
    });
    REQUIRE(d.download()->rows[0][1] == 2);
    REQUIRE(d.part(&Restricted::rows)[0][1].read() == 2);
}

struct Vec3 {
    Vec3() {}
    Vec3(const Vec3& other) : x(other.x) {}
    double x = 0, y = 0, z = 0;
};
struct AddressLike {
    std::uintptr_t address;
    std::uint64_t sentinel;
    Vec3 position;
    union {
        int* p;
        long n;
    };
};

TEST(integers_that_look_like_addresses_are_not_refused) {
    AddressLike value{};
    value.address = reinterpret_cast<std::uintptr_t>(&value);
    value.sentinel = nestra::detail::reflect::sentinel_tag | 8;
    auto d = nestra::upload(value, [](Fields&, AddressLike&) {});
    REQUIRE(d.download()->address == value.address);
}

TEST(garbage_in_the_padding_of_a_tuple_is_no_pointer) {
    std::tuple<char, std::unique_ptr<int>> tuple;
    const auto block = std::make_unique<char[]>(64);
    const char* const address = block.get();
    std::memcpy(reinterpret_cast<char*>(&tuple) +
                    nestra::detail::layout::tuple_offset<decltype(tuple), 0>,
                &address, sizeof address);
    REQUIRE(std::get<0>(*nestra::upload(tuple).download()) == std::get<0>(tuple));
}

struct Packet {
    int n;
    float tail[1];
};
struct Pair {
    int n;
    float both[2];
};

TEST(a_struct_that_ends_in_an_array_of_one_needs_a_description) {
    Packet packet{};
    REQUIRE_ERROR(nestra::upload(&packet), invalid_argument, "array of one element", "`f.plain`");
    REQUIRE_ERROR(nestra::upload(std::vector<std::vector<Packet>>(40, {packet})), invalid_argument,
                  "array of one");
    nestra::upload(packet, [](Fields& f, Packet& p) { f.plain(p.tail); }).reset();
    nestra::upload(Pair{}).reset();
}

struct Record {
    Record* next;
    int length;
    char text[1];
};
void describe(Fields& f, Record& r) { f.object(r.next); }
struct Envelope {
    double stamp;
    Packet packet;
};
struct Labelled {
    std::string label;
    Packet packet;
};
struct Defaulted {
    int n = 0;
    float tail[1];
};

struct Name {
    char text[16];
};
struct Names {
    int n;
    Name names[1];
};
struct Message {
    int length;
    union {
        char bytes[1];
        double aligned;
    };
};

TEST(an_array_of_one_is_found_whatever_its_element_and_at_the_start_of_a_union) {
    REQUIRE_ERROR(nestra::upload(Names{}), invalid_argument, "Names", "array of one element");
    REQUIRE_ERROR(nestra::upload(Message{}), invalid_argument, "Message", "array of one element");
    const auto one_byte = [](Fields& f, Message& m) { f.plain(m.bytes); };
    REQUIRE(nestra::upload(Message{1, {{'a'}}}, one_byte).download()->bytes[0] == 'a');
}

struct Series {
    std::string name;
    int n;
    float samples[1];
};

TEST(an_array_of_one_is_found_behind_members_that_own_memory) {
    const auto only_name = [](Fields& f, Series& s) { f.member(s.name); };
    const auto all = [](Fields& f, Series& s) { f.member(s.name), f.plain(s.samples); };
    const Series series{"rain", 1, {2}};
    REQUIRE_ERROR(nestra::upload(series, only_name), invalid_argument, "Series", "array of one");
    REQUIRE(nestra::upload(series, all).download()->samples[0] == 2);
}

TEST(an_array_of_one_is_found_at_the_end_of_described_and_nested_structs) {
    Record last{}, first{&last, 1, {'a'}};
    REQUIRE_ERROR(nestra::upload(&first), invalid_argument, "Record", "array of one element");
    REQUIRE_ERROR(nestra::upload(std::vector<Record>(600)), invalid_argument, "array of one");
    REQUIRE_ERROR(nestra::upload(Envelope{}), invalid_argument, "Envelope", "array of one");
    REQUIRE_ERROR(nestra::upload(Labelled{}), invalid_argument, "Labelled", "array of one");
    REQUIRE_ERROR(nestra::upload(Defaulted{}), invalid_argument, "array of one");
}

struct Flagged {
    float* values;
    int count;
    char flags[1];
};
void describe(Fields& f, Flagged& s) { f.array(s.values, s.count), f.plain(s.flags); }
struct alignas(32) EndsInFlagged {
    int id;
    Flagged flagged;
};
struct StartsWithPacket {
    Packet packet;
    int id;
};
template <class T, std::size_t N> struct Tensor {
    T* values;
    int extents[N];
};
void describe(Fields& f, Tensor<float, 1>& t) { f.array(t.values, t.extents[0]); }
struct Unary {
    int op;
    Unary* operands[1];
};
void describe(Fields& f, Unary& u) { f.object(u.operands[0]); }

TEST(an_array_of_one_is_accepted_if_it_is_mentioned_or_cannot_be_a_tail) {
    float values[] = {1, 2};
    const std::vector<EndsInFlagged> all(600, {1, {values, 2, {'x'}}});
    REQUIRE((*nestra::upload(all).download())[599].flagged.flags[0] == 'x');
    REQUIRE(nestra::upload(StartsWithPacket{{1, {2}}, 3}).download()->packet.tail[0] == 2);
    REQUIRE(nestra::upload(Tensor<float, 1>{values, {2}}).download()->values[1] == 2);
    Unary leaf{7, {nullptr}};
    REQUIRE(nestra::upload(Unary{1, {&leaf}}).download()->operands[0]->op == 7);
}

struct WronglyPlain {
    long n;
    const char* name;
};
NESTRA_PLAIN(WronglyPlain);

TEST(a_pointer_in_a_plain_type_is_refused_wherever_that_type_is) {
    const char* const words =
        "`reflection::WronglyPlain` is copied as bytes, but has a pointer at byte offset 8";
    WronglyPlain value{}, *row = &value;
    REQUIRE_ERROR(nestra::upload(value), invalid_argument, words);
    REQUIRE_ERROR(nestra::upload(&value), invalid_argument, words);
    REQUIRE_ERROR(nestra::upload(&row, 1, 1), invalid_argument, words, "WronglyPlain**[0]`");
    REQUIRE_ERROR(nestra::upload(std::vector<std::vector<WronglyPlain>>{{value}}), invalid_argument,
                  words);
    REQUIRE_ERROR(nestra::allocate<WronglyPlain*>(1).part()[0].write(value), invalid_argument,
                  "offset 8");
}

class Private {
    int* p = nullptr;
    friend void describe(Fields& f, Private& self) { f.array(self.p, 0); }
};
struct HasPrivate {
    long n;
    Private member;
};

TEST(a_described_class_must_be_reported_where_it_is_a_member) {
    REQUIRE(forgotten_offset<HasPrivate>() == 8);
    REQUIRE(forgotten_offset(HasPrivate{}, [](Fields& f, HasPrivate& h) { f.member(h.member); }) ==
            -1);
}

struct Owning {
    Owning() {}
    ~Owning() { delete[] p; }
    long n = 0;
    int *p = nullptr, *q = nullptr;
};
struct HasOwning {
    Owning member;
};

TEST(a_class_with_a_destructor_may_be_described_field_by_field) {
    auto fields = [](Fields& f, Owning& o) { f.array(o.p, o.n), f.array(o.q, o.n); };
    REQUIRE(forgotten_offset<Owning>() == 0);
    REQUIRE(forgotten_offset(Owning{}, fields) == -1);
    REQUIRE(forgotten_offset(HasOwning{}, [=](Fields& f, HasOwning& h) { fields(f, h.member); }) ==
            -1);
}

template <class T> struct Generic {
    T* data;
};
template <class T> void describe(Fields& f, Generic<T>& g) { f.array(g.data, 1); }

struct Foreign {
    int* p;
};
struct ForeignPlain {
    int n;
};

} // namespace reflection

void describe(nestra::Fields& f, reflection::Foreign& foreign) { f.array(foreign.p, 1); }
NESTRA_PLAIN(reflection::ForeignPlain);

TEST(descriptions_may_be_templates_or_global) {
    int n = 5;
    reflection::Foreign foreign{&n};
    REQUIRE(
        nestra::upload(reflection::Generic<reflection::Foreign>{&foreign}).download()->data->p[0] ==
        5);
    REQUIRE(nestra::upload(reflection::ForeignPlain{6}).download()->n == 6);
}

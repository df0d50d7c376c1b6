// Code that must not compile. scripts/test-cpp builds each CASE, and looks for its `error:` text.
#if CASE == 12
#define _GLIBCXX_DEBUG
#endif
#include <nestra/nestra.hpp>

#include <list>

struct Base {
    float** rows;
    int n;
};
void describe(nestra::Fields& f, Base& b) { f.array(b.rows, b.n, 2); }

struct Derived : Base {
    int* more;
};
struct Misspelt {
    std::string name;
    float* data;
};
void descirbe(nestra::Fields& f, Misspelt& m) { f.array(m.data, 1); }
struct Fixed {
    float* data;
};
void describe(nestra::Fields& f, const Fixed& it) { f.array(it.data, 1); }
struct Outer {
    std::map<int, std::vector<Misspelt>> all;
};
struct Flexible {
    int n;
    float tail[];
};
NESTRA_PLAIN(Flexible);
struct Bases {
    int n;
    Base items[1];
};

void attempt(Base base, const float* fixed) {
    nestra::OnDevice<nestra::Pitched<float>> named = nestra::upload_pitched(base.rows, 1, 1);
    (void)nestra::upload(base), (void)nestra::upload(fixed, 1);
    (void)nestra::upload(&base.rows, 1, 1, [](auto i, auto j) { return i + j; });
#if CASE == 1 // error: for exactly T
    auto d = nestra::upload(Derived{});
#elif CASE == 2  // error: one count for each star
    auto d = nestra::upload(base.rows, 3);
#elif CASE == 3  // error: one count for each star
    auto d = nestra::upload(fixed);
#elif CASE == 4  // error: write void describe
    auto d = nestra::upload(Outer{});
#elif CASE == 5  // error: in place of this standard type
    auto d = nestra::upload(std::vector<std::list<int>>{});
#elif CASE == 6  // error: packs its bits
    auto d = nestra::upload(std::vector<bool>{});
#elif CASE == 7  // error: For a vector of pointers to objects
    auto d = nestra::upload(std::vector<int*>{});
#elif CASE == 8  // error: a count is an integer
    auto d = nestra::upload(fixed, 2.5);
#elif CASE == 9  // error: one index for each count before it
    auto d = nestra::upload(base.rows, 3, [](int, int) { return 1; });
#elif CASE == 10 // error: nothing would be written
    nestra::upload(fixed, 1).download_into(fixed);
#elif CASE == 11 // error: use update() for pointers
    nestra::upload(base).part(&Base::rows).write(base.rows);
#elif CASE == 12 // error: build without _GLIBCXX_DEBUG
    auto d = nestra::upload(std::vector<int>{});
#elif CASE == 13 // error: a layout holds plain elements
    auto d = nestra::upload_flat(std::vector<std::vector<Base>>{});
#elif CASE == 14 // error: cannot_copy_a_flexible_array_member
    auto d = nestra::upload(static_cast<Flexible*>(nullptr));
#elif CASE == 15 // error: use f.keep
    auto d = nestra::upload(base, [](nestra::Fields& f, Base& b) { f.plain(b.rows); });
#elif CASE == 16 // error: the element's index
    auto d = nestra::upload(base, [](nestra::Fields& f, Base& b) { f.each(b.rows, b.n, [] {}); });
#elif CASE == 17 // error: write void describe
    auto d = nestra::upload(Misspelt{}, [](nestra::Fields& f, Misspelt& m) { f.member(m); });
#elif CASE == 18 // error: list the functions
    float (*function)(float) = nullptr;
    auto d = nestra::upload(function, [](nestra::Fields& f, auto& p) { f.function<>(p); });
#elif CASE == 19 // error: Make it a raw pointer
    auto d = nestra::upload(std::vector<std::weak_ptr<int>>{});
#elif CASE == 20 // error: For a std::vector use f.member
    auto d = nestra::upload(std::vector<int>{},
                            [](nestra::Fields& f, auto& v) { f.array(v.data(), v.size()); });
#elif CASE == 21 // error: put the pointer in a struct
    auto d = nestra::upload(std::map<int, int*>{},
                            [](nestra::Fields& f, auto& m) { f.each(m, [](auto&, auto&) {}); });
#elif CASE == 22 // error: write view(*p)
    std::vector<int> numbers;
    nestra::view(&numbers)[0] = 1;
#elif CASE == 23 // error: use find(key)
    std::map<int, int> numbers;
    nestra::view(numbers)[0] = 1;
#elif CASE == 24 // error: remove the const
    auto d = nestra::upload(Fixed{});
#elif CASE == 25 // error: use f.member for a standard container
    auto d = nestra::upload(std::vector<int>{}, [](nestra::Fields& f, auto& v) { f.array(v, 1); });
#elif CASE == 26 // error: ends in an array of one element
    auto d = nestra::upload(Bases{});
#endif
}

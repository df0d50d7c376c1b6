// Copies of a root: `value()`, and symbols. Device memory stands in for a symbol here, so that the
// tests also run on the emulator. handles.cpp has real ones.
#include "support.hpp"

namespace symbols {

struct State {
    int *now, *next;
    int n, step;
};

void describe(nestra::Fields& f, State& s) {
    f.array(s.now, s.n);
    f.array(s.next, s.n);
}

/// Device memory that holds an upload as a `__device__` variable of type T does.
template <class T> class Variable {
  public:
    ~Variable() { clear(); }

    T* get() const { return reinterpret_cast<T*>(memory_.get()); }

    template <class Root> void set(const nestra::OnDevice<Root>& value) {
        nestra::detail::set_symbol(value, {address(), std::is_same_v<T, Root>}, {});
    }

    void clear() {
        nestra::detail::Call call;
        call.check(nestra::detail::abi::nestra_abi2_clear_symbol(&call, address(), sizeof(T)));
    }

  private:
    auto address() const { return nestra::detail::device_address(get()); }

    nestra::OnDevice<char*> memory_ = nestra::allocate<char*>(sizeof(T));
};

struct Host {
    std::vector<int> now = std::vector<int>(1000, 10), next = now;
    State state{now.data(), next.data(), 1, 0};
};

TEST(value_has_what_a_kernel_did_to_the_root) {
    Host host;
    auto d = nestra::upload(host.state);
    const State before = d.value();
    State* p = d.get();
    launch(KERNEL { *p = {p->next, p->now, p->n, p->step + 1}; });
    REQUIRE(d.value().now == before.next);
    REQUIRE(d.value().step == 1);
}

TEST(a_symbol_keeps_its_upload_until_it_is_given_another_or_is_cleared) {
    Host host;
    Variable<State> symbol;
    auto out = nestra::allocate<int*>(1);
    const std::size_t before = nestra::uploaded_bytes();
    symbol.set(nestra::upload(host.state));
    const std::size_t held = nestra::uploaded_bytes();
    REQUIRE(held > before);

    host.now[0] = 0;
    auto unrelated = nestra::upload(host.state);
    const State* s = symbol.get();
    int* seen = out.get();
    launch(KERNEL { *seen = s->now[0]; });
    REQUIRE(out.download()[0] == 10);

    symbol.set(unrelated);
    REQUIRE(nestra::uploaded_bytes() == held);
    unrelated.reset();
    symbol.clear();
    REQUIRE(nestra::uploaded_bytes() == before);
    launch(KERNEL { *seen = s->now == nullptr; });
    REQUIRE(out.download()[0] == 1);
}

TEST(symbols_follow_updates_and_writes_to_parts) {
    Host host;
    Variable<State> by_value;
    Variable<State*> by_pointer;
    auto d = nestra::upload(host.state);
    by_value.set(d);
    by_pointer.set(d);
    host.state.n = 1000;
    d.update(host.state);
    d.part(&State::step).write(5);
    State *copy = by_value.get(), **pointer = by_pointer.get();
    launch(KERNEL { copy->now[copy->n - 1] = copy->step + (*pointer)->n; });
    d.download_into(host.state);
    REQUIRE(host.now[999] == 1005);
}

TEST(an_array_that_a_kernel_has_moved_into_or_out_of_a_symbol_keeps_its_contents) {
    Host host;
    Variable<State> symbol;
    for (bool is_symbol_updated : {false, true}) {
        host.now[0] = 1;
        auto held = nestra::upload(host.state);
        host.now[0] = 2;
        auto other = nestra::upload(host.state);
        symbol.set(held);
        State *const copy = symbol.get(), *const p = other.get();
        launch(KERNEL {
            int* const now = copy->now;
            copy->now = p->now;
            p->now = now;
        });
        host.now[0] = 3;
        (is_symbol_updated ? held : other).update(host.state);
        REQUIRE((is_symbol_updated ? other : held).download()->now[0] ==
                (is_symbol_updated ? 1 : 2));
    }
}

TEST(symbols_agree_with_a_pointer_from_before_an_update) {
    Host host;
    Variable<State> by_value;
    Variable<State*> by_pointer, to_object;
    auto d = nestra::upload(host.state);
    auto object = nestra::upload(&host.state);
    State *const first = d.get(), *const first_object = object.get(), *const copy = by_value.get();
    State **const pointer = by_pointer.get(), **const object_pointer = to_object.get();
    by_value.set(d), by_pointer.set(d), to_object.set(object);
    host.state.n = 1000;
    d.update(host.state), object.update(&host.state);
    for (int round = 1; round <= 2; ++round) {
        launch(KERNEL {
            ++first->step, ++(*pointer)->step, --copy->n;
            ++first_object->step, ++(*object_pointer)->step;
        });
        nestra::synchronize();
        launch(KERNEL { first->now[0] = first->n + copy->step; });
        REQUIRE(d.download()->now[0] == 1000 + round);
        REQUIRE(object.download()->step == 2 * round);
    }
}

TEST(what_a_kernel_writes_to_a_symbol_or_to_the_root_reaches_the_other) {
    Host host;
    Variable<State> symbol;
    auto d = nestra::upload(host.state);
    symbol.set(d);
    State *copy = symbol.get(), *root = d.get();
    launch(KERNEL { copy->step += 1; });
    nestra::synchronize();
    launch(KERNEL { root->step += 10; });
    nestra::synchronize();
    launch(KERNEL { copy->step += 100; });
    d.download_into(host.state);
    REQUIRE(host.state.step == 111);

    launch(KERNEL { copy->step += 1, root->step += 1; });
    REQUIRE_ERROR(d.download(), invalid_data, "byte 20", "two copies");
    REQUIRE_ERROR(d.download(), poisoned, "two copies");
    d.update(host.state);
    REQUIRE(d.download()->step == 111);
}

TEST(a_pointer_that_is_taken_for_a_launch_leads_to_what_kernels_wrote_to_the_symbol) {
    Host host;
    Variable<State> symbol;
    auto d = nestra::upload(host.state);
    symbol.set(d);
    State* const copy = symbol.get();
    launch(KERNEL { copy->step = 5; });
    State* const root = d.get();
    launch(KERNEL { root->now[0] = root->step, copy->step = 6; });
    const int* const step = d.part(&State::step).address();
    launch(KERNEL { root->next[0] = *step; });
    d.download_into(host.state);
    REQUIRE((host.now[0] == 5 && host.next[0] == 6));
}

struct Node {
    std::unique_ptr<Node> next;
    std::vector<std::vector<int>> rows;
};

template <class T> using ViewOf = decltype(nestra::view(std::declval<T&>()));

// What a const value owns is const in a kernel, at any depth.
static_assert(std::is_same_v<ViewOf<decltype(Node::next)>, Node*>);
static_assert(std::is_same_v<ViewOf<const decltype(Node::next)>, const Node*>);
static_assert(
    std::is_same_v<decltype(std::declval<ViewOf<const decltype(Node::rows)>>()[0][0]), const int&>);

} // namespace symbols

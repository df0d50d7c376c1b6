// Structs with `f.skip` members, which a kernel or the host reorders.
#include "support.hpp"

#include <algorithm>

namespace skipped {

using nestra::Fields;

struct Particle {
    long x;
    const char* label;
};
void describe(Fields& f, Particle& p) { f.skip(p.label); }

TEST(structs_that_a_kernel_has_reordered_keep_their_skipped_members_or_are_refused) {
    std::vector<Particle> all{{3, "three"}, {1, "one"}, {2, "two"}};
    auto d = nestra::upload(all);
    Particle* const p = d.part().data();
    launch(KERNEL { p[0].x = 1, p[1].x = 3; });
    REQUIRE_ERROR(d.download_into(all), invalid_data, "reordered", "`f.skip`");
    REQUIRE_ERROR(d.part().download_into(all), invalid_data, "reordered");
    REQUIRE(all[0].x == 3);
    launch(KERNEL { p[0].x = 4, p[1].x = 2, p[2].x = 3; });
    d.download_into(all);
    REQUIRE((all[0].x == 4 && all[0].label == std::string("three")));

    // One occupied cell moves among empty ones.
    all[0].x = 1, all[1].x = all[2].x = 0;
    d.update(all);
    launch(KERNEL { p[0].x = 0, p[1].x = 1; });
    d.download_into(all);
    REQUIRE(all[1].x == 1);
}

struct Body {
    double position;
    int id;
    const char* label;
};
void describe(Fields& f, Body& b) { f.skip(b.label); }

struct World {
    std::vector<Body> bodies;
    int steps;
    const char* title;
};
void describe(Fields& f, World& w) { f.member(w.bodies), f.skip(w.title); }

TEST(structs_that_a_kernel_has_reordered_and_changed_are_known_by_their_other_members) {
    for (int count : {2, 10'000}) {
        const std::string labels(count, 'x');
        World world{{}, 0, "world"};
        for (int i = 0; i < count; ++i)
            world.bodies.push_back({0.1 * i, i == 5 ? 4 : i, &labels[i]});
        auto d = nestra::upload(world);
        World* const p = d.get();
        const auto step = [&](int first, int second) {
            launch(KERNEL {
                auto bodies = nestra::view(p->bodies);
                const Body held = bodies[first];
                bodies[first] = bodies[second], bodies[second] = held;
                for (Body& body : bodies)
                    body.position += 7;
                p->steps += 1;
            });
        };
        step(0, count - 1);
        REQUIRE_ERROR(d.download_into(world), invalid_data, "`skipped::Body`", "reordered");
        REQUIRE_ERROR(d.part(&World::bodies).download_into(world.bodies), invalid_data,
                      "reordered");
        REQUIRE((world.steps == 0 && world.bodies[0].position == 0));
        step(0, count - 1);
        d.download_into(world);
        REQUIRE((world.bodies[0].position == 14 && world.bodies[1].label == &labels[1]));

        // Structs whose skipped members are equal may change places.
        world.bodies[count - 1].label = world.bodies[0].label;
        step(0, count - 1);
        d.download_into(world);
        REQUIRE((world.bodies[0].id == count - 1 && world.steps == 3));
    }
}

TEST(structs_that_the_host_has_reordered_and_changed_are_refused_until_an_update) {
    std::vector<Body> all{{0.5, 1, "one"}, {1.5, 2, "two"}, {2.5, 3, "three"}};
    auto d = nestra::upload(all);
    std::swap(all[0], all[2]);
    for (Body& body : all)
        body.position *= 3;
    REQUIRE_ERROR(d.download_into(all), invalid_data, "reordered", "call `update`");
    d.update(all);
    d.download_into(all);
    REQUIRE((all[0].id == 3 && all[0].label == std::string("three")));
}

struct Probe {
    const int* table;
    long id;
    const char* label;
};
void describe(Fields& f, Probe& p) { f.array(p.table, 2), f.skip(p.label); }

TEST(reordered_structs_that_have_arrays_do_not_lose_their_skipped_members) {
    // With a distance of 0 the structs share one array, so their pointers show no move.
    for (auto [count, distance] : Pairs{{2, 0}, {100, 0}, {100, 3}}) {
        const std::string labels(count, 'x');
        const std::vector<int> tables(3 * count);
        std::vector<Probe> all;
        for (int i = 0; i < count; ++i)
            all.push_back({&tables[i * distance], i, &labels[i]});
        auto d = nestra::upload(all);
        Probe* const p = d.part().data();
        launch(KERNEL {
            const Probe held = p[0];
            p[0] = p[1], p[1] = held;
        });
        REQUIRE_ERROR(d.download_into(all), invalid_data, distance ? "pointer" : "reordered");
        REQUIRE_ERROR(d.part().download_into(all), invalid_data, "reordered");
        REQUIRE(all[0].id == 0);
    }
}

struct Runner {
    int number, rank;
    const char* name;
};
void describe(Fields& f, Runner& r) { f.skip(r.name); }

TEST(structs_that_keep_a_number_of_their_own_may_exchange_other_values) {
    std::vector<Runner> all{{7, 1, "seven"}, {9, 2, "nine"}};
    auto d = nestra::upload(all);
    Runner* const p = d.part().data();
    launch(KERNEL { p[0].rank = 2, p[1].rank = 1; });
    d.download_into(all);
    REQUIRE((all[0].rank == 2 && all[0].name == std::string("seven")));
}

TEST(structs_that_a_kernel_has_copied_over_others_are_refused) {
    for (int last : {2, 1}) {
        std::vector<Runner> all{{7, 1, "seven"}, {9, 2, "nine"}, {4, 3, "four"}};
        auto d = nestra::upload(all);
        Runner* const p = d.part().data();
        // The kernel erases the first struct, by a move of the last or by a shift.
        launch(KERNEL { p[0] = p[last], p[1] = p[3 - last]; });
        REQUIRE_ERROR(d.download_into(all), invalid_data, "reordered");
    }
    std::vector<Runner> all{{1, 1, "one"}, {2, 2, "two"}, {3, 3, "three"}};
    auto d = nestra::upload(all);
    Runner* const p = d.part().data();
    launch(KERNEL {
        for (int i = 0; i < 3; ++i)
            ++p[i].number, ++p[i].rank;
    });
    d.download_into(all);
    REQUIRE(all[2].rank == 4);
}

} // namespace skipped

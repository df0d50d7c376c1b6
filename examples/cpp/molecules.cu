// Many structs that each point to their own number of inner structs, and a linked list. A kernel
// changes both; they are copied back and freed.
#include <nestra/nestra.hpp>

#include <cstdio>

struct Atom {
    float x, charge;
};

struct Molecule {
    Atom* atoms;
    int count;
    float charge;
};

struct Event {
    Event* next;
    int time;
};

NESTRA_PLAIN(Atom);
void describe(nestra::Fields& f, Molecule& m) { f.array(m.atoms, m.count); }
void describe(nestra::Fields& f, Event& e) { f.object(e.next); }

__global__ void drift(Molecule* molecules, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int a = 0; i < count && a < molecules[i].count; ++a) {
        molecules[i].atoms[a].x += i;
        molecules[i].charge += molecules[i].atoms[a].charge;
    }
}

__global__ void delay(Event* event, int by) {
    for (; event; event = event->next)
        event->time += by;
}

bool move_molecules(int count) {
    auto* molecules = new Molecule[count];
    for (int i = 0; i < count; ++i) {
        molecules[i] = {new Atom[i % 9], i % 9, 0};
        for (int a = 0; a < i % 9; ++a)
            molecules[i].atoms[a] = {float(a), 0.5f};
    }

    auto d = nestra::upload(molecules, count);
    drift<<<(count + 255) / 256, 256>>>(d.get(), count);
    d.download_into(molecules);

    bool right = true;
    for (int i = 0; i < count; ++i) {
        right &= molecules[i].charge == 0.5f * (i % 9);
        for (int a = 0; a < i % 9; ++a)
            right &= molecules[i].atoms[a].x == a + i;
        delete[] molecules[i].atoms;
    }
    delete[] molecules;
    return right;
}

bool delay_events(int count) {
    Event* first = nullptr;
    for (int time = count; time > 0; --time)
        first = new Event{first, time};

    auto d = nestra::upload(first);
    delay<<<1, 1>>>(d.get(), 60);
    d.download_into(first);

    bool right = true;
    for (int time = 1; first; ++time) {
        right &= first->time == time + 60;
        delete std::exchange(first, first->next);
    }
    return right;
}

int main() {
    const bool right = move_molecules(100'000) && delay_events(1000);
    std::printf("results are %s; %zu bytes remain on the device\n", right ? "right" : "wrong",
                nestra::uploaded_bytes());
    return right && nestra::uploaded_bytes() == 0 ? 0 : 1;
}

// Nodes that each hold a fixed table of three-character entries. A find-or-insert function runs
// for each node, and its index comes back to the host.
#include <nestra/nestra.hpp>

#include <cstdio>
#include <cstring>

constexpr int CAPACITY = 100, NODES = 101;

struct Entry {
    char text[3];
};

struct Node {
    Entry table[CAPACITY];
    int used;
};

NESTRA_PLAIN(Node);

/// The index of `entry`, which is added if it is new; -1 if there is no room.
__device__ int find_or_insert(Node& node, Entry entry) {
    for (int i = 0; i < node.used; ++i) {
        const char* text = node.table[i].text;
        if (text[0] == entry.text[0] && text[1] == entry.text[1] && text[2] == entry.text[2])
            return i;
    }
    if (node.used == CAPACITY)
        return -1;
    node.table[node.used] = entry;
    return node.used++;
}

__global__ void look_up(Node* nodes, Entry entry, int* indices) {
    indices[threadIdx.x] = find_or_insert(nodes[threadIdx.x], entry);
}

int main() {
    // Node n starts with the entries "k00" up to, but not including, number n.
    std::vector<Node> nodes(NODES);
    for (int n = 0; n < NODES; ++n)
        for (int& i = nodes[n].used; i < n; ++i)
            nodes[n].table[i] = {'k', char('0' + i / 10), char('0' + i % 10)};

    auto d = nestra::upload(nodes.data(), NODES);
    auto indices = nestra::allocate<int*>(NODES);
    look_up<<<1, NODES>>>(d.get(), {'k', '4', '2'}, indices.get());
    const auto old = indices.download();
    look_up<<<1, NODES>>>(d.get(), {'n', 'e', 'w'}, indices.get());
    const auto fresh = indices.download();
    d.download_into(nodes.data());

    bool right = fresh[100] == -1 && std::memcmp(nodes[7].table[8].text, "new", 3) == 0;
    for (int n = 0; n < CAPACITY; ++n)
        right &= old[n] == std::min(n, 42) && fresh[n] == (n <= 42 ? n + 1 : n);
    std::printf("\"k42\" is at %d in node 7, and at %d in node 70\n", old[7], old[70]);
    return right ? 0 : 1;
}

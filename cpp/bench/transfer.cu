// Times the C++ front end on a GPU beside the floor and a copy by hand, and verifies all data.
//
// usage: transfer [JSON [table] [jagged] [wide] [orders] [graphs] [scratch] [scaling]]
// The default is all of them.
// JSON is from nestra-bench, whose upload times are then compared.
#include "support.hpp"

#include <cmath>
#include <fstream>
#include <iterator>

#include <unistd.h>

double rust_upload(const std::string& json, const std::string& workload) {
    std::size_t at = 0;
    for (const std::string& key :
         {std::string("Transfers, in ms"), workload, std::string("upload")})
        if ((at = json.find('"' + key + "\":", at)) == std::string::npos)
            return NAN;
    return std::stod(json.substr(json.find(':', at) + 1));
}

/// One copy through pinned memory of the payload and 16 bytes a row, and a scatter by one thread.
struct ByHand {
    explicit ByHand(const Vectors& rows) {
        for (const auto& row : rows)
            payload += row.size() * sizeof(float);
        bytes = payload + 16 * rows.size();
        check(cudaMalloc(&device, bytes));
        check(cudaMallocHost(&pinned, bytes));
    }
    ~ByHand() { cudaFree(device), cudaFreeHost(pinned); }

    bool up() { return check(cudaMemcpy(device, pinned, bytes, cudaMemcpyHostToDevice)), true; }
    bool down() { return check(cudaMemcpy(pinned, device, bytes, cudaMemcpyDeviceToHost)), true; }

    bool scatter(Vectors& rows) {
        check(cudaMemcpy(pinned, device, payload, cudaMemcpyDeviceToHost));
        const float* from = pinned;
        for (auto& row : rows) {
            std::copy_n(from, row.size(), row.data());
            from += row.size();
        }
        return true;
    }

    std::size_t payload = 0, bytes;
    float *device, *pinned;
};

/// The memory that the process has in use, in MiB.
double resident_mib() {
    std::size_t all, resident;
    std::ifstream("/proc/self/statm") >> all >> resident;
    return double(resident) * sysconf(_SC_PAGESIZE) / (1 << 20);
}

void measure(const char* name, int count, int shortest, int longest, const std::string& json) {
    Vectors vectors = random_rows(count, shortest, longest);
    const Vectors original = vectors;
    RawRows raw(vectors);
    std::vector<Row>& structs = raw.structs;

    ByHand by_hand(vectors);
    const double rust = rust_upload(json, name);
    const auto report = [&](const char* form, auto upload, auto&& host, auto change) {
        const double floor_up = median([&] { return by_hand.up(); }), up = median(upload);
        const auto d = upload();
        const double floor_down = median([&] { return by_hand.down(); });
        const double hand =
            median([&] { return by_hand.scatter(vectors); }, count > longest ? 7 : 1);
        require(vectors != original, "the check of download_into could not fail");
        const double memory = resident_mib();
        const double into = median([&] { return change(), d.download_into(host), true; });
        const double more = resident_mib() - memory;
        require(vectors == original, "download_into gave other data");
        const double fresh = median([&] { return d.download(); }, 1);
        std::printf("| %-6s | %-7s | %6.2f | %6.2f | %5.2f | %5.2f | %6.2f | %6.2f | %6.1f | %5.1f "
                    "| %6.1f | %4.0f |\n",
                    name, form, floor_up, up, up / floor_up, up / rust, floor_down, into, hand,
                    hand / into, fresh, more);
    };
    float** rows = raw.pointers.data();
    const auto length = [&](std::size_t i) { return raw.lengths[i]; };
    const auto nothing = [] {};
    if (shortest == longest)
        report("float**", [&] { return nestra::upload(rows, count, longest); }, rows, nothing);
    else
        report("float**", [&] { return nestra::upload(rows, count, length); }, rows, nothing);
    report("vectors", [&] { return nestra::upload(vectors); }, vectors, nothing);
    Table table = raw.table();
    report("Table", [&] { return nestra::upload(table); }, table, nothing);
    const auto upload_structs = [&] { return nestra::upload(structs.data(), count); };
    report("Row[]", upload_structs, structs.data(), nothing);
    // When a member differs, the structs are written too, after their counts have been compared.
    report("changed", upload_structs, structs.data(), [&] { structs[0].sum = 1; });
    require(structs[0].sum == 0, "download_into left a member out");
}

struct Work {
    float** rows;
    std::size_t count, length;
};

void describe(nestra::Fields& f, Work& work) { f.scratch(work.rows, work.count, work.length); }

/// Zeroed memory in `rows` rows, beside what the CUDA runtime takes for as many bytes.
void measure_scratch(std::size_t bytes, std::size_t rows) {
    const std::size_t length = bytes / rows / sizeof(float);
    const double by_hand = median([&] {
        void* memory;
        check(cudaMalloc(&memory, bytes));
        check(cudaMemset(memory, 0xff, bytes));
        check(cudaDeviceSynchronize());
        return std::shared_ptr<void>(memory, cudaFree);
    });
    const auto allocate = [&] { return nestra::allocate<float**>(rows, length); };
    const double first = median(allocate, 1);
    allocate().part()[rows - 1][length - 1].write(1);
    const double warm = median(allocate);
    require(allocate().part()[rows - 1][length - 1].read() == 0, "allocate gave other than zeros");
    const auto upload = [&] { return nestra::upload(Work{nullptr, rows, length}); };
    upload().part(&Work::rows)[rows - 1][length - 1].write(1);
    const double scratch = median(upload);
    require(upload().part(&Work::rows)[rows - 1][length - 1].read() == 0,
            "f.scratch gave other than zeros");
    std::printf("| %zu MiB | %zu | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f |\n", bytes >> 20, rows,
                by_hand, first, warm, warm / by_hand, scratch, scratch / by_hand);
}

/// Rows of 7 floats in the orders that cost the most to check for overlap: separate allocations in
/// a random order, and slices of one block.
void measure_orders(int count) {
    Vectors vectors = random_rows(count, 7, 7);
    std::vector<float> block(7 * std::size_t(count), 1);
    std::vector<float*> shuffled, carved;
    for (int i = 0; i < count; ++i) {
        shuffled.push_back(vectors[i].data());
        carved.push_back(&block[7 * std::size_t(i)]);
    }
    std::shuffle(shuffled.begin(), shuffled.end(), std::mt19937(7));
    const std::pair<const char*, std::vector<float*>*> tables[] = {{"shuffled", &shuffled},
                                                                   {"one block", &carved}};
    for (auto [name, table] : tables) {
        float** rows = table->data();
        const double up = median([&] { return nestra::upload(rows, count, 7); });
        const auto d = nestra::upload(rows, count, 7);
        const float last = std::exchange(rows[count - 1][6], -1);
        const double into = median([&] { return d.download_into(rows), true; });
        require(rows[count - 1][6] == last, "download_into gave other data");
        std::printf("| %s | %.2f | %.2f |\n", name, up, into);
    }
}

template <int Edges> struct Node {
    Node* next[Edges];
    long value;
};

template <int Edges> void describe(nestra::Fields& f, Node<Edges>& node) {
    for (auto& next : node.next)
        f.object(next);
}

/// The first edges make a list of all nodes, and the others are random.
template <int Edges> void measure_graph(const char* name, int count) {
    std::mt19937 random(7);
    std::vector<std::unique_ptr<Node<Edges>>> nodes(count);
    for (auto& node : nodes)
        node = std::make_unique<Node<Edges>>();
    for (int i = 0; i < count; ++i) {
        for (auto& next : nodes[i]->next)
            next = nodes[random() % count].get();
        nodes[i]->next[0] = i + 1 < count ? nodes[i + 1].get() : nullptr;
        nodes[i]->value = i;
    }
    const double up = median([&] { return nestra::upload(nodes[0].get()); }, 1);
    const auto d = nestra::upload(nodes[0].get());
    nodes.back()->value = -1;
    const double into = median([&] { return d.download_into(nodes[0].get()), true; }, 1);
    require(nodes.back()->value == count - 1, "download_into gave other data");
    const double fresh = median([&] { return d.download(); }, 1);
    std::printf("| %s | %d | %.0f | %.0f | %.0f |\n", name, count, up, into, fresh);
}

int main(int argc, char** argv) {
    std::ifstream file(argc > 1 ? argv[1] : "/dev/null");
    const std::string json(std::istreambuf_iterator<char>(file), {});
    print_device();
    std::puts("| | | floor up | upload | / floor | / Rust | floor down | download_into | by hand | "
              "by hand / download_into | download | MiB more |");
    const auto wanted = [&](const std::string& name) {
        return argc <= 2 || std::count(argv + 2, argv + argc, name) > 0;
    };
    if (wanted("table"))
        measure("table", 1 << 20, 7, 7, json);
    if (wanted("jagged"))
        measure("jagged", 1 << 20, 0, 64, json);
    if (wanted("wide"))
        measure("wide", 1024, 1 << 18, 1 << 18, json);
    if (wanted("scaling")) {
        measure("table x10", 10 << 20, 7, 7, json);
        measure("wide /10", 102, 1 << 18, 1 << 18, json);
    }
    if (wanted("scratch")) {
        std::puts("\n| zeros | rows | cudaMalloc and cudaMemset | first allocate | allocate | "
                  "ratio | f.scratch | ratio |");
        for (std::size_t rows : {1, 1 << 10, 1 << 15, 1 << 20})
            measure_scratch(1 << 30, rows);
        measure_scratch(std::size_t{10} << 30, 1);
    }
    if (wanted("orders")) {
        std::puts("\n| table as float** | upload | download_into |");
        measure_orders(1 << 20);
    }
    if (wanted("graphs")) {
        std::puts("\n| | objects | upload | download_into | download |");
        measure_graph<1>("list", 10'000'000);
        measure_graph<8>("8 edges each", 1 << 20);
    }
}

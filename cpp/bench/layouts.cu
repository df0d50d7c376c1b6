// Times the transfers of each layout beside the default one, and verifies all data.
#include "support.hpp"

struct Times {
    double up, down, bytes;
};

template <class Upload, class Host> Times times(Upload upload, Vectors& rows, Host&& host) {
    const Vectors original = rows;
    const double up = median(upload);
    const auto d = upload();
    for (auto& row : rows)
        std::fill(row.begin(), row.end(), -1.0f);
    const double down = median([&] { return d.download_into(host), true; });
    require(rows == original, "download_into gave other data");
    return {up, down, double(d.bytes())};
}

/// `given` is what an upload takes, and `host` what a download takes.
template <class Host, class... Given>
void compare(const char* name, const char* form, bool even, Vectors& rows, Host&& host,
             const Given&... given) {
    const Times plain = times([&] { return nestra::upload(given...); }, rows, host);
    const auto report = [&](const char* layout, Times t) {
        std::printf("| %-6s | %-7s | %-11s | %6.1f | %6.2f | %4.2f | %6.2f |\n", name, form, layout,
                    t.bytes / 1e6, t.up, t.up / t.bytes / (plain.up / plain.bytes), t.down);
    };
    report("default", plain);
    if (even)
        report("pitched", times([&] { return nestra::upload_pitched(given...); }, rows, host));
    report("interleaved", times([&] { return nestra::upload_interleaved(given...); }, rows, host));
    report("flat", times([&] { return nestra::upload_flat(given...); }, rows, host));
}

void measure(const char* name, int count, int shortest, int longest) {
    Vectors rows = random_rows(count, shortest, longest);
    std::vector<float*> pointers;
    std::vector<int> lengths;
    for (auto& row : rows) {
        pointers.push_back(row.data());
        lengths.push_back(int(row.size()));
    }
    float** table = pointers.data();
    const auto length = [&](std::size_t i) { return lengths[i]; };
    if (shortest == longest)
        compare(name, "float**", true, rows, table, table, count, longest);
    else
        compare(name, "float**", false, rows, table, table, count, length);
    compare(name, "vectors", shortest == longest, rows, rows, rows);
}

int main() {
    print_device();
    std::puts("| | | layout | MB | upload | a byte / default | download_into |");
    measure("table", 1 << 20, 7, 7);
    measure("jagged", 1 << 20, 0, 64);
    measure("wide", 256, 1 << 18, 1 << 18);
}

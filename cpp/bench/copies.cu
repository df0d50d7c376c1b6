// Times clones, saves and restores of `jagged` on a GPU, beside a flat array of as many bytes, and
// verifies all data.
#include "support.hpp"

#include <istream>

/// A file in memory whose pages have been touched, so that a time has no page faults.
class MemoryFile : std::streambuf {
  public:
    explicit MemoryFile(std::size_t capacity) : bytes_(capacity) {}

    std::iostream& rewound() {
        char *const start = bytes_.data(), *const end = start + bytes_.size();
        setp(start, end);
        setg(start, start, end);
        return stream_;
    }

  private:
    std::vector<char> bytes_;
    std::iostream stream_{this};
};

struct Times {
    double clone, save, restore;
};

/// `is_right` tells whether a copy has the value.
template <class T, class IsRight> Times times_of(const nestra::OnDevice<T>& d, IsRight is_right) {
    MemoryFile file(2 * d.bytes());
    const auto restore = [&] { return nestra::restore<T>(file.rewound()); };
    const Times times{median([&] { return d.clone(); }),
                      median([&] { return d.save(file.rewound()), true; }, 7), median(restore, 7)};
    require(is_right(d.clone().download()), "a clone has other data");
    require(is_right(restore().download()), "a restored value has other data");
    return times;
}

template <class T, class IsRight>
void report(const char* form, const nestra::OnDevice<T>& d, IsRight is_right) {
    const std::vector<char> bytes(d.bytes(), 1);
    const auto flat = nestra::upload(bytes.data(), bytes.size()), other = flat.clone();
    const double copy = median([&] {
        check(cudaMemcpy(const_cast<char*>(other.get()), flat.get(), bytes.size(),
                         cudaMemcpyDeviceToDevice));
        return check(cudaDeviceSynchronize()), true;
    });
    const Times floor = times_of(flat, [&](const auto& found) {
        return std::equal(bytes.begin(), bytes.end(), found.get());
    });
    const Times own = times_of(d, is_right);
    std::printf(
        "| %-11s | %6.3f | %7.3f | %6.2f | %5.1f | %5.1f | %5.2f | %5.1f | %5.1f | %5.2f |\n", form,
        copy, own.clone, own.clone / copy, floor.save, own.save, own.save / floor.save,
        floor.restore, own.restore, own.restore / floor.restore);
}

int main() {
    constexpr int count = 1 << 20;
    Vectors vectors = random_rows(count, 0, 64);
    RawRows raw(vectors);
    // Makes a check from a function that gives the start of a row.
    const auto by = [&](auto start) {
        return [&vectors, start](const auto& found) {
            for (int i = 0; i < count; ++i)
                if (!std::equal(vectors[i].begin(), vectors[i].end(), start(found, i)))
                    return false;
            return true;
        };
    };
    const auto by_data = by([](const auto& found, int i) { return found[i].data(); });

    print_device();
    std::puts("| jagged | one copy | clone | / copy | flat save | save | / flat | flat restore | "
              "restore | / flat |");
    report("vectors", nestra::upload(vectors), by_data);
    report(
        "float**",
        nestra::upload(raw.pointers.data(), count, [&](std::size_t i) { return raw.lengths[i]; }),
        by([](const auto& found, int i) { return found[i]; }));
    report("Table", nestra::upload(raw.table()),
           by([](const auto& found, int i) { return found->rows[i]; }));
    report("Row[]", nestra::upload(raw.structs.data(), count),
           by([](const auto& found, int i) { return found[i].data; }));
    report("Flat", nestra::upload_flat(vectors), by_data);
    report("Interleaved", nestra::upload_interleaved(vectors), by_data);
}

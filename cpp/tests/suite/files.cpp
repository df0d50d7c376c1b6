// Files that the program has not written itself: those of version 1, and mutants of them.
//
// Most mutants get right checksums, so that they reach the records and the walk. As a test, the
// fuzzer makes a few thousand. To run it for longer, with other mutants:
//
//     export NESTRA_FUZZ_SECONDS=3600 NESTRA_FUZZ_SEED=1000000
//     target/cpp/suite/run --test-case='a_mutant*'
//
// A failure names the seed of its mutant, which NESTRA_FUZZ_SEED then makes first.
#include "copies.hpp"

#include <chrono>
#include <filesystem>
#include <fstream>
#include <random>

namespace files {

using namespace copies;

namespace {

/// The CRC-32 of `bytes`, after those whose CRC-32 is `earlier`.
std::uint32_t crc32(std::string_view bytes, std::uint32_t earlier) {
    std::uint32_t sum = ~earlier;
    for (unsigned char byte : bytes) {
        sum ^= byte;
        for (int bit = 0; bit < 8; ++bit)
            sum = sum >> 1 ^ (sum & 1 ? 0xEDB88320 : 0);
    }
    return ~sum;
}

/// The header and the body of a file whose body has one frame.
struct Payloads {
    explicit Payloads(const std::string& file) : preamble(file.substr(0, 16)) {
        std::uint32_t bytes;
        std::memcpy(&bytes, &file[16], 4);
        header = file.substr(24, bytes);
        body = file.substr(36 + bytes, file.size() - 40 - bytes);
    }

    /// The file, with right checksums.
    std::string file() const {
        std::string made = preamble;
        std::uint32_t sum = 0;
        for (const std::string& payload : {header, body}) {
            sum = crc32(payload, sum);
            const std::uint32_t words[] = {std::uint32_t(payload.size()),
                                           ~std::uint32_t(payload.size()), sum};
            const std::string bytes(reinterpret_cast<const char*>(words), sizeof words);
            made += bytes.substr(0, 8) + payload + bytes.substr(8);
        }
        return made;
    }

    /// Has the header claim an image of this size. It is the last total of the first type.
    void set_image_bytes(std::uint64_t bytes) {
        std::size_t at = 8;
        const auto number = [&] {
            std::uint64_t read;
            return std::memcpy(&read, &header[std::exchange(at, at + 8)], 8), read;
        };
        for (const std::size_t unit : {1, 1, 16}) {
            const std::size_t count = number();
            at += unit * count;
        }
        std::memcpy(&header[at + 16], &bytes, 8);
    }

    std::string preamble, header, body;
};

/// Some numbers in LEB128.
std::string encoded(std::initializer_list<std::uint64_t> numbers) {
    std::string bytes;
    for (std::uint64_t number : numbers) {
        for (; number >= 128; number >>= 7)
            bytes += char(number | 128);
        bytes += char(number);
    }
    return bytes;
}

void mutate(std::string& bytes, std::mt19937_64& random) {
    // The start of a file has most of its structure.
    const std::size_t reach = random() % 3 ? bytes.size() : std::min<std::size_t>(bytes.size(), 64);
    const std::size_t at = random() % (reach + 1);
    const std::string piece = bytes.substr(at, std::size_t{1} << random() % 6);
    std::size_t old_bytes = 0;
    std::uint64_t old = 0;
    for (bool has_more = true; has_more && old_bytes < 9 && at + old_bytes < bytes.size();
         ++old_bytes) {
        old |= std::uint64_t(bytes[at + old_bytes] & 127) << 7 * old_bytes;
        has_more = bytes[at + old_bytes] & 128;
    }
    const auto replace = [&](std::uint64_t number) {
        bytes.replace(at, old_bytes, encoded({number}));
    };
    const std::uint64_t large = random() % 64, small = random() % 9 - 4;
    switch (random() % 10) {
    case 0:
        return void(bytes.erase(at, piece.size()));
    case 1:
        return void(bytes.insert(random() % (bytes.size() + 1), piece));
    case 2:
        return void(bytes.replace(random() % (bytes.size() + 1), piece.size(), piece));
    case 3:
        return replace((std::uint64_t{1} << large) + small);
    // These keep the tag of a record, and move a pointer by some words or to anywhere near.
    case 4:
        return replace(old + 64 * small);
    case 5:
        return replace(old % 8 + 64 * (random() % 128));
    case 6:
        return replace(old + small);
    case 7:
        return void(bytes.replace(at, piece.size(), piece.size(), char(large % 2 ? 0xFF : 0)));
    default:
        if (at < bytes.size())
            bytes[at] ^= char(1 << large % 8);
    }
}

/// Runs `call`, and tells whether it has succeeded. It may refuse its data only with some of
/// `words`.
bool is_done(const std::function<void()>& call, std::initializer_list<const char*> words) {
    try {
        return call(), true;
    } catch (const nestra::Error& error) {
        const std::string message = error.what();
        CAPTURE(message);
        REQUIRE((error.kind() == nestra::ErrorKind::invalid_data ||
                 error.kind() == nestra::ErrorKind::out_of_memory));
        const auto is_said = [&](const char* it) { return message.find(it) != message.npos; };
        REQUIRE(std::any_of(words.begin(), words.end(), is_said));
        return false;
    }
}

/// A value of one kind, as its file.
struct Sample {
    template <class T>
    Sample(const char* name, const nestra::OnDevice<T>& value)
        : name(name), file(saved(value)), is_layout(nestra::detail::is_layout<T>) {
        saved_again = [](const std::string& from) { return saved(restored<T>(from)); };
        accepts = [](const std::string& mutant) {
            nestra::OnDevice<T> read;
            if (!is_done([&] { read = restored<T>(mutant); }, {""}))
                return false;
            // A valid mutant may stand for a huge value, such as a matrix without columns.
            if constexpr (nestra::detail::is_layout<T>)
                if (read.size() > 1 << 16)
                    return true;
            // Only a download finds equal keys, and only a save finds out what an alias leads to. A
            // string that lies on a pointer changes with that pointer.
            std::string again;
            nestra::OnDevice<T> read_again;
            if (read.bytes() < 1 << 20 &&
                is_done([&] { (void)read.download(); }, {"keys equal", "ends in NUL"}) &&
                is_done([&] { again = saved(read); }, {"alias"}) &&
                is_done([&] { read_again = restored<T>(again); }, {"ends in NUL"})) {
                REQUIRE(saved(read.clone()) == again);
                REQUIRE(saved(read_again) == again);
            }
            return true;
        };
    }

    std::string name, file;
    bool is_layout;
    std::string (*saved_again)(const std::string&);
    bool (*accepts)(const std::string&);
};

std::vector<Sample> samples() {
    const Table few(3, [](int i) { return i; }),
        table(256, [](int i) { return i % 9 < 2 ? i % 9 + 1 : 0; });
    std::vector<float> block{0, 1, 2, 3, 4, 5, 6, 7}, pair{0, 8, 9, 0};
    std::vector<int> items(5, 6);
    float* rows[] = {&block[0], &block[4]};
    Grid grid{rows, &block[8], &pair[0], "label", nullptr, items.data(), 1, 5, &grid};
    Node tree{1, nullptr, {{2, &tree, {}}, {3, nullptr, {{4, &tree, {}}}}}};
    tree.next = &tree.children[1];
    const Ragged ragged{const_cast<int**>(table.rows.data()),
                        const_cast<int*>(table.lengths.data()), 256, nullptr};
    const Assorted assorted{meshes(),
                            "a note that is long enough for memory of its own",
                            {1, std::vector<short>{2, 3}, "four"},
                            {'c', std::make_unique<double>(0.5), std::nullopt},
                            {5, 6}};
    const auto length = [&](std::size_t i) { return few.lengths[i]; };
    return {{"rows", nestra::upload(const_cast<int**>(few.rows.data()), 3, length)},
            {"standard", nestra::upload(assorted)},
            {"described", nestra::upload(&grid)},
            {"graph", nestra::upload(&tree)},
            {"vectors", nestra::upload(table.storage)},
            {"table", nestra::upload(ragged)},
            {"structs", nestra::upload(Tracks(40).all)},
            {"pitched", nestra::upload_pitched(Rows{{1, 2}, {3, 4}})},
            {"interleaved", nestra::upload_interleaved(few.storage)},
            {"flat", nestra::upload_flat(few.storage)}};
}

std::string committed(const std::string& name) {
    const auto path = std::filesystem::path(__FILE__).parent_path() /
                      "../../../tests/data/format-1" / (name + "-c++.nestra");
    // A bundle has the files in its own folder.
    std::ifstream file(exists(path) ? path : path.filename());
    return std::string(std::istreambuf_iterator<char>(file), {});
}

std::uint64_t setting(const char* name) {
    return std::getenv(name) ? std::stoull(std::getenv(name)) : 0;
}

} // namespace

TEST(the_committed_files_of_version_1_are_read) {
    for (const Sample& sample : samples()) {
        CAPTURE(sample.name);
        const std::string file = committed(sample.name);
        // The files were written with libstdc++, and only a layout has nothing of that.
        if (nestra::detail::layout::is_libcxx && !sample.is_layout) {
            REQUIRE_ERROR(sample.saved_again(file), invalid_data, "another type", "(libc++)");
            continue;
        }
        REQUIRE(sample.saved_again(file) == file);
#if NESTRA_DETAIL_HAS_BUILTIN(__builtin_clear_padding)
        // The arrays of these two overlap, so their files depend on which others happen to touch.
        REQUIRE((sample.file == file || sample.name == "described" || sample.name == "graph"));
#endif
    }
    REQUIRE(
        (restored<nestra::Flat<int>>(committed("flat")).download() == Rows{{}, {100}, {200, 201}}));
    if (nestra::detail::layout::is_libcxx)
        return;
    const auto rows = restored<int**>(committed("rows")).download();
    REQUIRE((!rows[0] && rows[1][0] == 100 && rows[2][1] == 201));
    const auto grid = restored<Grid*>(committed("described")).download();
    REQUIRE((grid->cursor == grid->rows[1] + 4 && grid->rows[0][7] == 7 && grid->from_one[2] == 9));
    REQUIRE(
        (grid->label == std::string("label") && grid->items[0] == 6 && grid->self == grid.get()));
    const auto tree = restored<Node*>(committed("graph")).download();
    REQUIRE((tree->next == &tree->children[1] && tree->children[0].next == tree.get()));
    REQUIRE(tree->next->children[0].value == 4);
}

TEST(a_mutant_is_refused_or_is_a_value_that_can_be_downloaded_and_copied) {
    using Clock = std::chrono::steady_clock;
    const std::vector<Sample> all = samples();
    const std::uint64_t first = setting("NESTRA_FUZZ_SEED"),
                        seconds = setting("NESTRA_FUZZ_SECONDS");
    const auto end = Clock::now() + std::chrono::seconds(seconds);
    std::uint64_t tried = 0, accepted = 0;
    std::pair<std::chrono::duration<double, std::milli>, std::uint64_t> slowest{};
    for (; seconds ? Clock::now() < end : tried < 2000; ++tried) {
        const std::uint64_t seed = first + tried;
        CAPTURE(seed);
        std::mt19937_64 random(seed);
        const Sample& sample = all[seed % all.size()];
        Payloads payloads(sample.file);
        for (int left = 1 << random() % 5 / 2; left > 0; --left)
            mutate(random() % 8 ? payloads.body : payloads.header, random);
        std::string mutant = payloads.file();
        if (random() % 16 == 0)
            mutate(mutant, random);
        const auto start = Clock::now();
        accepted += sample.accepts(mutant);
        slowest = std::max(slowest, {Clock::now() - start, seed});
        REQUIRE(nestra::uploaded_bytes() == 0);
    }
    if (seconds)
        MESSAGE(tried, " mutants, of which ", accepted, " were accepted; the slowest took ",
                slowest.first.count(), " ms, and has the seed ", slowest.second);
    REQUIRE((tried < 1000 || (accepted > tried / 50 && accepted < tried / 2)));
}

TEST(a_variant_whose_index_lies_on_a_pointer_is_refused) {
    if (nestra::detail::layout::is_libcxx)
        return;
    // The index of the last variant becomes the lowest byte of a pointer to the offset 1024.
    Payloads forged(committed("standard"));
    const std::string choices = encoded({848 << 3 | 5, 120});
    forged.body.replace(forged.body.find(choices), choices.size(), encoded({896 << 3 | 5, 120}));
    REQUIRE_ERROR(restored<Assorted>(forged.file()), invalid_data, "part of another value");
}

TEST(values_of_two_types_on_the_same_bytes_are_refused) {
    if (nestra::detail::layout::is_libcxx)
        return;
    // The second entry of the first mesh's map is laid over each word of the meshes in turn.
    const Payloads whole(committed("standard"));
    const std::string entry = encoded({656 << 3 | 3});
    for (std::uint64_t offset = 160; offset < 520; offset += 8) {
        CAPTURE(offset);
        Payloads forged = whole;
        forged.body.replace(forged.body.find(entry), entry.size(), encoded({offset << 3 | 3}));
        if (offset == 368)
            REQUIRE_ERROR(restored<Assorted>(forged.file()), invalid_data, "part of another value");
        is_done([&] { (void)restored<Assorted>(forged.file()).download(); }, {"cannot "});
    }
}

TEST(an_empty_vector_gives_one_file_wherever_it_points) {
    const std::string empty = saved(nestra::upload(std::vector<int>{}));
    Payloads pointing(empty);
    pointing.body = encoded({8, 0, 0, 0, 0, 0, 8 << 3 | 5, 0});
    REQUIRE(saved(restored<std::vector<int>>(pointing.file())) == empty);
}

// Two versions of one program's types, which all keep their sizes.
namespace v1 {
struct Part {
    int id;
    float mass;
};
struct Whole {
    std::optional<Part> parts[2];
};
struct Lists {
    std::vector<int> ids;
    std::vector<float> masses;
};
struct Flags {
    unsigned low : 3, high : 5;
};
struct Point {
    float x, y;
};
NESTRA_PLAIN(Point);
} // namespace v1

namespace v2 {
struct Part {
    float mass;
    int id;
};
struct Whole {
    std::optional<Part> parts[2];
};
struct Lists {
    std::vector<float> masses;
    std::vector<int> ids;
};
struct Flags {
    unsigned low : 5, high : 3;
};
struct Point {
    Point() {}
    float x = 0, y = 0;
};
NESTRA_PLAIN(Point);
} // namespace v2

/// The file of `value`, as if the types of `v1` had been in `v2`.
template <class T> std::string older_file(const nestra::OnDevice<T>& value) {
    Payloads payloads(saved(value));
    for (std::size_t at; (at = payloads.header.find("v1::")) != std::string::npos;)
        payloads.header[at + 1] = '2';
    return payloads.file();
}

TEST(a_type_whose_members_have_changed_is_another_type) {
    const std::vector<v1::Part> parts{{7, 2.5f}};
    REQUIRE_ERROR(restored<std::vector<v2::Part>>(older_file(nestra::upload(parts))), invalid_data,
                  "another type", "`files::v2::Part` has other members",
                  "`Part { i32 @0 f32 @4 }` in the file");
    const std::vector<std::vector<v1::Part>> rows{parts, parts};
    REQUIRE_ERROR(restored<nestra::Flat<v2::Part>>(older_file(nestra::upload_flat(rows))),
                  invalid_data, "another type", "`files::v2::Part` has other members");
    REQUIRE_ERROR(restored<v2::Whole>(older_file(nestra::upload(v1::Whole{}))), invalid_data,
                  "another type", "`files::v2::Whole` has other members");
    REQUIRE_ERROR(restored<v2::Lists>(older_file(nestra::upload(v1::Lists{{1}, {2}}))),
                  invalid_data, "another type", "`files::v2::Lists` has other members");
    REQUIRE_ERROR(restored<v2::Flags>(older_file(nestra::upload(v1::Flags{1, 2}))), invalid_data,
                  "another type", "`files::v2::Flags` has other members");
}

TEST(members_that_only_one_program_can_see_are_not_compared) {
    REQUIRE(restored<v2::Point>(older_file(nestra::upload(v1::Point{1, 2}))).download()->y == 2);
}

TEST(a_short_file_cannot_stand_for_a_long_walk) {
    // A vector of 2^24 nodes, all of whose bytes are zeros that the file leaves out.
    const std::uint64_t bytes = sizeof(Node) << 24;
    Payloads zeros(saved(nestra::upload(std::vector<Node>(1))));
    zeros.set_image_bytes(24 + bytes);
    zeros.body = encoded({8, 0, 0, 0, 0, 0, 24 << 3 | 5, bytes, bytes << 3});
    REQUIRE_ERROR(restored<std::vector<Node>>(zeros.file()), invalid_data,
                  "far larger than the file");

    // Nodes whose children are all nodes behind them.
    const std::uint64_t count = 4000, end = 24 + count * sizeof(Node);
    zeros.set_image_bytes(end);
    zeros.body = encoded({8, 0, 0, 0, 0, 0, 24 << 3 | 5, end - 24});
    for (std::uint64_t next = 24 + sizeof(Node); next <= end; next += sizeof(Node))
        zeros.body += encoded({2 << 3 | 2, next << 3 | 5, end - next});
    REQUIRE_ERROR(restored<std::vector<Node>>(zeros.file()), invalid_data,
                  "far larger than the file");
}

} // namespace files

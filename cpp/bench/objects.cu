// Times uploads of objects with virtual functions, of a map and of strings, against the usual ways.
#include "support.hpp"

struct Shape {
    __host__ __device__ virtual float area() const = 0;
};
struct Square : Shape {
    __host__ __device__ explicit Square(float side) : side(side) {}
    __host__ __device__ float area() const override { return side * side; }
    float side;
};
struct Rectangle : Shape {
    __host__ __device__ Rectangle(float width, float height) : width(width), height(height) {}
    __host__ __device__ float area() const override { return width * height; }
    float width, height;
};
NESTRA_PLAIN(Square);
NESTRA_PLAIN(Rectangle);
NESTRA_DERIVED(Shape, Square, Rectangle);

/// The same data without virtual functions.
struct Tagged {
    long is_square;
    float width, height;
};

template <class T> struct Scene {
    T** items;
    int count;
};

template <class T> void describe(nestra::Fields& f, Scene<T>& scene) {
    f.each(scene.items, scene.count, [](auto& f, auto& item) { f.object(item); });
}

__global__ void build(Shape** shapes, const Tagged* from, int count) {
    for (int i = 0; i < count; ++i)
        shapes[i] = from[i].is_square ? static_cast<Shape*>(new Square(from[i].width))
                                      : new Rectangle(from[i].width, from[i].height);
}

__global__ void count_right(Shape* const* shapes, const Tagged* expected, int count, int* right) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        atomicAdd(right, shapes[i]->area() == expected[i].width * expected[i].height);
}

/// Device memory from `cudaMalloc`, filled from pageable memory.
template <class T> auto copy_by_hand(const std::vector<T>& host) {
    T* memory = nullptr;
    check(cudaMalloc(&memory, host.size() * sizeof(T)));
    check(cudaMemcpy(memory, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice));
    return std::shared_ptr<T>(memory, cudaFree);
}

void print(const char* what, double ours, const char* baseline, double theirs) {
    std::printf("%-34s %8.2f   %-34s %8.2f   ratio %.3f\n", what, ours, baseline, theirs,
                ours / theirs);
}

void time_objects() {
    constexpr int count = 100'000;
    std::mt19937 random(7);
    std::vector<Tagged> all(count);
    std::vector<Shape*> shapes;
    std::vector<Tagged*> tagged;
    for (Tagged& it : all) {
        it = {long(random() % 2), float(random() % 100), float(random() % 100)};
        it.height = it.is_square ? it.width : it.height;
        tagged.push_back(new Tagged(it));
    }
    for (const Tagged& it : all)
        shapes.push_back(it.is_square ? static_cast<Shape*>(new Square(it.width))
                                      : new Rectangle(it.width, it.height));
    const Scene<Shape> scene{shapes.data(), count};
    const Scene<Tagged> plain{tagged.data(), count};

    const auto expected = copy_by_hand(all);
    const auto require_right = [&](Shape* const* on_device, int count) {
        auto right = nestra::upload(0);
        count_right<<<100, 256>>>(on_device, expected.get(), count, right.get());
        require(*right.download() == count, "a virtual call has given a wrong area");
    };
    require_right(nestra::upload(scene).value().items, count);
    const double ours = median([&] { return nestra::upload(scene); });
    print("100,000 virtual objects", ours, "the same without virtual functions",
          median([&] { return nestra::upload(plain); }));

    // One device thread takes too long for all the objects.
    const auto pointers = copy_by_hand(std::vector<Shape*>(count));
    const double by_hand = median(
        [&] {
            const auto from = copy_by_hand(all);
            build<<<1, 1>>>(pointers.get(), from.get(), count / 10);
            return check(cudaDeviceSynchronize()), from;
        },
        1);
    require_right(pointers.get(), count / 10);
    print("100,000 virtual objects", ours, "a tenth of them by new in a kernel", by_hand);
}

void time_map(bool is_shuffled) {
    std::vector<int> keys(1 << 20);
    std::iota(keys.begin(), keys.end(), 0);
    if (is_shuffled)
        std::shuffle(keys.begin(), keys.end(), std::mt19937(7));
    std::map<int, float> map;
    for (int key : keys)
        map[key] = float(key);
    require(*nestra::upload(map).download() == map, "a map has changed on its way");
    const auto by_hand = [&] {
        std::vector<std::pair<int, float>> flat;
        flat.reserve(map.size());
        for (const auto& entry : map)
            flat.push_back(entry);
        return copy_by_hand(flat);
    };
    print(is_shuffled ? "a map of 2^20, filled at random" : "a map of 2^20, filled in order",
          median([&] { return nestra::upload(map); }, 7), "flattened by hand", median(by_hand, 7));
}

void time_strings(int longest) {
    std::mt19937 random(7);
    std::vector<std::string> words;
    std::size_t letters = 0;
    for (int i = 0; i < 1 << 20; ++i)
        letters += words.emplace_back(random() % (longest + 1), char('a' + i % 26)).size();
    require(*nestra::upload(words).download() == words, "a string has changed on its way");
    const auto by_hand = [&] {
        std::vector<char> text;
        std::vector<std::size_t> offsets{0};
        text.reserve(letters), offsets.reserve(words.size() + 1);
        for (const std::string& word : words) {
            text.insert(text.end(), word.begin(), word.end());
            offsets.push_back(text.size());
        }
        return std::pair(copy_by_hand(text), copy_by_hand(offsets));
    };
    print(("2^20 strings of 0 to " + std::to_string(longest)).c_str(),
          median([&] { return nestra::upload(words); }, 7), "flattened by hand",
          median(by_hand, 7));
}

int main() {
    check(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
    print_device();
    time_map(false);
    time_map(true);
    time_strings(12);
    time_strings(64);
    time_objects();
}

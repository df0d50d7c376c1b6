// Virtual calls from the kernels of two files are right with -rdc=true. Without it, the upload is
// refused.
#include "shapes.cuh"

#include <cstdio>
#include <cstring>

static __global__ void count(const Shape* shape, int* total) { *total += shape->corners(); }

#ifdef __CUDACC_RDC__
constexpr bool is_linked = true;
#else
constexpr bool is_linked = false;
#endif

int main() try {
    Square square;
    Triangle triangle;
    auto total = nestra::upload(0);
    for (Shape* shape : std::initializer_list<Shape*>{&square, &triangle}) {
        auto d = nestra::upload(shape);
        count<<<1, 1>>>(d.get(), total.get());
        count_elsewhere(d.get(), total.get());
    }
    std::printf("%d corners\n", *total.download());
    return !is_linked || *total.download() != 14;
} catch (const nestra::Error& error) {
    std::puts(error.what());
    return is_linked || !std::strstr(error.what(), "-rdc=true");
}

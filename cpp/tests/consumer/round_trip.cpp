#include <nestra/nestra.hpp>

// A program may use the names of POSIX, so nestra must include none of its headers.
struct Edge;
using link = Edge*;

int main() {
    const std::vector<std::vector<float>> rows{{1, 2}, {}, {3}};
    return *nestra::upload(rows).download() == rows ? 0 : 1;
}

#include <nestra/nestra.hpp>

int main() {
    const std::vector<std::vector<float>> rows{{1, 2}, {}, {3}};
    return *nestra::upload(rows).download() == rows ? 0 : 1;
}

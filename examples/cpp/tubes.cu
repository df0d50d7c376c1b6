// A table from a text file, in a float** in a struct in a struct, in __constant__ memory.
//
// usage: tubes [FILE]    (default: tubes.txt; each line has the 7 parameters of one tube)
#include <nestra/nestra.hpp>

#include <cstdio>
#include <fstream>
#include <iterator>

constexpr int PARAMETERS = 7;

struct Optics {
    float** tubes;
    int count;
};

struct Instrument {
    float wavelength;
    Optics optics;
};

void describe(nestra::Fields& f, Optics& o) { f.array(o.tubes, o.count, PARAMETERS); }
void describe(nestra::Fields& f, Instrument& i) { f.member(i.optics); }

__constant__ Instrument INSTRUMENT[1];
__constant__ Optics OP[1];

__global__ void look(float* out) {
    out[0] = OP[0].tubes[3][2];
    out[1] = INSTRUMENT[0].optics.tubes[3][2] / INSTRUMENT[0].wavelength;
}

int main(int argc, char** argv) {
    const char* name = argc > 1 ? argv[1] : "tubes.txt";
    std::ifstream file(name);
    std::vector<float> numbers(std::istream_iterator<float>(file), {});
    if (!file.eof() || numbers.size() % PARAMETERS != 0 || numbers.size() < 4 * PARAMETERS) {
        std::fprintf(stderr, "%s must hold 4 or more tubes of %d numbers\n", name, PARAMETERS);
        return 2;
    }
    std::vector<float*> tubes;
    for (std::size_t at = 0; at < numbers.size(); at += PARAMETERS)
        tubes.push_back(&numbers[at]);
    const Instrument instrument{0.5f, {tubes.data(), int(tubes.size())}};

    // Each symbol keeps its upload alive.
    nestra::upload(instrument).to_symbol(INSTRUMENT);
    nestra::upload(instrument.optics).to_symbol(OP);

    auto seen = nestra::allocate<float*>(2);
    look<<<1, 1>>>(seen.get());
    float out[2];
    seen.download_into(out);
    std::printf("OP[0].tubes[3][2] is %g\n", out[0]);
    return out[0] == tubes[3][2] && out[1] == 2 * tubes[3][2] ? 0 : 1;
}

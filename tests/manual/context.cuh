// What the manual's C++ examples take for granted. `scripts/test-manual` puts it before each page.
#include <nestra/nestra.hpp>

struct Optics;
struct Molecule;

struct Atom {
    float x, y, z;
};

struct Graph {
    int n, *offsets, *edges, *colours;
    float** weights;
    char** names;
    bool has_colours;
};

struct Model {
    float energy, **rows;
    int count, length;
    std::vector<std::string> names;
};

void describe(nestra::Fields& f, Model& m) {
    f.array(m.rows, m.count, m.length);
    f.member(m.names);
}

__global__ void kernel();
__global__ void trace();
__global__ void step(Optics*);
__global__ void drift(Molecule*, int);
__global__ void fill(float**);

extern dim3 grid, block;
extern int n, count;
extern float *buffer, **rows, **d_rows;
extern Optics optics;
extern Molecule* molecules;
extern Model model;
extern nestra::OnDevice<Model> d;

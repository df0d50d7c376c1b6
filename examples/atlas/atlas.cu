// `Region`, `Polygon`, `Point` and `Map` are generated from the Rust structs.
// `contains.cuh` goes in front of this.

// One thread for each point.
__global__ void count(nestra::Vec<Region>* regions, const nestra::Vec<Point>* points) {
    for (auto i : nestra::grid(points->size()))
        for (Region& region : *regions)
            if (contains(region, (*points)[i]))
                atomicAdd(&region.count, 1);
}

// From pale yellow to deep blue, as 0xAABBGGRR.
__device__ unsigned shade(unsigned count, unsigned most) {
    float t = sqrtf(float(count) / max(most, 1u));
    return 0xff000000 | int(205 - 70 * t) << 16 | int(245 - 185 * t) << 8 | int(250 - 235 * t);
}

// One block for each region. Its threads share the pixels around each polygon.
__global__ void draw(Map* map, const nestra::Vec<Region>* regions, unsigned most) {
    const Region& region = (*regions)[blockIdx.x];
    Point corner = map->corner, step = map->step;
    auto column = [&](double x) {
        return int(fmin(fmax((x - corner.x) / step.x, 0.0), map->width - 1.0));
    };
    auto row = [&](double y) {
        return int(fmin(fmax((corner.y - y) / step.y, 0.0), map->height - 1.0));
    };

    for (const Polygon& polygon : region.polygons) {
        auto inside = [&](int x, int y) {
            return contains(polygon, {corner.x + x * step.x, corner.y - y * step.y});
        };
        for (int y = row(polygon.high.y) + threadIdx.y; y <= row(polygon.low.y); y += blockDim.y)
            for (int x = column(polygon.low.x) + threadIdx.x; x <= column(polygon.high.x);
                 x += blockDim.x)
                if (inside(x, y)) {
                    bool border = !inside(x + 1, y) || !inside(x, y + 1);
                    // Regions may overlap.
                    atomicMax(&map->pixels[y * map->width + x],
                              border ? 0xff605040 : shade(region.count, most));
                }
    }
}

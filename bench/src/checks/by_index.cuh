// The atlas's `contains.cuh`, with two checks in its innermost loop: about the worst case.

__device__ bool contains(const Polygon& polygon, Point p) {
    if (p.x < polygon.low.x || p.x > polygon.high.x || p.y < polygon.low.y || p.y > polygon.high.y)
        return false;
    bool inside = false;
    for (const auto& ring : polygon.rings)
        for (size_t i = 0, before = ring.size() - 1; i < ring.size(); before = i++) {
            Point a = ring[before], b = ring[i];
            if ((a.y > p.y) != (b.y > p.y) && p.x < a.x + (b.x - a.x) * (p.y - a.y) / (b.y - a.y))
                inside = !inside;
        }
    return inside;
}

__device__ bool contains(const Region& region, Point p) {
    bool inside = false;
    for (size_t i = 0; i < region.polygons.size() && !inside; i++)
        inside = contains(region.polygons[i], p);
    return inside;
}

// Whether a point lies in a polygon, or in a region.

// A ray from a point inside crosses the outline and the holes an odd number of times.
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
    for (const Polygon& polygon : region.polygons)
        if (contains(polygon, p))
            return true;
    return false;
}

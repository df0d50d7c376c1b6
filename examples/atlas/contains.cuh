// Whether a point lies in a polygon, or in a region.

// A ray from a point inside crosses the outline and the holes an odd number of times.
__device__ bool contains(const Polygon& polygon, Point p) {
    if (p.x < polygon.low.x || p.x > polygon.high.x || p.y < polygon.low.y || p.y > polygon.high.y)
        return false;
    bool inside = false;
    for (const auto& ring : polygon.rings) {
        Point a = ring.empty() ? p : ring.back();
        for (Point b : ring) {
            if ((a.y > p.y) != (b.y > p.y) && p.x < a.x + (b.x - a.x) * (p.y - a.y) / (b.y - a.y))
                inside = !inside;
            a = b;
        }
    }
    return inside;
}

__device__ bool contains(const Region& region, Point p) {
    for (const Polygon& polygon : region.polygons)
        if (contains(polygon, p))
            return true;
    return false;
}

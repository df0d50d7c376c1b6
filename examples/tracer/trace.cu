// Traces one ray for each pixel, with shadows and reflections.

__device__ float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ float3 operator*(float3 a, float k) { return {a.x * k, a.y * k, a.z * k}; }
__device__ float3 operator-(float3 a, float3 b) { return a + b * -1; }
__device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ float3 unit(float3 a) { return a * rsqrtf(dot(a, a)); }

struct Ray {
    float3 from, along;
};

struct Hit {
    float distance = INFINITY;
    float3 normal = {};
    const Material* material = nullptr;
};

/// How far along the ray its line enters and leaves the ball; negative if it misses.
__device__ float2 crossing(Ray ray, const Ball& ball) {
    float3 to = ball.centre - ray.from;
    float middle = dot(to, ray.along);
    float square = ball.radius * ball.radius - dot(to, to) + middle * middle;
    return square < 0 ? float2{-1, -1} : float2{middle - sqrtf(square), middle + sqrtf(square)};
}

__device__ Hit nearest(Ray ray, const Shape& scene) {
    Hit hit;
    const Shape* waiting[32] = {&scene};
    for (int count = 1; count > 0;) {
        const Shape& shape = *waiting[--count];
        if (auto* pair = shape.as<Shape::Pair>()) {
            if (!pair->bounds || crossing(ray, *pair->bounds).y > 0) {
                waiting[count++] = pair->left.get();
                waiting[count++] = pair->right.get();
            }
        } else if (auto* sphere = shape.as<Shape::Sphere>()) {
            float at = crossing(ray, sphere->ball).x;
            if (at > 1e-3f && at < hit.distance)
                hit = {at, unit(ray.from + ray.along * at - sphere->ball.centre),
                       sphere->material.get()};
        } else if (auto* floor = shape.as<Shape::Floor>()) {
            float at = -ray.from.y / ray.along.y;
            if (at > 1e-3f && at < hit.distance)
                hit = {at, {0, 1, 0}, floor->material.get()};
        }
    }
    return hit;
}

__global__ void trace(nestra::Vec<uchar3>* pixels, unsigned width, const Shape* scene) {
    const float3 sun = unit({-2, 3, -1}), sky = {0.6f, 0.75f, 0.95f};
    for (auto i : nestra::grid(pixels->size())) {
        float x = float(i % width) / width - 0.5f, y = float(i / width) / width;
        Ray ray = {{0, 3, -9}, unit({x, 0.08f - y, 1})};
        float3 colour = {};
        float share = 1;
        for (int bounce = 0; bounce < 4 && share > 0; bounce++) {
            Hit hit = nearest(ray, *scene);
            if (!hit.material) {
                colour = colour + sky * share;
                break;
            }
            float3 at = ray.from + ray.along * hit.distance;
            float light = nearest({at, sun}, *scene).material ? 0 : fmaxf(dot(hit.normal, sun), 0);
            colour = colour + hit.material->colour *
                                  (share * (1 - hit.material->mirror) * (0.25f + 0.75f * light));
            share *= hit.material->mirror;
            ray = {at, ray.along - hit.normal * (2 * dot(ray.along, hit.normal))};
        }
        (*pixels)[i] =
            make_uchar3(255 * sqrtf(colour.x), 255 * sqrtf(colour.y), 255 * sqrtf(colour.z));
    }
}

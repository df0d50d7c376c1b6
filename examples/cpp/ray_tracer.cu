// A ray tracer as a textbook writes it: shapes and materials with virtual functions, and a tree of
// bounding boxes that the host builds. One upload puts all of it on the GPU.
//
// usage: ray_tracer [picture.ppm]
#include <nestra/nestra.hpp>

#include <algorithm>
#include <cstdio>
#include <random>

#define BOTH __host__ __device__

struct Vec3 {
    float x, y, z;
};

BOTH Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
BOTH Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
BOTH Vec3 operator*(Vec3 a, Vec3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
BOTH Vec3 operator*(float k, Vec3 a) { return {k * a.x, k * a.y, k * a.z}; }
BOTH float dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
BOTH Vec3 unit(Vec3 a) { return 1 / sqrtf(dot(a, a)) * a; }

/// The direction has the length 1.
struct Ray {
    Vec3 origin, direction;
};

struct Material {
    virtual ~Material() = default;
    BOTH virtual Vec3 colour(Vec3 point) const = 0;
    /// The share of the light that is mirrored.
    BOTH virtual float gloss() const { return 0; }
};

struct Paint : Material {
    explicit Paint(Vec3 tint) : tint(tint) {}
    BOTH Vec3 colour(Vec3) const override { return tint; }
    Vec3 tint;
};

struct Metal : Paint {
    using Paint::Paint;
    BOTH float gloss() const override { return 0.8f; }
};

struct Tiles : Material {
    BOTH Vec3 colour(Vec3 p) const override {
        return int(floorf(p.x) + floorf(p.z)) % 2 ? Vec3{0.8f, 0.8f, 0.8f}
                                                  : Vec3{0.5f, 0.55f, 0.6f};
    }
};

struct Hit {
    float distance = 100;
    Vec3 normal{};
    const Material* material = nullptr;
};

struct Shape {
    virtual ~Shape() = default;
    /// Replaces `nearest` if the ray meets this shape before that.
    BOTH virtual void intersect(const Ray& ray, Hit& nearest) const = 0;
};

struct Sphere : Shape {
    Sphere(Vec3 centre, float radius, std::shared_ptr<Material> material)
        : centre(centre), radius(radius), material(std::move(material)) {}

    BOTH void intersect(const Ray& ray, Hit& nearest) const override {
        const Vec3 offset = ray.origin - centre;
        const float b = dot(offset, ray.direction),
                    square = b * b - dot(offset, offset) + radius * radius;
        if (const float t = -b - sqrtf(fmaxf(square, 0));
            square > 0 && t > 1e-3f && t < nearest.distance)
            nearest = {t, unit(offset + t * ray.direction), nestra::view(material)};
    }

    Vec3 centre;
    float radius;
    std::shared_ptr<Material> material;
};

struct Floor : Shape {
    BOTH void intersect(const Ray& ray, Hit& nearest) const override {
        if (const float t = -ray.origin.y / ray.direction.y; t > 1e-3f && t < nearest.distance)
            nearest = {t, {0, 1, 0}, &tiles};
    }

    Tiles tiles;
};

/// A box around two shapes.
struct Node : Shape {
    BOTH void intersect(const Ray& ray, Hit& nearest) const override {
        const Vec3 d = ray.direction, inverse{1 / d.x, 1 / d.y, 1 / d.z};
        const Vec3 a = (low - ray.origin) * inverse, b = (high - ray.origin) * inverse;
        const float enter = fmaxf(fmaxf(fminf(a.x, b.x), fminf(a.y, b.y)), fminf(a.z, b.z));
        const float leave = fminf(fminf(fmaxf(a.x, b.x), fmaxf(a.y, b.y)), fmaxf(a.z, b.z));
        if (fmaxf(enter, 0) <= fminf(leave, nearest.distance)) {
            nestra::view(left)->intersect(ray, nearest);
            nestra::view(right)->intersect(ray, nearest);
        }
    }

    Vec3 low{1e9f, 1e9f, 1e9f}, high{-1e9f, -1e9f, -1e9f};
    std::unique_ptr<Shape> left, right;
};

struct Scene {
    std::vector<std::unique_ptr<Shape>> shapes;
    Vec3 eye, sun;
};

NESTRA_PLAIN(Paint);
NESTRA_PLAIN(Metal);
NESTRA_PLAIN(Tiles);
void describe(nestra::Fields& f, Sphere& s) { f.member(s.material); }
void describe(nestra::Fields& f, Floor& s) { f.member(s.tiles); }
void describe(nestra::Fields& f, Node& n) { f.member(n.left), f.member(n.right); }
NESTRA_DERIVED(Material, Paint, Metal, Tiles);
NESTRA_DERIVED(Shape, Sphere, Floor, Node);

BOTH Hit trace(const Scene& scene, const Ray& ray) {
    Hit nearest;
    for (const auto& shape : nestra::view(scene.shapes))
        nestra::view(shape)->intersect(ray, nearest);
    return nearest;
}

BOTH Vec3 light_along(const Scene& scene, Ray ray) {
    Vec3 light{}, filter{1, 1, 1};
    for (int bounce = 0; bounce < 4; ++bounce) {
        const Hit hit = trace(scene, ray);
        if (!hit.material)
            return light + filter * (Vec3{0.8f, 0.88f, 1} -
                                     fabsf(ray.direction.y) * Vec3{0.7f, 0.5f, 0.2f});
        const Vec3 point = ray.origin + hit.distance * ray.direction;
        const float sun =
            trace(scene, {point, scene.sun}).material ? 0 : fmaxf(dot(hit.normal, scene.sun), 0);
        const float gloss = hit.material->gloss();
        filter = filter * hit.material->colour(point);
        light = light + (1 - gloss) * (0.25f + 0.75f * sun) * filter;
        if (gloss == 0)
            break;
        filter = gloss * filter;
        ray = {point, unit(ray.direction - 2 * dot(ray.direction, hit.normal) * hit.normal)};
    }
    return light;
}

constexpr int width = 480, height = 240;

BOTH uchar3 pixel(const Scene& scene, int x, int y) {
    Vec3 sum{};
    for (int sample = 0; sample < 4; ++sample) {
        const float u = (x + 0.25f + sample % 2 * 0.5f - width / 2) / width;
        const float v = (height / 2 - y - 0.25f - sample / 2 * 0.5f) / width;
        sum = sum + light_along(scene, {scene.eye, unit({u, v - 0.17f, 1})});
    }
    const auto byte = [](float light) { return (unsigned char)(255 * sqrtf(fminf(light / 4, 1))); };
    return {byte(sum.x), byte(sum.y), byte(sum.z)};
}

__global__ void render(const Scene* scene, uchar3* picture) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    picture[y * width + x] = pixel(*scene, x, y);
}

/// A tree over the spheres from `first` to `last`, which are split along their widest spread.
std::unique_ptr<Shape> build_tree(Sphere* first, Sphere* last) {
    if (last - first == 1)
        return std::make_unique<Sphere>(*first);
    auto node = std::make_unique<Node>();
    Vec3 &low = node->low, &high = node->high;
    for (const Sphere* s = first; s != last; ++s) {
        const Vec3 a = s->centre - s->radius * Vec3{1, 1, 1},
                   b = s->centre + s->radius * Vec3{1, 1, 1};
        low = {std::min(low.x, a.x), std::min(low.y, a.y), std::min(low.z, a.z)};
        high = {std::max(high.x, b.x), std::max(high.y, b.y), std::max(high.z, b.z)};
    }
    const auto axis = high.x - low.x > high.z - low.z ? &Vec3::x : &Vec3::z;
    std::sort(first, last,
              [&](const Sphere& a, const Sphere& b) { return a.centre.*axis < b.centre.*axis; });
    node->left = build_tree(first, first + (last - first) / 2);
    node->right = build_tree(first + (last - first) / 2, last);
    return node;
}

Scene build_scene() {
    const auto steel = std::make_shared<Metal>(Vec3{0.9f, 0.9f, 0.9f});
    std::vector<Sphere> spheres{
        {{0, 1, 1}, 1, steel},
        {{-2.4f, 1, 2}, 1, std::make_shared<Paint>(Vec3{0.8f, 0.15f, 0.1f})},
        {{2.4f, 1, 2}, 1, std::make_shared<Metal>(Vec3{1, 0.75f, 0.3f})}};
    std::mt19937 random(1);
    const auto next = [&] { return random() / 4294967296.f; };
    for (int i = 0; i < 165; ++i) {
        const Vec3 centre{i % 15 - 7.3f + 0.6f * next(), 0.2f, i / 15 - 3 + 0.6f * next()};
        const Vec3 tint{next(), next(), next()};
        const auto is_near = [&](const Sphere& s) {
            return dot(s.centre - centre, s.centre - centre) < 1.5f;
        };
        if (std::none_of(spheres.begin(), spheres.begin() + 3, is_near))
            spheres.emplace_back(centre, 0.2f,
                                 i % 5 ? std::make_shared<Paint>(tint * tint) : steel);
    }
    Scene scene{{}, {0, 2.4f, -7.5f}, unit({-1, 1.5f, -0.8f})};
    scene.shapes.push_back(std::make_unique<Floor>());
    scene.shapes.push_back(build_tree(spheres.data(), spheres.data() + spheres.size()));
    return scene;
}

int main(int argc, char** argv) {
    const Scene scene = build_scene();
    // The compiler cannot know how deep the virtual calls nest.
    cudaDeviceSetLimit(cudaLimitStackSize, 8 << 10);
    auto on_device = nestra::upload(scene);
    auto picture = nestra::allocate<uchar3*>(width * height);
    render<<<dim3(width / 96, height), 96>>>(on_device.get(), picture.get());
    const auto pixels = picture.download();

    // The GPU rounds differently, so a ray that grazes an edge may fall on the other side of it.
    int different = 0;
    for (int i = 0; i < width * height; ++i) {
        const uchar3 a = pixels[i], b = pixel(scene, i % width, i / width);
        different += abs(a.x - b.x) > 2 || abs(a.y - b.y) > 2 || abs(a.z - b.z) > 2;
    }
    std::printf("%d of %d pixels differ from the host's picture\n", different, width * height);

    if (std::FILE* file = argc > 1 ? std::fopen(argv[1], "wb") : nullptr) {
        std::fprintf(file, "P6\n%d %d\n255\n", width, height);
        std::fwrite(pixels.get(), sizeof(uchar3), width * height, file);
        std::fclose(file);
    }
    return different > width * height / 200;
}

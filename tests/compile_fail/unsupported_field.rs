struct Settings;

#[derive(nestra::Nested)]
struct Scene {
    name: String,
    settings: Settings,
}

fn main() {}

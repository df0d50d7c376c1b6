#[derive(nestra::Nested)]
struct Scene<'a> {
    cache: &'a [f32],
    rows: *mut *mut f32,
    hooks: [fn(); 2],
}

fn main() {}

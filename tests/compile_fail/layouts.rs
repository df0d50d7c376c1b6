#[derive(nestra::Nested)]
enum Shape {
    Circle(f32),
}

#[derive(nestra::Nested)]
struct Columns {
    #[nestra(soa)]
    shapes: Vec<Shape>,
}

#[derive(nestra::Nested)]
struct NoVec {
    #[nestra(soa)]
    pairs: [(u8, u8); 4],
}

#[derive(nestra::Nested)]
struct Flat {
    #[nestra(pitched)]
    cells: Vec<f32>,
}

#[derive(nestra::Nested)]
struct Words {
    #[nestra(interleaved)]
    words: Vec<String>,
}

fn main() {}

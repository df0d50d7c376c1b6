#[derive(nestra::Nested)]
#[nestra(soa)]
struct Mixed {
    #[nestra(pitched, interleaved)]
    a: Vec<Vec<u8>>,
    #[nestra(skip, pitched)]
    b: Vec<Vec<u8>>,
    #[nestra(interleaved, via = Vec<Vec<u8>>)]
    c: std::collections::VecDeque<Vec<u8>>,
}

fn main() {}

#[derive(nestra::Nested)]
#[nestra(skip)]
struct Misspelt {
    #[nestra(renamed = "b")]
    a: u8,
    #[nestra(rename = "b; int c")]
    b: u8,
    #[nestra(skip, via = u32)]
    c: u8,
    #[nestra(rename = "a")]
    d: u8,
}

#[derive(nestra::Nested)]
enum Never {}

fn main() {}

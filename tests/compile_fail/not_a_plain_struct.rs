#[derive(nestra::Nested)]
union Bits {
    whole: u32,
    real: f32,
}

#[derive(nestra::Nested)]
#[repr(C, packed)]
struct Packed(u8, u32);

fn main() {}

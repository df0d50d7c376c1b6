#[derive(nestra::Nested)]
struct Table {
    by_option: std::collections::BTreeMap<Option<u8>, u8>,
}

fn main() {}

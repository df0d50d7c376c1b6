#[derive(nestra::Nested)]
struct Table {
    rows: Vec<f32>,
}

fn main() {
    let _ = nestra::Device::auto().unwrap().kernel::<(Table,)>("", "run");
}

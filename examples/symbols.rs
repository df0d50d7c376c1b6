//! Nodes that each hold a fixed table of three-character entries. A find-or-insert function runs
//! for each node, and returns its index to the host.

use anyhow::{Result, ensure};
use nestra::{Device, Nested};

#[derive(Nested)]
struct Entry {
    text: [u8; 3],
}

#[derive(Nested)]
struct Node {
    table: [Entry; 100],
    used: i32,
}

const SOURCE: &str = r#"
__device__ int find_or_insert(size_t n, nestra::Vec<Node>* nodes, Entry entry) {
    Node& node = (*nodes)[n];
    for (int i = 0; i < node.used; ++i) {
        const auto& text = node.table[i].text;
        if (text[0] == entry.text[0] && text[1] == entry.text[1] && text[2] == entry.text[2])
            return i;
    }
    if (node.used == 100)
        return -1;
    node.table[node.used] = entry;
    return node.used++;
}"#;

fn key(number: usize) -> Entry {
    let text = [b'k', b'0' + number as u8 / 10, b'0' + number as u8 % 10];
    Entry { text }
}

fn main() -> Result<()> {
    // Node n starts with the first n keys.
    let table = || std::array::from_fn(key);
    let node = |used| Node {
        table: table(),
        used,
    };
    let nodes: Vec<_> = (0..=100).map(node).collect();

    let device = Device::auto()?;
    let mut on_device = device.upload(&nodes)?;
    let find = device.function::<(&mut Vec<Node>, Entry), i32>(SOURCE, "find_or_insert")?;
    // SAFETY: each call touches only its own node.
    let [old, new] = [key(42), Entry { text: *b"new" }]
        .map(|entry| unsafe { find.call(nodes.len(), (&mut on_device, entry)) });
    let (old, new) = (old?, new?);

    println!(
        "k42 is at {} in node 7, and at {} in node 70",
        old[7], old[70]
    );
    ensure!(old.into_iter().eq((0..=100).map(|n| n.min(42))));
    ensure!([new[7], new[70], new[100]] == [8, 70, -1]);
    ensure!(on_device.download()?[7].table[8].text == *b"new");
    Ok(())
}

#[test]
fn checks_its_own_result() -> Result<()> {
    main()
}

//! Where the time and the bytes go.

use std::io::{Read, Seek};

use nestra::{Footprint, Launch, Nested};
use tracing_subscriber::fmt::format::FmtSpan;

use super::{Table, list, table};
use crate::support::{device, in_child, launched};

/// Checks the fields, and that with the padding they add up to `total`.
#[track_caller]
fn assert_fields(footprint: &Footprint, expected: &[(&str, usize, usize)], total: usize) {
    let fields = footprint.fields().iter();
    let fields: Vec<_> = fields.map(|it| (&*it.path, it.count, it.bytes)).collect();
    assert_eq!(fields, expected);
    let bytes = fields.iter().map(|it| it.2).sum::<usize>();
    assert_eq!(bytes + footprint.padding_bytes(), total);
}

#[test]
fn a_footprint_accounts_for_every_byte_of_an_upload() {
    let uploaded = device().upload(&table()).unwrap();
    let footprint = uploaded.footprint().unwrap();
    let fields = [
        ("Table.best", 1, 8),
        ("Table.name", 1, 16),
        ("Table.name[]", 5, 5),
        ("Table.rows", 1, 16),
        ("Table.rows[]", 5, 80),
        ("Table.rows[][]", 24, 96),
    ];
    assert_fields(&footprint, &fields, uploaded.bytes());
    let text = footprint.to_string();
    let share = format!("{:.1}%", 9600.0 / uploaded.bytes() as f64);
    let line: Vec<_> = text.lines().nth(6).unwrap().split_whitespace().collect();
    assert_eq!(line, ["Table.rows[][]", "24", "96", &share]);

    let row = uploaded.part::<Vec<f32>>("rows[4]").unwrap();
    let fields = [("Table.rows[4]", 1, 16), ("Table.rows[4][]", 9, 36)];
    assert_fields(&row.footprint().unwrap(), &fields, 52);
}

#[test]
fn a_footprint_folds_recursion_and_counts_a_shared_value_once() {
    let chain = device().upload(&list(1000)).unwrap();
    let fields = [("Node.next", 1000, 8000), ("Node.value", 1000, 4000)];
    assert_fields(&chain.footprint().unwrap(), &fields, chain.bytes());

    #[derive(Nested)]
    struct Pair([std::rc::Rc<Vec<u8>>; 2]);
    let one = std::rc::Rc::new(vec![0; 100]);
    let pair = device().upload(&Pair([one.clone(), one])).unwrap();
    let fields = [
        ("Pair.0", 1, 16),
        ("Pair.0[]*", 1, 16),
        ("Pair.0[]*[]", 100, 100),
    ];
    assert_fields(&pair.footprint().unwrap(), &fields, pair.bytes());
}

#[test]
fn a_footprint_follows_rows_to_the_heap() {
    let source = "__global__ void run(nestra::Vec<int>* v) { v->resize(1000); }";
    let grown = launched(&vec![0; 10], Launch::new(1, 1), source);
    let fields = [("Vec<i32>", 1, 16), ("Vec<i32>[]", 1000, 4000)];
    assert_fields(&grown.footprint().unwrap(), &fields, grown.bytes() + 4000);
}

#[test]
fn a_footprint_has_the_columns_and_rows_of_layouts() {
    #[derive(Nested)]
    struct Laid {
        #[nestra(soa)]
        points: Vec<Point>,
        #[nestra(pitched)]
        matrix: Vec<Vec<u16>>,
    }
    #[derive(Nested, Clone)]
    struct Point {
        x: f64,
        tag: u8,
    }
    let laid = Laid {
        points: vec![Point { x: 0.0, tag: 0 }; 50],
        matrix: vec![vec![0; 5]; 3],
    };
    let footprint = device().upload(&laid).unwrap().footprint().unwrap();
    let fields = footprint.fields().iter().filter(|it| it.count > 1);
    let fields: Vec<_> = fields.map(|it| (&*it.path, it.bytes)).collect();
    let expected = [
        ("Laid.matrix[][]", 30),
        ("Laid.points[].tag", 50),
        ("Laid.points[].x", 400),
    ];
    assert_eq!(fields, expected);
}

#[test]
fn spans_have_their_bytes_and_times() {
    in_child(&[], || {
        let mut log = tempfile::tempfile().unwrap();
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(log.try_clone().unwrap())
            .init();
        let source = nestra::Source::named("a.cu", "__global__ void run(Table*) {}");
        let mut uploaded = launched::<Table>(&table(), Launch::new(2, 32), source);
        device().synchronize().unwrap();
        uploaded.download().unwrap();
        uploaded.update(&table()).unwrap();

        let mut text = String::new();
        log.rewind()
            .and_then(|()| log.read_to_string(&mut text))
            .unwrap();
        let value = format!("value=\"Table\" bytes={} ", uploaded.bytes());
        let spans = [
            format!("upload{{{value}"),
            r#"compile{source="a.cu" entries=["run"] bytes="#.into(),
            r#"launch{kernel="run" grid=[2, 1, 1] block=[32, 1, 1] shared_bytes=0 "#.into(),
            "synchronize{".into(),
            format!("download{{{value}"),
            format!("update{{{value}"),
        ];
        let closed: Vec<_> = text.lines().filter(|line| line.contains("close")).collect();
        assert_eq!(closed.len(), spans.len(), "{text}");
        for (line, span) in closed.iter().zip(spans) {
            assert!(line.contains(&span) && line.contains("micros="), "{line}");
        }
    });
}

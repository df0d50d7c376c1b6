//! `auto` never makes a view in one layout where it makes a copy, or is refused, in another.

use nestra::{ErrorKind, Nested};

use crate::support::{after, assert_fails, device};

#[derive(Nested, Clone, Debug, PartialEq)]
struct Body {
    at: (f32, f32),
    mass: f32,
}

#[derive(Nested, Clone, Debug, PartialEq)]
struct World {
    #[nestra(soa)]
    bodies: Vec<Body>,
    #[nestra(pitched)]
    grid: Vec<Vec<f32>>,
    #[nestra(interleaved)]
    rows: Vec<Vec<f32>>,
}

fn source(statements: &str) -> String {
    format!("__global__ void run(World* w) {{ auto& p = w->bodies; {statements}; }}")
}

#[test]
fn a_copy_that_would_be_a_view_is_a_compile_error_with_the_cure() {
    let (structs, rows) = ("name the struct's type", "write auto& row");
    for (statements, cure) in [
        ("auto held = p[0]; p[0] = p[1]; p[1] = held", structs),
        (
            "const auto old = p[0]; p[0].mass = 0; p[1].mass = old.mass",
            structs,
        ),
        ("auto last = p.back(); last.mass = 0", structs),
        ("auto at = p[0].at; at._0 = 0", structs),
        ("for (auto body : p) body.mass = 0", structs),
        ("[](auto body) { body.mass = 0; }(p[0])", structs),
        ("auto row = w->grid[0]; row[0] = 0", rows),
        ("auto row = w->rows.back(); row[0] = 0", rows),
        ("for (auto row : w->rows) row[0] = 0", rows),
    ] {
        let compiled = device().kernel::<(&mut World,)>(source(statements), "run");
        assert_fails(compiled, ErrorKind::Compile, &[cure]);
    }
}

#[test]
fn references_named_types_and_copies_of_numbers_work() {
    let world = |masses: [f32; 2], x: f32| World {
        bodies: masses.map(|mass| Body { at: (x, 0.0), mass }).into(),
        grid: vec![vec![x]],
        rows: vec![vec![x]],
    };
    let statements = "Body held = p[0]; p[0] = p[1]; p[1] = held;
        auto mass = p[0].mass; mass += 1;
        auto columns = p.columns();
        auto at = columns.at;
        at._0[0] += mass, at._0[1] += mass;
        auto& [place, weight] = p[0];
        weight *= 2;
        nestra::swap(p[0], p[1]);
        auto&& row = w->grid[0];
        nestra::StridedRow<float> view = w->rows[0];
        row[0] = view[0] = place._0";
    let changed = after(world([1.0, 2.0], 0.0), &source(statements));
    assert_eq!(changed, world([1.0, 4.0], 3.0));
}

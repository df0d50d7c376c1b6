//! Enums with and without data.

use nestra::{ErrorKind, Launch, Nested};

use crate::support::{after, assert_fails, device, launched, round_trip};

#[derive(Nested, Clone, Copy, Debug, PartialEq)]
struct Circle {
    radius: f32,
}

#[derive(Nested, Clone, Debug, PartialEq)]
enum Shape {
    Empty,
    Circle(Circle),
    Rectangle {
        width: f64,
        height: f64,
    },
    #[allow(clippy::enum_variant_names)]
    Shape(Box<Shape>),
    Group {
        members: Vec<Shape>,
        name: String,
    },
}

#[test]
fn a_kernel_reads_and_changes_variants() {
    let source = r#"__global__ void run(nestra::Vec<Shape>* shapes) {
        for (Shape& shape : *shapes)
            if (auto* c = shape.as<Shape::Circle>()) {
                shape.emplace<Shape::Rectangle>(c->_0.radius, 2 * c->_0.radius);
            } else if (shape.is<Shape::Rectangle>()) {
                shape.emplace<Shape::Shape_>(nestra::make_box<Shape>(nestra::move(shape)));
            } else if (auto* group = shape.as<Shape::Group>()) {
                shape = nestra::move(group->members[group->name.size()]);
            } else if (shape.index() == 0) {
                auto& made = shape.emplace<Shape::Group>();
                made.members.push_back(Shape::Circle{{4}});
                made.name = "new";
            }
    }"#;
    let circle = |radius| Shape::Circle(Circle { radius });
    let rectangle = |width, height| Shape::Rectangle { width, height };
    let group = |members, name: &str| Shape::Group {
        members,
        name: name.into(),
    };
    let before = vec![
        circle(1.0),
        rectangle(3.0, 4.0),
        group(vec![circle(5.0), circle(6.0)], "a"),
        Shape::Empty,
    ];
    let wrapped = Shape::Shape(Box::new(rectangle(3.0, 4.0)));
    let expected = vec![
        rectangle(1.0, 2.0),
        wrapped,
        circle(6.0),
        group(vec![circle(4.0)], "new"),
    ];

    let mut host = before.clone();
    launched(&before, Launch::new(1, 1), source)
        .download_into(&mut host)
        .unwrap();
    assert_eq!(host, expected);
    assert_eq!(after(before, source), expected);
}

#[derive(Nested, Clone, Copy, Debug, PartialEq)]
enum Colour {
    Red,
    Green = 200,
    #[allow(non_camel_case_types)]
    float,
}

#[derive(Nested, Clone, Copy, Debug, PartialEq)]
#[repr(i64)]
enum Wide {
    Least = i64::MIN,
    Shifted = 1 << 40,
}

#[derive(Nested, Clone, Copy, Debug, PartialEq)]
enum Alone {
    Only = 70_000,
}

#[test]
fn enums_without_data_keep_their_discriminants() {
    let source =
        "__global__ void run(nestra::Tuple<Colour, Wide, Alone, nestra::Array<long long, 4>>* t) {
        static_assert(sizeof(Colour) == 1 && sizeof(Wide) == 8);
        t->_3 = {{(int)t->_0, (long long)t->_1, (int)t->_2, (int)Colour::float_}};
        t->_0 = Colour::Red;
        t->_1 = Wide::Shifted;
    }";
    assert_eq!(
        after((Colour::Green, Wide::Least, Alone::Only, [0i64; 4]), source),
        (
            Colour::Red,
            Wide::Shifted,
            Alone::Only,
            [200, i64::MIN, 70_000, 201]
        )
    );
    round_trip(vec![Colour::float; 300_000]);
}

#[derive(Nested, Clone, Copy, Debug, PartialEq)]
enum Either<L, R> {
    Left(L),
    Right(R),
}

#[test]
fn enums_and_options_without_pointers_go_by_value_both_ways() {
    let source = "using Answer = Either<unsigned char, nestra::Option<double>>;
    __device__ Answer pick(size_t i, Answer given, Colour colour) {
        if (i == 0) return given;
        if (i == 1) return Answer::Left{(unsigned char)colour};
        return Answer::Right{};
    }";
    type Answer = Either<u8, Option<f64>>;
    let pick = device()
        .function::<(Answer, Colour), Answer>(source, "pick")
        .unwrap();
    // SAFETY: it touches no memory.
    let answers = unsafe { pick.call(3, (Either::Right(Some(2.5)), Colour::Green)) }.unwrap();
    assert_eq!(
        answers,
        [
            Either::Right(Some(2.5)),
            Either::Left(200),
            Either::Right(None)
        ]
    );
}

#[test]
fn a_function_returns_boxed_enums() {
    let source = "__device__ Shape wrapped(size_t i) {
        Shape shape;
        while (i--) shape = Shape::Shape_{nestra::make_box<Shape>(nestra::move(shape))};
        return shape;
    }";
    let wrapped = device().function::<(), Shape>(source, "wrapped").unwrap();
    let expected = std::iter::successors(Some(Shape::Empty), |inner| {
        Some(Shape::Shape(Box::new(inner.clone())))
    });
    // SAFETY: each call has its own value.
    let shapes = unsafe { wrapped.call(40, ()) }.unwrap();
    assert_eq!(shapes, Vec::from_iter(expected.take(40)));
}

#[test]
fn a_tag_that_is_no_variant_is_an_error_with_a_path() {
    let source = "__global__ void run(nestra::Vec<Shape>* all) { *(char*)&(*all)[0].as<Shape::Group>()->members[1] = 9; }";
    let group = Shape::Group {
        members: vec![Shape::Empty; 2],
        name: String::new(),
    };
    let result = launched(&vec![group], Launch::new(1, 1), source).download();
    assert_fails(
        result,
        ErrorKind::InvalidData,
        &["[0].Group.members[1]`", "0x9 is no variant of `Shape`"],
    );

    let source = "__global__ void run(Colour* colour) { *colour = Colour(7); }";
    let result = launched(&Colour::Red, Launch::new(1, 1), source).download();
    assert_fails(
        result,
        ErrorKind::InvalidData,
        &["0x7 is no variant of `Colour`"],
    );
}

#[test]
fn a_variant_of_another_enum_does_not_compile() {
    let source = "__global__ void run(Shape* shape, Either<int, int> e) { shape->as<Either<int, int>::Left>(); }";
    let result = device().kernel::<(&mut Shape, Either<i32, i32>)>(source, "run");
    assert_fails(result, ErrorKind::Compile, &["variant of another enum"]);
}

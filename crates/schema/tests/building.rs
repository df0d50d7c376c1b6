//! Types that are built at run time get C's layout, or an error that names the type and the cause.

use nestra_schema::cpp::Definitions;
use nestra_schema::{
    Columns, Discriminant, Field, Kind, ListLayout, Name, Owner, Path, Scalar, SchemaBuilder, Step,
    TypeIx, Variant,
};

fn scalar(types: &mut SchemaBuilder, scalar: Scalar) -> TypeIx {
    types.add(Name::builtin(&format!("{scalar:?}")), Kind::Scalar(scalar))
}

fn record(fields: &[(&str, TypeIx)]) -> Kind {
    let fields = fields
        .iter()
        .map(|&(name, ty)| Field::new(name, ty))
        .collect();
    Kind::Struct { fields, align: 1 }
}

/// The error for the type `T`, which `kind` defines from itself and from a byte.
fn refusal(name: Name, kind: impl FnOnce(&mut SchemaBuilder, TypeIx, TypeIx) -> Kind) -> String {
    let mut types = SchemaBuilder::default();
    let (this, byte) = (types.declare(name), scalar(&mut types, Scalar::U8));
    let kind = kind(&mut types, this, byte);
    types.define(this, kind);
    types.finish().unwrap_err().to_string()
}

#[test]
fn fields_options_and_unions_are_laid_out_as_the_format_says() {
    let mut types = SchemaBuilder::default();
    let [byte, double] = [Scalar::U8, Scalar::F64].map(|it| scalar(&mut types, it));
    let node = types.declare(Name::declared("Node"));
    let owner = Owner::Unique;
    let boxed = types.add(Name::builtin("box"), Kind::Pointer { to: node, owner });
    let [next, weight] = [boxed, double].map(|of| types.add(Name::builtin("?"), Kind::Option(of)));
    let variant = |name: &str, ty| Variant {
        name: name.into(),
        renamed: None,
        fields: vec![Field::new("0", ty)],
    };
    let variants = vec![variant("Small", byte), variant("Large", weight)];
    let either = types.add(Name::declared("Either"), Kind::Union { variants, align: 1 });
    let fields = [
        ("a", byte),
        ("next", next),
        ("weight", weight),
        ("either", either),
    ];
    types.define(node, record(&fields));

    let schema = types.finish().unwrap();
    let sizes = [next, weight, either, node].map(|ty| schema[ty].element.size);
    assert_eq!(sizes, [8, 16, 24, 56]);
    let Kind::Struct { fields, .. } = &schema[node].kind else {
        panic!("it is a struct");
    };
    assert!(fields.iter().map(Field::offset).eq([0, 8, 16, 32]));
    assert!(schema[node].element.has_children && !schema[either].has_pointers);
    assert!(schema[double].is_pod && !schema[weight].is_pod);
}

#[test]
fn columns_go_through_nested_structs_and_lie_widest_first() {
    let mut types = SchemaBuilder::default();
    let [byte, double] = [Scalar::U8, Scalar::F64].map(|it| scalar(&mut types, it));
    let inner = types.add(Name::declared("Inner"), record(&[("x", double)]));
    let mut fields = ["flag", "inner", "whole"].map(|name| Field::new(name, inner));
    (fields[0].ty, fields[2].unsplit) = (byte, true);
    let (fields, align) = (fields.into(), 1);
    let item = types.add(Name::declared("Item"), Kind::Struct { fields, align });

    let columns = Columns::of(&types.finish().unwrap(), item);
    let found = Vec::from_iter(columns.all.iter().map(|it| (it.name(), it.before)));
    assert_eq!(
        found,
        [
            ("flag".into(), 16),
            ("inner.x".into(), 0),
            ("whole".into(), 8)
        ]
    );
    assert_eq!([32, 33].map(|len| columns.run(len).1), [32, 64]);
}

#[test]
fn a_name_that_is_no_identifier_never_reaches_generated_code() {
    for name in ["", "a b", "x; int y", "1st", "a\n#define", "a*/"] {
        let expected = format!("{name:?} is not an identifier");
        let of_field = refusal(Name::declared("T"), |_, _, byte| record(&[(name, byte)]));
        let of_type = refusal(Name::declared(name), |_, _, _| record(&[]));
        assert!(
            of_field.contains(&expected) && of_type.contains(&expected),
            "{of_field}"
        );
    }
    let mut types = SchemaBuilder::default();
    let byte = scalar(&mut types, Scalar::U8);
    let ty = types.add(Name::declared("größe"), record(&[("class", byte)]));
    let schema = types.finish().unwrap();
    let text = Definitions::of(&schema, [ty]).text().unwrap();
    assert!(
        text.is_ascii() && text.contains("unsigned char class_;"),
        "{text}"
    );
}

#[test]
fn a_type_that_cannot_exist_is_refused_with_the_cause() {
    let (declared, builtin) = (|| Name::declared("T"), || Name::builtin("T"));
    let list = |item, layout| Kind::List { item, layout };
    let wide = Discriminant {
        name: "Wide".into(),
        value: 256,
    };
    for (error, cause) in [
        (
            refusal(declared(), |_, this, _| record(&[("a", this)])),
            "without a pointer or a list",
        ),
        (
            refusal(builtin(), |_, this, _| list(this, ListLayout::Rows)),
            "without a declared struct",
        ),
        (
            refusal(declared(), |_, _, u8| record(&[("a", u8), ("a", u8)])),
            "are called `a`",
        ),
        (
            refusal(builtin(), |_, _, u8| Kind::Array(u8, usize::MAX)),
            "larger than",
        ),
        (
            refusal(builtin(), |_, _, u8| list(u8, ListLayout::Soa)),
            "must hold structs",
        ),
        (
            refusal(builtin(), |_, _, u8| list(u8, ListLayout::Pitched(4))),
            "2 or 3 axes",
        ),
        (
            refusal(builtin(), |_, _, u8| Kind::Map { entry: u8 }),
            "`key` and `value`",
        ),
        (
            refusal(builtin(), |_, _, _| Kind::Vector(Scalar::Bool, 2)),
            "vector of 2, 3 or 4",
        ),
        (
            refusal(declared(), |_, _, _| Kind::Enum {
                bytes: 1,
                variants: vec![wide],
            }),
            "does not fit",
        ),
        (
            refusal(builtin(), |types, _, _| {
                Kind::Option(types.declare(declared()))
            }),
            "never defined",
        ),
    ] {
        assert!(
            error.starts_with("cannot use the type `T`: ") && error.contains(cause),
            "{error}"
        );
    }
    let deep = refusal(builtin(), |types, _, byte| {
        Kind::Option((0..100_000).fold(byte, |of, _| types.add(builtin(), Kind::Option(of))))
    });
    assert!(deep.contains("more than 200 types deep"), "{deep}");
}

#[test]
fn a_path_reads_as_it_was_written_and_a_long_one_loses_its_middle() {
    let path = |text: &str| {
        Path::new("Root")
            .then(Step::parse_all(text).unwrap())
            .to_string()
    };
    assert_eq!(path("rows[3][4].name.0"), "Root.rows[3][4].name.0");
    assert_eq!(path("[1].x"), "Root[1].x");
    let ends = ".next".repeat(12);
    assert_eq!(
        path(&ends.repeat(3)),
        format!("Root{ends} … 12 more steps … {ends}")
    );
    for malformed in ["a..b", "a[", "a[-1]", "a[1]b", "a.[1]"] {
        assert_eq!(Step::parse_all(malformed), None, "{malformed}");
    }
}

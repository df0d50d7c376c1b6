//! The C++ that Rust types become.

use nestra::{ErrorKind, Launch, Nested, Source};

use crate::support::{after, assert_fails, device};

#[derive(Nested, Clone, Copy, Debug, Default, PartialEq)]
struct Pair<A, B> {
    a: A,
    b: B,
}

#[test]
fn every_field_is_where_the_kernel_looks() {
    #[derive(Nested, Debug, Default, PartialEq)]
    struct Unit;
    #[derive(Nested, Debug, Default, PartialEq)]
    struct All {
        byte: u8,
        wide: i128,
        flag: bool,
        letter: char,
        unit: Unit,
        none: [u64; 0],
        cube: [[i16; 2]; 2],
        tuple: (u8, f64),
        pair: Pair<i8, usize>,
        text: String,
        boxed: Box<[f32]>,
    }
    let before = All {
        text: "aé".into(),
        boxed: [1.0, 2.0].into(),
        ..All::default()
    };
    let source = "
        __device__ void fill(short* two) { two[0] = 3; }
        __global__ void run(All* x) {
            x->byte = x->text.size() + x->none.size();
            x->wide = -(__int128(1) << 100);
            x->flag = !x->boxed.empty();
            x->letter = U'\\U0001F600';
            x->cube[1][1] = -4;
            fill(x->cube[0]);
            x->tuple = {5, 6.5};
            x->pair.a = -7;
            atomicAdd(&x->pair.b, 1ull << 40);
            x->text[0] = 'A';
            x->boxed.data()[1] = 8;
        }";
    let expected = All {
        byte: 3,
        wide: -(1 << 100),
        flag: true,
        letter: '😀',
        cube: [[3, 0], [0, -4]],
        tuple: (5, 6.5),
        pair: Pair { a: -7, b: 1 << 40 },
        text: "Aé".into(),
        boxed: [1.0, 8.0].into(),
        ..All::default()
    };
    assert_eq!(after(before, source), expected);
}

#[test]
#[allow(non_camel_case_types, non_snake_case)]
fn names_that_cpp_has_taken_get_an_underscore() {
    #[derive(Nested, Debug, Default, PartialEq)]
    struct float3(f32);
    #[derive(Nested, Debug, Default, PartialEq)]
    struct Node {
        class: u8,
        class_: u8,
        errno: u8,
        r#type: u8,
        Node: u8,
        nestra: u8,
        float3: float3,
    }
    let source = "__global__ void run(Node* n) {
        n->class__ = 1; n->class_ = 2; n->errno_ = 3; n->type = 4; n->Node = 5; n->nestra = 6;
        n->float3 = float3_{make_float3(7, 0, 0).x};
    }";
    let Node {
        class,
        class_,
        errno,
        r#type,
        Node,
        nestra,
        float3: last,
    } = after(Node::default(), source);
    assert_eq!(
        [class, class_, errno, r#type, Node, nestra, last.0 as u8],
        [1, 2, 3, 4, 5, 6, 7]
    );
}

#[test]
fn two_structs_of_one_name_are_told_apart_by_their_modules() {
    mod flat {
        #[derive(nestra::Nested)]
        pub struct Point(pub u8);
    }
    mod round {
        #[derive(nestra::Nested)]
        pub struct Point(pub f64);
    }
    let source =
        "__global__ void run(nestra::Tuple<flat_Point, round_Point>* p) { p->_1._0 = p->_0._0; }";
    assert_eq!(after((flat::Point(3), round::Point(0.0)), source).1.0, 3.0);
}

#[test]
fn generic_structs_are_templates() {
    #[derive(Nested)]
    struct Tree<T, const SHIFT: i32> {
        value: T,
        children: Vec<Self>,
    }
    #[derive(Nested)]
    struct Forest(Tree<u8, -1>, Pair<u64, f32>, Pair<usize, f32>);
    let leaf = Tree {
        value: 4,
        children: Vec::new(),
    };
    let tree = Tree {
        value: 0,
        children: vec![leaf],
    };
    let source = "
        template <class T, int S> __device__ T first(const Tree<T, S>& t) { return t.children[0].value + S; }
        __global__ void run(Forest* f) { f->_1 = {first(f->_0), 0.5f}; f->_2 = f->_1; }";
    let forest = after(Forest(tree, Pair::default(), Pair::default()), source);
    assert_eq!(forest.2, Pair { a: 3, b: 0.5 });
}

#[test]
fn values_without_pointers_go_by_value() {
    #[derive(Nested, Clone, Copy)]
    #[repr(align(32))]
    struct Aligned(bool, u16);
    type Signature<'a> = (
        u8,
        Aligned,
        &'a mut [f64; 6],
        Pair<u8, f64>,
        [i32; 2],
        (),
        char,
        (i8, u64),
    );
    let source = "__global__ void run(uint8_t a, Aligned b, nestra::Array<double, 6>* __restrict__ out,
            const Pair<unsigned char, double> c, nestra::Array<int, 2> d, nestra::Tuple<>, char32_t e,
            nestra::Tuple<signed char, unsigned long long> f) {
        *out = {double(a), double(b._0 * b._1), c.a + c.b, double(d[1]), double(e), f._0 + double(f._1)};
    }";
    let kernel = device().kernel::<Signature>(source, "run").unwrap();
    let mut out = device().upload(&[0.0; 6]).unwrap();
    let arguments = (
        1,
        Aligned(true, 2),
        &mut out,
        Pair { a: 3, b: 0.5 },
        [0, -4],
        (),
        'A',
        (-1, 7),
    );
    // SAFETY: one thread.
    unsafe { kernel.launch(Launch::new(1, 1), arguments) }.unwrap();
    assert_eq!(out.download().unwrap(), [1.0, 2.0, 3.5, -4.0, 65.0, 6.0]);
}

#[test]
fn containers_cannot_be_copied_and_const_is_deep() {
    let compile = |body: &str| {
        let text = "__global__ void run(const nestra::Vec<nestra::Vec<float>>* rows) { BODY; }";
        device().kernel::<(&Vec<Vec<f32>>,)>(Source::new(text).define("BODY", body), "run")
    };
    compile("auto& row = (*rows)[0]; printf(\"%f\", row[0])").unwrap();
    assert_fails(
        compile("auto row = (*rows)[0]"),
        ErrorKind::Compile,
        &["deleted"],
    );
    assert_fails(compile("(*rows)[0][0] = 1"), ErrorKind::Compile, &["error"]);
}

//! `Option` and `Box`: lists and trees, from the host and from the heap.

use nestra::{ErrorKind, Launch, Nested};

use crate::support::{after, assert_fails, device, launched, on_small_stack, round_trip};

#[derive(Nested, Debug, PartialEq)]
struct Node {
    value: u32,
    next: List,
}

type List = Option<Box<Node>>;

fn list(values: impl DoubleEndedIterator<Item = u32>) -> List {
    values.rfold(None, |next, value| Some(Box::new(Node { value, next })))
}

/// The values, dropping the nodes one by one.
fn drain(mut list: List) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let node = list.take()?;
        list = node.next;
        Some(node.value)
    })
}

#[test]
fn a_list_of_ten_million_nodes_needs_no_stack() {
    on_small_stack(|| {
        let mut host = list(0..10_000_000);
        let uploaded = device().upload(&host).unwrap();
        assert!(drain(uploaded.download().unwrap()).eq(0..10_000_000));

        // This drops all nodes but one.
        device()
            .upload(&list(7..8))
            .unwrap()
            .download_into(&mut host)
            .unwrap();
        assert_eq!(host, list(7..8));
    });
}

#[test]
fn a_chain_of_plain_boxes_needs_no_stack() {
    #[derive(Nested)]
    enum Chain {
        Link(u32, Box<Chain>),
        End,
    }

    on_small_stack(|| {
        let mut host = (0..300_000).fold(Chain::End, |rest, n| Chain::Link(n, Box::new(rest)));
        let (mut back, mut left) = (device().upload(&host).unwrap().download().unwrap(), 300_000);
        while let Chain::Link(n, rest) = back {
            (left, back) = (left - 1, *rest);
            assert_eq!(n, left);
        }
        assert_eq!(left, 0);
        device()
            .upload(&Chain::End)
            .unwrap()
            .download_into(&mut host)
            .unwrap();
        assert!(matches!(host, Chain::End));
    });
}

#[test]
fn a_kernel_reverses_a_list_drops_a_node_and_adds_its_own() {
    let source = "__global__ void run(nestra::Option<nestra::Box<Node>>* list) {
        nestra::Option<nestra::Box<Node>> reversed;
        while (*list) {
            auto node = nestra::move(*list);
            *list = nestra::move(node->next);
            node->next = nestra::move(reversed);
            reversed = nestra::move(node);
        }
        reversed = nestra::move(reversed->next);
        for (unsigned value = 4; value < 1000; value++) reversed.emplace(value, nestra::move(reversed));
        *list = nestra::move(reversed);
    }";
    assert!(drain(after(list(0..5), source)).eq((0..1000).rev()));
    assert_eq!(device().heap_live_bytes().unwrap(), 0);
}

#[test]
fn threads_build_trees_on_the_heap_and_a_drop_frees_them() {
    #[derive(Nested, Default)]
    struct Tree {
        key: u32,
        sides: [Option<Box<Tree>>; 2],
    }

    fn keys(tree: &Tree) -> Vec<u32> {
        let [left, right] = tree
            .sides
            .each_ref()
            .map(|side| side.as_deref().map_or(vec![], keys));
        [left, vec![tree.key], right].concat()
    }

    let source = "__global__ void run(nestra::Vec<Tree>* trees) {
        for (auto i : nestra::grid(trees->size()))
            for (unsigned step = 1; step < 101; step++) {
                unsigned key = step * (i + 1) % 101;
                Tree* at = &(*trees)[i];
                while (auto& side = at->sides[key > at->key]) at = side.get();
                at->sides[key > at->key].emplace().key = key;
            }
    }";
    let forest = || (0..100).map(|_| Tree::default()).collect::<Vec<_>>();
    let [kept, dropped] = [(); 2].map(|()| launched(&forest(), Launch::threads(100), source));
    let both = device().heap_live_bytes().unwrap();
    drop(dropped);
    assert_eq!(2 * device().heap_live_bytes().unwrap(), both);
    assert!(both >= 2 * 100 * 100 * 24);
    for tree in kept.download().unwrap() {
        assert_eq!(keys(&tree), Vec::from_iter(0..101));
    }
}

#[test]
fn large_trees_come_back_whether_balanced_or_not() {
    #[derive(Nested, PartialEq)]
    struct Fork(u32, Option<Box<Fork>>, Option<Box<Fork>>);

    fn grow(count: u32, split: &mut impl FnMut(u32) -> u32) -> Option<Box<Fork>> {
        let left = (count > 0).then(|| split(count))?;
        Some(Box::new(Fork(
            count,
            grow(left, split),
            grow(count - left - 1, split),
        )))
    }

    let mut rng = fastrand::Rng::with_seed(2);
    round_trip(grow(1 << 19, &mut |count| count / 2));
    round_trip(grow(1 << 19, &mut |count| rng.u32(..count)));
}

#[test]
fn arrays_that_are_larger_than_the_stack_come_back_behind_pointers() {
    type Large = [u32; 1 << 20];
    let large = || Box::<Large>::try_from(vec![7; 1 << 20]).unwrap();
    on_small_stack(move || {
        let host = (
            large(),
            Some(large()),
            std::sync::Arc::<Large>::from(large()),
        );
        assert!(device().upload(&host).unwrap().download().unwrap() == host);
    });
}

#[test]
fn a_kernel_sets_and_clears_options() {
    type Options = (
        Option<f32>,
        Option<u8>,
        Option<Vec<u32>>,
        Option<String>,
        Option<Option<bool>>,
    );
    let source = "using nestra::Option;
    __global__ void run(nestra::Tuple<Option<float>, Option<unsigned char>, Option<nestra::Vec<unsigned>>,
                                      Option<nestra::String>, Option<Option<bool>>>* o) {
        if (!o->_0) o->_0 = *o->_1 * 1.5f;
        o->_1.reset();
        o->_2.emplace().push_back(o->_3->size());
        o->_3 = {};
        o->_4.emplace();
    }";
    let before: Options = (None, Some(2), None, Some("four".into()), None);
    assert_eq!(
        after(before, source),
        (Some(3.0), None, Some(vec![4]), None, Some(None))
    );
}

#[test]
fn mutually_recursive_types_in_which_every_variant_has_a_box_come_back() {
    #[derive(Nested, PartialEq)]
    enum Expression {
        Block(Box<Statement>),
        Number(Box<i32>),
    }

    #[derive(Nested, PartialEq)]
    struct Statement(Expression, Option<Expression>);

    let number = |n| Expression::Number(Box::new(n));
    let inner = Expression::Block(Box::new(Statement(number(1), None)));
    round_trip(vec![Statement(inner, Some(number(2)))]);
}

#[test]
fn a_type_that_has_no_value_is_refused() {
    #[derive(Nested)]
    struct Endless(Box<Endless>);

    let result = device().upload(&Vec::<Endless>::new());
    assert_fails(result, ErrorKind::InvalidArgument, &["Endless", "`Option`"]);
}

#[test]
fn a_box_that_was_moved_from_is_an_error_with_a_path() {
    let source = "__global__ void run(nestra::Vec<nestra::Box<int>>* all) { (*all)[0] = nestra::move((*all)[1]); }";
    let result = launched(&vec![Box::new(1), Box::new(2)], Launch::new(1, 1), source).download();
    assert_fails(
        result,
        ErrorKind::InvalidData,
        &["`Vec<Box<i32>>[1]`", "null"],
    );
}

#[test]
fn download_into_keeps_the_allocations_behind_boxes_and_options() {
    let mut host = Box::new(Some((vec![1u8; 9], Box::new(5u32))));
    let places = |host: &Option<(Vec<u8>, Box<u32>)>| {
        host.as_ref().map(|it| (it.0.as_ptr(), &raw const *it.1))
    };
    let before = places(&host);
    let other = Box::new(Some((vec![2u8; 9], Box::new(6u32))));
    device()
        .upload(&other)
        .unwrap()
        .download_into(&mut host)
        .unwrap();
    assert_eq!((places(&host), host), (before, other));
}

#[test]
fn damage_deep_in_a_long_chain_of_enums_is_an_error_and_leaves_a_valid_value() {
    #[derive(Nested)]
    enum Chain {
        End,
        Link(bool, Box<Chain>),
    }

    let source = "__global__ void run(Chain* root, int damage) {
        Chain* at = root;
        for (int i = 0; i < 200000; i++) at = at->as<Chain::Link>()->_1.get();
        auto* link = at->as<Chain::Link>();
        if (damage == 0) *(char*)&link->_0 = 2;
        if (damage == 1) *(char*)at = 7;
        if (damage >= 2) *(Chain**)&link->_1 = damage == 2 ? nullptr : root;
    }";
    on_small_stack(move || {
        let run = device().kernel::<(&mut Chain, i32)>(source, "run").unwrap();
        let mut host = Chain::End;
        let whole = (0..250_000).fold(Chain::End, |rest, _| Chain::Link(true, Box::new(rest)));
        for (damage, phrase) in (0..).zip(["`bool`", "no variant", "null", "overlap"]) {
            let mut uploaded = device().upload(&whole).unwrap();
            // SAFETY: there is one thread.
            unsafe { run.launch(Launch::new(1, 1), (&mut uploaded, damage)) }.unwrap();
            assert_fails(
                uploaded.download(),
                ErrorKind::InvalidData,
                &[phrase, "more steps"],
            );
            assert_fails(
                uploaded.download_into(&mut host),
                ErrorKind::InvalidData,
                &[phrase, "overwritten"],
            );
        }
        let end = device().upload(&Chain::End).unwrap();
        for chain in [&mut host, &mut { whole }] {
            end.download_into(chain).unwrap();
            assert!(matches!(chain, Chain::End));
        }
    });
}

//! Downloads follow what kernels have moved, and refuse what they have broken.

use nestra::{ErrorKind, Launch, Nested, Source};
use proptest::prelude::*;

use super::bulk::Tree;
use super::types::seeded;
use crate::support::{assert_fails, device, launched, on_small_stack, rows};

#[derive(Nested, Clone, Debug, PartialEq)]
struct Mesh {
    visible: bool,
    initial: char,
    name: String,
    vertices: Vec<[f32; 3]>,
}

#[derive(Nested, Clone, Debug, PartialEq)]
struct Scene {
    meshes: Vec<Mesh>,
    notes: String,
}

fn scene(notes: usize) -> Scene {
    let mesh = |i: usize| Mesh {
        visible: true,
        initial: 'm',
        name: format!("mesh {i}"),
        vertices: vec![[i as f32; 3]; i + 1],
    };
    Scene {
        meshes: (0..5).map(mesh).collect(),
        notes: "n".repeat(notes),
    }
}

/// A source that does `DAMAGE` to `root`. `words(c)` is the pointer and the length of a container.
fn damaging(root: &str, damage: &str) -> Source {
    let text = "
        template <class T> __device__ unsigned long long* words(T& c) { return (unsigned long long*)&c; }
        __global__ void run(ROOT* root) { DAMAGE; }";
    Source::new(text)
        .define("ROOT", root)
        .define("DAMAGE", damage)
}

#[test]
fn each_kind_of_damage_is_an_error_with_its_path() {
    for (damage, path, cause) in [
        (
            "*(char*)&M.visible = 2",
            "meshes[3].visible",
            "0x2 is not a `bool`",
        ),
        (
            "M.initial = 0xd800",
            "meshes[3].initial",
            "0xd800 is not a `char`",
        ),
        ("M.name[2] = -1", "meshes[3].name", "not UTF-8 at byte 2"),
        (
            "root->notes[700000] = -1",
            "notes",
            "not UTF-8 at byte 700000",
        ),
        (
            "words(M.vertices)[0] = 0",
            "meshes[3].vertices",
            "4 elements at 0x0 lie outside",
        ),
        (
            "words(M.vertices)[0] += 1",
            "meshes[3].vertices",
            "not aligned to 4",
        ),
        (
            "words(M.vertices)[1] = 1ull << 62",
            "meshes[3].vertices",
            "lie outside",
        ),
        ("words(root->meshes)[1] = -1", "meshes", "lie outside"),
        (
            "words(M.name)[0] = words(root->meshes[1].name)[0]",
            "meshes[3].name",
            "overlap",
        ),
        (
            "words(M.name)[0] = (unsigned long long)root",
            "meshes[3].name",
            "overlap",
        ),
    ] {
        let source = damaging("Scene", damage).define("M", "root->meshes[3]");
        let mut host = scene(1 << 20);
        let mut uploaded = launched(&host, Launch::new(1, 1), source);
        let phrases = [&format!("cannot download `Scene.{path}`"), cause];
        assert_fails(uploaded.download(), ErrorKind::InvalidData, &phrases);
        assert_fails(
            uploaded.download_into(&mut host),
            ErrorKind::InvalidData,
            &phrases,
        );
        assert!(str::from_utf8(host.notes.as_bytes()).is_ok());

        uploaded.update(&scene(1 << 20)).unwrap();
        assert!(uploaded.download().unwrap() == scene(1 << 20));
    }
}

#[test]
fn only_a_download_that_has_touched_the_host_value_says_that_it_is_overwritten() {
    let damage = "root->_0++; *(char*)&root->_1 = 2";
    let mut host = (1, true);
    let uploaded = launched(
        &host,
        Launch::new(1, 1),
        damaging("nestra::Tuple<int, bool>", damage),
    );
    assert!(
        !uploaded
            .download()
            .unwrap_err()
            .to_string()
            .contains("overwritten")
    );
    let error = uploaded.download_into(&mut host).unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("the host's `(i32, bool)` is valid, but partly overwritten")
    );
    assert_eq!(error.path(), Some("(i32, bool).1"));

    let mut host = (1, true, Box::new(0u8));
    let root = "nestra::Tuple<int, bool, nestra::Box<unsigned char>>";
    let error = launched(&host, Launch::new(1, 1), damaging(root, damage))
        .download_into(&mut host)
        .unwrap_err();
    assert!(
        host.0 == 1 && !error.to_string().contains("overwritten"),
        "{error}"
    );
}

#[test]
fn a_cycle_deep_in_a_chain_is_an_error_with_a_shortened_path() {
    on_small_stack(|| {
        let mut chain = Tree::default();
        for _ in 0..100_000 {
            chain = Tree {
                label: vec![1],
                children: vec![chain],
            };
        }
        let close = "Tree* last = root; while (!last->children.empty()) last = &last->children[0]; \
                     memcpy((void*)&last->children, (void*)&root->children, 16)";
        let uploaded = launched(&chain, Launch::new(1, 1), damaging("Tree", close));
        let phrases = [
            "`Tree.children[0].children[0]",
            "199977 more steps",
            "overlap",
        ];
        assert_fails(uploaded.download(), ErrorKind::InvalidData, &phrases);
        while let Some(next) = chain.children.pop() {
            chain = next;
        }
    });
}

#[test]
fn swapped_rows_come_back_in_their_new_order() {
    let source = "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) {
        for (auto i : nestra::grid(rows->size() / 2))
            nestra::swap((*rows)[i], (*rows)[rows->size() - 1 - i]);
    }";
    for mut value in [rows(3, 5), rows(200_000, 30), rows(9, 500_000)] {
        let uploaded = launched(&value, Launch::threads(value.len()), source);
        let mut host = value.clone();
        uploaded.download_into(&mut host).unwrap();
        value.reverse();
        assert!(host == value && uploaded.download().unwrap() == value);
    }
}

#[test]
fn a_large_row_given_to_a_field_of_another_type_is_read_as_that_type() {
    let value = (vec![2u8; 1 << 20], Vec::<bool>::new());
    let give = "memcpy((void*)&root->_1, (void*)&root->_0, 16); words(root->_0)[1] = 0";
    let source = damaging(
        "nestra::Tuple<nestra::Vec<unsigned char>, nestra::Vec<bool>>",
        give,
    );
    let result = launched(&value, Launch::new(1, 1), source).download();
    assert_fails(
        result,
        ErrorKind::InvalidData,
        &[").1[", "0x2 is not a `bool`"],
    );
}

#[test]
fn random_damage_gives_a_valid_value_or_an_error_with_a_path() {
    let source =
        "__global__ void flip(Scene* s, size_t at, unsigned char bits) { ((char*)s)[at] ^= bits; }";
    let flip = device()
        .kernel::<(&mut Scene, usize, u8)>(source, "flip")
        .unwrap();
    let (host, refused) = (scene(9), std::cell::Cell::new(0));
    proptest!(seeded(500), |(flips in proptest::collection::vec(any::<(usize, u8)>(), 1..4))| {
        let mut uploaded = device().upload(&host).unwrap();
        for (at, bits) in flips {
            let at = at % uploaded.bytes();
            // SAFETY: the byte is inside the upload.
            unsafe { flip.launch(Launch::new(1, 1), (&mut uploaded, at, bits)) }.unwrap();
        }
        let mut back = host.clone();
        let result = uploaded.download_into(&mut back);
        if let Err(error) = &result {
            prop_assert!(back == host || error.to_string().contains("partly overwritten"));
            refused.set(refused.get() + 1);
            assert_fails(result, ErrorKind::InvalidData, &["`Scene."]);
        }
        for mesh in &back.meshes {
            prop_assert!(str::from_utf8(mesh.name.as_bytes()).is_ok());
            prop_assert!(mesh.vertices.len() * 12 <= uploaded.bytes());
        }
    });
    assert!((100..500).contains(&refused.get()), "{refused:?}");
}

//! Downloads trust no header of a layout.

use fastrand::Rng;
use nestra::layout::{Interleaved, Pitched};
use nestra::{ErrorKind, Launch, Nested, OnDevice};

use super::{World, world};
use crate::support::{assert_fails, device, launched};

/// `words(c)` is the header of a container.
fn damaged<T: Nested>(value: &T, root: &str, damage: &str) -> OnDevice<T> {
    let source = format!(
        "template <class T> __device__ size_t* words(T& c) {{ return (size_t*)&c; }}
        __global__ void run({root}* w) {{ {damage}; }}"
    );
    launched(value, Launch::new(1, 1), &*source)
}

#[test]
fn each_kind_of_damage_is_an_error_with_its_path() {
    let heads = "size_t* heads = (size_t*)words(w->rows)[0]";
    for (damage, path, cause) in [
        (
            "*(char*)&w->particles[70].alive = 2",
            "particles[70].alive",
            "0x2 is not a `bool`",
        ),
        (
            "words(w->particles[71].trail)[1] = -1",
            "particles[71].trail",
            "lie outside",
        ),
        ("words(w->particles)[1] = -1", "particles", "lie outside"),
        (
            "words(w->particles)[0] += 4",
            "particles",
            "not aligned to 128",
        ),
        (
            "words(w->grid)[1] = 64",
            "grid",
            "pitch of 64 bytes is not that of 7 columns",
        ),
        ("words(w->grid)[2] = 1ull << 40", "grid", "lie outside"),
        ("words(w->grid)[2] = -1", "grid", "no array has the shape"),
        (
            "words(w->grid)[0] = words(w->particles)[0]",
            "grid",
            "overlap",
        ),
        ("words(w->rows)[1] = -1", "rows", "lie outside"),
        (
            &format!("{heads}; heads[2 * 71] += 4"),
            "rows",
            "does not fit the rows",
        ),
        (
            &format!("{heads}; heads[2 * 71 + 1] ^= 3"),
            "rows",
            "its row 71 does not fit",
        ),
        (
            &format!("{heads}; heads[2 * 71 + 1] = -1ull << 8 | 1"),
            "rows",
            "lie outside",
        ),
    ] {
        for count in [100, 40_000] {
            let mut uploaded = damaged(&world(count), "World", damage);
            let phrases = [&format!("cannot download `World.{path}`"), cause];
            assert_fails(uploaded.download(), ErrorKind::InvalidData, &phrases);
            let into = uploaded.download_into(&mut world(60));
            assert_fails(into, ErrorKind::InvalidData, &phrases);
            uploaded.update(&world(50)).unwrap();
            assert_eq!(uploaded.download().unwrap(), world(50));
        }
    }
}

#[test]
fn an_invalid_element_is_named_by_its_row_and_column() {
    let (flags, damage) = (vec![vec![true; 9]; 50], "*(char*)&(*w)[41][7] = 2");
    let phrases = ["[41][7]`", "0x2 is not a `bool`"];
    let pitched = damaged(Pitched::of(&flags), "nestra::Pitched<bool>", damage);
    assert_fails(pitched.download(), ErrorKind::InvalidData, &phrases);
    let interleaved = damaged(Interleaved::of(&flags), "nestra::Interleaved<bool>", damage);
    assert_fails(interleaved.download(), ErrorKind::InvalidData, &phrases);
}

#[test]
fn rows_without_columns_cannot_make_the_host_allocate_without_bound() {
    let empty = Pitched(vec![Vec::<f32>::new(); 3]);
    let uploaded = damaged(
        &empty,
        "nestra::Pitched<float>",
        "words(*w)[2] = 1ull << 40",
    );
    assert_fails(
        uploaded.download(),
        ErrorKind::InvalidData,
        &["lie outside"],
    );
}

#[test]
fn random_damage_gives_a_valid_value_or_an_error_with_a_path() {
    let source =
        "__global__ void flip(World* w, size_t at, unsigned char bits) { ((char*)w)[at] ^= bits; }";
    let flip = device()
        .kernel::<(&mut World, usize, u8)>(source, "flip")
        .unwrap();
    let (mut rng, mut refused) = (Rng::with_seed(3), 0);
    for _ in 0..500 {
        let mut host = world(rng.usize(1..70));
        let mut uploaded = device().upload(&host).unwrap();
        for _ in 0..rng.usize(1..4) {
            // The three headers are the first 64 bytes.
            let end = if rng.u8(..4) == 0 {
                64
            } else {
                uploaded.bytes()
            };
            let arguments = (&mut uploaded, rng.usize(..end), 1 << rng.u8(..8));
            // SAFETY: the byte is inside the upload.
            unsafe { flip.launch(Launch::new(1, 1), arguments) }.unwrap();
        }
        let (fresh, reused) = (uploaded.download(), uploaded.download_into(&mut host));
        assert_eq!(fresh.is_ok(), reused.is_ok());
        match fresh {
            Ok(fresh) => assert_eq!(format!("{fresh:?}"), format!("{host:?}")),
            Err(_) => {
                refused += 1;
                assert_fails(fresh, ErrorKind::InvalidData, &["`World."]);
            }
        }
    }
    assert!((150..450).contains(&refused), "{refused}");
}

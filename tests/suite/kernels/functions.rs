//! Running a serial function many times.

use nestra::{ErrorKind, Nested};

use crate::support::{assert_fails, device, rows};

#[test]
fn each_index_gets_its_own_result() {
    #[derive(Nested, Debug, PartialEq)]
    struct Summary {
        empty: bool,
        sum: u64,
    }
    let source = "namespace stats {
        __device__ Summary of(size_t i, const nestra::Vec<nestra::Vec<unsigned>>* rows, const unsigned& base) {
            Summary summary{(*rows)[i].empty(), base};
            for (unsigned x : (*rows)[i]) summary.sum += x;
            return summary;
        } }";
    let summarise = device()
        .function::<(&Vec<Vec<u32>>, u32), Summary>(source, "stats::of")
        .unwrap();
    let host = rows(100_000, 12);
    let uploaded = device().upload(&host).unwrap();
    for count in [0, 1, 100_000] {
        let expected = host[..count].iter().map(|row| Summary {
            empty: row.is_empty(),
            sum: 5 + row.iter().map(|&x| u64::from(x)).sum::<u64>(),
        });
        // SAFETY: it only reads rows that exist.
        let results = unsafe { summarise.call(count, (&uploaded, 5)) }.unwrap();
        assert!(results.into_iter().eq(expected));
    }
}

#[test]
fn a_void_function_changes_its_arguments() {
    let source = "__device__ void square(size_t i, nestra::Vec<int>* v) { (*v)[i] *= (*v)[i]; }";
    let square = device()
        .function::<(&mut Vec<i32>,), ()>(source, "square")
        .unwrap();
    let mut values = device().upload(&vec![2, -3, 4]).unwrap();
    // SAFETY: each call has an element of its own.
    assert_eq!(unsafe { square.call(2, (&mut values,)) }.unwrap().len(), 2);
    assert_eq!(values.download().unwrap(), [4, 9, 4]);
}

#[test]
fn results_are_validated_and_too_many_are_refused() {
    let source = "__device__ char32_t letter(size_t i) { return i == 4 ? 0x110000 : 'a' + i; }";
    let letter = device().function::<(), char>(source, "letter").unwrap();
    // SAFETY: the function touches no memory.
    let call = |count| unsafe { letter.call(count, ()) };
    assert_fails(
        call(9),
        ErrorKind::InvalidData,
        &["letter[4]", "0x110000 is not a `char`"],
    );
    assert_fails(
        call(usize::MAX),
        ErrorKind::OutOfMemory,
        &["bytes are needed"],
    );
    assert_eq!(call(2).unwrap(), ['a', 'b']);
}

#[test]
fn a_wrong_index_or_result_type_is_a_compile_error() {
    let compile = |source| device().function::<(), f32>(source, "f");
    let result = compile("__device__ double f(size_t) { return 0; }");
    assert_fails(
        result,
        ErrorKind::Compile,
        &["the result of `f` must be `float`"],
    );
    let index = compile("__device__ float f(int) { return 0; }");
    assert_fails(
        index,
        ErrorKind::Compile,
        &["must be the index, a `size_t`"],
    );
}

#[test]
fn map_leaves_a_list_on_the_device_that_is_used_like_an_upload() -> nestra::Result<()> {
    let source = "__device__ nestra::Vec<int> row(size_t i, int x) { nestra::Vec<int> v; v.resize(i % 3, x); return v; }
    __device__ float size(size_t i, const nestra::Vec<nestra::Vec<int>>* rows) { return (*rows)[i].size(); }";
    let entries = (
        nestra::Function::<(i32,), Vec<i32>>::named("row"),
        nestra::Function::<(&Vec<Vec<i32>>,), f32>::named("size"),
    );
    let (row, size) = device().compile(source, entries)?;
    for count in [0, 1, 70_000] {
        // SAFETY: each call has its own result, and reads a row that exists.
        let rows = unsafe { row.map(count, (7,)) }?;
        // SAFETY: as above.
        let mut sizes = unsafe { size.map(count, (&rows,)) }?;
        assert!(
            rows.download()?
                .into_iter()
                .eq((0..count).map(|i| vec![7; i % 3]))
        );
        assert!(
            sizes
                .download()?
                .into_iter()
                .eq((0..count).map(|i| (i % 3) as f32))
        );
        sizes.update(&vec![1.5])?;
        assert_eq!(sizes.part::<f32>("[0]")?.download()?, 1.5);
    }
    assert_eq!(
        (device().uploaded_bytes(), device().heap_live_bytes()?),
        (0, 0)
    );
    Ok(())
}

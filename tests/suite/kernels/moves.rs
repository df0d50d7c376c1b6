//! What kernels move or swap between rows and between uploads keeps its contents.

use std::rc::Rc;

use nestra::{Device, ErrorKind, Function, Kernel, Launch, Nested, OnDevice, Result};

use crate::support::assert_fails;

type Rows = Vec<Vec<u32>>;
type Pair = Kernel<(&'static mut Rows, &'static mut Rows, u32, u32)>;

fn one() -> Launch {
    Launch::new(1, 1)
}

/// These kernels use no heap, so only their moves tell that blocks can change their owner.
const SWAPS: &str = "using Rows = nestra::Vec<nestra::Vec<unsigned>>;
__global__ void across(Rows* a, Rows* b, unsigned i, unsigned j) { nestra::swap((*a)[i], (*b)[j]); }
__global__ void within(Rows* a, Rows*, unsigned i, unsigned j) { nestra::swap((*a)[i], (*a)[j]); }
__global__ void whole(Rows* a, Rows* b, unsigned, unsigned) { nestra::swap(*a, *b); }";

const MOVES: &str = "using Rows = nestra::Vec<nestra::Vec<unsigned>>;
__global__ void give(Rows* a, Rows* b, unsigned i, unsigned j) { (*b)[j] = nestra::move((*a)[i]); }
__global__ void grow(Rows* a, Rows*, unsigned i, unsigned j) { (*a)[i].push_back(j); }
__device__ nestra::Vec<unsigned> take(size_t, Rows* a, unsigned i) { return nestra::move((*a)[i]); }";

#[test]
fn random_moves_updates_and_drops_give_what_they_give_on_the_host() -> Result<()> {
    const ROWS: usize = 4;
    let device = Device::auto()?;
    let [across, within, whole] =
        device.compile(SWAPS, ["across", "within", "whole"].map(Pair::named))?;
    let take = Function::<(&mut Rows, u32), Vec<u32>>::named("take");
    let ([give, grow], take) = device.compile(MOVES, (["give", "grow"].map(Pair::named), take))?;
    let stream = device.stream()?;
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // The lengths repeat, so that many updates could use the same memory again.
        let fresh = |rng: &mut fastrand::Rng| -> Rows {
            (0..ROWS).map(|len| vec![rng.u32(..); len]).collect()
        };
        let mut host = [(); 5].map(|()| fresh(&mut rng));
        let mut values = host.each_ref().map(|rows| device.upload(rows).unwrap());
        for step in 0..150 {
            let (first, i, j) = (rng.usize(..5), rng.usize(..ROWS), rng.usize(..ROWS));
            let pair = [first, (first + rng.usize(1..5)) % 5];
            let [a, b] = values.get_disjoint_mut(pair).unwrap();
            let [host_a, host_b] = host.get_disjoint_mut(pair).unwrap();
            let on_stream = rng.bool();
            let mut launch = |kernel: &Pair, a: &mut OnDevice<Rows>| {
                let arguments = (a, &mut *b, i as u32, j as u32);
                // SAFETY: there is one thread.
                unsafe {
                    match on_stream {
                        true => kernel.launch_on(&stream, one(), arguments),
                        false => kernel.launch(one(), arguments),
                    }
                }
                .unwrap()
            };
            match rng.usize(..12) {
                0..=2 => {
                    launch(&across, a);
                    std::mem::swap(&mut host_a[i], &mut host_b[j]);
                }
                3 => {
                    launch(&within, a);
                    host_a.swap(i, j);
                }
                4 => {
                    launch(&whole, a);
                    std::mem::swap(host_a, host_b);
                }
                5 => {
                    launch(&give, a);
                    host_b[j] = std::mem::take(&mut host_a[i]);
                }
                6 => {
                    launch(&grow, a);
                    host_a[i].push(j as u32);
                }
                7 => {
                    // SAFETY: there is one call.
                    let taken = unsafe { take.call(1, (a, i as u32)) }?;
                    assert_eq!(taken, [std::mem::take(&mut host_a[i])]);
                }
                8 => {
                    *host_a = fresh(&mut rng);
                    a.update(host_a)?;
                }
                9 => {
                    *host_a = fresh(&mut rng);
                    *a = device.upload(host_a)?;
                }
                10 => {
                    host_a[i] = vec![rng.u32(..); j];
                    a.part_mut(&format!("[{i}]"))?.update(&host_a[i])?;
                }
                _ => assert_eq!(&a.download()?, host_a, "seed {seed}, step {step}"),
            }
        }
        for (value, rows) in values.into_iter().zip(host) {
            assert_eq!(value.download()?, rows, "seed {seed}");
        }
        assert_eq!((device.uploaded_bytes(), device.heap_live_bytes()?), (0, 0));
    }
    Ok(())
}

#[test]
fn memory_is_held_only_while_another_upload_points_into_it() -> Result<()> {
    let device = Device::auto()?;
    let [across, within] = device.compile(SWAPS, ["across", "within"].map(Pair::named))?;
    let (small, large) = (vec![vec![1]], vec![vec![2; 100_000]]);
    let (mut a, mut b) = (device.upload(&small)?, device.upload(&large)?);
    let (address, both) = (b.address(), device.uploaded_bytes());
    // SAFETY: there is one thread.
    unsafe { within.launch(one(), (&mut a, &mut b, 0, 0)) }?;
    b.update(&large)?;
    assert_eq!((b.address(), device.uploaded_bytes()), (address, both));

    // SAFETY: there is one thread.
    unsafe { across.launch(one(), (&mut a, &mut b, 0, 0)) }?;
    drop(b);
    assert_eq!((a.download()?, device.uploaded_bytes()), (large, both));
    a.update(&small)?;
    assert_eq!(device.uploaded_bytes(), a.bytes());
    Ok(())
}

#[test]
fn boxes_options_strings_and_layouts_keep_their_contents_too() -> Result<()> {
    #[derive(Nested, Clone, Debug, PartialEq)]
    struct Mixed {
        boxed: Box<u32>,
        optional: Option<String>,
        #[nestra(pitched)]
        pitched: Vec<Vec<u32>>,
        #[nestra(interleaved)]
        interleaved: Vec<Vec<u32>>,
        #[nestra(soa)]
        columns: Vec<(u32, u8)>,
    }
    let mixed = |x: u32| Mixed {
        boxed: Box::new(x),
        optional: Some(x.to_string()),
        pitched: vec![vec![x; 2]],
        interleaved: vec![vec![x], vec![]],
        columns: vec![(x, 0)],
    };
    let device = Device::auto()?;
    let expect = |field: &str, give: &dyn Fn(&mut Mixed, Mixed)| -> Result<()> {
        let source = format!(
            "__global__ void run(Mixed* a, Mixed* b) {{ a->{field} = static_cast<decltype(b->{field})&&>(b->{field}); }}"
        );
        let kernel = device.kernel::<(&mut Mixed, &mut Mixed)>(source, "run")?;
        let (mut a, mut b) = (device.upload(&mixed(1))?, device.upload(&mixed(2))?);
        // SAFETY: there is one thread.
        unsafe { kernel.launch(one(), (&mut a, &mut b)) }?;
        b.update(&mixed(3))?;
        let mut expected = mixed(1);
        give(&mut expected, mixed(2));
        assert_eq!((a.download()?, b.download()?), (expected, mixed(3)));
        Ok(())
    };
    expect("boxed", &|a, b| a.boxed = b.boxed)?;
    expect("optional", &|a, b| a.optional = b.optional)?;
    expect("pitched", &|a, b| a.pitched = b.pitched)?;
    expect("interleaved", &|a, b| a.interleaved = b.interleaved)?;
    expect("columns", &|a, b| a.columns = b.columns)
}

#[test]
fn a_pointer_to_a_shared_value_of_another_upload_never_dangles() -> Result<()> {
    type Shared = Vec<Rc<u32>>;
    let source = "using Shared = nestra::Vec<nestra::Rc<unsigned>>;
    __global__ void link(Shared* a, Shared* b, bool does) { if (does) (*a)[0] = (*b)[0]; }";
    let device = Device::auto()?;
    let link = device.kernel::<(&mut Shared, &mut Shared, bool)>(source, "link")?;
    let mut a = device.upload(&vec![Rc::new(1)])?;
    for does in [false, true] {
        assert_eq!(*a.download()?[0], 1);
        let mut b = device.upload(&vec![Rc::new(2)])?;
        // SAFETY: there is one thread.
        unsafe { link.launch(one(), (&mut a, &mut b, does)) }?;
    }
    let cause = ["[0]` point to a shared value of another upload"];
    assert_fails(a.download(), ErrorKind::Poisoned, &cause);
    Ok(())
}

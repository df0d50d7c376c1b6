//! Streams, threads and several devices. Results must never depend on what ran where.

use std::thread;

use nestra::{Device, DevicePtr, ErrorKind, Kernel, Launch, Symbol};

use crate::support::{assert_fails, device, on_gpu, rows};

type Step = Kernel<(&'static mut Vec<u32>, &'static Vec<u32>, u32)>;

/// Sets each number to three times itself plus the other's, after dawdling for `delay` steps.
fn step(device: &Device) -> Step {
    let source = "__global__ void step(nestra::Vec<unsigned>* to, const nestra::Vec<unsigned>* from, unsigned delay) {
        for (unsigned i = 0; i < delay; i++) __nanosleep(1000);
        (*to)[threadIdx.x] = 3 * (*to)[threadIdx.x] + (*from)[threadIdx.x];
    }";
    device.kernel(source, "step").unwrap()
}

fn long() -> u32 {
    if on_gpu() { 20_000 } else { 10 }
}

#[test]
fn launches_on_any_streams_give_what_their_order_on_the_host_does() -> nestra::Result<()> {
    let (step, mut rng) = (step(&device()), fastrand::Rng::with_seed(5));
    let streams = [device().stream()?, device().stream()?, device().stream()?];
    let mut host = [1u32, 2, 3, 4, 5];
    let mut values = host.map(|number| device().upload(&vec![number; 4]).unwrap());
    for _ in 0..400 {
        let (to, delay) = (rng.usize(..5), rng.u32(..=long() / 100));
        let from = (to + rng.usize(1..5)) % 5;
        let [target, source] = values.get_disjoint_mut([to, from]).unwrap();
        match rng.usize(..12) {
            0 => assert_eq!(target.download()?, [host[to]; 4]),
            1 => (target.update(&vec![delay; 4])?, host[to] = delay).0,
            2 => {
                (
                    *target = device().upload(&vec![delay; 4])?,
                    host[to] = delay,
                )
                    .0
            }
            choice => {
                host[to] = host[to].wrapping_mul(3).wrapping_add(host[from]);
                let (launch, arguments) = (Launch::new(1, 4), (target, &*source, delay));
                match streams.get(choice % 4) {
                    // SAFETY: each thread has its own number.
                    Some(stream) => unsafe { step.launch_on(stream, launch, arguments) }?,
                    // SAFETY: as above.
                    None => unsafe { step.launch(launch, arguments) }?,
                }
            }
        }
    }
    for (value, number) in values.iter().zip(host) {
        assert_eq!(value.download()?, [number; 4]);
    }
    Ok(())
}

#[test]
fn memory_that_is_dropped_under_a_queued_launch_is_not_used_again_before_it_ends()
-> nestra::Result<()> {
    let (step, stream) = (step(&device()), device().stream()?);
    let (mut kept, dropped) = (device().upload(&vec![1; 4])?, device().upload(&vec![2; 4])?);
    // SAFETY: each thread has its own number.
    unsafe { step.launch_on(&stream, Launch::new(1, 4), (&mut kept, &dropped, long())) }?;
    drop(dropped);
    let others = Vec::from_iter((0..20).map(|_| device().upload(&vec![99u32; 4])));
    drop((stream, step));
    assert_eq!(kept.download()?, [5; 4]);
    others.into_iter().try_for_each(|other| other.map(drop))
}

#[test]
#[ignore = "takes a GPU, since the emulator runs one launch at a time"]
fn transfers_and_other_streams_go_on_while_a_kernel_runs() -> nestra::Result<()> {
    // It ends only if the launch on the other stream runs meanwhile, and gives up after 20 s.
    let source = "__global__ void meet(unsigned* met, unsigned* flag, bool waits) {
        if (!waits) atomicExch(flag, 1);
        for (int i = 0; i < 200000 && !(*met = atomicAdd(flag, 0)); i++) __nanosleep(100000);
    }";
    let meet = device().kernel::<(&mut u32, DevicePtr<u32>, bool)>(source, "meet")?;
    let (first, second, flag) = (
        device().stream()?,
        device().stream()?,
        device().upload(&0u32)?,
    );
    let (mut waiter, mut setter, host) = (
        device().upload(&0)?,
        device().upload(&0)?,
        rows(100_000, 20),
    );
    // Pinning memory and growing the pool may wait for the GPU.
    let mut batch = device().upload(&host)?;
    batch.download()?;
    let (one, flag) = (Launch::new(1, 1), DevicePtr::new(flag.address()));
    // SAFETY: the flag is only used atomically.
    unsafe { meet.launch_on(&first, one, (&mut waiter, flag, true)) }?;
    batch.update(&host)?;
    assert!(batch.download()? == host);
    // SAFETY: as above.
    unsafe { meet.launch_on(&second, one, (&mut setter, flag, false)) }?;
    assert_eq!(waiter.download()?, 1);
    Ok(())
}

#[test]
fn a_failure_on_a_stream_poisons_only_what_that_launch_could_write() -> nestra::Result<()> {
    let grow = "__global__ void grow(nestra::Vec<unsigned>* row, size_t len) { row->resize(len); }";
    let (grow, stream) = (
        device().kernel::<(&mut Vec<u32>, usize)>(grow, "grow")?,
        device().stream()?,
    );
    device().set_heap_limit(1 << 20)?;
    let (mut fine, mut failed) = (device().upload(&vec![1])?, device().upload(&vec![2])?);
    // SAFETY: there is one thread.
    unsafe { grow.launch_on(&stream, Launch::new(1, 1), (&mut fine, 2)) }?;
    assert_eq!(fine.download()?, [1, 0]);
    // SAFETY: as above.
    unsafe { grow.launch_on(&stream, Launch::new(1, 1), (&mut failed, 1 << 20)) }?;
    assert_fails(stream.synchronize(), ErrorKind::OutOfMemory, &["`grow`"]);
    assert_fails(failed.download(), ErrorKind::Poisoned, &["`grow`"]);
    assert_eq!(fine.download()?, [1, 0]);
    Ok(())
}

#[test]
fn kernels_on_several_streams_share_the_heap() -> nestra::Result<()> {
    let source = "__global__ void regrow(nestra::Vec<nestra::Vec<unsigned>>* rows, unsigned seed) {
        for (auto i : nestra::grid(rows->size())) {
            nestra::Vec<unsigned> row;
            for (unsigned j = 0; j < (i + seed) % 70; j++) row.push_back(seed + j);
            (*rows)[i] = nestra::move(row);
        }
    }";
    let regrow = device().kernel::<(&mut Vec<Vec<u32>>, u32)>(source, "regrow")?;
    let (streams, count) = (
        [device().stream()?, device().stream()?, device().stream()?],
        if on_gpu() { 50_000 } else { 200 },
    );
    let mut values = [(); 3].map(|()| device().upload(&vec![vec![]; count]).unwrap());
    for seed in 0..12 {
        // Each round frees on one stream what another allocated.
        let (stream, value) = (&streams[(seed + seed / 3) % 3], &mut values[seed % 3]);
        // SAFETY: each thread has its own row.
        unsafe { regrow.launch_on(stream, Launch::threads(count), (value, seed as u32)) }?;
    }
    for (value, seed) in values.into_iter().zip(9..) {
        let row = |i: u32| Vec::from_iter(seed..seed + (i + seed) % 70);
        assert!(value.download()?.into_iter().eq((0..count as u32).map(row)));
    }
    assert_eq!(device().heap_live_bytes()?, 0);
    Ok(())
}

#[test]
fn a_launch_on_a_stream_sees_the_symbol_as_it_was_set_before() -> nestra::Result<()> {
    let source = "__constant__ unsigned K;
    __global__ void late(unsigned* to, unsigned delay) {
        for (unsigned i = 0; i < delay; i++) __nanosleep(1000);
        *to = *to * 10 + *(volatile unsigned*)&K;
    }";
    let (symbol, late) = device().compile(
        source,
        (
            Symbol::<u32>::named("K"),
            Kernel::<(&mut u32, u32)>::named("late"),
        ),
    )?;
    let (stream, mut digits) = (device().stream()?, device().upload(&0)?);
    for digit in 1..4 {
        symbol.set(&device().upload(&digit)?)?;
        // SAFETY: there is one thread.
        unsafe { late.launch_on(&stream, Launch::new(1, 1), (&mut digits, long())) }?;
    }
    assert_eq!(digits.download()?, 123);
    Ok(())
}

#[test]
fn raw_pointers_go_in_arguments_and_fields_and_lent_values_are_waited_for() -> nestra::Result<()> {
    let source =
        "__global__ void copy(nestra::Tuple<const unsigned*, unsigned> from, unsigned* to) {
        for (unsigned i = 0; i < from._1; i++) __nanosleep(1000);
        *to = *from._0;
    }";
    let copy =
        device().kernel::<((nestra::ConstDevicePtr<u32>, u32), DevicePtr<u32>)>(source, "copy")?;
    let (stream, from, mut to) = (
        device().stream()?,
        device().upload(&7u32)?,
        device().upload(&0u32)?,
    );
    let launch = |from, to| {
        let arguments = (
            (nestra::ConstDevicePtr::new(from), long()),
            DevicePtr::new(to),
        );
        // SAFETY: there is one thread.
        unsafe { copy.launch_on(&stream, Launch::new(1, 1), arguments) }
    };
    stream.lend(&from, |from| {
        stream.lend_mut(&mut to, |to| launch(from, to))
    })???;
    drop(from);
    assert_eq!(to.download()?, 7);
    Ok(())
}

#[test]
fn many_threads_share_several_devices() {
    let devices = [
        device(),
        Device::auto().unwrap(),
        Device::emulator().unwrap(),
    ];
    let steps = devices.each_ref().map(step);
    let work = |number: usize| -> nestra::Result<()> {
        let (device, step) = (&devices[number % 3], &steps[number % 3]);
        let stream = device.stream()?;
        for round in 0..12 {
            let (bulk, number) = (rows(4000 * round, 60), (number * 100 + round) as u32);
            let (batch, mut to, from) = (
                device.upload(&bulk)?,
                device.upload(&vec![number; 4])?,
                device.upload(&vec![1; 4])?,
            );
            // SAFETY: each thread has its own number.
            unsafe { step.launch_on(&stream, Launch::new(1, 4), (&mut to, &from, 0)) }?;
            // SAFETY: as above.
            unsafe { step.launch(Launch::new(1, 4), (&mut to, &from, 0)) }?;
            assert!(batch.download()? == bulk && to.download()? == [9 * number + 4; 4]);
        }
        Ok(())
    };
    thread::scope(|scope| {
        (0..9).for_each(|number| drop(scope.spawn(move || work(number).unwrap())))
    });
    assert_eq!(devices.each_ref().map(Device::uploaded_bytes), [0; 3]);
}

#[test]
fn a_stream_of_another_device_is_refused() -> nestra::Result<()> {
    let (nothing, other) = (
        device().kernel::<()>("__global__ void nothing() {}", "nothing")?,
        Device::emulator()?,
    );
    // SAFETY: it does nothing.
    let launched = unsafe { nothing.launch_on(&other.stream()?, Launch::new(1, 1), ()) };
    assert_fails(launched, ErrorKind::WrongDevice, &["`Stream`"]);
    assert_fails(
        other.stream()?.lend(&device().upload(&1)?, drop),
        ErrorKind::WrongDevice,
        &["`i32`"],
    );
    Ok(())
}

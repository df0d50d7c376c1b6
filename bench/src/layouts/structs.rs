//! `soa`: a kernel that needs two fields of a struct of 64 bytes.

use anyhow::Result;
use nestra::layout::Soa;
use nestra::{ConstDevicePtr, DevicePtr, Launch, Nested};

use super::{Template, Workload};
use crate::Bench;

const SOURCE: &str = include_str!("structs.cu");

#[derive(Nested, Clone, Copy, PartialEq)]
#[repr(C)]
struct Vector {
    x: f32,
    y: f32,
    z: f32,
}

#[derive(Nested, Clone, PartialEq)]
#[repr(C)]
struct Particle {
    position: Vector,
    velocity: Vector,
    force: Vector,
    spin: Vector,
    mass: f32,
    charge: f32,
    id: u32,
    cell: u32,
}

fn particle(id: u32) -> Particle {
    let vector = |x: u32| Vector {
        x: x as f32,
        y: 1.0,
        z: id as f32,
    };
    Particle {
        position: vector(id % 1000),
        velocity: vector(id % 7),
        force: vector(2),
        spin: vector(3),
        mass: 4.0,
        charge: 5.0,
        id,
        cell: id / 64,
    }
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let count = 1usize << (25 - bench.options.shrink);
    let mut workload = Workload {
        name: "soa: 64-byte structs",
        host: Vec::from_iter((0..count as u32).map(particle)),
        in_layout: Soa::of,
        in_layout_mut: Soa::of_mut,
    };
    workload.transfers(bench)?;

    let launch = Launch::threads(count);
    let template = Template::<Vec<Particle>> {
        source: SOURCE,
        names: [
            "drift<nestra::Vec<Particle>>",
            "drift<nestra::Soa<Particle>>",
        ],
        launch,
        on_host: |all| all.iter_mut().for_each(|it| it.position.x += it.velocity.x),
    };
    let by_hand = (bench.device)
        .kernel::<(DevicePtr<f32>, ConstDevicePtr<f32>, usize)>(SOURCE, "drift_columns")?;
    workload.kernels(bench, &template, |uploaded| {
        let x = uploaded.column("position.x")?;
        let vx = ConstDevicePtr::new(uploaded.column::<f32>("velocity.x")?.address());
        // SAFETY: both columns have `count` numbers, and the upload outlives the launches.
        Ok(move || Ok(unsafe { by_hand.launch(launch, (x, vx, count)) }?))
    })?;
    Ok(())
}

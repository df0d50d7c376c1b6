//! Three kinds of particles separate into drops. They live in a cell list, which stays on the GPU for
//! all steps while its rows grow, shrink and are sorted. The host repeats the steps to check the result.

mod host;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nestra::vector::Float2;
use nestra::{Device, Function, Kernel, Launch, Source};

use self::host::Particle;

type Cells = Vec<Vec<Particle>>;

/// Moves particles in a cell list, and draws where they end up.
#[derive(Parser)]
struct Options {
    #[arg(default_value = "particles.png")]
    out: PathBuf,
    /// The number of cells along each side of the square.
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u16).range(3..=256))]
    side: u16,
    #[arg(long, default_value_t = 300)]
    steps: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

const PARTICLES_PER_CELL: usize = 4;
const PIXELS_PER_CELL: usize = 20;

struct Outcome {
    start: Vec<Particle>,
    cells: Cells,
    energy: f64,
    time: Duration,
}

fn simulate(device: &Device, side: usize, steps: u32, seed: u64) -> Result<Outcome> {
    // Without fused multiplications, the GPU rounds exactly as the host does.
    let source = Source::named(
        "examples/particles/particles.cu",
        include_str!("particles.cu"),
    )
    .define("SIDE", side)
    .option("--fmad=false");
    let entries = (
        Function::<(u64,), Particle>::named("create"),
        Kernel::<(&Vec<Particle>, &mut Cells)>::named("scatter"),
        Kernel::<(&mut Cells,)>::named("accelerate"),
        ["drift", "admit"].map(Kernel::<(&mut Cells, &mut Cells)>::named),
        Kernel::<(&Cells, &mut f64)>::named("add_energy"),
    );
    let (create, scatter, accelerate, [drift, admit], add_energy) =
        device.compile(source, entries)?;

    let (empty, count) = (vec![vec![]; side * side], PARTICLES_PER_CELL * side * side);
    let (mut cells, mut arrivals) = (device.upload(&empty)?, device.upload(&empty)?);
    let (all, mut energy) = (Launch::threads(count), device.upload(&0.0)?);
    // SAFETY: each particle and each cell has one writer at a time, and arrivals are appended atomically.
    unsafe {
        let start = create.map(count, (seed,))?;
        scatter.launch(all, (&start, &mut arrivals))?;
        admit.launch(all, (&mut cells, &mut arrivals))?;
        let time = device.time(|| {
            (0..steps).try_for_each(|_| {
                accelerate.launch(all, (&mut cells,))?;
                drift.launch(all, (&mut cells, &mut arrivals))?;
                admit.launch(all, (&mut cells, &mut arrivals))
            })
        })?;
        add_energy.launch(all, (&cells, &mut energy))?;
        Ok(Outcome {
            start: start.download()?,
            cells: cells.download()?,
            energy: energy.download()?,
            time,
        })
    }
}

/// Fails unless the host, which has no cells, gets the very same particles.
fn check(outcome: &Outcome, side: usize, steps: u32) -> Result<()> {
    let mut particles = outcome.start.clone();
    (0..steps).for_each(|_| host::step(&mut particles, side as f32));
    let (mut cells, mut energy) = (vec![vec![]; side * side], 0.0);
    for particle in particles {
        let (Float2 { x, y }, v) = (particle.position, particle.velocity);
        energy += f64::from((v.x * v.x + v.y * v.y) / 2.0);
        cells[y as usize % side * side + x as usize % side].push(particle);
    }
    ensure!(outcome.cells == cells, "the host's particles differ");
    ensure!(
        (outcome.energy - energy).abs() <= 1e-9 * energy,
        "the host's energy differs"
    );
    Ok(())
}

/// Draws each particle as a disc in the colour of its kind, and returns the pixels' bytes.
fn draw(cells: &Cells, width: usize) -> Vec<u8> {
    const COLOURS: [[u8; 3]; 3] = [[230, 159, 0], [0, 114, 178], [0, 158, 115]];
    const RADIUS: isize = 4;
    let mut pixels = vec![[255; 3]; width * width];
    for Particle { position, kind, .. } in cells.iter().flatten() {
        let pixel = |at: f32, offset: isize| {
            ((at * PIXELS_PER_CELL as f32) as isize + offset).rem_euclid(width as isize) as usize
        };
        for dy in -RADIUS..=RADIUS {
            for dx in (-RADIUS..=RADIUS).filter(|dx| dx * dx + dy * dy < RADIUS * RADIUS) {
                pixels[pixel(position.y, dy) * width + pixel(position.x, dx)] =
                    COLOURS[*kind as usize];
            }
        }
    }
    pixels.concat()
}

fn main() -> Result<()> {
    let Options {
        out,
        side,
        steps,
        seed,
    } = Options::parse();
    let (device, side) = (Device::auto()?, usize::from(side));
    let outcome = simulate(&device, side, steps, seed)?;
    check(&outcome, side, steps)?;

    let (width, cannot) = (side * PIXELS_PER_CELL, || {
        format!("cannot write {}", out.display())
    });
    let mut encoder = png::Encoder::new(
        std::fs::File::create(&out).with_context(cannot)?,
        width as u32,
        width as u32,
    );
    encoder.set_color(png::ColorType::Rgb);
    encoder
        .write_header()?
        .write_image_data(&draw(&outcome.cells, width))?;
    println!(
        "{steps} steps of {} particles took {:.1?} on {device}, and match the host's. The kinetic energy \
         is {:.4}, and the picture is {}",
        outcome.start.len(),
        outcome.time,
        outcome.energy,
        out.display()
    );
    Ok(())
}

#[test]
fn the_particles_change_cells_and_match_the_hosts() -> Result<()> {
    let (side, steps) = (8, 30);
    let outcome = simulate(&Device::auto()?, side, steps, 1)?;
    let column = |particle: &Particle| particle.position.x as usize;
    let mut particles = outcome.cells.iter().flatten();
    assert!(particles.any(|it| column(it) != column(&outcome.start[it.id as usize])));
    assert!(draw(&outcome.cells, side * PIXELS_PER_CELL).contains(&114));
    check(&outcome, side, steps)
}

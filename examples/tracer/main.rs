//! A ray tracer over a boxed tree of enum shapes that share their materials. Each frame moves one
//! ball by sending twelve bytes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use nestra::vector::{Float3, UChar3};
use nestra::{Device, Launch, Nested, Source};

#[derive(Nested)]
struct Material {
    colour: Float3,
    /// The share of light that it reflects.
    mirror: f32,
}

#[derive(Nested)]
struct Ball {
    centre: Float3,
    radius: f32,
}

#[derive(Nested)]
enum Shape {
    Floor {
        material: Arc<Material>,
    },
    Sphere {
        ball: Ball,
        material: Arc<Material>,
    },
    Pair {
        bounds: Option<Ball>,
        left: Box<Shape>,
        right: Box<Shape>,
    },
}

/// Renders a bouncing ball, and writes the frames one above the other.
#[derive(Parser)]
struct Options {
    #[arg(default_value = "tracer.png")]
    out: PathBuf,
}

const WIDTH: u32 = 640;
const HEIGHT: u32 = 300;
const FRAMES: u32 = 3;

fn pair(bounds: Option<Ball>, left: Shape, right: Shape) -> Shape {
    let (left, right) = (Box::new(left), Box::new(right));
    Shape::Pair {
        bounds,
        left,
        right,
    }
}

/// `count` beads in a row, as a balanced tree.
fn beads(first: usize, count: usize, materials: &[Arc<Material>]) -> Shape {
    let x = (first as f32 + count as f32 / 2.0) * 0.7 - 5.6;
    let (centre, radius) = ([x, 0.33, 2.5].into(), count as f32 * 0.35 - 0.02);
    let (ball, half) = (Ball { centre, radius }, count / 2);
    if count == 1 {
        let material = materials[first % materials.len()].clone();
        return Shape::Sphere { ball, material };
    }
    pair(
        Some(ball),
        beads(first, half, materials),
        beads(first + half, count - half, materials),
    )
}

/// Where the large ball is.
fn bounce(frame: u32) -> Float3 {
    [
        2.0 * frame as f32 - 2.0,
        1.0 + 0.9 * (frame % 2) as f32,
        0.0,
    ]
    .into()
}

fn scene(frame: u32) -> Shape {
    let material = |colour: [f32; 3], mirror| {
        Arc::new(Material {
            colour: colour.into(),
            mirror,
        })
    };
    let colours = [[0.9, 0.1, 0.1], [0.9, 0.6, 0.05], [0.05, 0.3, 0.9]].map(|it| material(it, 0.1));
    let floor = Shape::Floor {
        material: material([0.7; 3], 0.15),
    };
    let ball = Ball {
        centre: bounce(frame),
        radius: 1.0,
    };
    let large = Shape::Sphere {
        ball,
        material: material([0.9; 3], 0.8),
    };
    pair(None, large, pair(None, floor, beads(0, 16, &colours)))
}

/// The pixels of each frame.
fn render(device: &Device, scene: &Shape, frames: u32) -> Result<Vec<Vec<UChar3>>> {
    let source = Source::named("examples/tracer/trace.cu", include_str!("trace.cu"));
    let trace = device.kernel::<(&mut Vec<UChar3>, u32, &Shape)>(source, "trace")?;
    let count = (WIDTH * HEIGHT) as usize;
    let (mut scene, mut pixels) = (
        device.upload(scene)?,
        device.upload(&vec![UChar3::default(); count])?,
    );
    let mut all = Vec::new();
    for frame in 1..=frames {
        // SAFETY: each thread writes its own pixel, and the tree is under 32 deep.
        unsafe { trace.launch(Launch::threads(count), (&mut pixels, WIDTH, &scene)) }?;
        all.push(pixels.download()?);
        scene
            .part_mut("Pair.left.Sphere.ball.centre")?
            .update(&bounce(frame))?;
    }
    Ok(all)
}

fn main() -> Result<()> {
    let (Options { out }, device) = (Options::parse(), Device::auto()?);
    let frames = render(&device, &scene(0), FRAMES)?;
    let bytes: Vec<_> = frames
        .into_iter()
        .flatten()
        .flat_map(<[u8; 3]>::from)
        .collect();

    let file =
        std::fs::File::create(&out).with_context(|| format!("cannot write {}", out.display()))?;
    let mut encoder = png::Encoder::new(file, WIDTH, HEIGHT * FRAMES);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&bytes)?;
    println!(
        "rendered {FRAMES} frames on {device} into {}",
        out.display()
    );
    Ok(())
}

#[test]
fn moving_the_ball_gives_the_picture_of_a_scene_uploaded_with_it_there() -> Result<()> {
    let device = Device::auto()?;
    let (moved, fresh) = (
        render(&device, &scene(0), 2)?,
        render(&device, &scene(1), 1)?,
    );
    assert!(moved[1] == fresh[0] && moved[0] != fresh[0]);
    Ok(())
}

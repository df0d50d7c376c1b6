//! The particles, and the same physics as `particles.cu` on the host. Neighbours are found by sorting
//! along one axis, so that a mistake in the cell list cannot be repeated here.

use nestra::Nested;
use nestra::vector::Float2;

#[derive(Nested, Clone, Copy, PartialEq)]
pub struct Particle {
    pub position: Float2,
    pub velocity: Float2,
    pub id: u32,
    pub kind: u32,
}

fn force_on(particle: &Particle, other: &Particle, side: f32) -> [f32; 2] {
    let (a, b) = (particle.position, other.position);
    let away = [a.x - b.x, a.y - b.y].map(|it| it - (it / side).round_ties_even() * side);
    let distance = (away[0] * away[0] + away[1] * away[1]).sqrt();
    let strength = match distance {
        0.0 | 1.0.. => return [0.0; 2],
        ..0.4 => 2.0 - 5.0 * distance,
        _ if particle.kind == other.kind => -0.3 * (1.0 - distance),
        _ => 0.4 * (1.0 - distance),
    };
    away.map(|it| (it * strength / distance * 4096.0).round_ties_even() / 4096.0)
}

/// Advances `particles`, which are in the order of their ids, in a square of this `side`.
pub fn step(particles: &mut [Particle], side: f32) {
    let mut sorted = particles.to_vec();
    sorted.sort_by(|a, b| a.position.x.total_cmp(&b.position.x));
    let mut forces = vec![[0.0; 2]; particles.len()];
    for (place, left) in sorted.iter().enumerate() {
        let onwards = sorted[place + 1..].iter().map(|it| (it, 0.0));
        let wrapped = sorted[..place].iter().map(|it| (it, side));
        let near = (onwards.chain(wrapped))
            .take_while(|(it, shift)| it.position.x + shift - left.position.x < 1.25);
        for (right, _) in near {
            for (axis, force) in force_on(left, right, side).into_iter().enumerate() {
                forces[left.id as usize][axis] += force;
                forces[right.id as usize][axis] -= force;
            }
        }
    }
    for (
        Particle {
            position, velocity, ..
        },
        [x, y],
    ) in particles.iter_mut().zip(forces)
    {
        for (position, velocity, force) in [
            (&mut position.x, &mut velocity.x, x),
            (&mut position.y, &mut velocity.y, y),
        ] {
            *velocity = *velocity * 0.875 + force * 0.0078125;
            *position += *velocity;
            *position -= (*position / side).floor() * side;
        }
    }
}

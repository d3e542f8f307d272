//! Two ways to do one thing, timed in turns.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

/// Runs an operation the given number of times, and returns the time that counts.
pub type Side<'a> = Box<dyn FnMut(u64) -> Duration + 'a>;

pub struct Contest<'a> {
    /// Its row in the scorecard.
    pub name: &'static str,
    pub measure: &'static str,
    pub ours: Side<'a>,
    pub baseline_name: &'static str,
    pub baseline: Side<'a>,
}

impl<'a> Contest<'a> {
    pub fn new(
        name: &'static str,
        measure: &'static str,
        ours: Side<'a>,
        (baseline_name, baseline): (&'static str, Side<'a>),
    ) -> Self {
        Self { name, measure, ours, baseline_name, baseline }
    }

    /// The median seconds an operation for our side and the baseline, over rounds that take turns.
    pub fn run(&mut self) -> [f64; 2] {
        let (rounds, slice) = if super::is_smoke_test() { (1, 0.0) } else { (21, 0.15) };
        let mut sides = [&mut self.ours, &mut self.baseline].map(|side| {
            let mut count = 1;
            while timed(|| side(count)).1.as_secs_f64() < slice {
                count *= 2;
            }
            (side, count, Vec::new())
        });
        let start = Instant::now();
        for _ in (0..rounds).take_while(|&round| round < 5 || start.elapsed().as_secs() < 5) {
            for (side, count, samples) in &mut sides {
                samples.push(side(*count).as_secs_f64() / *count as f64);
            }
        }
        sides.map(|(_, _, samples)| median(samples))
    }
}

/// Times `operation` on a random one of `inputs` each time, with the drop of its result.
pub fn on_random<'a, I, O>(
    inputs: &'a [I],
    mut operation: impl FnMut(&'a I) -> O + 'a,
) -> Side<'a> {
    let mut random = fastrand::Rng::with_seed(2);
    Box::new(move |count| {
        let start = Instant::now();
        for _ in 0..count {
            black_box(operation(&inputs[random.usize(..inputs.len())]));
        }
        start.elapsed()
    })
}

/// Times `operation` alone: inputs are made before and results are freed after, in small batches.
pub fn on_fresh<'a, I, O>(
    batch: u64,
    mut input: impl FnMut() -> I + 'a,
    mut operation: impl FnMut(I) -> O + 'a,
) -> Side<'a> {
    Box::new(move |count| {
        let batches = (0..count).step_by(batch as usize).map(|done| batch.min(count - done));
        let timed = batches.map(|size| {
            let mut inputs: Vec<I> = (0..size).map(|_| input()).collect();
            let mut outputs = Vec::with_capacity(inputs.len());
            let start = Instant::now();
            outputs.extend(inputs.drain(..).map(&mut operation));
            let elapsed = start.elapsed();
            black_box(outputs);
            elapsed
        });
        timed.sum()
    })
}

pub fn timed<T>(operation: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (operation(), start.elapsed())
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-6 => format!("{:.0} ns", seconds * 1e9),
        ..1e-3 => format!("{:.2} µs", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

//! Seeded damage to a text.

/// The seed, then copies of it in which a few stretches have been replaced by other stretches.
pub fn mutations(seed: &'static str) -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..3000).map(move |round| {
        let mut text = seed.to_owned();
        for _ in 0..round % 4 {
            let [to, from] = [text.len(), seed.len()].map(|len| {
                let start = random.usize(..=len);
                start..len.min(start + random.usize(..6))
            });
            text.replace_range(to, &seed[from]);
        }
        text
    })
}

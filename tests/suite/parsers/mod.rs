//! The fuzzers' checks, on seeded mutations of the fuzzers' seeds.

mod checks;

/// The seed, then copies of it in which a few stretches have been replaced by other stretches.
fn mutations(seed: &'static str) -> impl Iterator<Item = String> {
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

#[test]
fn selectors_read_back_from_their_own_text() {
    mutations(include_str!("seeds/selector/all-operators")).for_each(|it| checks::selector(&it));
}

#[test]
fn any_loan_record_is_an_error_or_a_clean_return() {
    let seed = include_str!("seeds/loan_record/all-originals");
    mutations(seed).for_each(|text| checks::loan_record(&text));
}

#[test]
fn list_edits_settle_their_item_and_keep_the_others() {
    let seed = include_str!("seeds/annotation_list/padded");
    mutations(seed).for_each(|text| checks::annotation_list(&text));
}

//! The fuzzers' checks, on seeded mutations of the fuzzers' seeds.

mod checks;
mod mutations;

use self::mutations::mutations;

#[test]
fn selectors_read_back_from_their_own_text() {
    mutations(include_str!("seeds/selector/all-operators")).for_each(|it| checks::selector(&it));
}

#[test]
#[cfg(feature = "runtime")]
fn any_loan_record_is_an_error_or_names_its_holder() {
    let seed = include_str!("seeds/loan_record/all-originals");
    mutations(seed).for_each(|text| checks::loan_record(&text));
}

#[test]
fn list_edits_settle_their_item_and_keep_the_others() {
    let seed = include_str!("seeds/annotation_list/padded");
    mutations(seed).for_each(|text| checks::annotation_list(&text));
}

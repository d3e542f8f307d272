//! The fuzzers' checks, on seeded mutations of the fuzzers' seeds.

mod checks;
#[cfg(feature = "runtime")]
mod loans;
mod mutations;
#[cfg(feature = "runtime")]
mod replies;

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
#[cfg(feature = "runtime")]
fn any_loan_record_is_restored_by_its_holder_or_left_as_it_is() {
    let list = serde_json::json!([{"key": "b", "n": 0}, {"key": "a", "n": 5}]);
    let original = serde_json::json!({"gone": "x", "list": list, "was": null});
    for seed in
        [include_str!("seeds/loan_record/version-1"), include_str!("seeds/loan_record/version-3")]
    {
        assert_eq!(loans::loan_restore(seed).as_ref(), Some(&original));
        mutations(seed).take(100).for_each(|text| drop(loans::loan_restore(&text)));

        // Most damage stops at the parser. Damage to the fields that is still JSON sometimes gets past it.
        let (head, fields) = seed.split_at(seed.find(r#""fields""#).unwrap());
        let is_json = |text: &String| serde_json::from_str::<serde_json::Value>(text).is_ok();
        let damaged =
            mutations(fields).filter(|text| text != fields).map(|text| format!("{head}{text}"));
        let restored =
            damaged.filter(is_json).take(250).filter_map(|text| loans::loan_restore(&text));
        assert!(restored.count() > 5);
    }
}

#[test]
fn list_edits_settle_their_item_and_keep_the_others() {
    let seed = include_str!("seeds/annotation_list/padded");
    mutations(seed).for_each(|text| checks::annotation_list(&text));
}

#[test]
#[cfg(feature = "runtime")]
fn a_reply_reads_the_same_however_it_is_cut() {
    let json = [include_str!("seeds/json_reply/list"), include_str!("seeds/json_reply/watch")];
    for (seed, is_watch) in json.into_iter().zip([false, true]) {
        assert_eq!(replies::read(seed.as_bytes(), 5, "application/json", is_watch).0.len(), 2);
        mutations(seed).take(400).for_each(|text| replies::json_reply(text.as_bytes()));
    }
    let protobuf =
        [include_str!("seeds/protobuf_reply/list"), include_str!("seeds/protobuf_reply/watch")];
    for (seed, is_watch) in protobuf.into_iter().zip([false, true]) {
        let format = "application/vnd.kubernetes.protobuf";
        assert_eq!(replies::read(seed.as_bytes(), 5, format, is_watch).0.len(), 2);
        mutations(seed).take(400).for_each(|text| replies::protobuf_reply(text.as_bytes()));
    }
}

#[test]
#[cfg(feature = "runtime")]
fn a_damaged_protobuf_pod_reads_the_same_whole_and_packed() {
    let damaged = mutations(include_str!("seeds/protobuf_pod/pod")).take(600);
    assert!(damaged.filter(|text| replies::protobuf_pod(text.as_bytes())).count() > 150);
}

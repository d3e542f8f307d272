use std::collections::BTreeSet;

use kube_core::ObjectMeta;

use super::*;
use crate::collections::Fingerprints;

#[test]
fn emptied_buckets_and_lists_are_freed() {
    let mut table = Table::default();
    for number in 0..100 {
        let meta = ObjectMeta {
            name: Some("p".into()),
            namespace: Some(format!("fresh-{number}")),
            labels: Some([("app".into(), number.to_string())].into()),
            ..ObjectMeta::default()
        };
        table.insert(Filing::new(&meta, Fingerprints::new()), number);
    }
    assert_eq!(table.buckets.iter().count(), 100);

    let rows: Vec<RowId> = table.rows.iter().map(|(row, _)| row).collect();
    let removed: BTreeSet<i32> = rows.into_iter().map(|row| table.remove(row)).collect();

    assert_eq!(removed, BTreeSet::from_iter(0..100));
    assert!(
        table.by_name.is_empty()
            && table.by_uid.is_empty()
            && table.rows.is_bare()
            && table.buckets.is_bare()
    );
}

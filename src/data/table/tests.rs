use kube_core::ObjectMeta;

use super::*;
use crate::data::fingerprint::Fingerprints;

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
    assert_eq!(table.buckets.len(), 100);

    let rows: Vec<Id> = table.rows.iter().map(|(row, _)| row).collect();
    let removed: Vec<i32> = rows.into_iter().map(|row| table.remove(row)).collect();

    assert_eq!(removed, Vec::from_iter(0..100));
    assert_eq!((table.names.len(), table.buckets.len()), (0, 0));
    assert_eq!((table.rows.list_count(), table.buckets.list_count()), (0, 0));
}

//! Tests lookups by the ID of an earlier container run, which the pod's status no longer lists.

use super::{kubelet::Kubelet, *};

#[test]
fn a_run_of_a_crash_loop_is_found_for_as_long_as_a_deleted_pod() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let mut pod = Kubelet::admit("p", true, 100);
    let mut loop_at = |writer: &mut Writer, second| {
        pod.start(second);
        put(writer, &pod.pod, Presence::Live, second);
        pod.crash(second);
        put(writer, &pod.pod, Presence::Live, second);
    };
    let restarts =
        |writer: &Writer, id| writer.directory.by_container_id(id).map(|it| it.restarts());
    loop_at(&mut writer, 100);
    loop_at(&mut writer, 110);
    assert_eq!([restarts(&writer, "p-0"), restarts(&writer, "p-1")], [Some(0), Some(1)]);
    assert_eq!(writer.directory.by_uid("p").unwrap().containers().len(), 1);

    loop_at(&mut writer, 110 + REMEMBERED);
    assert_eq!([restarts(&writer, "p-0"), restarts(&writer, "p-1")], [None, Some(1)]);
    (0..500).for_each(|_| loop_at(&mut writer, 200));
    assert_eq!(writer.directory.by_uid("p").unwrap().container_ids().count(), 34);
}

#[test]
fn a_run_keeps_the_image_that_it_had() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let mut pod = Kubelet::admit("p", true, 100);
    let mut images_after = |pod: &Kubelet| {
        put(&mut writer, &pod.pod, Presence::Live, 100);
        let image = |id| {
            writer.directory.by_container_id(id).map_or("-".into(), |it| it.image().to_owned())
        };
        ["p-0", "p-1"].map(image)
    };
    pod.start(100);
    assert_eq!(images_after(&pod), ["app:1", "-"]);
    pod.pod["spec"]["containers"][0]["image"] = json!("app:2");
    assert_eq!(images_after(&pod), ["app:1", "-"]);
    pod.crash(100);
    assert_eq!(images_after(&pod), ["app:1", "-"]);
    pod.start(100);
    assert_eq!(images_after(&pod), ["app:1", "app:2"]);
    pod.crash(5000);
    put(&mut writer, &pod.pod, Presence::Live, 5000);
    assert_eq!(writer.directory.by_container_id("p-0").unwrap().image(), "app:1");
}

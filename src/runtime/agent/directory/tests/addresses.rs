//! Tests lookups by IP address, with event orders and statuses that the model test never produces.

use super::*;

const ADDRESS: &str = "10.0.0.7";

/// Returns the UID that `by_ip` gives, and that `by_ip_at` gives for each of `seconds`. It also
/// asserts that the order in which the two pods arrive makes no difference.
fn answers<const N: usize>(pods: [&Value; 2], seconds: [i64; N]) -> (String, [String; N]) {
    let [forwards, backwards] = [[pods[0], pods[1]], [pods[1], pods[0]]].map(|pods| {
        let mut writer = Writer::new(OwnerGraph::default(), settings());
        pods.into_iter().for_each(|pod| put(&mut writer, pod, Presence::Live, 1000));
        let (directory, address) = (writer.directory, ADDRESS.parse().unwrap());
        let then = |second| uid(directory.by_ip_at(address, time(second))).unwrap_or_default();
        (uid(directory.by_ip(address)).unwrap_or_default(), seconds.map(then))
    });
    assert_eq!(forwards, backwards);
    forwards
}

#[test]
fn a_finished_pod_wins_over_one_that_says_it_has_run_since_before() {
    let (stale, mut job) = (running("stale", ADDRESS, 100), running("job", ADDRESS, 200));
    finish(&mut job, 300);
    let (now, then) = answers([&stale, &job], [99, 199, 200, 300, 301]);
    assert_eq!((&*now, then), ("job", ["", "stale", "job", "job", ""].map(String::from)));
}

#[test]
fn a_pod_that_lost_its_address_to_a_forgotten_one_has_it_again_only_on_new_evidence() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let (stale, mut job) = (running("stale", ADDRESS, 100), running("job", ADDRESS, 200));
    finish(&mut job, 300);
    put(&mut writer, &stale, Presence::Live, 310);
    put(&mut writer, &job, Presence::Deleted, 310);
    writer.tidy(at(400));
    put(&mut writer, &stale, Presence::Live, 400);

    let (directory, address) = (writer.directory.clone(), ADDRESS.parse().unwrap());
    let then = |second| uid(directory.by_ip_at(address, time(second))).unwrap_or_default();
    assert!(directory.by_uid("job").is_none() && !directory.by_ip(address).unwrap().holds_ips());
    assert_eq!([199, 250, 400].map(then), ["stale", "", ""]);
    put(&mut writer, &running("stale", ADDRESS, 500), Presence::Live, 500);
    assert_eq!([250, 501].map(then), ["", "stale"]);
}

#[test]
fn nobody_had_an_address_between_two_pods() {
    let (mut old, mut new) = (running("old", ADDRESS, 100), running("new", ADDRESS, 300));
    finish(&mut old, 200);
    finish(&mut new, 400);
    let (now, then) = answers([&old, &new], [150, 250, 350, 401]);
    assert_eq!((&*now, then), ("new", ["old", "", "new", ""].map(String::from)));
}

#[test]
fn a_pod_that_failed_with_its_node_had_its_address_until_the_next_started() {
    let (mut lost, new) = (running("lost", ADDRESS, 100), running("new", ADDRESS, 300));
    lost["status"]["phase"] = json!("Failed");
    let setup = json!({"name": "setup", "state": {"terminated": {"finishedAt": time(101)}}});
    lost["status"]["initContainerStatuses"] = json!([setup]);
    let (now, then) = answers([&lost, &new], [299, 300]);
    assert_eq!((&*now, then), ("new", ["lost", "new"].map(String::from)));
}

#[test]
fn a_terminating_pod_yields_to_one_of_the_same_second() {
    let (mut going, staying) = (running("z", ADDRESS, 100), running("a", ADDRESS, 100));
    going["metadata"]["deletionTimestamp"] = json!(time(130));
    assert_eq!(answers([&going, &staying], [150]), ("a".into(), ["".into()]));
}

#[test]
fn a_finished_pod_whose_status_loses_its_address_still_had_it() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let mut pod = running("job", ADDRESS, 100);
    put(&mut writer, &pod, Presence::Live, 100);
    finish(&mut pod, 110);
    pod["status"]["podIP"].take();
    put(&mut writer, &pod, Presence::Live, 120);
    let then = |second| uid(writer.directory.by_ip_at(ADDRESS.parse().unwrap(), time(second)));
    assert_eq!([then(110), then(111)], [Some("job".to_owned()), None]);
}

#[test]
fn a_pod_that_moves_leaves_its_old_address_to_the_pod_that_has_it() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    put(&mut writer, &running("moves", ADDRESS, 100), Presence::Live, 100);
    put(&mut writer, &running("stays", ADDRESS, 200), Presence::Live, 200);
    put(&mut writer, &running("moves", "10.0.0.8", 300), Presence::Live, 300);
    let holder = |address: &str| uid(writer.directory.by_ip(address.parse().unwrap())).unwrap();
    assert_eq!([holder(ADDRESS), holder("10.0.0.8")], ["stays", "moves"]);
}

#[test]
fn an_answer_says_whether_the_pod_still_holds_the_address() {
    let holds_after = |presence, change: fn(&mut Value)| {
        let mut writer = Writer::new(OwnerGraph::default(), settings());
        let mut pod = running("p", ADDRESS, 100);
        put(&mut writer, &pod, Presence::Live, 100);
        change(&mut pod);
        put(&mut writer, &pod, presence, 120);
        let by_ip = writer.directory.by_ip(ADDRESS.parse().unwrap());
        [by_ip, writer.directory.by_uid("p")].map(|pod| pod.unwrap().holds_ips())
    };
    assert_eq!(holds_after(Presence::Live, |_| {}), [true, true]);
    assert_eq!(holds_after(Presence::Deleted, |_| {}), [false, false]);
    assert_eq!(holds_after(Presence::Live, |pod| finish(pod, 110)), [false, false]);
    let moves = |pod: &mut Value| pod["status"]["podIP"] = json!("10.0.0.8");
    assert_eq!(holds_after(Presence::Live, moves), [false, true]);
}

#[test]
fn a_pod_on_the_hosts_network_holds_no_address() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let mut pod = running("p", ADDRESS, 100);
    pod["spec"]["hostNetwork"] = json!(true);
    put(&mut writer, &pod, Presence::Live, 100);
    assert!(!writer.directory.by_uid("p").unwrap().holds_ips());
}

#[test]
fn an_address_is_one_key_however_it_is_spelt() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let mut pod = running("dual", "", 100);
    pod["status"]["podIPs"] = json!([{"ip": "010.0.0.07"}, {"ip": "FD00:0::7"}]);
    put(&mut writer, &pod, Presence::Live, 100);
    for address in [ADDRESS, "::ffff:10.0.0.7", "fd00::7"].map(|text| text.parse().unwrap()) {
        assert_eq!(uid(writer.directory.by_ip(address)).unwrap(), "dual");
        assert_eq!(uid(writer.directory.by_ip_at(address, time(100))).unwrap(), "dual");
    }
}

#[test]
fn an_annotation_cannot_take_another_pods_uid() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let mut impostor = running("impostor", "", 100);
    impostor["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "real"});
    put(&mut writer, &running("real", "", 100), Presence::Live, 100);
    put(&mut writer, &impostor, Presence::Live, 100);
    assert_eq!(uid(writer.directory.by_uid("real")).unwrap(), "real");
}

#[test]
fn only_the_latest_deletions_are_remembered_through_a_compaction() {
    let retention = Retention::new(3, Duration::from_secs(60));
    let mut writer = Writer::new(OwnerGraph::default(), Settings { retention, ..settings() });
    let pod = |number: u8| running(&number.to_string(), &format!("10.0.0.{number}"), 100);
    (0..=200).for_each(|number| put(&mut writer, &pod(number), Presence::Live, 100));
    (1..=200).for_each(|number| put(&mut writer, &pod(number), Presence::Deleted, 100));
    let found = |writer: &Writer| {
        let by_ip = |number: u8| uid(writer.directory.by_ip([10, 0, 0, number].into()));
        Vec::from_iter((0..=200).filter_map(by_ip))
    };
    assert_eq!(found(&writer), ["0", "198", "199", "200"]);
    assert!(!writer.directory.table.read().is_sparse());
    writer.tidy(at(160));
    assert_eq!(found(&writer), ["0"]);
    assert!(writer.directory.by_container_id("0-0").is_some());
}

#[test]
fn a_uid_is_found_as_a_cgroup_spells_it() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    put(&mut writer, &running("1f-2e-3d", "", 100), Presence::Live, 100);
    assert_eq!(uid(writer.directory.by_uid("1f_2e_3d")).unwrap(), "1f-2e-3d");
}

fn attached(uid: &str, networks: Value, since: i64) -> Value {
    let mut pod = running(uid, "10.0.0.99", since);
    pod["metadata"]["annotations"] =
        json!({"k8s.v1.cni.cncf.io/network-status": networks.to_string()});
    pod
}

#[test]
fn a_further_address_answers_but_is_never_taken_from_a_pod_whose_primary_one_it_is() {
    let networks = json!([{"default": true, "ips": ["10.0.0.98"]}, {"ips": [ADDRESS, "junk", "fd00::1/64"]}, {}]);
    let (first, second) = (running("first", ADDRESS, 100), attached("second", networks, 200));
    assert_eq!(answers([&first, &second], [250]), ("first".into(), ["first".into()]));

    let mut writer = Writer::new(OwnerGraph::default(), settings());
    put(&mut writer, &second, Presence::Live, 200);
    let pod = writer.directory.by_uid("second").unwrap();
    assert_eq!(
        format!("{:?} {:?}", pod.ips(), pod.secondary_ips()),
        "[10.0.0.99] [10.0.0.7, fd00::1]"
    );

    put(&mut writer, &attached("second", json!("damaged"), 200), Presence::Live, 400);
    let then = |second| uid(writer.directory.by_ip_at(ADDRESS.parse().unwrap(), time(second)));
    assert_eq!([then(399), then(401)], [Some("second".to_owned()), None]);
}

#[test]
fn a_further_address_that_moves_is_not_backdated() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let (with, without) = (json!([{"ips": ["10.1.0.1", ADDRESS]}]), json!([{"ips": ["10.1.0.1"]}]));
    put(&mut writer, &attached("x", json!([{"ips": [ADDRESS]}]), 100), Presence::Live, 100);
    let y = |networks| {
        let mut pod = attached("y", networks, 150);
        pod["status"]["podIP"] = json!("10.0.0.98");
        pod
    };
    put(&mut writer, &y(without), Presence::Live, 150);
    put(&mut writer, &attached("x", json!([]), 100), Presence::Live, 200);
    put(&mut writer, &y(with), Presence::Live, 201);
    let then = |address: &str, second| {
        uid(writer.directory.by_ip_at(address.parse().unwrap(), time(second))).unwrap()
    };
    assert_eq!(
        [then(ADDRESS, 160), then(ADDRESS, 202), then("10.1.0.1", 160), then("10.0.0.98", 160)],
        ["x", "y", "y", "y"]
    );
}

#[test]
fn a_reboot_shows_in_a_lost_run_though_the_condition_stayed_true() {
    let (mut job, mut rebooted) = (
        running("job", ADDRESS, 110),
        with_sandbox(running("rebooted", ADDRESS, 300), "True", 100),
    );
    finish(&mut job, 150);
    let lost = json!({"reason": "Unknown", "exitCode": 255, "startedAt": time(101), "finishedAt": time(290)});
    rebooted["status"]["containerStatuses"][0]["lastState"] = json!({"terminated": lost});
    assert_eq!(answers([&job, &rebooted], [105, 130, 200, 300]).1, ["", "job", "", "rebooted"]);
    rebooted["status"]["containerStatuses"][0]["lastState"]["terminated"]["reason"] =
        json!("Error");
    assert_eq!(answers([&job, &rebooted], [130]).1, ["job"]);
}

#[test]
fn a_run_that_spans_anothers_restart_shows_that_the_sandbox_was_the_same() {
    let mut pod = with_sandbox(running("p", ADDRESS, 100), "False", 302);
    let run = |from, to| json!({"terminated": {"startedAt": time(from), "finishedAt": time(to)}});
    pod["status"]["phase"] = json!("Succeeded");
    pod["status"]["containerStatuses"] = json!([
        {"name": "app", "state": run(103, 300)},
        {"name": "sidecar", "restartCount": 1, "state": run(210, 300), "lastState": run(102, 200)},
    ]);
    assert_eq!(
        answers([&pod, &running("other", "", 0)], [101, 102, 205, 301]).1,
        ["", "p", "p", ""]
    );
}

#[test]
fn a_default_network_beside_eth0_answers_but_no_network_of_a_pod_without_a_sandbox() {
    let networks = json!([{"interface": "ovn-udn1", "default": true, "ips": [ADDRESS]}]);
    let mut copy = attached("copy", networks.clone(), 0);
    copy["status"] = json!({});
    assert_eq!(
        answers([&attached("real", networks, 100), &copy], [50, 150]),
        ("real".into(), ["".into(), "real".into()])
    );
}

#[test]
fn a_container_that_ended_while_another_was_pulled_counts() {
    let mut pod = with_sandbox(running("p", ADDRESS, 400), "True", 401);
    let short = json!({"name": "short", "state": {"terminated": {"startedAt": time(100), "finishedAt": time(105)}}});
    pod["status"]["containerStatuses"].as_array_mut().unwrap().push(short);
    assert_eq!(answers([&pod, &running("other", "", 0)], [99, 102]).1, ["", "p"]);
}

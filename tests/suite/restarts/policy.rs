//! Loading, validating and saving a descheduler policy.

use podindex::{
    related::Kind,
    restarts::{EvictorArgs, Policy},
};
use serde_json::json;

/// As users have stored it since 0.1.0. Never edit this: every release must read it.
const STORED: &str = "
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictPerNode: 0
gracePeriodSeconds: 60
metricsProviders: [{source: KubernetesMetrics}]
profiles:
- name: restarts
  pluginConfig:
  - args: {minPodAge: 1h30m, nodeFit: false, noEvictionPolicy: '', namespaceLabelSelector: {}}
    name: DefaultEvictor
  - name: RemovePodsHavingTooManyRestarts
    args: {podRestartThreshold: 100, includingInitContainers: yes, states: ~}
  plugins:
    deschedule: {enabled: [RemovePodsHavingTooManyRestarts, PodLifeTime], disabled: ['*']}
    balance:
- name: spread
  pluginConfig:
  - {name: DefaultEvictor, args: {nodeFit: true}}
  - {name: RemoveDuplicates}
  plugins: {balance: {enabled: [RemoveDuplicates]}}
";

/// As the manual has shown it since 0.1.0. Never edit this either.
const FROM_THE_MANUAL: &str = "
    apiVersion: descheduler/v1alpha2
    kind: DeschedulerPolicy
    maxNoOfPodsToEvictPerNode: 1
    profiles:
    - name: default
      plugins: {deschedule: {enabled: [RemovePodsHavingTooManyRestarts]}}
      pluginConfig:
      - {name: RemovePodsHavingTooManyRestarts, args: {podRestartThreshold: 100}}
";

fn load(text: &str) -> Result<Policy, String> {
    serde_saphyr::from_str(text).map_err(|error| error.without_snippet().to_string())
}

#[test]
fn storage_classes_that_are_set_in_code_serialize_as_in_a_policy_file() {
    let mut evictor = EvictorArgs::default();
    evictor.pod_protections.protect_storage_classes(["fast"]);
    let classes = json!({"PodsWithPVC": {"protectedStorageClasses": [{"name": "fast"}]}});
    assert_eq!(json!(evictor), json!({"podProtections": {"config": classes}}));
}

#[test]
fn a_policy_with_other_plugins_loads_and_survives_saving() {
    let policy = load(STORED).unwrap();
    assert!(policy.is_enabled());
    assert_eq!(policy.passed_over(), ["PodLifeTime", "RemoveDuplicates"]);
    assert_eq!(policy.ignored_fields(), ["metricsProviders"]);
    assert_eq!((policy.limits().per_node, policy.limits().total), (Some(0), None));
    assert_eq!(serde_json::from_value::<Policy>(json!(policy)).unwrap(), policy);
}

#[test]
fn fields_that_the_descheduler_passes_over_are_no_problem() {
    let mut policy = json!(load(FROM_THE_MANUAL).unwrap());
    policy["metadata"] = json!({"name": "policy"});
    policy["profiles"][0]["plugins"]["preEvictionFilter"] = json!({"enabled": ["DefaultEvictor"]});
    let policy: Policy = serde_json::from_value(policy).unwrap();
    assert_eq!(policy.ignored_fields(), ["metadata", "preEvictionFilter"]);
    assert!(policy.problems().is_empty());
}

#[test]
fn a_leftover_from_v1alpha1_is_ignored_unless_it_protected_pods() {
    for (field, value, is_ignored) in [
        ("evictLocalStoragePods", true, true),
        ("ignorePvcPods", false, true),
        ("ignorePvcPods", true, false),
    ] {
        let mut policy = json!(load(FROM_THE_MANUAL).unwrap());
        policy[field] = json!(value);
        let policy: Policy = serde_json::from_value(policy).unwrap();
        assert_eq!(
            (policy.ignored_fields() == [field], policy.problems().is_empty()),
            (is_ignored, is_ignored)
        );
    }
}

#[test]
fn the_policy_from_the_manual_loads() {
    let policy = load(FROM_THE_MANUAL).unwrap();
    assert!(policy.is_enabled() && policy.problems().is_empty());
    assert_eq!((policy.limits().per_node, policy.limits().total), (Some(1), None));
}

#[test]
fn a_plugin_that_is_configured_but_not_enabled_does_not_run() {
    let policy = load(&STORED.replace("[RemovePodsHavingTooManyRestarts, ", "[")).unwrap();
    assert!(!policy.is_enabled());
}

#[test]
fn a_misplaced_limit_is_a_problem_that_survives_saving() {
    let text = STORED.replace("- name: spread", "  maxNoOfPodsToEvictTotal: 1\n- name: spread");
    let policy = load(&text).unwrap();
    let misplaced = podindex::restarts::PolicyError::UnknownField("maxNoOfPodsToEvictTotal".into());
    assert_eq!(policy.problems()[0], misplaced);
    assert_eq!(serde_json::from_value::<Policy>(json!(policy)).unwrap(), policy);
}

#[track_caller]
fn assert_refused(from: &str, to: &str, message: &str) {
    assert!(STORED.contains(from));
    let error = load(&STORED.replace(from, to)).unwrap_err();
    assert!(error.contains(message), "{error}");
}

#[test]
fn a_policy_names_the_kinds_that_it_reads() {
    let classes = "podProtections: {extraEnabled: [PodsWithPVC], \
                   config: {PodsWithPVC: {protectedStorageClasses: [{name: x}]}}}";
    let settings = [
        ("nodeFit: false", "nodeFit: true", Kind::Pod),
        ("gracePeriodSeconds: 60", "nodeSelector: a=b", Kind::Node),
        ("nodeFit: false", "ignorePodsWithoutPDB: true", Kind::PodDisruptionBudget),
        (
            "nodeFit: false",
            "podProtections: {extraEnabled: [PodsWithoutPDB]}",
            Kind::PodDisruptionBudget,
        ),
        ("nodeFit: false", "priorityThreshold: {name: high}", Kind::PriorityClass),
        ("nodeFit: false", classes, Kind::PersistentVolumeClaim),
        ("Selector: {}", "Selector: {matchLabels: {a: b}}", Kind::Namespace),
    ];
    assert_eq!(load(STORED).unwrap().needs(), [Kind::Node].into());
    for (from, to, kind) in settings {
        let policy = load(&STORED.replace(from, to)).unwrap();
        assert_eq!(policy.needs(), [Kind::Node, kind].into(), "{to}");
        assert_eq!(serde_json::from_value::<Policy>(json!(policy)).unwrap(), policy);
    }
}

#[test]
fn a_plugin_under_the_wrong_extension_point_is_reported_and_does_not_run() {
    let policy = load(&STORED.replace("deschedule: {", "filter: {")).unwrap();
    let problem = policy.problems()[0].to_string();
    assert!(problem.contains("RemovePodsHavingTooManyRestarts") && problem.contains("deschedule"));
    assert!(!policy.is_enabled());
}

#[test]
fn what_the_descheduler_refuses_is_refused() {
    let plugin = [
        ("states: [Pending]", "states[0]: unknown variant `Pending`"),
        ("namespaces: {include: [a], exclude: [b]}", "only one of include and exclude"),
        ("labelSelector: {matchLabel: {a: b}}", "unknown field `matchLabel`"),
        ("labelSelector: {matchLabels: {a: b c}}", "invalid label value \"b c\""),
        ("States: []", "unknown field `States`"),
    ];
    for (setting, message) in plugin {
        assert_refused("states: ~", setting, message);
    }
    let evictor = [
        (
            "podProtections: {defaultDisabled: [PodsWithPVC]}",
            "PodsWithPVC belongs in the other list",
        ),
        ("podProtections: {extraEnabled: [PodsWithPVC, PodsWithPVC]}", "listed twice"),
        ("ignorePvcPods: true, podProtections: {defaultDisabled: [DaemonSetPods]}", "deprecated"),
        ("priorityThreshold: {value: 1, name: x}", "only one of value and name"),
        ("priorityThreshold: {value: 2000000001}", "found 2000000001"),
        ("minReplicas: -1", "minReplicas"),
        ("minPodAge: 1d", "minPodAge"),
    ];
    // These go into the profile that does not run the plugin: every entry is checked.
    for (setting, message) in evictor {
        assert_refused("nodeFit: true", setting, message);
    }
    assert_refused("podRestartThreshold: 100, ", "", "podRestartThreshold: must be at least 1");
    assert_refused("name: RemovePodsHavingTooManyRestarts", "name: PodLifeTime", "no pluginConfig");
    assert_refused("name: DefaultEvictor\n", "name: DefaultEvicter\n", "\"DefaultEvicter\"");
    assert_refused("v1alpha2", "v1alpha1", "descheduler/v1alpha1");
    assert_refused("PerNode: 0", "PerNode: -1", "line 4");
}

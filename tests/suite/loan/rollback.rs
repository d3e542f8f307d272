//! Records that others wipe, swap and copy.

use super::*;

/// `object` with the annotations of `revision`, as `kubectl rollout undo` leaves it.
fn rolled_back(object: &Deployment, revision: &Deployment) -> Deployment {
    let mut object = object.clone();
    object.metadata.annotations.clone_from(&revision.metadata.annotations);
    object
}

#[test]
fn a_wiped_or_swapped_record_is_an_error_and_the_override_is_never_saved() {
    let earlier = stepped(&scale_to(0), &deployment(7));
    let borrowed = stepped(&scale_to(0), &deployment(3).with_version(2));
    for revision in [deployment(3), earlier] {
        let object = rolled_back(&borrowed, &revision);
        let stranded = loan::stranded([&Arc::new(object.clone())], |_| true);
        for plan in [plan(&scale_to(0), &object), plan(&closing(), &object), stranded] {
            assert!(plan.is_settled() && !plan.may_remove_finalizer());
            assert_eq!(plan.errors[0].to_string().split(',').next(), Some("a/web: it is on loan"));
        }
        assert!(
            plan(&terms_of(&window().with_uid("other").terminating()), &object).errors.is_empty()
        );
    }
}

#[test]
fn the_mark_keeps_an_object_with_a_lost_record_under_its_holder() {
    let terms = terms_of(&window().with_uid("6f0c")).set(["spec", "replicas"], 0).unwrap();
    let object = rolled_back(&stepped(&terms, &deployment(3)), &deployment(3));
    let mut keys = Vec::new();
    loan::holder_uid(&object, &mut |key| keys.push(key.to_owned()));
    assert_eq!(keys, ["6f0c"]);
}

#[test]
fn a_record_that_comes_back_after_its_loan_does_nothing() {
    let revived = rolled_back(&deployment(0), &stepped(&scale_to(0), &deployment(3)));
    assert_eq!(loan::holder(&revived), Ok(None));
    assert!(plan(&closing(), &revived).may_remove_finalizer());
    assert!(loan::stranded([&Arc::new(revived.clone())], |_| true).may_remove_finalizer());
    assert_eq!(stepped(&closing(), &stepped(&scale_to(1), &revived)), deployment(0));
}

#[test]
fn a_record_from_a_backup_counts_only_when_it_is_accepted() {
    let restored = Arc::new(stepped(&scale_to(0), &deployment(3)).with_uid("new"));
    let original = Ok(deployment(3).with_uid("new"));
    assert!(matches!(plan(&scale_to(0), &*restored).errors[0].kind, ErrorKind::CopiedRecord(_)));
    assert!(plan(&closing(), &*restored).is_settled());

    for plan in [closing().accept(&restored), loan::give_back_copy(&restored)] {
        assert_eq!(patched(&*restored, &plan.give_back[0].patch), original);
    }
    let heir = window().with_uid("heir");
    let step =
        terms_of(&heir).set(["spec", "replicas"], 0).unwrap().accept(&restored).borrow.remove(0);
    let held = patched(&*restored, &step.patch).unwrap();
    assert_eq!(Ok(stepped(&terms_of(&heir.terminating()), &held)), original);

    let never_copied = Arc::new(stepped(&scale_to(0), &deployment(3)));
    assert!(loan::give_back_copy(&never_copied).is_settled());
}

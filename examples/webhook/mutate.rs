use anyhow::Result;
use axum::{Json, Router, routing::post};
use k8s_openapi::api::core::v1::Pod;
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation},
};
use podindex::annotations::Edit;
use serde_json::{from_value, json};

const VOLUME: &str = "injected-scratch";

pub fn router() -> Router {
    Router::new().route("/mutate", post(review))
}

async fn review(Json(review): Json<AdmissionReview<Pod>>) -> Json<AdmissionReview<DynamicObject>> {
    let response = match review.try_into() {
        Ok(request) => {
            mutate(&request).unwrap_or_else(|it| AdmissionResponse::from(&request).deny(it))
        }
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

/// Adds only what is missing, because the API server may show us our own output.
fn mutate(request: &AdmissionRequest<Pod>) -> Result<AdmissionResponse> {
    let response = AdmissionResponse::from(request);
    // A pod's volumes are immutable, so a patch would have any later write refused.
    let (Operation::Create, Some(pod)) = (&request.operation, &request.object) else {
        return Ok(response);
    };
    let mut patch = Edit::mark_volumes_safe([VOLUME])?.patch(pod)?;

    let scratch = json!({"name": VOLUME, "emptyDir": {}});
    let injection = match pod.spec.as_ref().and_then(|spec| spec.volumes.as_ref()) {
        None => Some(("/spec/volumes", json!([scratch]))),
        Some(volumes) if volumes.iter().any(|volume| volume.name == VOLUME) => None,
        Some(_) => Some(("/spec/volumes/-", scratch)),
    };
    if let Some((path, value)) = injection {
        patch.0.push(from_value(json!({"op": "add", "path": path, "value": value}))?);
    }
    Ok(response.with_patch(patch)?)
}

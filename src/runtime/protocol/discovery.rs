//! Telling a kind that has been removed from one that is only missing at the version asked for.

use kube_client::{Client, Result};

/// Whether no version of its group has the `collection`, which is a path. Then its objects are gone.
pub(crate) async fn is_removed(client: &Client, collection: &str) -> Result<bool> {
    let ["", "apis", group, .., plural] = collection.split('/').collect::<Vec<_>>()[..] else {
        return Ok(false);
    };
    let groups = client.list_api_groups().await?.groups;
    for version in groups.iter().filter(|it| it.name == group).flat_map(|it| &it.versions) {
        let served = client.list_api_group_resources(&version.group_version).await?;
        if served.resources.iter().any(|resource| resource.name == plural) {
            return Ok(false);
        }
    }
    Ok(!groups.is_empty())
}

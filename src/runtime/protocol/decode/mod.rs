//! Decodes one object from JSON or protobuf into its Rust type. An object that does not fit the
//! type becomes a `Decoded::Undecodable`, so that it cannot stop a list or a watch.

mod digests;
mod metadata;
mod trim;
mod unmanaged;

use std::{
    any::type_name,
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kube_core::{ObjectMeta, PartialObjectMeta, Resource};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub(crate) use self::metadata::{
    Bare, Decoded, Metadata, Undecodable, find_member, parse_prefix, undecodable,
};
use self::{
    digests::Digests,
    metadata::{Identified, Identity, check_size, json_identity, json_metadata, leading_text},
    trim::Trim,
    unmanaged::Unmanaged,
};
use super::fault::Fault;
use crate::{
    object::{MetaExt, decode_error::describe_decode_error, size::ALWAYS_SAFE_BYTES},
    protobuf::object::Object,
};

/// The bounds that kube's watcher puts on a type. Every derived or built-in resource meets them.
pub trait Watchable:
    Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Watchable for K where
    K: Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

/// A workaround for kube 3, which lacks `Resource::metadata_api`. On later versions, a call on a
/// `K: Resource` resolves to kube's method and not to this one.
#[allow(dead_code, reason = "it is used only with kube 3")]
trait MetadataApi {
    fn metadata_api() -> bool {
        let without_parameters = |name: &'static str| name.split('<').next();
        without_parameters(type_name::<Self>())
            == without_parameters(type_name::<PartialObjectMeta>())
    }
}

impl<K> MetadataApi for K {}

/// Decides from an object's metadata whether to decode the whole object.
pub(crate) type Filter = Arc<dyn Fn(&ObjectMeta) -> bool + Send + Sync>;

/// The settings for decoding objects of type `K`, and what is remembered between them.
#[derive(Clone)]
pub(crate) struct Decoder<K> {
    /// Whether to request JSON, since protobuf could decode differently. Shared, and never unset.
    needs_json: Arc<AtomicBool>,
    /// Decides by name which fields of the metadata are read from protobuf.
    shows_metadata: fn(&str) -> bool,
    pub trim: Trim<K>,
    wanted: Wanted,
    /// Whether an object over the size limit, which guards memory, counts as undecodable.
    is_limited: bool,
    /// Lets a relist skip unchanged objects. `None` unless the objects are kept in a cache.
    pub digests: Option<Digests<K>>,
}

/// Which objects are decoded whole.
#[derive(Clone)]
enum Wanted {
    All,
    Matching(Filter),
    /// Only identities, with no annotations, since kubectl copies a Secret's data into one.
    OnlyIdentities,
}

impl<K: Watchable> Decoder<K> {
    pub fn new() -> Self {
        Self {
            needs_json: Arc::default(),
            shows_metadata: |name| name != "managedFields",
            trim: Trim::default(),
            wanted: Wanted::All,
            is_limited: true,
            digests: None,
        }
    }

    /// A decoder that drops nothing, for reading an object in order to change it.
    pub fn lossless() -> Self {
        let mut decoder = Self { is_limited: false, ..Self::new() };
        decoder.keep_managed_fields();
        decoder.use_json();
        decoder
    }

    /// A decoder of `PartialObjectMeta` that reads only the identity and the owner references.
    pub fn for_owner_graph() -> Self {
        let shows_metadata = |name: &str| {
            matches!(name, "name" | "namespace" | "uid" | "resourceVersion" | "ownerReferences")
        };
        Self { shows_metadata, ..Self::new() }
    }

    pub fn keep_managed_fields(&mut self) {
        self.trim.keeps_managed_fields = true;
        self.shows_metadata = |_| true;
    }

    /// Skips the objects that fail `filter`. `None` skips all, and requests only their metadata.
    pub fn only(self, filter: Option<Filter>) -> Self {
        Self { wanted: filter.map_or(Wanted::OnlyIdentities, Wanted::Matching), ..self }
    }

    pub fn wants_only_metadata(&self) -> bool {
        K::metadata_api() || matches!(self.wanted, Wanted::OnlyIdentities)
    }

    pub fn needs_json(&self) -> bool {
        self.needs_json.load(Ordering::Relaxed)
    }

    /// Makes later requests ask for JSON. Fail with the result to retry the current request.
    pub fn use_json(&self) -> Fault {
        self.needs_json.store(true, Ordering::Relaxed);
        Fault::NeedsJson
    }

    /// Decodes a protobuf object, or fails with `Fault::NeedsJson` if JSON could differ.
    pub fn protobuf(&self, mut object: Object<'_>) -> Result<Decoded<K>, Fault> {
        object.shows_metadata = self.shows_metadata;
        let decoded = self.read_protobuf(&object);
        if object.needs_json() { Err(self.use_json()) } else { decoded }
    }

    fn read_protobuf(&self, object: &Object<'_>) -> Result<Decoded<K>, Fault> {
        if self.is_relisting()
            && let Ok(Identified { metadata }) = object.read()
            && let Some(stored) = self.unchanged(&metadata.uid, object.bytes)
        {
            return Ok(stored);
        }
        if let Some(skipped) = self.skipped(object, protobuf_identity, protobuf_metadata)? {
            return Ok(skipped);
        }
        let reason = match object.check_size().map(|()| object.read()) {
            Ok(Ok(read)) => return Ok(self.note(Arc::new(self.trim.apply(read)), object.bytes)),
            Ok(Err(_)) => self.explain_decode_error(object)?,
            Err(too_large) => too_large.to_string(),
        };
        Ok(Decoded::undecodable(protobuf_metadata(object)?, reason))
    }

    /// Explains a failed decode in JSON's terms. If the JSON form does decode, switches to JSON.
    fn explain_decode_error(&self, object: &Object<'_>) -> Result<String, Fault> {
        let json = match object.to_json() {
            Ok(json) => json.to_string().into_bytes(),
            Err(malformed) => return Ok(malformed.to_string()),
        };
        match serde_json::from_slice::<K>(&json) {
            Ok(_) => Err(self.use_json()),
            Err(error) => Ok(describe_decode_error::<K>(&json, &error)),
        }
    }

    /// Decodes the object at the start of `text`, and advances `text` past it. Fails only if not
    /// even the object's identity can be read.
    pub fn json(&self, text: &mut &[u8]) -> serde_json::Result<Decoded<K>> {
        // Fast path: nearly every object is short, wanted and valid, and needs only one pass.
        if !self.is_relisting() && matches!(self.wanted, Wanted::All) {
            let mut short = &text[..text.len().min(ALWAYS_SAFE_BYTES)];
            let available = short.len();
            if let Ok(object) = self.leading_object(&mut short) {
                let (bytes, rest) = text.split_at(available - short.len());
                *text = rest;
                return Ok(self.finish_json(object, bytes));
            }
        }
        self.whole_json(leading_text(text)?)
    }

    fn whole_json(&self, bytes: &[u8]) -> serde_json::Result<Decoded<K>> {
        if self.is_relisting()
            && let Ok(mut metadata) = find_member(bytes, "metadata")
            && let Ok(Identity { uid, .. }) = parse_prefix(&mut metadata)
            && let Some(stored) = self.unchanged(&uid, bytes)
        {
            return Ok(stored);
        }
        if let Some(skipped) = self.skipped(bytes, json_identity, json_metadata)? {
            return Ok(skipped);
        }
        if self.is_limited
            && let Err(too_large) = check_size(bytes)
        {
            return Ok(Decoded::undecodable(json_metadata(bytes)?, too_large.to_string()));
        }
        // Retry without the `Unmanaged` wrapper, since a custom visitor may need borrowed keys.
        // `RawValue` first rejects the key that serde_json reserves, which would be misread.
        let plainly = |_| {
            serde_json::from_slice::<&RawValue>(bytes).and_then(|_| serde_json::from_slice(bytes))
        };
        match self.leading_object(&mut { bytes }).or_else(plainly) {
            Ok(object) => Ok(self.finish_json(object, bytes)),
            Err(error) => undecodable::<K>(bytes, &error).map(Decoded::Undecodable),
        }
    }

    fn finish_json(&self, object: K, bytes: &[u8]) -> Decoded<K> {
        // serde leaves spare capacity in each `Vec` that it reads from JSON. A clone has none.
        self.note(Arc::new(K::clone(&self.trim.apply(object))), bytes)
    }

    /// Returns `Decoded::Skipped` if `object` is unwanted, reading as little of it as possible.
    fn skipped<T, E>(
        &self,
        object: T,
        identity: impl FnOnce(T) -> Result<ObjectMeta, E>,
        metadata: impl FnOnce(T) -> Result<ObjectMeta, E>,
    ) -> Result<Option<Decoded<K>>, E> {
        let unwanted = match &self.wanted {
            Wanted::All => None,
            Wanted::Matching(is_wanted) => Some(metadata(object)?).filter(|meta| !is_wanted(meta)),
            Wanted::OnlyIdentities => Some(identity(object)?),
        };
        Ok(unwanted.map(|metadata| Decoded::Skipped(Arc::new(Metadata { metadata }))))
    }

    fn leading_object(&self, text: &mut &[u8]) -> serde_json::Result<K> {
        if self.trim.keeps_managed_fields {
            parse_prefix(text).map(|Unmanaged::<K, true>(object)| object)
        } else {
            parse_prefix(text).map(|Unmanaged::<K, false>(object)| object)
        }
    }

    fn is_relisting(&self) -> bool {
        self.digests.as_ref().is_some_and(Digests::is_relisting)
    }

    /// Returns the cached object if it was decoded from the same `bytes` and is still wanted.
    fn unchanged(&self, uid: &str, bytes: &[u8]) -> Option<Decoded<K>> {
        let object = self.digests.as_ref()?.find(uid, bytes)?;
        match &self.wanted {
            Wanted::Matching(is_wanted) if !is_wanted(object.meta()) => None,
            _ => Some(self.note(object, bytes)),
        }
    }

    /// Remembers which `bytes` `object` came from, for the next relist.
    fn note(&self, object: Arc<K>, bytes: &[u8]) -> Decoded<K> {
        if let Some((digests, uid)) = self.digests.as_ref().zip(object.meta().uid()) {
            digests.note(uid, bytes, &object);
        }
        Decoded::Object(object)
    }
}

fn protobuf_identity(object: &Object<'_>) -> Result<ObjectMeta, Fault> {
    Ok(object.read::<Identified<'_>>().map_err(Fault::malformed)?.metadata.into())
}

/// Reads the metadata that the rules need, or only the identity if that fails.
fn protobuf_metadata(object: &Object<'_>) -> Result<ObjectMeta, Fault> {
    let is_small = object.split_metadata().and_then(|(metadata, _)| metadata.check_size());
    let read = is_small.and_then(|()| object.read::<Metadata>());
    read.map(|read| read.metadata).or_else(|_| protobuf_identity(object))
}

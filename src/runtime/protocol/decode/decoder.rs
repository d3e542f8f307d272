//! Reading one object as a Rust type, from JSON or from protobuf.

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

use super::{
    json::{self, leading},
    listed::Digests,
    metadata::{Decoded, Identified, Identity, Metadata},
    trim::Trim,
    unmanaged::Unmanaged,
};
use crate::{
    object::{MetaExt, size::SHORT, unfit::describe_unfit},
    protobuf::object::Object,
    runtime::protocol::fault::Fault,
};

/// What kube's watcher asks of a type. Every derived or built-in resource has it.
pub trait Watchable:
    Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Watchable for K where
    K: Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

/// kube 3 has no `Resource::metadata_api`. Where it exists, a call on a `K: Resource` prefers it to this.
#[allow(dead_code, reason = "it is used only with kube 3")]
trait MetadataApi {
    fn metadata_api() -> bool {
        let without_parameters = |name: &'static str| name.split('<').next();
        without_parameters(type_name::<Self>())
            == without_parameters(type_name::<PartialObjectMeta>())
    }
}

impl<K> MetadataApi for K {}

/// Says by its metadata whether an object is worth decoding.
pub(crate) type Filter = Arc<dyn Fn(&ObjectMeta) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Decoder<K> {
    /// Set for good, and for all clones, once protobuf could give another result for `K` than JSON.
    needs_json: Arc<AtomicBool>,
    /// Says by name which members of the metadata are worth reading from protobuf.
    shows_metadata: fn(&str) -> bool,
    pub trim: Trim<K>,
    wanted: Wanted,
    /// Whether an object that would take far more memory than it has bytes counts as undecodable.
    is_limited: bool,
    /// `None` unless the objects are kept in a cache.
    pub digests: Option<Digests<K>>,
}

#[derive(Clone)]
enum Wanted {
    All,
    Matching(Filter),
    /// Not even the annotations, in which kubectl keeps a copy of a Secret.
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

    /// For one object that is to be changed, and so has to be read with all that it has.
    pub fn of_everything() -> Self {
        let mut decoder = Self { is_limited: false, ..Self::new() };
        decoder.keep_managed_fields();
        decoder.use_json();
        decoder
    }

    /// For a `PartialObjectMeta` of which only the identity and the owners are read.
    pub fn of_lineage() -> Self {
        let shows_metadata = |name: &str| {
            matches!(name, "name" | "namespace" | "uid" | "resourceVersion" | "ownerReferences")
        };
        Self { shows_metadata, ..Self::new() }
    }

    pub fn keep_managed_fields(&mut self) {
        self.trim.keeps_managed_fields = true;
        self.shows_metadata = |_| true;
    }

    /// Skips the objects that fail `filter`. Without one it skips all, and so asks only for their metadata.
    pub fn only(self, filter: Option<Filter>) -> Self {
        Self { wanted: filter.map_or(Wanted::OnlyIdentities, Wanted::Matching), ..self }
    }

    pub fn wants_only_metadata(&self) -> bool {
        K::metadata_api() || matches!(self.wanted, Wanted::OnlyIdentities)
    }

    pub fn needs_json(&self) -> bool {
        self.needs_json.load(Ordering::Relaxed)
    }

    /// Has all later requests ask for JSON. The fault that it returns has this one sent again.
    pub fn use_json(&self) -> Fault {
        self.needs_json.store(true, Ordering::Relaxed);
        Fault::NeedsJson
    }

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
            Ok(Err(_)) => self.explain_unfit(object)?,
            Err(too_large) => too_large.to_string(),
        };
        Ok(Decoded::undecodable(protobuf_metadata(object)?, reason))
    }

    /// Gives the reason that JSON would have given. If that fits, `K` can be read from nothing else.
    fn explain_unfit(&self, object: &Object<'_>) -> Result<String, Fault> {
        let json = match object.to_json() {
            Ok(json) => json.to_string().into_bytes(),
            Err(malformed) => return Ok(malformed.to_string()),
        };
        match serde_json::from_slice::<K>(&json) {
            Ok(_) => Err(self.use_json()),
            Err(error) => Ok(describe_unfit::<K>(&json, &error)),
        }
    }

    /// Takes the object at the start of `text` off it. The error is for text that does not even say
    /// which object it is.
    pub fn json(&self, text: &mut &[u8]) -> serde_json::Result<Decoded<K>> {
        // Nearly every object is short, wanted and fits, and then one pass is enough.
        if !self.is_relisting() && matches!(self.wanted, Wanted::All) {
            let mut short = &text[..text.len().min(SHORT)];
            let available = short.len();
            if let Ok(object) = self.leading_object(&mut short) {
                let (bytes, rest) = text.split_at(available - short.len());
                *text = rest;
                return Ok(self.finish_json(object, bytes));
            }
        }
        self.whole_json(json::leading_text(text)?)
    }

    fn whole_json(&self, bytes: &[u8]) -> serde_json::Result<Decoded<K>> {
        if self.is_relisting()
            && let Ok(mut metadata) = json::member(bytes, "metadata")
            && let Ok(Identity { uid, .. }) = leading(&mut metadata)
            && let Some(stored) = self.unchanged(&uid, bytes)
        {
            return Ok(stored);
        }
        if let Some(skipped) = self.skipped(bytes, json::identity, json::metadata)? {
            return Ok(skipped);
        }
        if self.is_limited
            && let Err(too_large) = json::check_size(bytes)
        {
            return Ok(Decoded::undecodable(json::metadata(bytes)?, too_large.to_string()));
        }
        // A visitor of the caller's own may want its keys borrowed. `RawValue` refuses the key that
        // serde_json reserves, which would be misread on the way.
        let plainly = |_| {
            serde_json::from_slice::<&RawValue>(bytes).and_then(|_| serde_json::from_slice(bytes))
        };
        match self.leading_object(&mut { bytes }).or_else(plainly) {
            Ok(object) => Ok(self.finish_json(object, bytes)),
            Err(error) => json::undecodable::<K>(bytes, &error).map(Decoded::Undecodable),
        }
    }

    fn finish_json(&self, object: K, bytes: &[u8]) -> Decoded<K> {
        // From JSON, serde leaves room for at least four items in each `Vec`. A clone has none to spare.
        self.note(Arc::new(K::clone(&self.trim.apply(object))), bytes)
    }

    /// Reads as little of `object` as it takes to tell whether that is wanted.
    fn skipped<T, E>(
        &self,
        object: T,
        identity: impl FnOnce(T) -> Result<ObjectMeta, E>,
        metadata: impl FnOnce(T) -> Result<ObjectMeta, E>,
    ) -> Result<Option<Decoded<K>>, E> {
        let unwanted = match &self.wanted {
            Wanted::All => None,
            Wanted::Matching(is_wanted) => Some(metadata(object)?).filter(|it| !is_wanted(it)),
            Wanted::OnlyIdentities => Some(identity(object)?),
        };
        Ok(unwanted.map(|metadata| Decoded::Skipped(Arc::new(Metadata { metadata }))))
    }

    fn leading_object(&self, text: &mut &[u8]) -> serde_json::Result<K> {
        if self.trim.keeps_managed_fields {
            leading(text).map(|Unmanaged::<K, true>(object)| object)
        } else {
            leading(text).map(|Unmanaged::<K, false>(object)| object)
        }
    }

    fn is_relisting(&self) -> bool {
        self.digests.as_ref().is_some_and(Digests::is_relisting)
    }

    /// The cached object, if it was decoded from these very `bytes` and is still wanted.
    fn unchanged(&self, uid: &str, bytes: &[u8]) -> Option<Decoded<K>> {
        let object = self.digests.as_ref()?.find(uid, bytes)?;
        let is_unwanted = matches!(&self.wanted, Wanted::Matching(wants) if !wants(object.meta()));
        (!is_unwanted).then(|| self.note(object, bytes))
    }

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

/// The part of the metadata that the rules read, or failing that the identity.
fn protobuf_metadata(object: &Object<'_>) -> Result<ObjectMeta, Fault> {
    let is_small = object.split_metadata().and_then(|(metadata, _)| metadata.check_size());
    let read = is_small.and_then(|()| object.read::<Metadata>());
    read.map(|read| read.metadata).or_else(|_| protobuf_identity(object))
}

//! How each Rust type is asked for and read. That is chosen here and nowhere else.

use std::{
    any::{Any, type_name},
    fmt::Debug,
    sync::Arc,
};

use bytes::Bytes;
use kube_core::{ObjectMeta, PartialObjectMeta, Resource};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::{
    json::{self, Identified, leading},
    limit::{SHORT_JSON, check_json},
    listed::Digests,
    metadata::{Decoded, Metadata},
    protobuf,
    trim::Trim,
    unmanaged::Unmanaged,
};
use crate::{
    object::MetaExt,
    pod::{SlimPod, shapes::PodParts},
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

pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The annotation of the bookmark that ends a streaming list.
pub(crate) const END_OF_LIST: &str = "k8s.io/initial-events-end";

/// The `Accept` headers. Each ends in plain JSON, which any server can give.
#[derive(Clone, Copy)]
pub(crate) struct Accept {
    pub list: &'static str,
    pub watch: &'static str,
}

const WHOLE_AS_JSON: Accept = Accept { list: "application/json", watch: "application/json" };

const WHOLE_AS_PROTOBUF: Accept = Accept {
    list: "application/vnd.kubernetes.protobuf,application/json",
    watch: "application/vnd.kubernetes.protobuf,application/json",
};

const METADATA_AS_JSON: Accept = Accept {
    list: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
    watch: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
};

const METADATA_AS_PROTOBUF: Accept = Accept {
    list: "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
           application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
    watch: "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,\
            application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
};

/// Says by its metadata whether an object is worth decoding.
pub(crate) type Filter = Arc<dyn Fn(&ObjectMeta) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Decoder<K> {
    accept: Accept,
    protobuf: Option<FromProtobuf<K>>,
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

#[derive(Clone)]
enum FromProtobuf<K> {
    Whole(fn(Bytes) -> protobuf::Result<K>),
    /// The metadata goes into a copy of an object that has nothing else.
    Metadata(ReadMetadata, K),
}

/// The flag says whether `managedFields` are wanted.
type ReadMetadata = fn(Bytes, bool) -> protobuf::Result<ObjectMeta>;

impl<K: Watchable> Decoder<K> {
    pub fn new() -> Self {
        let slim_pod: fn(Bytes) -> protobuf::Result<SlimPod> = protobuf::slim_pod;
        let pod_parts: fn(Bytes) -> protobuf::Result<PodParts> = protobuf::pod_parts;
        let readers: [&dyn Any; 2] = [&slim_pod, &pod_parts];
        if let Some(&whole) = readers.into_iter().find_map(|reader| reader.downcast_ref()) {
            Self::with(WHOLE_AS_PROTOBUF, Some(FromProtobuf::Whole(whole)))
        } else if K::metadata_api() {
            Self::of_metadata(protobuf::metadata)
        } else {
            Self::with(WHOLE_AS_JSON, None)
        }
    }

    /// For one object that is to be changed, and so has to be read with all that it has.
    pub fn of_everything() -> Self {
        let mut decoder = Self { is_limited: false, ..Self::new() };
        decoder.trim.keeps_managed_fields = true;
        decoder
    }

    /// For a `PartialObjectMeta` of which only the identity and the owners are read.
    pub fn of_lineage() -> Self {
        Self::of_metadata(|object, _| protobuf::lineage(object))
    }

    /// A type of the caller's own may do more with the metadata than store it, and so is read as JSON.
    fn of_metadata(read: ReadMetadata) -> Self {
        let generic = |name: &'static str| name.split('<').next();
        let is_kubes = generic(type_name::<K>()) == generic(type_name::<PartialObjectMeta>());
        let blank = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"});
        if is_kubes && let Ok(blank) = K::deserialize(blank) {
            return Self::with(METADATA_AS_PROTOBUF, Some(FromProtobuf::Metadata(read, blank)));
        }
        Self::with(METADATA_AS_JSON, None)
    }

    fn with(accept: Accept, protobuf: Option<FromProtobuf<K>>) -> Self {
        Self {
            accept,
            protobuf,
            trim: Trim::default(),
            wanted: Wanted::All,
            is_limited: true,
            digests: None,
        }
    }

    pub fn accept(&self) -> Accept {
        self.accept
    }

    /// Skips the objects that fail `filter`. Without one it skips all, and so asks only for their metadata.
    pub fn only(self, filter: Option<Filter>) -> Self {
        match filter {
            Some(filter) => Self { wanted: Wanted::Matching(filter), ..self },
            None => Self { wanted: Wanted::OnlyIdentities, accept: METADATA_AS_PROTOBUF, ..self },
        }
    }

    /// Whether each object's JSON is simply read as an [`Unmanaged`], and then [finished](Self::finish_json).
    pub fn is_plain(&self) -> bool {
        !self.trim.keeps_managed_fields
            && matches!(self.wanted, Wanted::All)
            && !self.is_relisting()
    }

    /// The error is for bytes that do not even say which object they are.
    pub fn protobuf(&self, bytes: Bytes) -> Result<Decoded<K>, Fault> {
        if self.is_relisting() {
            let identity = protobuf::identity(bytes.clone()).map_err(Fault::malformed)?;
            if let Some(stored) = identity.as_text().and_then(|it| self.unchanged(&it.uid, &bytes))
            {
                return Ok(stored);
            }
        }
        let skipped = self.skipped(bytes.clone(), protobuf::bare_identity, protobuf::salvage);
        if let Some(skipped) = skipped.map_err(Fault::malformed)? {
            return Ok(skipped);
        }
        let decoded = match &self.protobuf {
            None => return Err(Fault::malformed("it is protobuf, which was not asked for")),
            Some(FromProtobuf::Whole(read)) => read(bytes.clone()),
            Some(FromProtobuf::Metadata(read, blank)) => {
                read(bytes.clone(), self.trim.keeps_managed_fields).map(|metadata| {
                    let mut object = blank.clone();
                    *object.meta_mut() = metadata;
                    object
                })
            }
        };
        match decoded {
            Ok(object) => Ok(self.note(Arc::new(self.trim.apply(object)), &bytes)),
            Err(error) => {
                let metadata = protobuf::salvage(bytes).map_err(Fault::malformed)?;
                Ok(Decoded::undecodable(metadata, error.to_string()))
            }
        }
    }

    /// Takes the object at the start of `text` off it. The error is as for protobuf.
    pub fn listed_json(&self, text: &mut &[u8]) -> serde_json::Result<Decoded<K>> {
        let start = *text;
        let up_to = |rest: &[u8]| &start[..start.len() - rest.len()];
        let mut rest = start;
        if self.is_relisting()
            && let Ok(Identified { metadata }) = leading(&mut rest)
            && let Some(stored) = self.unchanged(&metadata.uid, up_to(rest))
        {
            *text = rest;
            return Ok(stored);
        }
        rest = start;
        if let Some(skipped) =
            self.skipped(&mut rest, json::leading_identity, json::leading_metadata)?
        {
            *text = rest;
            return Ok(skipped);
        }
        let mut short = &start[..start.len().min(SHORT_JSON)];
        let available = short.len();
        let decoded = match self.leading_object(&mut short) {
            Ok(object) => {
                *text = &start[available - short.len()..];
                object
            }
            // It is long, incomplete or unfit.
            Err(_) => {
                leading::<IgnoredAny>(text)?;
                let whole = up_to(text);
                if self.is_limited
                    && let Err(too_many) = check_json(whole)
                {
                    return Ok(Decoded::undecodable(json::salvage(whole)?, too_many.to_string()));
                }
                // A visitor of the caller's own may want its keys borrowed.
                match self.leading_object(&mut &*whole).or_else(|_| serde_json::from_slice(whole)) {
                    Ok(object) => object,
                    Err(error) => {
                        return json::undecodable::<K>(whole, &error).map(Decoded::Undecodable);
                    }
                }
            }
        };
        Ok(self.finish_json(decoded, up_to(text)))
    }

    pub fn finish_json(&self, object: K, bytes: &[u8]) -> Decoded<K> {
        let object = self.trim.apply(object);
        let object = match self.protobuf {
            // A slim pod has no spare room, and a pod's parts are not kept.
            Some(FromProtobuf::Whole(_)) => object,
            // serde leaves room for at least four items in each `Vec`. A clone has none to spare.
            _ => K::clone(&object),
        };
        self.note(Arc::new(object), bytes)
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
        Ok(unwanted.map(|it| Decoded::Skipped(Arc::new(Metadata(it)))))
    }

    fn leading_object(&self, text: &mut &[u8]) -> serde_json::Result<K> {
        if self.trim.keeps_managed_fields {
            leading(text)
        } else {
            leading(text).map(|Unmanaged(object)| object)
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

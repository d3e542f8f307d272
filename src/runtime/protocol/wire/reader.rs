use bytes::BytesMut;

use super::{
    format::{Format, Shape},
    json, protobuf,
};
use crate::runtime::protocol::{
    decode::{Decoded, Decoder, Watchable},
    fault::Fault,
    messages::Frame,
};

/// Buffers the bytes of one reply, and yields its frames.
pub(crate) struct Reader {
    unread: BytesMut,
    has_ended: bool,
    framing: Framing,
}

enum Framing {
    JsonList(json::List),
    JsonWatch(json::Watch),
    ProtobufList(protobuf::List),
    ProtobufWatch,
}

impl Reader {
    pub fn new(format: Format, shape: Shape) -> Self {
        let framing = match (format, shape) {
            (Format::Json, Shape::List) => Framing::JsonList(json::List::default()),
            (Format::Json, Shape::Watch) => Framing::JsonWatch(json::Watch::default()),
            (Format::Protobuf, Shape::List) => Framing::ProtobufList(protobuf::List::default()),
            (Format::Protobuf, Shape::Watch) => Framing::ProtobufWatch,
        };
        Self { unread: BytesMut::new(), has_ended: false, framing }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.unread.extend_from_slice(chunk);
    }

    /// Notes that no more bytes will come.
    pub fn end(&mut self) {
        self.has_ended = true;
        match &mut self.framing {
            Framing::JsonList(list) => list.flush(),
            Framing::JsonWatch(watch) => watch.end(&mut self.unread),
            Framing::ProtobufList(_) | Framing::ProtobufWatch => {}
        }
    }

    /// Makes the next call of `next` parse what has arrived, without waiting for a full batch.
    pub fn flush(&mut self) {
        if let Framing::JsonList(list) = &mut self.framing {
            list.flush();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Returns the next frame if all of it has arrived.
    pub fn next<K: Watchable>(
        &mut self,
        decoder: &Decoder<K>,
    ) -> Result<Option<Frame<Decoded<K>>>, Fault> {
        let unread = &mut self.unread;
        let frame = match &mut self.framing {
            Framing::JsonList(list) => list.next(unread, decoder)?,
            Framing::JsonWatch(watch) => watch.next(unread, decoder)?,
            Framing::ProtobufList(list) => list.next(unread, decoder)?,
            Framing::ProtobufWatch => protobuf::next_event(unread, decoder)?,
        };
        if frame.is_none() && self.has_ended && !self.is_whole() {
            return Err(Fault::Truncated);
        }
        Ok(frame)
    }

    /// Whether a watch has delivered only part of an event.
    pub fn is_amid_event(&self) -> bool {
        matches!(self.framing, Framing::JsonWatch(_) | Framing::ProtobufWatch) && !self.is_whole()
    }

    fn is_whole(&self) -> bool {
        self.unread.is_empty()
            && match &self.framing {
                Framing::JsonList(list) => list.is_complete(),
                Framing::ProtobufList(list) => list.is_complete(),
                Framing::JsonWatch(_) | Framing::ProtobufWatch => true,
            }
    }
}

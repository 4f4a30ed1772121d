//! A broker's messages as a chunk of records. Each message is one record.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::Buffer;
use arrow::compute::filter;
use arrow::datatypes::{Field, Schema};
use plimsoll_engine::source::{Chunk, Decoded, Place, Records};
use plimsoll_engine::{Result, add_rejects, batch_of};

use crate::format::{Decoder, MAX_RECORD_BYTES, Reader, Span, without_line_ending};

/// What a connector knows of a chunk's messages beside their payloads.
pub(crate) trait Envelopes: Send + Sync + 'static {
    /// A value for every message, also for those that will be rejected.
    fn metadata(&self, key: &str) -> ArrayRef;

    fn place(&self, message: usize) -> Place;

    /// Where to resume so that `message` is read next. It may be one past the last.
    fn bookmark(&self, message: usize) -> Vec<u8>;
}

#[derive(Default)]
pub(crate) struct Payloads {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    refused: Vec<(usize, String)>,
}

impl Payloads {
    pub fn push(&mut self, payload: &[u8]) {
        if payload.len() > MAX_RECORD_BYTES {
            return self.refuse(payload, format!("the message is longer than {} MB", MAX_RECORD_BYTES >> 20));
        }
        self.append(payload);
    }

    fn append(&mut self, payload: &[u8]) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(without_line_ending(payload));
        self.spans.push(Span { start, end: self.bytes.len() as u32 });
        self.bytes.push(b'\n');
    }

    /// Adds a message that goes to the rejects without being decoded.
    pub fn refuse(&mut self, payload: &[u8], reason: String) {
        self.refused.push((self.spans.len(), reason));
        self.append(payload);
    }

    /// An empty message counts as one byte.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }
}

/// Makes batches of a reader's wanted columns, and then the named metadata.
pub(crate) struct MessageDecoder {
    decoder: Decoder,
    metadata: Vec<String>,
}

impl MessageDecoder {
    pub fn new(reader: &Reader, metadata: &[&str]) -> Arc<Self> {
        Arc::new(Self {
            decoder: reader.decoder(),
            metadata: metadata.iter().map(|&key| key.into()).collect(),
        })
    }

    pub fn chunk(self: &Arc<Self>, payloads: Payloads, envelopes: impl Envelopes) -> Box<dyn Chunk> {
        let Payloads { bytes, spans, refused } = payloads;
        let messages = Messages { bytes: bytes.into(), spans, envelopes };
        Box::new(MessageChunk { decoder: self.clone(), messages, refused })
    }
}

struct MessageChunk<E> {
    decoder: Arc<MessageDecoder>,
    messages: Messages<E>,
    refused: Vec<(usize, String)>,
}

impl<E: Envelopes> Chunk for MessageChunk<E> {
    fn size_bytes(&self) -> usize {
        self.messages.bytes.len()
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let Self { decoder, messages, refused: mut rejects } = *self;
        let is_kept = |rejects: &[(usize, String)]| {
            let mut is_kept = vec![true; messages.spans.len()];
            rejects.iter().for_each(|&(message, _)| is_kept[message] = false);
            is_kept
        };
        let offered = messages.spans.iter().zip(is_kept(&rejects)).filter(|&(_, is_kept)| is_kept);
        let offered: Vec<Span> = offered.map(|(&span, _)| span).collect();
        let (batch, failures) = decoder.decoder.decode(&messages.bytes, &offered)?;
        add_rejects(&mut rejects, failures);

        let is_kept = BooleanArray::from(is_kept(&rejects));
        let (schema, mut columns, rows) = batch.into_parts();
        let mut fields = schema.fields().to_vec();
        for key in &decoder.metadata {
            let column = filter(&messages.envelopes.metadata(key), &is_kept)?;
            fields.push(Arc::new(Field::new(key, column.data_type().clone(), true)));
            columns.push(column);
        }
        let batch = batch_of(Arc::new(Schema::new(fields)), columns, rows)?;
        Ok(Decoded { batch, rejects, records: Arc::new(messages) })
    }
}

struct Messages<E> {
    bytes: Buffer,
    spans: Vec<Span>,
    envelopes: E,
}

impl<E: Envelopes> Records for Messages<E> {
    fn text(&self, record: usize) -> &[u8] {
        self.spans[record].of(&self.bytes)
    }

    fn place(&self, record: usize) -> Place {
        self.envelopes.place(record)
    }

    fn bookmark(&self, record: usize) -> Vec<u8> {
        self.envelopes.bookmark(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_past_the_limit_is_refused() {
        let mut payloads = Payloads::default();
        payloads.push(&vec![b'x'; MAX_RECORD_BYTES]);
        payloads.push(&vec![b'x'; MAX_RECORD_BYTES + 1]);
        assert_eq!(payloads.refused, [(1, "the message is longer than 16 MB".to_owned())]);
    }
}

//! Batches of rows as bytes, and in a file as a series of blocks, each with its length and checksum.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use super::file::StateFile;
use crate::error::{Error, Result};

const HEADER_BYTES: usize = 12;

pub(crate) fn batch_to_bytes(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn batch_from_bytes(bytes: &[u8]) -> Result<RecordBatch> {
    let batch = StreamReader::try_new(bytes, None)?.next();
    Ok(batch.ok_or_else(|| Error::State("a saved batch of rows is empty".into()))??)
}

/// The header of the batch's block, and the rest.
pub(crate) fn batch_to_block(batch: &RecordBatch) -> Result<[Vec<u8>; 2]> {
    let body = batch_to_bytes(batch)?;
    Ok([[&(body.len() as u64).to_le_bytes()[..], &crc32fast::hash(&body).to_le_bytes()].concat(), body])
}

impl StateFile {
    /// Returns the bytes written.
    pub fn append_batch(&self, batch: &RecordBatch) -> Result<u64> {
        batch_to_block(batch)?.iter().map(|bytes| self.append(bytes).map(|()| bytes.len() as u64)).sum()
    }

    /// The batch at `offset` and the offset of the next, unless the file has ended.
    pub fn read_batch(&self, offset: u64) -> Result<Option<(RecordBatch, u64)>> {
        if offset >= self.len() {
            return Ok(None);
        }
        let (mut len, mut checksum) = ([0; 8], [0; 4]);
        self.read_exact_at(&mut len, offset)?;
        self.read_exact_at(&mut checksum, offset + 8)?;
        let (start, len) = (offset + HEADER_BYTES as u64, u64::from_le_bytes(len));
        let end =
            start.checked_add(len).filter(|&end| end <= self.len()).ok_or_else(|| self.damaged(offset))?;
        let mut block = vec![0; len as usize];
        self.read_exact_at(&mut block, start)?;
        if crc32fast::hash(&block) != u32::from_le_bytes(checksum) {
            return Err(self.damaged(offset));
        }
        Ok(Some((batch_from_bytes(&block)?, end)))
    }
}

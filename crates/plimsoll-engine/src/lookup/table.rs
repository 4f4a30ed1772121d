//! The rows of a lookup table, by key: as columns while they are few enough, and otherwise in the keyed store.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use hashbrown::DefaultHashBuilder;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::batch::bytes_of;
use crate::error::Result;
use crate::keys::{self, Blob, Keys, ShortKey, decode_rows};
use crate::memory::Charge;
use crate::operator::Context;
use crate::operators::all_present;
use crate::store::{ONLY_NAMESPACE, RecordShape, Store};

/// Columns cannot spill, so they may take only this share of the memory for state.
const COLUMNS_SHARE: usize = 4;
/// What the index of columns takes for each row, at most.
const INDEXED_ROW_BYTES: usize = 128;
/// A key's one word counts its rows, whose cells are their numbers.
const SHAPE: RecordShape = RecordShape { reserved_words: 0, words: 1 };

type Index = HashMap<Blob, SmallVec<[u32; 2]>, DefaultHashBuilder>;

pub(super) struct TableBuilder {
    context: Context,
    schema: SchemaRef,
    /// The first columns are the key.
    keys: usize,
    batches: Vec<RecordBatch>,
    charge: Charge,
    store: Option<Store>,
}

/// The keys of a batch, and the rows whose key can equal another.
fn keyed_rows(batch: &RecordBatch, keys: usize) -> Result<(Keys, impl Iterator<Item = usize> + use<>)> {
    let (columns, rows) = (&batch.columns()[..keys], batch.num_rows());
    let present = all_present(columns);
    Ok((
        Keys::encode(columns, rows)?,
        (0..rows).filter(move |&row| present.as_ref().is_none_or(|it| it.is_valid(row))),
    ))
}

impl TableBuilder {
    pub fn new(context: &Context, schema: SchemaRef, keys: usize) -> Self {
        Self {
            context: context.clone(),
            schema,
            keys,
            batches: Vec::new(),
            charge: context.charge(),
            store: None,
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let Context { storage, identity, .. } = &self.context;

        self.charge.set(self.charge.bytes() + bytes_of(&batch) + batch.num_rows() * INDEXED_ROW_BYTES);
        self.batches.push(batch);
        if self.store.is_none() && self.charge.bytes() <= storage.budget.limit_bytes() / COLUMNS_SHARE {
            return Ok(());
        }
        let store = self.store.get_or_insert_with(|| Store::new(storage, identity.index, SHAPE, false));
        self.charge.set(0);
        for batch in self.batches.drain(..) {
            let ((keys, rows), values) =
                (keyed_rows(&batch, self.keys)?, Keys::pack(batch.columns(), batch.num_rows())?);
            for row in rows {
                let mut state = store.open(ONLY_NAMESPACE, keys.get(row), keys::hash(keys.get(row)))?;
                let number = ShortKey::default().number(state.count_up(0, 0));
                state.put(&number, &[values.get(row)])?;
                store.make_room()?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Table> {
        if let Some(store) = self.store {
            return Ok(Table(Held::Stored { schema: self.schema, store: Box::new(store.into()) }));
        }
        let (rows, mut by_key) = (concat_batches(&self.schema, &self.batches)?, Index::default());
        drop(self.batches);
        let (keys, keyed) = keyed_rows(&rows, self.keys)?;
        keyed.for_each(|row| by_key.entry(keys.get(row).into()).or_default().push(row as u32));
        Ok(Table(Held::Columns { rows, by_key, _charge: self.charge }))
    }
}

pub struct Table(Held);

enum Held {
    Columns { rows: RecordBatch, by_key: Index, _charge: Charge },
    Stored { schema: SchemaRef, store: Box<Mutex<Store>> },
}

/// A row of the input, and one of the table's.
pub(super) type Pair = (u32, Option<u32>);

impl Table {
    /// Some of the table's rows, and the pairs of one of the `len` keys with one of those that has it.
    pub(super) fn find(&self, columns: &[ArrayRef], len: usize) -> Result<(RecordBatch, Vec<Pair>)> {
        let (keys, mut pairs) = (Keys::encode(columns, len)?, Vec::with_capacity(len));
        match &self.0 {
            Held::Columns { rows, by_key, .. } => {
                for row in 0..len {
                    pairs.extend(
                        by_key
                            .get(keys.get(row))
                            .into_iter()
                            .flatten()
                            .map(|&found| (row as u32, Some(found))),
                    );
                }
                Ok((rows.clone(), pairs))
            }
            Held::Stored { schema, store } => {
                let (mut store, mut bytes, mut starts) = (store.lock(), Vec::new(), Vec::new());
                for (row, hash) in keys.hashes(len).into_iter().enumerate() {
                    store.make_room()?;
                    let Some(mut state) = store.find(ONLY_NAMESPACE, keys.get(row), hash)? else { continue };
                    state.scan(&[], 0, |_, values| {
                        pairs.push((row as u32, Some(starts.len() as u32)));
                        starts.push(bytes.len());
                        bytes.extend_from_slice(values);
                        true
                    })?;
                }
                drop(store);
                Ok((decode_rows(starts.into_iter().map(|start| &bytes[start..]).collect(), schema)?, pairs))
            }
        }
    }
}

//! Writes rows at least once, from a thread of its own, as soon as there are enough or they are old enough.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use plimsoll_engine::operators::Writer;
use plimsoll_engine::{Error, IoContext, Pending, Result};

use super::client::Client;
use super::rejects;
use crate::delivery::records_of;

const QUEUED_BATCHES: usize = 8;
const MAX_HELD_BYTES: usize = 8 << 20;

/// Rows are sent when either is reached, and at each barrier.
#[derive(Clone, Copy)]
pub(super) struct Flushing {
    pub rows: Option<usize>,
    pub interval: Option<Duration>,
}

enum Order {
    Write(RecordBatch),
    /// It is answered once everything before it is committed.
    Flush(SyncSender<()>),
}

pub(super) struct Buffered {
    orders: SyncSender<Order>,
    /// While there can be orders, it ends only by failing.
    thread: Option<JoinHandle<Result<()>>>,
}

impl Buffered {
    pub fn start(mut client: Client, flushing: Flushing) -> Result<Self> {
        let (orders, queue) = mpsc::sync_channel(QUEUED_BATCHES);
        // The barrier finds the failure even if no more rows come.
        let work = move || {
            serve(&mut client, flushing, &queue).inspect_err(|_| client.retries.control.checkpoint_soon())
        };
        let thread = Builder::new().name("postgresql".into()).spawn(work).doing("start", "a thread")?;
        Ok(Self { orders, thread: Some(thread) })
    }

    fn failure(&mut self) -> Error {
        let failure = self.thread.take().and_then(|thread| thread.join().ok()?.err());
        failure.unwrap_or_else(|| Error::Connector("the thread that writes to PostgreSQL has ended".into()))
    }
}

impl Writer for Buffered {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.orders.send(Order::Write(batch.clone())).map_err(|_| self.failure())
    }

    fn prepare(&mut self, _pending: &mut Pending) -> Result<Vec<u8>> {
        let (answer, flushed) = mpsc::sync_channel(1);
        let done = self.orders.send(Order::Flush(answer)).ok().and_then(|()| flushed.recv().ok());
        done.map(|()| Vec::new()).ok_or_else(|| self.failure())
    }
}

fn serve(client: &mut Client, flushing: Flushing, queue: &Receiver<Order>) -> Result<()> {
    loop {
        let (mut batches, mut rows, mut bytes, mut asker, mut due) = (Vec::new(), 0, 0, None, None);
        while asker.is_none() && bytes < MAX_HELD_BYTES {
            // Once there are enough, those that are already waiting still go along.
            let wait = match flushing.rows {
                Some(enough) if rows >= enough => Duration::ZERO,
                _ => due.map_or(Duration::MAX, |due: Instant| due.saturating_duration_since(Instant::now())),
            };
            match queue.recv_timeout(wait) {
                Ok(Order::Write(batch)) => {
                    due = due.or(flushing.interval.map(|interval| Instant::now() + interval));
                    (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
                    batches.push(batch);
                }
                Ok(Order::Flush(answer)) => asker = Some(answer),
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
        let records: Vec<_> = batches.iter().flat_map(records_of).collect();
        if !records.is_empty() {
            let refused = client.transact(|session| session.write(&records))?;
            rejects::log(refused, &client.refusals);
        }
        _ = asker.map(|asker| asker.send(()));
    }
}

//! Sends each row at once, from a thread of its own, so that no worker waits for the broker's answer.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use plimsoll_engine::operators::Writer;
use plimsoll_engine::{Control, Error, IoContext, Pending, Result};

use super::client::REQUEST_LIMIT;
use super::producer::{Destination, Producer};
use crate::delivery::{Fault, records_of, while_opening};

const QUEUED_BATCHES: usize = 32;
const DEFAULT_LINGER_MS: f64 = 1.0;

enum Order {
    Send(RecordBatch),
    /// Is answered once the broker has all rows so far.
    Confirm(Sender<()>),
}

pub(super) struct AtLeastOnce {
    orders: SyncSender<Order>,
    /// The thread ends early only if it has failed.
    outcome: Receiver<Result<()>>,
}

impl AtLeastOnce {
    pub fn open(destination: &Destination, control: &Control) -> Result<Self> {
        let (mut producer, action) = (Producer::new(destination, None, control)?, destination.action());
        while_opening(&action, || producer.find_topic())?;
        let linger_ms = destination.properties.number("linger.ms").unwrap_or(DEFAULT_LINGER_MS);
        let linger = Duration::try_from_secs_f64(linger_ms / 1e3).unwrap_or_default();
        let (orders, received) = mpsc::sync_channel(QUEUED_BATCHES);
        let (ending, outcome) = mpsc::channel();
        let work = move || {
            let served = serve(&mut producer, &received, linger);
            let served = served.map_err(|fault| producer.explain(fault).into_error(&action));
            drop(producer);
            _ = ending.send(served);
        };
        thread::Builder::new().name("kafka-sender".into()).spawn(work).doing("start", "a thread")?;
        Ok(Self { orders, outcome })
    }

    fn failure(&self) -> Error {
        let error = self.outcome.recv().ok().and_then(Result::err);
        error.unwrap_or_else(|| Error::Connector("the thread that writes to Kafka has stopped".into()))
    }
}

/// The client is given a moment to close, so that it does not outlive the process's libraries.
impl Drop for AtLeastOnce {
    fn drop(&mut self) {
        (self.orders, _) = mpsc::sync_channel(0);
        _ = self.outcome.recv_timeout(REQUEST_LIMIT);
    }
}

fn serve(producer: &mut Producer, orders: &Receiver<Order>, linger: Duration) -> Result<(), Fault> {
    let mut sent = 0;
    while let Ok(first) = orders.recv() {
        let (mut next, due) = (Some(first), Instant::now() + linger);
        while let Some(Order::Send(batch)) = &next {
            for record in records_of(batch) {
                producer.send(sent, record)?;
                sent += 1;
            }
            next = orders.recv_timeout(due.saturating_duration_since(Instant::now())).ok();
        }
        producer.flush()?;
        if let Some(Order::Confirm(answer)) = next {
            _ = answer.send(());
        }
    }
    Ok(())
}

impl Writer for AtLeastOnce {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.orders.send(Order::Send(batch.clone())).map_err(|_| self.failure())
    }

    fn prepare(&mut self, _pending: &mut Pending) -> Result<Vec<u8>> {
        let (answer, answered) = mpsc::channel();
        _ = self.orders.send(Order::Confirm(answer));
        answered.recv().map(|()| Vec::new()).map_err(|_| self.failure())
    }
}

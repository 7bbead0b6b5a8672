//! The producer's second thread, which opens and closes connections. Each takes milliseconds,
//! which the stream to the other receivers cannot spare.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use sentinel_ucx::Listener;

use super::driver::Order;
use crate::egress::MAX_RECEIVERS;
use crate::egress::slot::{Connection, MESSAGE_IDS};

/// Hands new connections to `opened` and drops those from `closed`, until that channel ends.
/// A socket that asks for no connection within `timeout` is closed.
pub(super) fn run(
    mut listener: Listener,
    timeout: Duration,
    opened: Sender<Order>,
    closed: Receiver<Connection>,
) {
    let mut open = 0;
    loop {
        if open == MAX_RECEIVERS {
            listener.reject();
        } else if let Some(connection) = listener.accept(&MESSAGE_IDS).transpose() {
            open += usize::from(connection.is_ok());
            drop(opened.send(Order::Connect(connection)));
        }
        listener.evict_strangers(timeout);
        match closed.recv_timeout(Duration::from_millis(5)) {
            Ok(_connection) => open -= 1,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

//! Signals that afresh receives.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::Failure;

pub struct Signals(Vec<(i32, Signal)>);

impl Signals {
    /// From here on these signals no longer end afresh by themselves.
    pub fn catch(numbers: impl IntoIterator<Item = i32>) -> Result<Self, Failure> {
        let catch = |number| Ok((number, signal(SignalKind::from_raw(number))?));
        let streams: io::Result<_> = numbers.into_iter().map(catch).collect();
        streams.map(Self).map_err(|error| failure!("cannot catch signals: {error}"))
    }

    pub async fn next(&mut self) -> i32 {
        poll_fn(|context| {
            let arrived = self.0.iter_mut().find_map(|(number, stream)| {
                stream.poll_recv(context).is_ready().then_some(*number)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

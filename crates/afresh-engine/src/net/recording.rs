//! Records the first bytes read from a server, to identify its protocol afterwards.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

pub struct RecordingReader<'a, R> {
    pub reader: R,
    pub first: &'a mut Vec<u8>,
}

impl<R: AsyncRead + Unpin> AsyncRead for RecordingReader<'_, R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(context, buffer))?;
        let room = KEPT - self.first.len();
        self.first.extend(buffer.filled()[before..].iter().take(room));
        Poll::Ready(Ok(()))
    }
}

const KEPT: usize = 128;

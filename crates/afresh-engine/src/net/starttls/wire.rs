//! A connection to an untrusted server, with a limit on how much is read.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Abort;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

pub struct Wire<'a> {
    stream: &'a mut dyn Duplex,
    received: Vec<u8>,
    /// How much of `received` has been consumed.
    taken: usize,
}

impl<'a> Wire<'a> {
    pub fn new(stream: &'a mut dyn Duplex) -> Self {
        Self { stream, received: Vec::new(), taken: 0 }
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<(), Abort> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }

    pub async fn bytes(&mut self, count: usize) -> Result<Vec<u8>, Abort> {
        if count > LIMIT - self.taken {
            return Err(Abort::WrongProtocol);
        }
        while self.unread().len() < count {
            self.fill().await?;
        }
        let bytes = self.unread()[..count].to_vec();
        self.taken += count;
        Ok(bytes)
    }

    pub async fn byte(&mut self) -> Result<u8, Abort> {
        Ok(self.bytes(1).await?[0])
    }

    /// A line of text, without its ending.
    pub async fn line(&mut self) -> Result<Vec<u8>, Abort> {
        loop {
            // A NUL shows a binary protocol, whose line might never end.
            match self.unread().iter().position(|byte| b"\n\0".contains(byte)) {
                Some(end) if self.unread()[end] == 0 => return Err(Abort::WrongProtocol),
                Some(end) => return Ok(self.bytes(end + 1).await?.trim_ascii_end().to_vec()),
                None => self.fill().await?,
            }
        }
    }

    /// All that the server has sent.
    pub fn received(&self) -> &[u8] {
        &self.received
    }

    pub fn has_unread(&self) -> bool {
        !self.unread().is_empty()
    }

    fn unread(&self) -> &[u8] {
        &self.received[self.taken..]
    }

    async fn fill(&mut self) -> Result<(), Abort> {
        let mut chunk = vec![0; (LIMIT - self.received.len()).min(1024)];
        if chunk.is_empty() {
            return Err(Abort::WrongProtocol);
        }
        match self.stream.read(&mut chunk).await? {
            0 => return Err(Abort::Closed),
            count => self.received.extend(&chunk[..count]),
        }
        Ok(())
    }
}

/// Real servers send a few hundred bytes before TLS.
pub const LIMIT: usize = 16 * 1024;

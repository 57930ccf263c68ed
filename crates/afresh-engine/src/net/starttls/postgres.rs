//! PostgreSQL's `SSLRequest`.

use super::{Abort, Wire};

pub async fn begin(wire: &mut Wire<'_>) -> Result<(), Abort> {
    wire.send(&SSL_REQUEST).await?;
    match wire.byte().await? {
        // A longer answer that starts with the same letter is another protocol's, such as SSH's.
        b'S' if !wire.has_unread() => Ok(()),
        b'N' if !wire.has_unread() => Err(Abort::Refused(b"ssl is off".into())),
        // The server cannot start a process for the connection, and says why in plain text.
        b'E' if wire.received().ends_with(b"\n\0") => {
            Err(Abort::Refused(wire.received()[1..].into()))
        }
        _ => Err(Abort::WrongProtocol),
    }
}

/// Its length, and the version number 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

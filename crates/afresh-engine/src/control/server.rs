//! Takes the connections of `afresh ctl`.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::requests::{Handler, Reconfigure};
use super::{Reply, socket};
use crate::blocking;
use crate::driver::Engine;

/// Starts serving the socket, if there is a state directory. A failure only logs a warning.
pub async fn serve(engine: &Rc<Engine>, reconfigure: Option<Reconfigure>) {
    let Some(state_dir) = engine.state_dir().map(PathBuf::from) else { return };
    let handler = Rc::new(Handler { engine: engine.clone(), reconfigure });
    let bind = async move || {
        let state_dir = state_dir.clone();
        let bound = blocking::run_with_timeout(move || socket::bind(&state_dir)).await;
        let bound = bound.unwrap_or(Err(io::ErrorKind::TimedOut.into()))?;
        bound.map(|(socket, lock)| Ok((UnixListener::from_std(socket)?, lock))).transpose()
    };
    let mut bound: io::Result<_> = bind().await;
    if let Err(error) = &bound {
        tracing::warn!(
            "`afresh ctl` will not work, since its socket cannot be made: {error}; check --state-dir"
        );
    }
    spawn_local(async move {
        let (listener, _lock) = loop {
            match bound {
                Ok(Some(bound)) => break bound,
                // The mount hangs, and each retry would block another thread.
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return,
                Err(_) => sleep(10 * RETRY).await,
                // Another afresh has the socket, and may be about to exit.
                Ok(None) => sleep(RETRY).await,
            }
            bound = bind().await;
        };
        loop {
            match listener.accept().await {
                Ok((client, _)) if socket::is_owner(&client) => {
                    _ = spawn_local(serve_client(client, handler.clone()))
                }
                Ok(_) => {}
                // Out of descriptors, most likely, and trying again at once would spin.
                Err(_) => sleep(RETRY).await,
            }
        }
    });
}

/// The request is carried out even if the client disconnects.
async fn serve_client(client: UnixStream, handler: Rc<Handler>) -> io::Result<()> {
    let (reader, mut writer) = client.into_split();
    let (mut reader, mut line) = (BufReader::new(reader.take(LONGEST_REQUEST)), String::new());
    timeout(IO_TIMEOUT, reader.read_line(&mut line)).await??;
    let (sender, mut replies) = mpsc::unbounded_channel();
    spawn_local(async move {
        let output = |line| _ = sender.send(Reply::Line(line));
        let result = match serde_json::from_str(&line) {
            Ok(request) => handler.answer(request, &output).await.map_err(|it| it.to_string()),
            Err(_) => {
                Err("the running afresh does not know that request; use its own binary".into())
            }
        };
        let _ = sender.send(Reply::End(result));
    });
    while let Some(reply) = replies.recv().await {
        let line = serde_json::to_string(&reply)? + "\n";
        timeout(IO_TIMEOUT, writer.write_all(line.as_bytes())).await??;
    }
    Ok(())
}

const LONGEST_REQUEST: u64 = 64 << 10;
const IO_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

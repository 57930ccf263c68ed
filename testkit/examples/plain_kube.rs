//! kube's own client, without afresh, for `benchmarks/token-clients`.

use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), kube::Error> {
    let client = kube::Client::try_default().await?;
    loop {
        if let Err(error) = client.apiserver_version().await {
            eprintln!("{error}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

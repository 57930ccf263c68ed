//! The common styles of rotating a certificate.

use std::time::Duration;

use afresh_engine::failure::Failure;

use crate::drill::authority::Pair;
use crate::drill::volume::{Volume, Writer};

pub struct Style {
    pub name: &'static str,
    pub summary: &'static str,
    pub writer: Writer,
    pub fault: Fault,
}

#[derive(PartialEq, Eq)]
pub enum Fault {
    None,
    LateKey,
    Garbage,
    /// A valid pair that stops the server comes first.
    Poison,
}

impl Style {
    /// Puts `pair` on disk. `LateKey` and `Garbage` first leave the files unusable for `hold`.
    pub async fn rotate(
        &self,
        volume: &mut Volume,
        pair: &Pair,
        round: usize,
        hold: Duration,
    ) -> Result<(), Failure> {
        let files = files(pair);
        let (first, rest) = match self.fault {
            Fault::None | Fault::Poison => return volume.publish(&files),
            Fault::LateKey => (pair.cert.as_str(), &files[1..]),
            Fault::Garbage => {
                let garbage = ["not a certificate\n", "", &pair.cert[..pair.cert.len() / 2]];
                (garbage[round % garbage.len()], &files[..])
            }
        };
        volume.publish(&[(CERT, first)])?;
        tokio::time::sleep(hold).await;
        volume.publish(rest)
    }
}

const fn style(name: &'static str, summary: &'static str, writer: Writer, fault: Fault) -> Style {
    Style { name, summary, writer, fault }
}

pub fn files(pair: &Pair) -> [(&'static str, &str); 2] {
    [(CERT, &pair.cert), (KEY, &pair.key)]
}

/// The last is for the built-in server alone, since no pair stops every server.
pub const STYLES: [Style; 7] = [
    style("in place", "files are overwritten", Writer::InPlace, Fault::None),
    style("rename", "new files are moved in", Writer::Rename, Fault::None),
    style("kubelet", "the ..data link moves", Writer::Kubelet, Fault::None),
    style("certbot", "links in live/ move", Writer::Certbot, Fault::None),
    style("late key", "the key lags behind", Writer::Rename, Fault::LateKey),
    style("garbage", "junk, then a good pair", Writer::InPlace, Fault::Garbage),
    style("poison", "a valid pair stops it", Writer::Kubelet, Fault::Poison),
];
pub const CERT: &str = "tls.crt";
pub const KEY: &str = "tls.key";

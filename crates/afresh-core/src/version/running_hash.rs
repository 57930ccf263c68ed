//! The SHA-256 of a list in chunks, which starts again at the first chunk that has changed.

use std::sync::{Arc, OnceLock};

use sha2::{Digest as _, Sha256};

use super::chunks::Chunks;
use crate::digest::Digest;

/// Caches each chunk's bytes, since collecting them from the heap costs more than hashing them.
#[derive(Clone, Default)]
pub(super) struct RunningHash(Vec<Piece>);

#[derive(Clone, Default)]
struct Piece {
    bytes: Arc<OnceLock<Box<[u8]>>>,
    /// The hasher's state after this chunk and all before it.
    state: Arc<OnceLock<Sha256>>,
}

impl RunningHash {
    /// The running hash of `new`. `self` must be the running hash of `old`.
    pub fn followed_by<T: Clone>(&self, old: &Chunks<T>, new: &Chunks<T>) -> Self {
        let mut has_same_start = true;
        let piece = |index| {
            let known = self.0.get(index).filter(|_| new.shares_chunk(old, index));
            has_same_start &= known.is_some();
            match known {
                Some(known) if has_same_start => known.clone(),
                Some(known) => Piece { bytes: known.bytes.clone(), state: Arc::default() },
                None => Piece::default(),
            }
        };
        Self((0..new.chunks().len()).map(piece).collect())
    }

    /// `write` appends the bytes of one item.
    pub fn finish<T: Clone>(&self, list: &Chunks<T>, write: impl Fn(&T, &mut Vec<u8>)) -> Digest {
        let mut state = &Sha256::new();
        for (piece, items) in self.0.iter().zip(list.chunks()) {
            let collect = || {
                let mut bytes = Vec::new();
                items.iter().for_each(|item| write(item, &mut bytes));
                bytes.into()
            };
            let next = || state.clone().chain_update(piece.bytes.get_or_init(collect));
            state = piece.state.get_or_init(next);
        }
        Digest(state.clone().finalize().into())
    }
}

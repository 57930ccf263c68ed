//! A stage between the files that the user writes and those that the server reads.

use afresh_core::Digest;
use afresh_rules::{Blame, Disk, Event, Layout, LoadMode, StepError};

use crate::disk::{Content, Files, Ms};
use crate::world::World;

pub struct Stage {
    pub source: Files,
    pub layout: Layout,
    pub moved: Ms,
    /// Its last move was a rollback.
    pub has_gone_back: bool,
    /// The contents of each revision that afresh has seen.
    known: Vec<(Digest, Vec<Content>)>,
    accepted: Option<Digest>,
}

impl Stage {
    pub fn new(source: Files) -> Self {
        let (layout, known, accepted) = Default::default();
        Self { source, layout, moved: 0, has_gone_back: false, known, accepted }
    }

    pub fn reopen(&self) -> Layout {
        Layout { candidate: None, ..self.layout.clone() }
    }

    pub fn saw(&mut self, disk: &Disk) {
        if let Disk::Valid(revision) = disk {
            self.known.push((revision.digest, self.source.contents.clone()));
        }
    }

    fn contents(&self, digest: Digest) -> Vec<Content> {
        self.known.iter().find(|(known, _)| *known == digest).unwrap().1.clone()
    }
}

impl World {
    pub fn validate_candidate(&mut self, digest: Digest) -> Event {
        let stage = self.stage.as_mut().unwrap();
        // An order has the revision in place judged.
        let is_in_place = stage.layout.in_place().is_some_and(|it| it.revision.digest == digest);
        assert!(is_in_place || stage.layout.candidate.iter().any(|it| it.digest == digest));
        if self.faults.validator_refuses || stage.contents(digest).contains(&Content::Poison) {
            return Event::Done(Err(StepError::Failed("it is refused".to_owned())));
        }
        stage.accepted = Some(digest).filter(|_| !is_in_place).or(stage.accepted);
        Event::Done(Ok(()))
    }

    pub fn make_stage(&mut self, layout: Layout) -> Event {
        let (stage, config) = (self.stage.as_mut().unwrap(), &self.setup.sets[0].0);
        assert!(layout.kept.len() + usize::from(layout.candidate.is_some()) <= 3, "too many keys");
        let in_place = |layout: &Layout| layout.in_place().map(|kept| kept.revision.digest);
        let moves = in_place(&layout).filter(|&next| Some(next) != in_place(&stage.layout));
        let is_rollback = moves.is_some()
            && layout.rejected.last().is_some_and(|it| {
                Some(it.identity) == stage.layout.in_place().map(|kept| kept.revision.identity())
                    && it.blame != Blame::Lifted
            });
        if self.faults.stage_is_full && !is_rollback {
            return Event::Done(Err(StepError::Failed("no space left".to_owned())));
        }
        if let Some(next) = moves {
            let contents = stage.contents(next);
            assert!(contents.iter().all(|it| it.is_deliverable() || *it == Content::Poison));
            let present = self.afresh.as_ref().unwrap().present.as_ref();
            let server = self.server.as_ref().filter(|it| Some(&it.id) == present);
            // One that afresh has only just noticed may have come while the command was on its way.
            let server =
                server.filter(|it| it.started + 2000 < self.now && !stage.layout.kept.is_empty());
            if !is_rollback {
                assert!(
                    !config.validate || stage.accepted == Some(next),
                    "promise 2: not validated"
                );
                assert!(server.is_none_or(|it| it.loaded.is_some()), "it moved under a load");
                let needs_turn = server.is_some() && config.load_mode == LoadMode::AtStart;
                assert!(!needs_turn || self.holds_permit, "promise 6: it moved out of turn");
            }
            (stage.moved, stage.has_gone_back) = (self.now, is_rollback);
            if is_rollback {
                self.afresh.as_mut().unwrap().last_ends = [None, None];
            }
            (self.sets[0].contents, self.log.doubted[0]) = (contents, self.now);
        }
        stage.layout = layout;
        Event::Done(Ok(()))
    }
}

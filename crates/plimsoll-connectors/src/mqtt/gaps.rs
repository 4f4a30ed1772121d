//! Notices messages that a broker has dropped, which the protocol does not report.
//!
//! Mosquitto numbers a session's messages in sequence, and does so before it drops one. Other brokers may
//! number them in any way, so only a jump after a long sequence counts.

/// Half of Mosquitto's default queue, all of which comes in sequence before the first that it drops.
const CONVINCING_RUN: u32 = 500;

#[derive(Default)]
pub(super) struct Gaps {
    last_id: u16,
    run: u32,
}

impl Gaps {
    /// How many packet ids were passed over before this one, if that means anything.
    pub fn before(&mut self, id: u16) -> Option<u16> {
        let expected = self.last_id % u16::MAX + 1;
        let gap = id.checked_sub(expected).filter(|&gap| gap > 0 && self.run >= CONVINCING_RUN);
        self.run = if id == expected { self.run.saturating_add(1) } else { 0 };
        self.last_id = id;
        gap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_jump_ahead_after_a_long_sequence_is_a_gap() {
        let gaps = |ids: &mut dyn Iterator<Item = u16>| {
            let mut gaps = Gaps::default();
            ids.filter_map(|id| gaps.before(id)).collect::<Vec<_>>()
        };
        assert_eq!(gaps(&mut (7..1000).chain(1200..1300)), [200]);
        assert!(gaps(&mut (60_000..=u16::MAX).chain(1..1000).chain(1..9).chain(500..600)).is_empty());
    }
}

//! Decides whether saved state still fits a job that may have been edited.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::KeyGroupSnapshot;

/// Everything that gives an operator's state its meaning, in words that do not depend on how the job
/// was formatted. Checkpoints hold these words, so they must not change between versions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    kind: String,
    facets: Vec<(String, String)>,
    /// The operator may be added to a job, or removed, between resumes.
    optional: bool,
}

impl Signature {
    pub fn new(kind: impl Into<String>) -> Self {
        Self { kind: kind.into(), facets: Vec::new(), optional: false }
    }

    pub fn with(mut self, facet: &str, value: impl Into<String>) -> Self {
        self.facets.push((facet.into(), value.into()));
        self
    }

    pub(crate) fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub(crate) fn facet(&self, name: &str) -> Option<&str> {
        self.facets.iter().find(|(facet, _)| facet == name).map(|(_, value)| value.as_str())
    }

    fn differences(&self, saved: &Self) -> Vec<String> {
        let pairs = self.facets.iter().zip(&saved.facets).filter(|(now, was)| now != was);
        pairs.map(|((facet, now), (_, was))| format!("{facet} was `{was}` and is now `{now}`")).collect()
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facets: Vec<_> = self.facets.iter().map(|(facet, value)| format!("{facet}: {value}")).collect();
        write!(f, "{} ({})", self.kind, facets.join("; "))
    }
}

/// The saved parts for each of `wanted`, or a list of what changed. Those of removed operators stay in `saved`.
pub(crate) fn assign_saved(
    wanted: &[Option<Signature>],
    saved: &mut Vec<(Signature, Vec<KeyGroupSnapshot>)>,
) -> Result<Vec<Vec<KeyGroupSnapshot>>, Vec<String>> {
    let mut unmatched = Vec::new();
    let assigned = wanted.iter().map(|signature| {
        let index = saved.iter().position(|(was, _)| Some(was) == signature.as_ref());
        unmatched.extend(signature.iter().filter(|signature| index.is_none() && !signature.optional));
        index.map(|index| saved.remove(index).1).unwrap_or_default()
    });
    let assigned = assigned.collect();
    let mut changes = Vec::new();
    for now in unmatched {
        let of_kind = saved.iter().enumerate().filter(|(_, (was, _))| was.kind == now.kind);
        let nearest = of_kind.min_by_key(|(_, (was, _))| now.differences(was).len()).map(|(index, _)| index);
        changes.push(match nearest {
            Some(index) => {
                format!("in the {}, {}", now.kind, now.differences(&saved.remove(index).0).join(", and "))
            }
            None => format!("the {now} is new"),
        });
    }
    changes
        .extend(saved.iter().filter(|(was, _)| !was.optional).map(|(was, _)| format!("the {was} is gone")));
    if changes.is_empty() { Ok(assigned) } else { Err(changes) }
}

//! Nexmark's jobs on a warm Flink.

use std::path::Path;

use anyhow::Result;
use testbed::nexmark::{self, Digest};

use crate::warm_flink::WarmFlink;
use crate::workspace;

const LABELS: &str = "label STRING)\nWITH ('connector' = ";

pub struct Flink(WarmFlink);

impl Flink {
    pub fn start() -> Result<Self> {
        WarmFlink::start(&[workspace::root().join("xtask/src/nexmark/Labels.java")]).map(Self)
    }

    /// Returns the seconds from the job's submission to its end.
    pub fn run(&mut self, job: &str, input: &Path) -> Result<f64> {
        nexmark::remove_results(input)?;
        let job = job.replace(&format!("{LABELS}'filesystem'"), &format!("{LABELS}'labels'"));
        Ok(self.0.run(&job)?.seconds)
    }

    pub fn answer(&mut self, query: u32, job: &str, input: &Path) -> Result<Digest> {
        self.run(&nexmark::printing(job), input)?;
        Digest::of_flink(query, &self.0.printed()?, input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_winning_bid_is_replaced_once_whether_or_not_it_is_taken_back() {
        let input = tempfile::tempdir().unwrap();
        let digest = |printed: &str| Digest::of_flink(9, printed, input.path()).unwrap();
        let last = digest("1> +I[7, b]");
        assert_eq!(digest("1> +I[7, a]\n1> +U[7, b]"), last);
        assert_eq!(digest("1> +I[7, a]\n1> -U[7, a]\n1> +U[7, b]"), last);
    }
}

//! Whether one node serves.

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::DescribeLogDirsRequest;

use super::{Client, check, code_of};
use crate::error::ErrorCode;

impl Client {
    /// Asks only the first node that answers: inside a container, the addresses that it gives out
    /// may lead nowhere. Returns the number of live brokers, or `None` from a controller.
    pub async fn health(&self) -> Result<Option<usize>> {
        let brokers = match self.metadata(Some(&[]), false).await {
            Err(error) if code_of(&error) == Some(ErrorCode::UnsupportedVersion) => None,
            layout => Some(layout.context("the node does not answer")?.brokers.len()),
        };
        if let Some(brokers) = brokers {
            ensure!(brokers > 0, "the node answers, but knows of no live broker");
            unless_forbidden(self.check_log_dirs().await)?;
        }
        // Without a quorum nobody is fenced, so that the list of brokers says little.
        let quorum = self.quorum().await.map(drop);
        unless_forbidden(quorum).context("the node answers, but its quorum does not")?;
        Ok(brokers)
    }

    async fn check_log_dirs(&self) -> Result<()> {
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        let response = self.call_any(&request, 3).await?;
        check(response.error_code, None)?;
        let online = response.results.iter().any(|dir| dir.error_code == 0);
        ensure!(online, "the node answers, but all its log directories have failed");
        Ok(())
    }
}

/// A user who may not describe the cluster learns only that the node answers.
fn unless_forbidden(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if code_of(&error) == Some(ErrorCode::ClusterAuthorizationFailed) => Ok(()),
        outcome => outcome,
    }
}

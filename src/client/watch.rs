//! Waiting for changes, following the agent's log, and Nomad's variables.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::allocation::FOR_EVER;
use super::{Client, ClientError, Method, Request};
use crate::model::job::DEFAULT_NAMESPACE;

const WAIT: Duration = Duration::from_mins(5);

pub(crate) struct Variable {
    pub items: BTreeMap<String, String>,
    /// By the servers' clock.
    pub written: Timestamp,
}

impl Client {
    /// A blocking query. Returns the index of the answer, which is `index` if nothing has changed.
    pub(crate) async fn next_index(&self, path: &[&str], index: u64) -> Result<u64, ClientError> {
        let request = self.get(path).query("index", &index.to_string());
        // Nomad adds up to a sixteenth to the wait.
        request
            .query("wait", &format!("{}s", WAIT.as_secs()))
            .patient(WAIT + WAIT / 16)
            .index()
            .await
    }

    /// Nomad's log from now on, whatever level the agent itself logs at.
    pub(crate) async fn follow_agent_log(&self) -> Result<reqwest::Response, ClientError> {
        let request = self.get(&["agent", "monitor"]).query("log_level", "debug");
        request.query("plain", "true").patient(FOR_EVER).stream().await
    }

    pub(crate) async fn put_variable(
        &self,
        path: &[&str],
        items: &BTreeMap<&str, &str>,
    ) -> Result<(), ClientError> {
        self.about_variable(Method::PUT, path)
            .body(&json!({ "Items": items }))
            .bytes()
            .await
            .map(drop)
    }

    /// `None`: there is no such variable.
    pub(crate) async fn variable(&self, path: &[&str]) -> Result<Option<Variable>, ClientError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Answer {
            items: BTreeMap<String, String>,
            modify_time: i64,
        }
        match self.about_variable(Method::GET, path).json::<Answer>().await {
            Ok(Answer { items, modify_time }) => {
                let written = Timestamp::from_nanosecond(modify_time.into()).unwrap_or_default();
                Ok(Some(Variable { items, written }))
            }
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every node and every reader must use the same namespace, so none can choose another.
    fn about_variable(&self, method: Method, path: &[&str]) -> Request<'_> {
        self.request(method, &[&["var"], path].concat()).query("namespace", DEFAULT_NAMESPACE)
    }
}

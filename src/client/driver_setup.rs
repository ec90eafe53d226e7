//! The calls that `opsctl driver` makes.

use std::collections::BTreeMap;

use super::{Client, ClientError};
use crate::model::{DriverHealth, DriverName, NodeId, PluginSetup};
use crate::wire::driver_setup::{AgentSelf, Node};

impl Client {
    /// The settings with which the agent was started.
    pub(crate) async fn plugin_setup(&self) -> Result<PluginSetup, ClientError> {
        Ok(self.get(&["agent", "self"]).json::<AgentSelf>().await?.into())
    }

    pub(crate) async fn driver_health(
        &self,
        node: &NodeId,
    ) -> Result<BTreeMap<DriverName, DriverHealth>, ClientError> {
        Ok(self.get(&["node", node.as_str()]).json::<Node>().await?.health())
    }
}

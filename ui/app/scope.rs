//! Moving between the agent's own node, the cluster, and the cluster's other nodes.

use std::sync::Arc;

use opsctl::model::{AgentKind, NodeId};

use super::{App, Focus, List, Mode};
use crate::ui::pane::Pane;
use crate::ui::scene::Scope;
use crate::ui::theme::Tone;

/// What the agent that opsctl is pointed at has turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It has not answered yet, or it is part of no cluster.
    Alone,
    Client(NodeId),
    Server,
}

impl App {
    /// From the top left to the bottom right.
    pub(crate) fn lists(&self) -> &'static [List] {
        match self.scope {
            Scope::Agent => &[List::Findings, List::Allocations, List::Processes],
            Scope::Cluster => &[List::Findings, List::Nodes],
            Scope::Node(_) => &[List::Findings, List::Allocations],
        }
    }

    pub(super) fn learn_role(&mut self) {
        let agent = self.scene.observation.agent.as_ref().filter(|it| it.kind == AgentKind::Nomad);
        if let Some(id) =
            agent.and_then(|it| it.node_id.clone()).filter(|_| self.mode != Mode::Saved)
        {
            self.role = Role::Client(id);
        }
    }

    /// Goes to the cluster, or from there back to the agent's own node.
    pub(super) fn toggle_cluster(&mut self) {
        match (&self.role, &self.scope) {
            (Role::Alone, _) => {
                self.notify(Tone::Warning, "only a live Nomad has a cluster to show")
            }
            (Role::Server, Scope::Cluster) => {}
            (Role::Client(_), Scope::Cluster) => self.enter(Scope::Agent),
            _ => self.enter(Scope::Cluster),
        }
    }

    /// The agent's own node is seen better directly than through what it has published.
    pub(super) fn open_node(&mut self, id: NodeId) {
        let is_own = matches!(&self.role, Role::Client(own) if *own == id);
        self.enter(if is_own { Scope::Agent } else { Scope::Node(id) });
    }

    pub(super) fn enter(&mut self, scope: Scope) {
        let left = (std::mem::take(&mut self.scene), self.scene_arrived.take());
        if std::mem::replace(&mut self.scope, scope) == Scope::Cluster {
            self.last_cluster = Some(left);
        }
        for list in [List::Findings, List::Allocations, List::Processes] {
            *self.pane_mut(list) = Pane::default();
        }
        self.pane_mut(List::Nodes).lines.clear();
        self.view.filter.clear();
        self.lead = self.lists()[1];
        (self.focus, self.is_zoomed, self.typing) = (Focus::List(self.lead), false, None);
        (self.held, self.detail_scroll, self.is_untouched) = (None, 0, true);
        // Reading a large cluster takes seconds. Until then it is shown as it was, with its age.
        if let Some((scene, arrived)) = &self.last_cluster
            && self.scope == Scope::Cluster
        {
            self.show(Arc::clone(scene), *arrived);
        }
    }
}

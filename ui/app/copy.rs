//! What `y` and `c` put on the clipboard.

use opsctl::model::text::{printable, shell_words};

use super::{App, Dialog, Effect};
use crate::ui::outline::{JobName, Key, Row};
use crate::ui::scene::Scope;
use crate::ui::theme::Tone;

impl App {
    pub(super) fn copy_id(&mut self) -> Option<Effect> {
        self.copy(self.selected().and_then(|row| self.id_of(row)))
    }

    pub(super) fn copy_command(&mut self) -> Option<Effect> {
        let command = match &self.dialog {
            Some(Dialog::Confirm { plan, .. }) => Some(self.addressed(plan.command.clone())),
            Some(Dialog::Elsewhere(_, command)) => Some(command.clone()),
            Some(_) => return None,
            None => self.selected().and_then(|row| self.command_for(row)),
        };
        self.copy(command.map(|words| shell_words(&words)))
    }

    /// The text is escaped, because a line break in a name would run it when it is pasted.
    fn copy(&mut self, text: Option<String>) -> Option<Effect> {
        let text = text.map(|it| printable(&it).into_owned());
        match &text {
            Some(text) => self.notify(Tone::Good, format!("sent to the clipboard: {text}")),
            None => self.notify(Tone::Warning, "there is nothing to copy here"),
        }
        text.map(Effect::Copy)
    }

    fn id_of(&self, row: &Row) -> Option<String> {
        let scene = &*self.scene;
        Some(match &row.key {
            Key::Node => scene.answer.node.as_ref()?.id.to_string(),
            Key::ClusterNode(id) => id.to_string(),
            Key::Job(job) => job.id.clone(),
            Key::Allocation(id) => id.to_string(),
            Key::Task(task) => task.alloc.to_string(),
            Key::Run(id) => match &scene.report.analysis.attribution.run(id)?.container {
                Some(container) => container.id.to_string(),
                None => id.to_string(),
            },
            Key::Process(pid, _) => pid.to_string(),
            Key::Incident(_) => scene.findings_of(row).next()?.id.to_string(),
            Key::Past | Key::Gap(_) => return None,
        })
    }

    /// The next command of a finding. For any other row, the command that shows it.
    fn command_for(&self, row: &Row) -> Option<Vec<String>> {
        let scene = &*self.scene;
        let pid;
        let words = match &row.key {
            _ if scene.scope == Scope::Cluster => vec!["fleet", "doctor", "--published"],
            Key::Incident(_) => {
                let next = &scene.findings_of(row).find(|it| !it.next.is_empty())?.next;
                // A published command is for the node itself, where the server's address is wrong.
                return Some(if scene.is_remote() {
                    next.clone()
                } else {
                    self.addressed(next.clone())
                });
            }
            Key::Job(JobName { namespace, id }) => {
                vec!["job", "status", "--namespace", namespace, id]
            }
            Key::Process(number, _) => {
                pid = number.to_string();
                vec!["explain", "--pid", &pid]
            }
            Key::Node | Key::Gap(_) if scene.published().is_some() => {
                vec!["fleet", "doctor", "--published"]
            }
            Key::Node | Key::Gap(_) => vec!["doctor"],
            _ => vec!["alloc", "status", scene.allocation_of(row)?.id.short()],
        };
        Some(self.addressed(std::iter::once("opsctl").chain(words).map(str::to_owned).collect()))
    }

    /// With the flags that make it reach the agent that is shown.
    fn addressed(&self, mut words: Vec<String>) -> Vec<String> {
        if words.first().is_some_and(|program| program == "opsctl") {
            let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
            words.splice(end..end, self.connection.iter().cloned());
        }
        words
    }
}

//! Opening the data folder, and telling Nomad whether the driver can start tasks.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::time::sleep;

use super::{Plugin, VERSION};
use crate::driver::api::{self, Api};
use crate::driver::cgroups::Host;
use crate::driver::launch::Launcher;
use crate::driver::proto::{Attribute, Fingerprint, Health};
use crate::driver::store::{PluginFile, Store};
use crate::driver::tasks::{Tasks, blocking};
use crate::driver::{forgotten, new_id};
use crate::os;

/// How soon an unhealthy driver tries again.
const RETRY_EVERY: Duration = Duration::from_secs(2);

impl Plugin {
    pub(super) async fn tasks(&self) -> Result<&Arc<Tasks>, String> {
        self.tasks.get_or_try_init(|| Box::pin(self.open_data_folder())).await
    }

    /// For when the data folder cannot be used. Nomad would leave a task that is not taken back
    /// running, and start it again. So it is supervised from a temporary folder.
    pub(super) async fn makeshift_tasks(&self, why: String) -> Result<&Arc<Tasks>, String> {
        self.give_up(&why);
        let root = std::env::temp_dir().join(format!("opsctl-driver-{}", new_id()));
        self.tasks.get_or_try_init(|| Box::pin(self.open(root))).await.map_err(|_| why)
    }

    fn give_up(&self, why: &str) {
        self.fault.get_or_init(|| format!("{why}, and restart the agent"));
    }

    async fn open_data_folder(&self) -> Result<Arc<Tasks>, String> {
        if let Some(fault) = self.fault.get() {
            return Err(fault.clone());
        }
        let named = self.settings.get().and_then(|(it, _)| it.data_dir.clone());
        let root =
            named.filter(|it| !it.as_os_str().is_empty()).unwrap_or_else(Store::default_root);
        self.open(root.clone()).await.map_err(|error| {
            let why = format!("cannot use {}: {error}; mend that or set data_dir", root.display());
            // A later attempt could take the folder while the other agent restarts.
            if error.kind() == io::ErrorKind::ResourceBusy {
                self.give_up(&why);
            }
            why
        })
    }

    async fn open(&self, root: PathBuf) -> io::Result<Arc<Tasks>> {
        let (settings, sets_limits) = self.settings.get().cloned().unwrap_or_default();
        let (is_v2, agent) = (os::has_only_cgroups_v2(), self.agent);
        let has_linear_weights = is_v2 && sets_limits && {
            let version = blocking(move || api::version_of(agent)).await?;
            version.is_some_and(|it| (it.major, it.minor, it.patch) < (1, 11, 1))
        };
        let api = Api::new(agent, self.route.clone(), settings.api_token_file.clone());
        let host = Host { is_v2, sets_limits, has_linear_weights };
        let launcher = Launcher { settings, host, open_files: self.open_files };
        let (version, forgotten, unclaimed) = (VERSION.to_owned(), Vec::new(), Vec::new());
        let file = PluginFile { plugin: os::own_identity()?, agent, version, forgotten, unclaimed };
        let tasks =
            Arc::new(Tasks::open(root, self.name, launcher, api, self.events.clone(), file).await?);
        tokio::spawn(forgotten::patrol(tasks.clone(), self.forgotten.clone()));
        Ok(tasks)
    }

    /// The tasks, if new ones may be started.
    pub(super) async fn ready(&self) -> Result<&Arc<Tasks>, (Health, String)> {
        let settings = self.settings.get().map(|(it, _)| it).filter(|it| it.enabled == Some(true));
        let settings = settings.ok_or((Health::Undetected, "disabled".to_owned()))?;
        let tasks = self.tasks().await.and_then(|tasks| settings.denied_ids().map(|_| tasks));
        self.fault.get().cloned().map_or(tasks, Err).map_err(|why| (Health::Unhealthy, why))
    }

    pub(super) fn fingerprints(self: Arc<Self>) -> impl Stream<Item = Fingerprint> {
        stream::unfold(
            (self.forgotten.subscribe(), self, None),
            |(mut forgotten, plugin, last)| async move {
                match last {
                    Some(Health::Unhealthy) => sleep(RETRY_EVERY).await,
                    Some(_) => forgotten.changed().await.ok()?,
                    None => {}
                }
                let (health, fingerprint) = plugin.fingerprint().await;
                Some((fingerprint, (forgotten, plugin, Some(health))))
            },
        )
    }

    async fn fingerprint(&self) -> (Health, Fingerprint) {
        let mut attributes = BTreeMap::new();
        let (health, description) = match self.ready().await {
            Ok(tasks) => {
                let text = |text: &str| Attribute { text: Some(text.to_owned()), flag: None };
                let name = |ending| format!("driver.{}{ending}", self.name);
                attributes.insert(name(""), Attribute { text: None, flag: Some(true) });
                attributes.insert(name(".opsctl_version"), text(VERSION));
                attributes
                    .insert(name(".opsctl_data_dir"), text(&tasks.store.root.to_string_lossy()));
                (Health::Healthy, describe(&self.forgotten.borrow()))
            }
            Err(verdict) => verdict,
        };
        (health, Fingerprint { attributes, health: health as i32, description })
    }
}

fn describe(forgotten: &[String]) -> String {
    const MOST_NAMED: usize = 10;
    let (named, more) = forgotten.split_at(forgotten.len().min(MOST_NAMED));
    match (named.join(", "), more.len()) {
        (named, _) if named.is_empty() => "Healthy".to_owned(),
        (named, 0) => format!("Healthy, but Nomad has forgotten the running {named}"),
        (named, more) => {
            format!("Healthy, but Nomad has forgotten the running {named} and {more} more")
        }
    }
}

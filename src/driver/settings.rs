//! The `config` blocks of the plugin and of a task. Both have all the settings of `raw_exec`. No I/O.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use wildmatch::WildMatchPattern;

use super::proto::{Schema, SchemaAttribute, SchemaObject};

/// Only `*` is special, as under Nomad. No name holds the other character.
type Glob = WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct PluginSettings {
    pub enabled: Option<bool>,
    pub data_dir: Option<PathBuf>,
    pub api_token_file: Option<PathBuf>,
    pub no_cgroups: Option<bool>,
    pub denied_envvars: Option<Vec<String>>,
    pub denied_host_uids: Option<String>,
    pub denied_host_gids: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct TaskSettings {
    pub command: Option<String>,
    pub args: Option<Vec<Option<String>>>,
    pub work_dir: Option<PathBuf>,
    pub oom_score_adj: Option<i64>,
    pub denied_envvars: Option<Vec<String>>,
    /// For each controller, a cgroup.
    pub cgroup_v1_override: Option<Vec<BTreeMap<String, String>>>,
    pub cgroup_v2_override: Option<String>,
}

impl PluginSettings {
    pub(super) fn schema() -> Schema {
        schema(&[
            ("enabled", "bool"),
            ("data_dir", "string"),
            ("api_token_file", "string"),
            ("no_cgroups", "bool"),
            ("denied_envvars", "list(string)"),
            ("denied_host_uids", "string"),
            ("denied_host_gids", "string"),
        ])
    }

    /// Refuses a task with these ids. A list that cannot be read refuses every task.
    pub(super) fn admit(&self, user: u32, groups: &[u32]) -> Result<(), String> {
        let [users, denied_groups] = self.denied_ids()?;
        let is_in = |ranges: &[RangeInclusive<u32>], id| ranges.iter().any(|it| it.contains(id));
        if is_in(&users, &user) {
            return Err(format!("running as uid {user} is disallowed by denied_host_uids"));
        }
        match groups.iter().find(|group| is_in(&denied_groups, group)) {
            Some(group) => Err(format!("running as gid {group} is disallowed by denied_host_gids")),
            None => Ok(()),
        }
    }

    /// The users and the groups.
    pub(super) fn denied_ids(&self) -> Result<[Vec<RangeInclusive<u32>>; 2], String> {
        let users = ranges("denied_host_uids", self.denied_host_uids.as_deref());
        Ok([users?, ranges("denied_host_gids", self.denied_host_gids.as_deref())?])
    }

    /// Removes the variables that either block denies.
    pub(super) fn filter(&self, task: &TaskSettings, env: &mut BTreeMap<String, String>) {
        for pattern in [&self.denied_envvars, &task.denied_envvars].into_iter().flatten().flatten()
        {
            let glob = Glob::new(pattern);
            env.retain(|name, _| !glob.matches(name));
        }
    }
}

impl TaskSettings {
    pub(super) fn schema() -> Schema {
        schema(&[
            ("command", "string"),
            ("args", "list(string)"),
            ("work_dir", "string"),
            ("oom_score_adj", "number"),
            ("denied_envvars", "list(string)"),
            ("cgroup_v1_override", "list(map(string))"),
            ("cgroup_v2_override", "string"),
        ])
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        if self.command.as_deref().unwrap_or_default().is_empty() {
            Err("command is empty")
        } else if !self.v1_override().is_empty() && self.v2_override().is_some() {
            Err("only one of cgroup_v1_override and cgroup_v2_override may be set")
        } else if self.oom_score_adj.is_some_and(|score| !(0..=1000).contains(&score)) {
            Err("oom_score_adj must not be negative, or above 1000")
        } else if self.work_dir().is_some_and(|folder| !folder.has_root()) {
            Err("work_dir must be an absolute path")
        } else {
            Ok(())
        }
    }

    pub(super) fn work_dir(&self) -> Option<&PathBuf> {
        self.work_dir.as_ref().filter(|it| !it.as_os_str().is_empty())
    }

    pub(super) fn v1_override(&self) -> BTreeMap<&String, &String> {
        self.cgroup_v1_override.iter().flatten().flatten().collect()
    }

    pub(super) fn v2_override(&self) -> Option<&str> {
        self.cgroup_v2_override.as_deref().filter(|it| !it.is_empty())
    }
}

/// Nomad sends nothing for a block that is missing.
pub(super) fn decode<T: DeserializeOwned + Default>(block: &[u8]) -> Result<T, String> {
    match block.is_empty() {
        true => Ok(T::default()),
        false => rmp_serde::from_slice(block).map_err(|it| format!("cannot read the config: {it}")),
    }
}

fn schema(attributes: &[(&str, &str)]) -> Schema {
    let member = |&(name, kind): &(&str, &str)| {
        let (is_required, kind) = (name == "command", kind.to_owned());
        let attribute = Some(SchemaAttribute { name: name.to_owned(), kind, is_required });
        (name.to_owned(), Schema { attribute, object: None })
    };
    let members = attributes.iter().map(member).collect();
    Schema { object: Some(SchemaObject { members }), attribute: None }
}

/// Reads a list such as `0,10-15`.
fn ranges(setting: &str, list: Option<&str>) -> Result<Vec<RangeInclusive<u32>>, String> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        (!range.is_empty()).then_some(range)
    };
    let items = list.filter(|list| !list.is_empty()).into_iter().flat_map(|list| list.split(','));
    let bad =
        |item| format!("{setting} has {item:?}, which is no id or range; write it as \"0,10-15\"");
    items.map(|item| range(item).ok_or_else(|| bad(item))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_ids_that_cannot_be_read_admits_nobody() {
        let denying = |list: &str| PluginSettings {
            denied_host_gids: Some(list.to_owned()),
            ..PluginSettings::default()
        };
        assert_eq!(denying("").admit(0, &[0]), Ok(()));
        assert_eq!(denying("0,10-15").admit(0, &[9, 16]), Ok(()));
        for list in ["15", "0,10-15", "15-20", "20-10", "x", "1,", "1-2-3", "-1"] {
            assert!(denying(list).admit(7, &[7, 15]).is_err(), "{list}");
        }
    }

    #[test]
    fn only_a_star_is_special_in_a_denied_variable() {
        let denied = |it: &str| Some(vec![it.to_owned()]);
        let plugin = PluginSettings { denied_envvars: denied("*_KEY"), ..Default::default() };
        let task = TaskSettings { denied_envvars: denied("A?"), ..Default::default() };
        let mut env = ["AB", "A?", "MY_KEY", "MY_KEYS"].map(|it| (it.into(), String::new())).into();
        plugin.filter(&task, &mut env);
        assert_eq!(env.keys().collect::<Vec<_>>(), ["AB", "MY_KEYS"]);
    }
}

//! A task and its command.

use super::fields::{Fields, quote};
use super::{Inherited, artifact, constraint, network, policy, template, unsupported};
use crate::model::Signal;
use crate::model::job::{Hook, Lifecycle, LogPolicy, Resources, RestartPolicy, Task};

pub(super) const HOOKS: [(&str, Hook); 3] =
    [("prestart", Hook::Prestart), ("poststart", Hook::Poststart), ("poststop", Hook::Poststop)];

pub(super) fn decode(
    name: &str,
    mut fields: Fields,
    from: Inherited,
    restart: RestartPolicy,
) -> Task {
    let mut task = Task::new(name, from.kind, "", Vec::new());
    if name == "alloc" {
        fields.error("Name", "a task cannot be named \"alloc\": that is the shared folder");
    }
    match (fields.text("Driver").as_deref(), fields.object("Config")) {
        (Some("raw_exec"), Some(config)) => command(config, &mut task),
        (Some("raw_exec"), None) => fields.error("", "a `config` with a `command` is needed"),
        (Some(driver), _) => {
            let driver = quote(driver);
            fields.error("Driver", format!("the embedded agent runs only raw_exec, not {driver}"));
        }
        (None, _) => fields.error("", "`driver = \"raw_exec\"` is needed"),
    }
    task.user = fields.text("User");
    task.env = fields.vars("Env");
    task.meta = fields.vars("Meta");
    task.on_executor_loss =
        super::on_executor_loss(&fields, &task.meta).unwrap_or(from.on_executor_loss);
    task.constraints = constraint::list(&mut fields);
    task.templates =
        fields.objects("Templates").into_iter().map(|it| template::decode(it, name)).collect();
    task.artifacts =
        fields.objects("Artifacts").into_iter().map(|it| artifact::decode(it, name)).collect();
    task.resources = fields.object("Resources").map(resources).unwrap_or_default();
    task.restart = policy::restart(fields.object("RestartPolicy"), restart);
    match fields.text("KillSignal").map(|name| name.parse::<Signal>()) {
        Some(Ok(signal)) => task.kill_signal = signal.name().to_owned(),
        Some(Err(unknown)) => {
            let name = quote(&unknown.0);
            fields.error("KillSignal", format!("`kill_signal` cannot be {name}; try SIGTERM"));
        }
        None => {}
    }
    task.kill_timeout = fields.duration("KillTimeout").unwrap_or(task.kill_timeout);
    task.shutdown_delay = fields.duration("ShutdownDelay").unwrap_or_default();
    task.lifecycle = fields.object("Lifecycle").and_then(lifecycle);
    task.leader = fields.flag("Leader").unwrap_or_default();
    task.logs = fields.object("LogConfig").map(logs).unwrap_or_default();
    fields.finish(unsupported::TASK);
    task
}

fn command(mut config: Fields, task: &mut Task) {
    match config.text("command") {
        Some(command) => task.command = command,
        None => config.error("", "`config` needs a `command`"),
    }
    task.args = config.texts("args");
    task.work_dir = config.text("work_dir");
    let is_absolute = |dir: &str| dir.starts_with(['/', '\\', '$']) || dir.get(1..2) == Some(":");
    if task.work_dir.as_deref().is_some_and(|dir| !is_absolute(dir)) {
        config.error("work_dir", "`work_dir` must be an absolute path");
    }
    config.finish(unsupported::CONFIG);
}

fn resources(mut fields: Fields) -> Resources {
    network::of_task(&mut fields);
    let default = Resources::default();
    let memory_max = fields.number("MemoryMaxMB", "memory_max", -1..=i64::from(u32::MAX));
    let resources = Resources {
        cpu_mhz: fields.number("CPU", "cpu", 0..=u32::MAX).unwrap_or(default.cpu_mhz),
        memory_mb: fields.number("MemoryMB", "memory", 10..=u32::MAX).unwrap_or(default.memory_mb),
        memory_max_mb: memory_max.and_then(|mb| u32::try_from(mb).ok()).filter(|&mb| mb > 0),
        is_memory_unlimited: memory_max == Some(-1),
    };
    if resources.memory_max_mb.is_some_and(|max| max < resources.memory_mb) {
        fields.error("MemoryMaxMB", "`memory_max` cannot be less than `memory`");
    }
    fields.finish(unsupported::RESOURCES);
    resources
}

fn lifecycle(mut fields: Fields) -> Option<Lifecycle> {
    let given = fields.text("Hook").unwrap_or_default();
    let hook = fields.choose("Hook", "hook", &given, &HOOKS);
    let sidecar = fields.flag("Sidecar").unwrap_or_default();
    fields.finish(&[]);
    Some(Lifecycle { hook: hook?, sidecar })
}

fn logs(mut fields: Fields) -> LogPolicy {
    let default = LogPolicy::default();
    // Nomad no longer reads `Enabled`.
    if fields.flag("Enabled") == Some(false) {
        fields.warn("Enabled", "`enabled` is ignored, as in Nomad: use `disabled = true`");
    }
    let logs = LogPolicy {
        max_files: fields.number("MaxFiles", "max_files", 1..=10_000).unwrap_or(default.max_files),
        max_file_size_mb: fields
            .number("MaxFileSizeMB", "max_file_size", 1..=1_000_000)
            .unwrap_or(default.max_file_size_mb),
        disabled: fields.flag("Disabled").unwrap_or_default(),
    };
    fields.finish(&[]);
    logs
}

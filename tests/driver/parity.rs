//! The same jobs under the built-in `raw_exec` and under opsctl, on one agent.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use regex_lite::Regex;
use serde_json::{Value, json};

use super::harness::{Node, events_of};
use crate::agent::harness::{SECOND, batch, with};
use crate::support::{Lab, Nomad, wait_until, with_engine, with_nomad};

/// Prints all that a process inherits. Nomad also leaks descriptors and an ignored signal 32.
const SURROUNDINGS: &str = r#"
    env | grep -v ^OPSCTL_RUN_ID= | sort; id -u; id -g; pwd; umask; ulimit -n; ulimit -Hn
    cat /proc/self/oom_score_adj; grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -c1-8,18-; readlink /proc/$$/fd/0
    [ "$(cut -d' ' -f5 /proc/$$/stat)" = $$ ] && echo leads its group
    printf '%s|' "$0" "$@"
    [ "$(readlink /proc/self/ns/net)" = "$(cat "$HOME/network")" ] && echo on the network of the host
    echo to stderr >&2; echo reopened >/dev/stderr"#;

/// Prints its cgroups and their limits, on either version of cgroups.
const CGROUPS: &str = r#"
    sort /proc/self/cgroup | while IFS=: read -r _ controller path; do
        echo "$controller $path"; cd "/sys/fs/cgroup/$controller$path" 2>/dev/null || continue
        grep -s . cpu.shares cpu.weight memory.limit_in_bytes memory.max memory.low memory.swappiness
    done; true"#;

const UNTIL_SIGNAL: &str = r#"
    for signal in HUP INT TERM USR1; do trap "echo $signal; [ $signal = HUP ] || exit 9" $signal; done
    echo ready; while :; do sleep 0.05 & wait $!; done"#;

fn job(name: &str, script: &str) -> Value {
    with(batch(name, script), "RestartPolicy/Attempts", 0)
}

fn config(job: Value, key: &str, value: impl Into<Value>) -> Value {
    with(job, &format!("Tasks/0/Config/{key}"), value)
}

fn cases(lab: &Lab) -> Vec<Value> {
    let script =
        json!([{ "DestPath": "local/tool", "EmbeddedTmpl": "#!/bin/sh\necho $0", "Perms": "644" }]);
    let arguments = json!(["-c", SURROUNDINGS, "name", "a b", "", "${NOMAD_TASK_NAME}", "é\"'"]);
    let plain =
        with(config(job("plain", ""), "args", arguments), "Tasks/0/Env", json!({ "A": "b\nc" }));
    let mut cases = vec![
        plain,
        job("code", "exit 3"),
        job("crash", "kill -SEGV $$"),
        with(job("restarts", "echo again; exit 1"), "RestartPolicy/Attempts", 2),
        with(config(job("local", ""), "command", "tool"), "Tasks/0/Templates", script),
        config(job("path", "echo $0"), "command", "sh"),
        config(job("missing", ""), "command", "no-such-program"),
        with(job("nobody-knows", ""), "Tasks/0/User", "no-such-user"),
        with(
            job("quiet", "echo unheard"),
            "Tasks/0/LogConfig",
            json!({ "Disabled": true, "MaxFiles": 1, "MaxFileSizeMB": 1 }),
        ),
        job("stop-default", UNTIL_SIGNAL),
        with(job("stop-named", UNTIL_SIGNAL), "Tasks/0/KillSignal", "SIGUSR1"),
        with(
            job("stop-stubborn", "trap '' INT TERM; echo ready; exec sleep 1000"),
            "Tasks/0/KillTimeout",
            SECOND,
        ),
    ];
    if lab.is_root() {
        cases.push(with(
            job("user", &SURROUNDINGS.replace("echo reopened >/dev/stderr", "")),
            "Tasks/0/User",
            "nobody",
        ));
    }
    if Nomad::is_at_least(lab, 1, 11) {
        let denying =
            config(job("settings", SURROUNDINGS), "denied_envvars", json!(["NOMAD_*_DIR", "LANG"]));
        cases.push(config(config(denying, "work_dir", "/usr"), "oom_score_adj", 123));
        cases.push(config(job("relative", ""), "work_dir", "usr"));
        cases.push(config(job("negative", ""), "oom_score_adj", -1));
    }
    cases
}

/// All that can be seen of a finished job, with what must differ between two jobs replaced.
fn outcome(node: &Node, job: &str, driver: &str) -> String {
    let allocation = node.finished(job);
    let id = allocation["ID"].as_str().unwrap();
    let mut logs = BTreeMap::new();
    for entry in fs::read_dir(node.alloc_folder(id).join("alloc/logs")).unwrap().flatten() {
        // After a start that has failed, only Nomad's logmon leaves empty logs.
        if entry.metadata().unwrap().len() > 0 {
            logs.insert(entry.file_name(), fs::read_to_string(entry.path()).unwrap());
        }
    }
    let logs: String =
        logs.iter().map(|(name, text)| format!("{}:\n{text}\n", name.display())).collect();
    let text = format!("{}\n{}{logs}", allocation["ClientStatus"], events_of(&allocation));
    let text = text.replace(id, "ID").replace(&id[..8], "ID").replace(&format!("-{driver}"), "");
    // The reasons for a failed start are in each driver's own words, and a restart's delay has jitter.
    let varying = Regex::new("(?m)^(Driver Failure|Restarting): .*").unwrap();
    varying.replace_all(&text, "$1").into_owned()
}

#[test]
fn a_task_cannot_tell_opsctl_from_raw_exec() {
    with_nomad(|lab| {
        lab.write("network", fs::read_link("/proc/self/ns/net").unwrap().to_str().unwrap());
        let node = Node::start(lab);
        compare(&node, cases(lab));
    });
}

/// Its host has CNI plugins and a memory controller.
#[test]
fn bridge_networking_and_memory_limits_are_those_of_raw_exec() {
    with_engine("docker", |lab| {
        lab.write("client.d/cni.hcl", "client {\n cni_path = \"/usr/lib/cni\"\n}\n");
        let node = Node::start(lab);
        let bridged =
            |name, script| with(job(name, script), "Networks", json!([{ "Mode": "bridge" }]));
        let mut cases = vec![bridged("bridged", "ip -o -4 route | cut -d' ' -f1-5")];
        let limits = json!({ "CPU": 321, "MemoryMB": 45 });
        let has_limits = Nomad::is_at_least(lab, 1, 7);
        cases
            .extend(has_limits.then(|| with(job("cgroups", CGROUPS), "Tasks/0/Resources", limits)));
        compare(&node, cases);
        assert!(
            outcome(&node, "bridged-opsctl", "opsctl").contains("default via 172.26.64.1 dev eth0")
        );

        node.run(&bridged("entered", "readlink /proc/self/ns/net; exec sleep 1000"));
        let allocation = node.running("entered");
        let inside =
            node.cli(&["alloc", "exec", "-i=false", &allocation, "readlink", "/proc/self/ns/net"]);
        wait_until("the same namespace", || node.stdout(&allocation) == inside.stdout);

        // The second run shares the cgroup, and its count of OOM kills, with the first.
        let greedy = r#"mkdir once || kill -KILL $$; exec perl -e '$x = "x" x (64 << 20); exit 5'"#;
        node.run(&with(job("greedy", greedy), "RestartPolicy/Attempts", 1));
        let events = node.finished("greedy")["TaskStates"]["t"]["Events"].clone();
        let exits = events.as_array().unwrap().iter().filter(|it| it["Type"] == "Terminated");
        let exits: Vec<_> =
            exits.map(|it| json!([it["ExitCode"], it["Details"]["oom_killed"]])).collect();
        let first = if has_limits { json!([137, "true"]) } else { json!([5, "false"]) };
        assert_eq!(exits, [first, json!([137, "false"])]);
    });
}

fn compare(node: &Node, cases: Vec<Value>) {
    // Nomad enters the task's folder as the task's user.
    fs::set_permissions(node.nomad.client.data_dir(), fs::Permissions::from_mode(0o755)).unwrap();
    let mut names = Vec::new();
    for mut case in cases {
        let name = case["ID"].as_str().unwrap().to_owned();
        for driver in ["raw_exec", "opsctl"] {
            case["ID"] = json!(format!("{name}-{driver}"));
            node.run_under(driver, &case);
        }
        names.push(name);
    }
    for name in names.iter().filter(|name| name.starts_with("stop-")) {
        for job in [format!("{name}-raw_exec"), format!("{name}-opsctl")] {
            let allocation = node.running(&job);
            wait_until("the trap", || node.stdout(&allocation) == "ready\n");
            if name == "stop-named" {
                node.cli(&["alloc", "signal", "-s", "SIGHUP", &allocation]).exits(0);
                wait_until("the signal", || node.stdout(&allocation).contains("HUP"));
            }
            node.stop(&job);
        }
    }
    for name in names {
        let of = |driver| outcome(node, &format!("{name}-{driver}"), driver);
        let (mut theirs, mut ours) = (of("raw_exec"), of("opsctl"));
        // In a stop, raw_exec can end its executor before it has read the exit status from it.
        if name.starts_with("stop-") && theirs.contains("error waiting on process") {
            let exit = Regex::new("(?m)^Terminated: .*").unwrap();
            [theirs, ours] = [theirs, ours].map(|it| exit.replace(&it, "Terminated").into_owned());
        }
        let only_in = |one: &str, other: &str| {
            one.lines()
                .filter(|line| !other.lines().any(|it| it == *line))
                .collect::<Vec<_>>()
                .join("\n")
        };
        let (missing, extra) = (only_in(&theirs, &ours), only_in(&ours, &theirs));
        assert!(theirs == ours, "{name} lacks:\n{missing}\nand has:\n{extra}\nin:\n{ours}");
    }
}

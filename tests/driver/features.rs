//! What operators and jobs use of a driver, besides starting and stopping.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;

use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use serde_json::{Value, json};

use super::harness::{Node, events_of, link_plugin, plugin_block, processes};
use crate::agent::harness::{batch, service, wait_gone, with};
use crate::support::{Finished, Nomad, NomadOptions, eventually, wait_until, with_nomad};

fn exec(node: &Node, allocation: &str, input: &str, script: &str) -> Finished {
    let mut command = node.lab.command(Nomad::program());
    command.args(["alloc", "exec", "-t=false", allocation, "/bin/sh", "-c", script]);
    Finished::of(command.stdin(fs::File::open(node.lab.write("input", input)).unwrap()))
}

/// What `alloc exec` shows in a terminal of 33 rows and 77 columns, and its exit code.
fn exec_in_terminal(node: &Node, allocation: &str, typed: &str) -> (String, u32) {
    let terminal =
        native_pty_system().openpty(PtySize { rows: 33, cols: 77, ..PtySize::default() }).unwrap();
    let mut command = CommandBuilder::new(Nomad::program());
    command.env_clear();
    command.env("NOMAD_ADDR", node.lab.variable("NOMAD_ADDR").unwrap());
    command.args(["alloc", "exec", "-t", allocation, "/bin/sh"]);
    let mut child = terminal.slave.spawn_command(command).unwrap();
    drop(terminal.slave);
    let mut keyboard = terminal.master.take_writer().unwrap();
    keyboard.write_all(typed.as_bytes()).unwrap();
    let mut shown = Vec::new();
    let _ = terminal.master.try_clone_reader().unwrap().read_to_end(&mut shown);
    (String::from_utf8_lossy(&shown).into_owned(), child.wait().unwrap().exit_code())
}

fn exec_is_inside_the_task(node: &Node) {
    let identity =
        "id -u; pwd; echo $NOMAD_TASK_NAME; cat /proc/self/cgroup; readlink /proc/self/ns/net";
    let mut job = service("inside", &format!("{identity}; echo ready; exec sleep 1000"));
    if node.lab.is_root() {
        job = with(job, "Tasks/0/User", "nobody");
    }
    node.run(&job);
    let allocation = node.running("inside");
    wait_until("its output", || node.stdout(&allocation).ends_with("ready\n"));
    let finished =
        exec(node, &allocation, "ready\n", &format!("{identity}; cat; echo oops >&2; exit 7"));
    assert_eq!(
        (finished.code, finished.stdout, &*finished.stderr),
        (Some(7), node.stdout(&allocation), "oops\n")
    );

    let large = "0123456789abcde\n".repeat(200_000);
    assert!(exec(node, &allocation, &large, "cat").stdout == large);
    let typed =
        "until [ \"$(stty size)\" != '0 0' ]; do :; done; stty size; echo ok >/dev/tty; exit 5\r";
    let (shown, code) = exec_in_terminal(node, &allocation, typed);
    assert!(code == 5 && shown.contains("33 77\r") && shown.contains("\nok\r"), "{code}: {shown}");

    // Neither a background job nor a command that is still running outlives the task.
    exec(node, &allocation, "", "sleep 1001 &").exits(0);
    let mut command = node.lab.command(Nomad::program());
    command.args(["alloc", "exec", "-t=false", &allocation, "sleep", "1001"]).stdin(Stdio::piped());
    let mut caller = command.spawn().unwrap();
    let sleepers = || processes(|it| it.command == ["sleep", "1001"]);
    let sleepers = eventually("both commands", || Some(sleepers()).filter(|all| all.len() == 2));
    node.stop("inside");
    wait_gone(&sleepers);
    drop(caller.stdin.take());
    caller.wait().unwrap();
}

fn logs_keep_to_the_jobs_limits_and_can_be_followed(node: &Node) {
    let script = r#"echo first; until [ -e "$HOME/flood" ]; do sleep 0.02; done; seq 700000; exec sleep 1000"#;
    node.run(&with(
        service("logs", script),
        "Tasks/0/LogConfig",
        json!({ "MaxFiles": 3, "MaxFileSizeMB": 1 }),
    ));
    let allocation = node.running("logs");
    let mut follow = node.lab.command(Nomad::program());
    node.lab.spawn(follow.args(["alloc", "logs", "-f", "-stdout", &allocation]), "followed");
    wait_until("the first line", || node.lab.read("followed") == "first\n");
    node.lab.write("flood", "");
    wait_until("the last line", || node.lab.read("followed").ends_with("\n700000\n"));
    let logs = fs::read_dir(node.alloc_folder(&allocation).join("alloc/logs")).unwrap().flatten();
    let sizes: Vec<_> =
        logs.map(|it| it.metadata().unwrap().len()).filter(|size| *size > 0).collect();
    assert!(sizes.len() == 3 && sizes.iter().all(|size| *size <= 1 << 20), "{sizes:?}");
}

fn a_template_runs_its_script_and_statistics_arrive(node: &Node) {
    let put =
        |value| node.nomad.server.put("var/nomad/jobs/watch", &json!({ "Items": { "v": value } }));
    put("one");
    let script = |mode: &str, more: Value| {
        let text = r#"{{ with nomadVar "nomad/jobs/watch" }}{{ .v }}{{ end }}"#;
        let mut template = json!({ "DestPath": format!("local/{mode}"), "EmbeddedTmpl": text, "ChangeMode": mode, "Splay": 0 });
        template.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        template
    };
    let command =
        json!({ "Command": "/bin/sh", "Args": ["-c", "cat local/script >\"$HOME/seen\""] });
    let templates = json!([
        script("script", json!({ "ChangeScript": command })),
        script("signal", json!({ "ChangeSignal": "SIGHUP" }))
    ]);
    let busy = "trap 'echo HUP' HUP; echo ready; while :; do sleep 0.01; i=0; while [ $((i += 1)) -lt 500 ]; do :; done; done";
    node.run(&with(service("watch", busy), "Tasks/0/Templates", templates));
    let allocation = node.running("watch");
    wait_until("statistics", || {
        let usage = &node.nomad.client.api(&format!("client/allocation/{allocation}/stats"))["ResourceUsage"];
        [&usage["MemoryStats"]["RSS"], &usage["CpuStats"]["TotalTicks"]]
            .iter()
            .all(|it| it.as_f64() > Some(0.0))
    });
    put("two");
    wait_until("the script and the signal", || {
        node.lab.read("seen") == "two" && node.stdout(&allocation).contains("HUP")
    });
    node.stop("watch");
}

#[test]
fn exec_logs_templates_and_statistics_work() {
    with_nomad(|lab| {
        lab.write("client.d/telemetry.hcl", "telemetry {\n publish_allocation_metrics = true\n}\n");
        let node = Node::start(lab);
        exec_is_inside_the_task(&node);
        logs_keep_to_the_jobs_limits_and_can_be_followed(&node);
        a_template_runs_its_script_and_statistics_arrive(&node);
        node.run(&with(batch("odd", "true"), "Tasks/0/Name", "-a b\nü"));
        assert_eq!(node.finished("odd")["ClientStatus"], "complete");
    });
}

#[test]
fn the_plugin_keeps_to_its_settings_under_acls_and_admits_no_other_user() {
    with_nomad(|lab| {
        link_plugin(lab, "opsctl");
        let token = lab.dir().join("token");
        let denials = "denied_envvars = [\"SECRET_*\"]\ndenied_host_uids = \"60000-65535\"";
        let block = plugin_block(lab, "opsctl", &format!("{denials}\napi_token_file = {token:?}"));
        let node = Node::with_options(
            lab,
            "opsctl",
            &block,
            NomadOptions { acls: true, ..Default::default() },
        );
        node.wait_until_healthy();
        let variables = json!({ "SECRET_KEY": "a", "OPEN_KEY": "b" });
        node.run(&with(batch("env", "env | grep _KEY="), "Tasks/0/Env", variables));
        assert_eq!(node.stdout(node.finished("env")["ID"].as_str().unwrap()), "OPEN_KEY=b\n");
        wait_until("the event", || node.events("env").contains("cannot read the job's limits"));
        // A token that has expired is refused in the same way as this one.
        fs::write(&token, "00000000-0000-0000-0000-000000000000").unwrap();
        node.run(&batch("refused", "true"));
        wait_until("the refusal", || node.events("refused").contains("answered 40"));
        fs::write(token, format!("{}\r\n", node.lab.variable("NOMAD_TOKEN").unwrap())).unwrap();
        let small = json!({ "MaxFiles": 1, "MaxFileSizeMB": 1 });
        node.run(&with(batch("long", "seq 200000"), "Tasks/0/LogConfig", small));
        assert_eq!(node.stdout(node.finished("long")["ID"].as_str().unwrap()), "");
        if lab.is_root() {
            node.run(&with(batch("user", "true"), "Tasks/0/User", "nobody"));
            let events = events_of(&node.wait_for("user", &["failed"]));
            assert!(events.contains("uid 65534 is disallowed"), "{events}");
        }
        let files = fs::read_dir(lab.dir()).unwrap().flatten();
        let sockets =
            files.filter(|it| it.file_name().to_string_lossy().starts_with("plugin-opsctl-"));
        let modes = sockets
            .map(|it| it.metadata().unwrap())
            .map(|it| (it.uid(), it.permissions().mode() & 0o777));
        assert_eq!(modes.collect::<Vec<_>>(), [(opsctl::os::current_user().0, 0o600)]);
    });
}

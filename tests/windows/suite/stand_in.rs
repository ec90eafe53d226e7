//! Stand-ins for Nomad's agent and executor, for lack of a Windows build of Nomad to test with.
//!
//! They are no proof that Nomad works. They have the shape that its source gives its processes on
//! Windows before 1.9.1: the executor's command line, the task's variables and process group, no job
//! object, and a restart that leaves the old task alone. The API is the least that opsctl asks for.

use std::io::{BufRead, BufReader};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs, thread};

use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use opsctl::os::Endpoint;
use serde_json::{Value, json};
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW};

use super::task::{lab, note, program};

const NODE: &str = "11111111-0000-4000-8000-000000000000";
/// The task's command line, as JSON.
pub const COMMAND: &str = "STAND_IN_COMMAND";
/// If set, all executors share the agent's console, as when Nomad is started from a prompt.
pub const ONE_CONSOLE: &str = "STAND_IN_ONE_CONSOLE";
pub const ALLOC: &str = "STAND_IN_ALLOC";

static EVENTS: Mutex<Vec<Value>> = Mutex::new(Vec::new());

/// What the task `web` has in its environment.
pub fn variables(data: &Path, alloc: &str) -> [(&'static str, String); 4] {
    let folder = |inside: &str| format!(r"{}\alloc\{alloc}\{inside}", data.display());
    [
        ("NOMAD_ALLOC_ID", alloc.to_owned()),
        ("NOMAD_ALLOC_DIR", folder("alloc")),
        ("NOMAD_TASK_DIR", folder(r"web\local")),
        ("NOMAD_TASK_NAME", "web".to_owned()),
    ]
}

pub fn play_agent() {
    let (data, alloc) = (lab().join("data"), env::var(ALLOC).unwrap());
    let task_folder = data.join(format!(r"alloc\{alloc}\web"));
    fs::create_dir_all(task_folder.join("local")).unwrap();
    record("Received");
    thread::spawn(move || keep_running(&task_folder));

    // People spell their data_dir as they like.
    let data_dir = data.to_str().unwrap().replace('\\', "/").to_uppercase();
    let agent = json!({
        "config": { "Version": { "Version": "1.8.4" }, "DataDir": data_dir },
        "stats": { "client": { "node_id": NODE } },
    });
    let node =
        json!({ "ID": NODE, "Name": "n", "Status": "ready", "SchedulingEligibility": "eligible" });
    let api = Router::new()
        .route("/v1/agent/self", get(Json(agent)))
        .route("/v1/jobs", get(Json(json!([]))))
        .route("/v1/nodes", get(Json([node.clone()])))
        .route("/v1/node/{id}", get(Json(node)))
        .route("/v1/node/{id}/allocations", get(async move || Json([allocation(&alloc)])));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let serve = async { axum::serve(Endpoint::bind(&data.join("agent.sock"))?, api).await };
    runtime.block_on(serve).unwrap();
}

fn keep_running(task_folder: &Path) {
    let config = json!({ "LogFile": task_folder.join("executor.out"), "LogLevel": "debug" });
    loop {
        let mut command = Command::new(program());
        command.arg("executor").arg(config.to_string()).current_dir(task_folder);
        command.creation_flags(if env::var_os(ONE_CONSOLE).is_some() {
            0
        } else {
            CREATE_NO_WINDOW
        });
        let mut executor = command.stdout(Stdio::piped()).spawn().unwrap();
        let identity = BufReader::new(executor.stdout.take().unwrap()).lines().next();
        record("Started");
        note("executors", &identity.unwrap().unwrap());
        executor.wait().unwrap();
        ["Terminated", "Restarting"].into_iter().for_each(record);
    }
}

fn record(kind: &str) {
    let time = Timestamp::now().as_nanosecond() as i64;
    EVENTS.lock().unwrap().push(json!({ "Type": kind, "Time": time }));
}

fn allocation(id: &str) -> Value {
    let events = EVENTS.lock().unwrap();
    let task = json!({ "Name": "web", "Driver": "raw_exec", "KillTimeout": 3_000_000_000u64 });
    let is_running = events.last().unwrap()["Type"] == "Started";
    json!({
        "ID": id, "Name": "shop.front[0]", "Namespace": "default", "NodeID": NODE,
        "JobID": "shop", "TaskGroup": "front", "DesiredStatus": "run", "ClientStatus": "running",
        "CreateTime": events[0]["Time"], "ModifyTime": events.last().unwrap()["Time"],
        "Job": { "Type": "service", "TaskGroups": [{ "Name": "front", "Count": 1, "Tasks": [task] }] },
        "TaskStates": { "web": { "State": if is_running { "running" } else { "pending" }, "Events": *events } },
    })
}

pub fn play_executor() {
    let words: Vec<String> = serde_json::from_str(&env::var(COMMAND).unwrap()).unwrap();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(variables(&lab().join("data"), &env::var(ALLOC).unwrap()));
    command.creation_flags(CREATE_NEW_PROCESS_GROUP).stdin(Stdio::null()).stdout(Stdio::null());
    let mut task = command.spawn().unwrap();
    println!("{}", opsctl::os::own_identity().unwrap());
    task.wait().unwrap();
}

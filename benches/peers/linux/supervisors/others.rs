//! The supervisors that take their tasks from files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use rustix::process::Pid;
use serde_json::{Value, json};

use super::Supervisor;
use crate::linux::rows::Peer;
use crate::linux::sandbox::Sandbox;

/// Without loggers, which would double its processes.
pub struct S6;

impl Supervisor for S6 {
    fn prepare(&self, sandbox: &Sandbox, count: usize) -> Command {
        for number in 0..count {
            let service = sandbox.folder.join(format!("services/{number}"));
            fs::create_dir_all(&service).unwrap();
            symlink(&sandbox.task, service.join("run")).unwrap();
        }
        let mut command = sandbox.command(Peer::S6.program().unwrap());
        command.args(["-c", &(count + 4).to_string(), "services"]);
        command
    }
}

/// Each logger keeps two files of 10 MiB, and makes its task wait when it is behind.
pub struct S6Log;

impl Supervisor for S6Log {
    fn prepare(&self, sandbox: &Sandbox, count: usize) -> Command {
        for number in 0..count {
            let run = format!("#!/bin/sh\nexec s6-log -b n1 s{} ./kept\n", 10 << 20);
            let run = sandbox.write(&format!("services/{number}/log/run"), &run);
            fs::set_permissions(run, fs::Permissions::from_mode(0o755)).unwrap();
        }
        S6.prepare(sandbox, count)
    }
}

pub struct Supervisord;

impl Supervisor for Supervisord {
    fn prepare(&self, sandbox: &Sandbox, count: usize) -> Command {
        let config = format!(
            "[supervisord]\nnodaemon = true\n\n[program:task]\ncommand = {}\n\
             numprocs = {count}\nprocess_name = %(process_num)d\nautorestart = true\n",
            sandbox.task.display()
        );
        let mut command = sandbox.command(Peer::Supervisord.program().unwrap());
        command.arg("--configuration").arg(sandbox.write("supervisord.conf", &config));
        command
    }
}

pub struct Pm2;

impl Supervisor for Pm2 {
    fn prepare(&self, sandbox: &Sandbox, count: usize) -> Command {
        let app =
            |n| json!({ "name": format!("t{n}"), "script": sandbox.task, "interpreter": "none" });
        let apps = json!({ "apps": (0..count).map(app).collect::<Value>() });
        // This file and these variables stop pm2 from contacting its vendor.
        sandbox.write(".pm2/touch", "");
        let mut command = sandbox.command(Peer::Pm2.program().unwrap());
        for name in ["PM2_DISABLE_VERSION_CHECK", "PM2_DISCRETE_MODE", "PM2_NO_INTERACTION"] {
            command.env(name, "true");
        }
        command.arg("start").arg(sandbox.write("apps.json", &apps.to_string()));
        command
    }

    fn launch(&self, sandbox: &Sandbox, command: &mut Command, _: usize) -> Pid {
        assert!(command.status().unwrap().success(), "pm2 does not start");
        let daemon = fs::read_to_string(sandbox.folder.join(".pm2/pm2.pid")).unwrap();
        Pid::from_raw(daemon.trim().parse().unwrap()).unwrap()
    }
}

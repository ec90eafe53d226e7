//! Stopping a server that stands behind a wrapper, or that stops its own workers.

use std::time::Instant;

use serde_json::Value;

use super::harness::{Agent, SECOND, service, with};
use crate::support::{Lab, isolated, wait_until};

/// Notes each signal that it or its worker gets. It takes its time over stopping the worker, by
/// closing a pipe, and writes to its output on the way.
const SERVER: &str = r#"
use Time::HiRes 'sleep';
sub note { open(my $file, ">>", $ARGV[0]); print $file "@_\n" }
$| = 1;
pipe(my $reader, my $writer);
my $worker = fork;
$SIG{INT} = $SIG{TERM} = sub { note(($worker ? "" : "worker ") . $_[0]); $asked = 1 };
if (!$worker) { close $writer; <$reader>; exit }
note("up");
sleep 0.05 until $asked;
sleep 0.1 for 1..25;
print "stopping\n";
close $writer; waitpid $worker, 0;
note("down");
"#;

/// The task of each case runs this script, in which `SERVER` is the server's command.
const WRAPPERS: &[(&str, &str)] = &[
    ("none", "exec SERVER"),
    ("sh", "SERVER; true"),
    ("bash", "exec bash -c 'SERVER; true'"),
    ("nested", r#"bash -c 'sh -c "SERVER; true"; true'; true"#),
    ("exit-trap", "exec bash -c 'trap true EXIT; SERVER; true'"),
    ("background", "SERVER & wait"),
    ("logger", "SERVER | cat"),
    ("background-logger", "SERVER | cat & wait"),
    ("deaf", "trap '' INT; SERVER; true"),
    ("deafer", "trap '' INT TERM; SERVER; true"),
    ("forwarding", "trap 'kill -INT $!' INT; SERVER & wait; wait"),
    ("bash-forwarding", "exec bash -c 'trap \"kill -INT \\$!\" INT; SERVER & wait; wait'"),
    ("timeout", "exec timeout --foreground 1000 SERVER"),
    ("flock", "exec flock \"$HOME\" SERVER"),
    ("system", r#"exec perl -e 'system @ARGV' SERVER"#),
    ("python", "exec python3 -c 'import subprocess, sys; subprocess.call(sys.argv[1:])' SERVER"),
    ("runuser", "exec runuser -u root SERVER"),
];

fn start(agent: &Agent, name: &str, wrapper: &str, kill_timeout: u64) {
    let script = wrapper.replace("SERVER", &format!("perl $HOME/server.pl $HOME/{name}.log"));
    agent.run(&with(service(name, &script), "Tasks/0/KillTimeout", kill_timeout));
}

fn log(lab: &Lab, name: &str) -> String {
    lab.read(&format!("{name}.log"))
}

#[test]
fn a_server_gets_one_signal_and_stops_its_own_worker_whatever_wraps_it() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        lab.write("server.pl", SERVER);
        let works = |words: &[&str]| {
            lab.command(words[0]).args(&words[1..]).status().is_ok_and(|it| it.success())
        };
        let mut cases = WRAPPERS.to_vec();
        cases.retain(|(name, _)| match *name {
            "python" => works(&["python3", "-c", ""]),
            "runuser" => works(&["runuser", "-u", "root", "true"]),
            _ => true,
        });
        // No case may have to wait for its kill timeout.
        cases.iter().for_each(|(name, script)| start(&agent, name, script, 3600 * SECOND));
        wait_until("the servers", || cases.iter().all(|(name, _)| log(lab, name) == "up\n"));
        for (name, _) in &cases {
            agent.call("DELETE", &format!("job/{name}"), Value::Null);
        }
        for (name, _) in &cases {
            println!("{name}");
            agent.wait_finished(name);
            assert_eq!(log(lab, name), "up\nINT\ndown\n", "{name}");
        }
    });
}

#[test]
fn a_server_gets_its_turn_when_its_wrapper_has_used_up_the_kill_timeout() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        lab.write("server.pl", SERVER);
        let cases = [
            ("trap", "trap true INT TERM; SERVER; true", 1),
            ("handler", "exec perl -e '$SIG{INT} = sub {}; fork or exec @ARGV; wait' SERVER", 1),
            ("loop", "exec bash -c 'while true; do SERVER; done'", 2),
        ];
        cases.iter().for_each(|(name, script, _)| start(&agent, name, script, 8 * SECOND));
        wait_until("the servers", || cases.iter().all(|(name, ..)| log(lab, name) == "up\n"));
        let start = Instant::now();
        for (name, ..) in cases {
            agent.call("DELETE", &format!("job/{name}"), Value::Null);
        }
        wait_until("a signal", || log(lab, "trap") + &log(lab, "handler") != "up\nup\n");
        assert!(start.elapsed().as_secs() >= 8);
        for (name, _, starts) in cases {
            agent.wait_finished(name);
            assert_eq!(log(lab, name), "up\nINT\ndown\n".repeat(starts), "{name}");
        }
    });
}

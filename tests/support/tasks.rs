//! Tasks for either agent. Each writes down its own PIDs, so that tests need not trust opsctl.

use opsctl::model::{Identity, Pid, Signal};
use opsctl::os;

use super::{Lab, eventually, identity_of, is_alive, signal, wait_until};

/// A main process, a plain child, and a double-forked daemon with an empty environment.
const FAMILY: &str = r#"
record=$1
sleep 100000 &
child=$!
daemon='echo $0 $1 $$ >>"$2"; exec sleep 100000'
case $2 in
  hidden) (cd /; setsid env -i /bin/sh -c "$daemon" $$ $child "$record" >/dev/null 2>&1 &) ;;
  *) (setsid env -i /bin/sh -c "$daemon" $$ $child "$record" &) ;;
esac
exec sleep 100000
"#;

const PLAIN: &str = r#"echo $$ >>"$1"; exec sleep 100000"#;

const STUBBORN: &str = r#"trap '' INT TERM; echo $$ >>"$1"; exec sleep 100000"#;

/// Fails if the port is taken. Otherwise it logs numbered lines, and greets whoever connects.
const LISTENER: &str = r#"exec perl -MIO::Socket::INET -e '
my ($record, $port) = @ARGV;
$| = 1;
my $socket = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 5, ReuseAddr => 1, Timeout => 0.05)
  or die "cannot listen: $!";
open(my $file, ">>", $record); print $file "$$\n"; close $file;
for (my $line = 1; ; $line++) {
  print "line $line of $$\n";
  if (my $peer = $socket->accept) { print $peer "$$"; }
}' "$@"
"#;

/// A job of one task.
pub struct Task {
    lab: Lab,
    pub name: String,
    argument: String,
    count: u32,
    kind: &'static str,
    /// `None`: the agent's own restart policy.
    attempts: Option<u32>,
    more: [String; 3],
}

/// The processes of one run, as it recorded them: the main one first.
#[derive(Clone)]
pub struct Family {
    pub members: Vec<Identity>,
    /// As it was when the run was first seen.
    pub executor: Identity,
    /// The lab, the task's name and the run's number.
    start: (Lab, String, usize),
}

impl Task {
    /// `script` gets the file to append its PIDs to, and the `argument`.
    pub fn of(lab: &Lab, name: &str, script: &str) -> Self {
        lab.write(&format!("{name}.sh"), script);
        let (lab, name) = (lab.clone(), name.to_owned());
        Self {
            lab,
            name,
            argument: String::new(),
            count: 1,
            kind: "service",
            attempts: Some(1000),
            more: Default::default(),
        }
    }

    pub fn plain(lab: &Lab, name: &str) -> Self {
        Self::of(lab, name, PLAIN)
    }

    pub fn family(lab: &Lab, name: &str) -> Self {
        Self::of(lab, name, FAMILY)
    }

    /// As `family`, but the daemon also drops its output and its directory.
    pub fn secretive(lab: &Lab, name: &str) -> Self {
        Self::family(lab, name).argument("hidden")
    }

    pub fn stubborn(lab: &Lab, name: &str) -> Self {
        Self::of(lab, name, STUBBORN)
    }

    pub fn listener(lab: &Lab, name: &str, port: u16) -> Self {
        Self::of(lab, name, LISTENER).argument(port)
    }

    pub fn argument(self, argument: impl ToString) -> Self {
        Self { argument: argument.to_string(), ..self }
    }

    pub fn count(self, count: u32) -> Self {
        Self { count, ..self }
    }

    pub fn batch(self) -> Self {
        Self { kind: "batch", ..self }
    }

    pub fn system(self) -> Self {
        Self { kind: "system", ..self }
    }

    pub fn sysbatch(self) -> Self {
        Self { kind: "sysbatch", ..self }
    }

    pub fn without_restarts(self) -> Self {
        Self { attempts: Some(0), ..self }
    }

    pub fn with_default_restarts(self) -> Self {
        Self { attempts: None, ..self }
    }

    pub fn in_job(mut self, hcl: &str) -> Self {
        self.more[0] += &format!("{hcl}\n");
        self
    }

    pub fn in_group(mut self, hcl: &str) -> Self {
        self.more[1] += &format!("{hcl}\n");
        self
    }

    pub fn in_task(mut self, hcl: &str) -> Self {
        self.more[2] += &format!("{hcl}\n");
        self
    }

    pub fn hcl(&self) -> String {
        self.hcl_under(&[])
    }

    /// The job file, with the task's command run by `wrapper`.
    pub fn hcl_under(&self, wrapper: &[&str]) -> String {
        let Self { name, argument, count, kind, attempts, more: [job, group, task], .. } = self;
        let file = |ending| self.lab.dir().join(format!("{name}.{ending}")).display().to_string();
        let (script, record) = (file("sh"), file("pids"));
        let words = [wrapper, &["/bin/sh", &script, &record, argument]].concat();
        let (command, arguments) = (words[0], &words[1..]);
        let restart = attempts.map_or(String::new(), |attempts| {
            format!("restart {{\n attempts = {attempts}\n delay = \"200ms\"\n interval = \"24h\"\n mode = \"fail\"\n}}")
        });
        let timeout = if task.contains("kill_timeout") { "" } else { "kill_timeout = \"1s\"" };
        format!(
            r#"job "{name}" {{
  type = "{kind}"
  {job}
  group "main" {{
    count = {count}
    {restart}
    {group}
    task "{name}" {{
      driver = "raw_exec"
      {timeout}
      config {{
        command = "{command}"
        args    = {arguments:?}
      }}
      resources {{
        cpu    = 10
        memory = 64
      }}
      {task}
    }}
  }}
}}
"#
        )
    }

    pub fn starts(&self) -> usize {
        self.lab.read(&format!("{}.pids", self.name)).lines().count()
    }

    /// Waits for the run with this number; the first is 1. Its executor must still be alive.
    #[track_caller]
    pub fn run(&self, number: usize) -> Family {
        let line = eventually(&format!("run {number} of {}", self.name), || {
            self.lab.read(&format!("{}.pids", self.name)).lines().nth(number - 1).map(str::to_owned)
        });
        let members: Vec<_> =
            line.split(' ').map(|pid| identity_of(pid.parse().unwrap())).collect();
        let executor = identity_of(os::process(members[0].pid).unwrap().unwrap().session);
        Family { members, executor, start: (self.lab.clone(), self.name.clone(), number) }
    }
}

impl Family {
    pub fn main(&self) -> Pid {
        self.members[0].pid
    }

    pub fn pids(&self) -> Vec<u64> {
        let mut pids: Vec<_> = self.members.iter().map(|member| member.pid.0.into()).collect();
        pids.sort_unstable();
        pids
    }

    pub fn is_whole(&self) -> bool {
        self.members.iter().all(is_alive)
    }

    pub fn is_gone(&self) -> bool {
        !self.members.iter().any(is_alive)
    }

    /// Nomad takes an executor that dies before it has reported the start for a driver failure, and
    /// fails the allocation. So this waits for that report, in the client's log.
    pub fn kill_executor(&self) {
        let (lab, name, number) = &self.start;
        let (log, event) = (|| lab.read("client.log"), format!(" task={name} type=Started "));
        wait_until("the start to be reported", || {
            log().is_empty() || log().matches(&event).count() >= *number
        });
        signal(&self.executor, Signal::Kill);
        // Each of its threads must get a turn to exit, which takes a while on a busy host.
        wait_until("the executor to end", || !is_alive(&self.executor));
    }
}

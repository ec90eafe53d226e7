//! Copies of a task that are easy to miss.

use opsctl::model::Signal;

use super::assert_says;
use crate::repair::Node;
use crate::support::{Finished, Task, is_alive, signal, wait_until, with_nomad};

/// Its first thread ends, and a second one runs on.
const HEADLESS: &str = "#include <pthread.h>
#include <unistd.h>
static void *idle(void *unused) { for (;;) pause(); }
int main(void) { pthread_t other; pthread_create(&other, 0, idle, 0); pthread_exit(0); }
";

#[test]
fn an_orphan_without_its_first_thread_and_a_worker_that_replaces_itself_are_found() {
    with_nomad(|lab| {
        let node = Node::nomad(lab);
        lab.write("headless.c", HEADLESS);
        Finished::of(lab.command("cc").args(["-pthread", "headless.c", "-o", "headless"])).exits(0);
        let script = format!(r#"echo $$ >>"$1"; exec {}/headless"#, lab.dir().display());
        let headless = Task::of(lab, "headless", &script);
        // Each generation notes its session, by which the test tells the runs' workers apart.
        let worker = lab.write(
            "worker.sh",
            r#"cut -d' ' -f6 /proc/$$/stat >>"$1.beats"; sleep .5; sh "$0" "$1" &"#,
        );
        let script =
            format!(r#"setsid sh {} "$1" & echo $$ >>"$1"; exec sleep 100000"#, worker.display());
        let forking = Task::of(lab, "forking", &script);
        let (old, first) = (node.run(&headless), node.run(&forking));
        let beats =
            || lab.read("forking.pids.beats").lines().map(str::to_owned).collect::<Vec<_>>();
        wait_until("a second generation", || beats().len() > 1);
        node.lab.assert_healthy();

        old.kill_executor();
        first.kill_executor();
        let new = [headless.run(2), forking.run(2)];
        signal(&first.members[0], Signal::Kill);
        let [thread, workers] =
            node.lab.found(&[], [("orphan", "headless"), ("orphan", "forking")]);
        assert_eq!(thread["pids"][0], old.main().0);
        assert!(thread["began"].is_string());
        assert_says(&workers, "critical", "an earlier run");
        for finding in [thread, workers] {
            node.lab.follow(&finding).exits(0);
        }

        let before = beats().len();
        wait_until("the healthy worker to go on", || beats().len() > before + 4);
        assert!(!beats()[before..].contains(&beats()[0]));
        assert!(!is_alive(&old.members[0]) && new.iter().all(|run| run.is_whole()));
        node.lab.assert_healthy();
    });
}

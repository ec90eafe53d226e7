//! The `java` driver, which uses Nomad's executor and gives its task a root of its own.

use opsctl::model::Signal;
use opsctl::os;

use super::with_arguments;
use crate::support::{
    Finished, Nomad, NomadOptions, eventually, identity_of, is_alive, signal, skip, with_engine,
};

const PROGRAM: &str = "class Idle { public static void main(String[] none) throws Exception { Thread.sleep(1L << 40); } }";

#[test]
#[ignore = "takes long"]
fn a_jvm_whose_executor_has_died_is_an_orphan() {
    // The driver needs the same controllers as an engine.
    with_engine("docker", |lab| {
        let found =
            Finished::of(lab.command("sh").args(["-c", "realpath $(command -v javac)"])).stdout;
        let Some(home) = found.trim().strip_suffix("/bin/javac") else {
            return skip("a_jvm_whose_executor_has_died_is_an_orphan", "it needs a JDK");
        };
        lab.write("classes/Idle.java", PROGRAM);
        Finished::of(lab.command("javac").arg("classes/Idle.java")).exits(0);
        let libraries = format!("/lib/{}-linux-gnu", std::env::consts::ARCH);
        let script = format!(
            "ldd {home}/bin/java {home}/lib/server/libjvm.so | grep -o '{libraries}/[^ ]*' | sort -u"
        );
        let needed = Finished::of(lab.command("sh").args(["-c", &script])).stdout;
        // Nomad copies what is listed, and by default that is most of the system.
        let real = |path: &str| format!("{:?} = {path:?}\n", std::fs::canonicalize(path).unwrap());
        let loader =
            std::fs::read_dir("/lib64").unwrap().map(|it| it.unwrap().path().display().to_string());
        let files: String =
            needed.lines().map(str::to_owned).chain(loader).map(|it| real(&it)).collect();
        let client = format!(
            "client {{\n options = {{ \"driver.allowlist\" = \"raw_exec,java\" }}\n chroot_env {{\n {files} \
             \"{home}\" = \"{home}\"\n \"/etc\" = \"/etc\"\n \"{}/classes\" = \"/classes\"\n}}\n}}\n",
            lab.dir().display()
        );
        let nomad = Nomad::start_with(
            lab,
            NomadOptions { client: client.leak(), ..NomadOptions::default() },
        );
        nomad.submit(
            "job \"jvm\" {\n group \"main\" {\n restart { delay = \"8s\" }\n task \"jvm\" {\n driver = \"java\"\n \
             config {\n class = \"Idle\"\n class_path = \"/classes\"\n}\n}\n}\n}",
        );
        nomad.client.wait_until_running(1);
        let old = eventually("the JVM", || with_arguments(&["/classes", "Idle"]).pop());
        let node = &nomad.client.lab;
        node.opsctl(&["doctor"]).exits(0).says("healthy: 0 incidents in 1 run with 1 process\n");

        signal(&identity_of(os::process(old.pid).unwrap().unwrap().parent), Signal::Kill);
        let [orphan, _] = node.found(&[], [("orphan", "jvm"), ("dead-executor", "jvm")]);
        assert_eq!(orphan["pids"][0], old.pid.0);
        node.opsctl(&["reap", orphan["id"].as_str().unwrap(), "--yes"]).exits(0);
        assert!(!is_alive(&old));
        eventually("a new JVM", || with_arguments(&["/classes", "Idle"]).pop());
        node.diagnosed(&[]);
    });
}

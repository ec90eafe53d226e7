//! Templates whose inputs change, and templates that fail.

use std::fs;

use super::{CHATTY, job_file, opsctl, wait_for_log};
use crate::agent::harness::{Agent, files_in};
use crate::support::{Lab, isolated, isolated_as_root, wait_until};

/// The agent must not see the file half written.
fn replace(lab: &Lab, name: &str, text: &str) {
    fs::rename(lab.write("draft", text), lab.dir().join(name)).unwrap();
}

fn template(data: &str, more: &str) -> String {
    format!("template {{\ndata = {data:?}\nsplay = \"0s\"\n{more}\n}}\n")
}

#[test]
fn a_changed_file_has_its_effect_and_its_content_never_enters_the_state() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        let [secret, signalled] =
            ["secret", "signalled"].map(|name| lab.write(name, "first-s3cret"));
        let templates = [
            template(r#"{{ timestamp "unix" }}"#, "destination = \"local/time\""),
            template(
                &format!("SECRET={{{{ file {secret:?} }}}}"),
                "destination = \"secrets/env\"\nenv = true",
            ),
            template(
                &format!("{{{{ file {signalled:?} }}}}"),
                "destination = \"local/a\"\nchange_mode = \"signal\"\nchange_signal = \"SIGHUP\"",
            ),
        ];
        lab.write(
            "web.hcl",
            job_file("web", "service", CHATTY, "", &templates.concat())
                .replace("var.greeting", "\"${SECRET}\""),
        );
        opsctl(&agent.lab, "job run web.hcl").exits(0);
        wait_for_log(&agent.lab, "web", "start first-s3cret\n");

        agent.restart();
        replace(lab, "signalled", "second-s3cret");
        wait_for_log(&agent.lab, "web", "start first-s3cret\nhup\n");
        agent.end(opsctl::model::Signal::Kill);
        lab.write("secret", "third-s3cret");
        agent.revive();
        wait_for_log(&agent.lab, "web", "start first-s3cret\nhup\nstart third-s3cret\n");

        let own = files_in(&agent.data)
            .into_iter()
            .filter(|it| !it.starts_with(agent.data.join("alloc")));
        for path in own.chain([lab.dir().join("agent.log")]) {
            let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
            assert!(!text.contains("s3cret"), "{}", path.display());
        }
    });
}

#[test]
fn a_task_is_not_restarted_while_one_of_its_templates_fails() {
    isolated(|lab| {
        let (agent, number) = (Agent::start(lab), lab.write("number", "1"));
        let templates = [("a", ""), ("b", "| parseInt")].map(|(name, pipe)| {
            template(
                &format!("{{{{ file {number:?} {pipe} }}}}"),
                &format!("destination = {name:?}"),
            )
        });
        lab.write("web.hcl", job_file("web", "service", CHATTY, "", &templates.concat()));
        opsctl(&agent.lab, "job run web.hcl").exits(0);
        replace(lab, "number", "one");
        wait_until("the event", || agent.events("web").contains("stays as it is"));
        assert!(!agent.events("web").contains("re-rendered"));
        replace(lab, "number", "2");
        wait_for_log(&agent.lab, "web", "start hello\nstart hello\n");
    });
}

#[test]
fn a_template_follows_the_services_of_the_node() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let data = r#"{{ range nomadService "api" }}{{ .Address }}:{{ .Port }} {{ end }}."#;
        // This one would restart its task for ever if the task's start changed it.
        let own = template(r#"{{ len (nomadService "own") }}"#, "destination = \"local/own\"");
        let own = own + "service { name = \"own\" }\n";
        let list = template(data, "destination = \"local/list\"\nchange_mode = \"noop\"");
        lab.write("proxy.hcl", job_file("proxy", "service", "exec sleep 1000", "", &(own + &list)));
        opsctl(&agent.lab, "job run proxy.hcl --detach").exits(0);
        let proxy = agent.only_run();
        let listed = || lab.read(&format!("data/alloc/{}/t/local/list", proxy.alloc_id));
        assert_eq!(listed(), ".");

        let port = crate::support::free_port();
        let group = format!(
            "network {{\nport \"p\" {{ static = {port} }}\n}}\n\
             service {{\nname = \"api\"\nport = \"p\"\nprovider = \"nomad\"\n}}"
        );
        lab.write("api.hcl", job_file("api", "service", "exec sleep 1000", &group, ""));
        opsctl(&agent.lab, "job run api.hcl --detach").exits(0);
        wait_until("the service", || listed() == format!("127.0.0.1:{port} ."));
        opsctl(&agent.lab, "job stop api --yes").exits(0);
        wait_until("the service to go", || listed() == ".");
        assert_eq!(agent.only_run().id, proxy.id);
    });
}

#[test]
fn a_task_gets_no_file_of_the_nodes_by_a_link_or_by_a_template_of_its_own() {
    isolated_as_root(|lab| {
        let agent = Agent::start(lab);
        let secret = lab.write("secret", "s3cret");
        let link = lab.dir().join("link");
        std::os::unix::fs::symlink(&secret, &link).unwrap();
        let by_link = template(&format!("{{{{ file {link:?} }}}}"), "destination = \"local/a\"");
        lab.write("a.hcl", job_file("a", "batch", "true", "", &(by_link + "user = \"nobody\"")));
        opsctl(&agent.lab, "job run a.hcl --detach").exits(0);
        wait_until("the refusal", || agent.events("a").contains("Missing: the file"));

        let own = template(
            &format!("{{{{ file {secret:?} }}}}"),
            "destination = \"local/own\"\nleft_delimiter = \"[[\"",
        );
        let own = own + "template {\nsource = \"local/own\"\ndestination = \"local/a\"\n}";
        lab.write("b.hcl", job_file("b", "batch", "true", "reschedule { attempts = 0 }", &own));
        opsctl(&agent.lab, "job run b.hcl --wait").exits(7).says("only files in that folder");
    });
}

#[test]
fn a_template_that_cannot_be_rendered_fails_its_task_and_nothing_else() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let doubling = r#"{{ $s := "x" }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}"#;
        for (data, reason) in [(r#"{{ mustEnv "UNSET" }}"#, "UNSET"), (doubling, "memory")] {
            let broken = template(data, "destination = \"local/a\"");
            let group = "reschedule { attempts = 0 }";
            lab.write("bad.hcl", job_file("bad", "batch", "true", group, &broken));
            opsctl(&agent.lab, "job run bad.hcl --wait").exits(7).says(reason);
        }
    });
}

//! The JSON document and the exit code of each command, when it succeeds and when it fails.

use std::fs::File;

use opsctl::model::Signal;

use super::contract::Contract;
use super::record::subject;
use crate::agent::harness::Agent;
use crate::support::{
    Lab, Nomad, Task, alone, free_port, isolated, signal, wait_until, with_nomad,
};

fn write_job(lab: &Lab, task: &Task) {
    lab.write(&format!("{}.hcl", task.name), task.hcl());
}

/// The commands on jobs and allocations, which work on either agent.
fn use_jobs(contract: &mut Contract, lab: &Lab) {
    let ignores_hup = r#"trap '' HUP; echo up; echo $$ >>"$1"; exec sleep 100000"#;
    let web = Task::of(lab, "web", ignores_hup);
    let no_retry = "reschedule {\n attempts = 0\n unlimited = false\n}";
    let nowhere = "constraint {\n attribute = \"${attr.kernel.name}\"\n value = \"plan9\"\n}";
    let broken = Task::of(lab, "broken", "exit 3").batch().without_restarts().in_group(no_retry);
    write_job(lab, &web);
    write_job(lab, &broken);
    write_job(lab, &Task::of(lab, "once", "true").batch());
    write_job(lab, &Task::plain(lab, "unfit").in_job(nowhere));
    lab.write("invalid.hcl", "job \"invalid\" {\n typo = 1\n}");
    let mut run = |case: &str, words: &str| contract.run(case, lab, words);

    run("job validate", "job validate web.hcl");
    run("job validate: invalid", "job validate invalid.hcl");
    run("job run", "job run web.hcl");
    web.run(1);
    run("job run: unchanged", "job run web.hcl");
    run("job run: detached", "job run --detach web.hcl");
    run("job run: read-only", "job run --read-only web.hcl");
    run("job run: invalid", "job run invalid.hcl");
    run("job run: no file", "job run absent.hcl");
    run("job status", "job status");
    run("job status: one job", "job status web");
    run("job status: unknown", "job status absent");
    run("doctor", "doctor");
    run("alloc status", "alloc status");
    run("alloc status: unknown", "alloc status absent");
    wait_until("the log", || lab.opsctl(&["alloc", "logs", "web"]).stdout == "up\n");
    run("alloc logs", "alloc logs web");
    run("alloc logs: unknown", "alloc logs absent");
    run("alloc signal", "alloc signal web -s HUP --yes");
    run("alloc signal: unconfirmed", "alloc signal web -s HUP");
    run("alloc signal: read-only", "alloc signal web -s HUP --yes --read-only");
    run("alloc signal: unknown", "alloc signal absent -s HUP --yes");
    run("alloc signal: unknown task", "alloc signal web --task absent -s HUP --yes");
    for verb in ["restart", "stop"] {
        run(&format!("alloc {verb}: dry run"), &format!("alloc {verb} web --dry-run"));
        run(&format!("alloc {verb}: unconfirmed"), &format!("alloc {verb} web"));
        run(&format!("alloc {verb}: unknown"), &format!("alloc {verb} absent --yes"));
        run(&format!("alloc {verb}"), &format!("alloc {verb} web --yes"));
    }
    web.run(3);
    lab.opsctl(&["job", "run", "web.hcl"]).exits(0);

    // These commands were released without an audit record, so the log must not get in their way.
    let log = File::open(lab.dir().join("audit.jsonl")).unwrap();
    log.lock().unwrap();
    let unwritable = lab.with("OPSCTL_AUDIT_LOG", lab.dir().join("web.hcl/audit").display());
    for (how, lab) in [("locked", lab), ("unwritable", &unwritable)] {
        let mut run = |verb: &str, rest: &str| {
            contract.run(&format!("{verb}: audit log {how}"), lab, &format!("{verb} {rest}"))
        };
        let starts = web.starts();
        run("job stop", "web --yes");
        run("job run", "web.hcl");
        web.run(starts + 1);
        run("alloc signal", "web -s HUP --yes");
    }
    drop(log);

    let mut run = |case: &str, words: &str| contract.run(case, lab, words);
    run("job stop: unconfirmed", "job stop web");
    run("job stop: read-only", "job stop web --yes --read-only");
    run("job stop: unknown", "job stop absent --yes");
    run("job stop", "job stop web --yes");
    run("job stop: stopped already", "job stop web");
    run("job stop: purge", "job stop web --purge --yes");
    run("job run: batch", "job run once.hcl");
    run("job run: failed", "job run broken.hcl");
    run("job run: unplaced", "job run unfit.hcl");
    run("job stop: detached", "job stop unfit --detach --yes");
}

#[test]
fn the_documents_about_jobs_on_the_embedded_agent_keep_their_keys() {
    isolated(|lab| {
        let agent = Agent::start(&subject(lab));
        let (lab, mut contract) = (&agent.lab, Contract::default());
        use_jobs(&mut contract, lab);
        contract.run("fleet doctor: embedded agent", lab, "fleet doctor --yes");

        // The second task waits for the first, which never ends.
        let hook = "task \"hook\" {\n driver = \"raw_exec\"\n lifecycle {\n hook = \"prestart\"\n}\n \
                    config {\n command = \"/bin/sleep\"\n args = [\"100000\"]\n}\n}";
        write_job(lab, &Task::plain(lab, "blocked").in_group(hook));
        contract.run("job run: timed out", lab, "job run blocked.hcl --timeout 1s");
        let stubborn = Task::stubborn(lab, "stubborn").in_task("kill_timeout = \"1h\"");
        write_job(lab, &stubborn);
        lab.opsctl(&["job", "run", "stubborn.hcl"]).exits(0);
        stubborn.run(1);
        contract.run("job stop: timed out", lab, "job stop stubborn --yes --timeout 1s");
        contract.run("drain: timed out", lab, "drain --yes --timeout 1s");
        contract.check("documents-embedded.txt");
    });
}

#[test]
fn the_documents_about_jobs_and_fleets_on_nomad_keep_their_keys() {
    with_nomad(|lab| {
        let nomad = Nomad::start(&subject(lab));
        let (lab, mut contract) = (&nomad.client.lab, Contract::default());
        let fleet = format!("fleet doctor --program {}", lab.program().display());
        let unwritable = lab.with("OPSCTL_AUDIT_LOG", lab.dir().join("client.log/audit").display());
        contract.run("fleet doctor", lab, &format!("{fleet} --yes"));
        contract.run("fleet doctor: audit log unwritable", &unwritable, &format!("{fleet} --yes"));
        contract.run("fleet doctor: dry run", lab, &format!("{fleet} --dry-run --read-only"));
        contract.run("fleet doctor: unconfirmed", lab, &fleet);
        contract.run("fleet doctor: read-only", lab, &format!("{fleet} --yes --read-only"));
        contract.run("fleet doctor: no node", lab, &format!("{fleet} --yes --class absent"));
        contract.run("fleet doctor: no report", lab, "fleet doctor --yes --program /bin/true");
        use_jobs(&mut contract, lab);

        // Without root Nomad has no cgroups, so an orphan outlives its job.
        let orphaned = Task::plain(lab, "orphaned");
        write_job(lab, &orphaned);
        lab.opsctl(&["job", "run", "orphaned.hcl"]).exits(0);
        orphaned.run(1).kill_executor();
        orphaned.run(2);
        contract.run("job stop: survivors", lab, "job stop orphaned --yes");
        contract.run("fleet doctor: faults", lab, &format!("{fleet} --yes"));
        contract.check("documents-nomad.txt");
    });
}

#[test]
fn the_documents_of_repairs_and_their_audit_records_keep_their_keys() {
    isolated(|lab| {
        let agent = Agent::start(&subject(lab));
        let (lab, mut contract) = (&agent.lab, Contract::default());
        let mut run = |case: &str, words: &str| contract.run(case, lab, words);
        let port = free_port();
        let web = Task::listener(lab, "web", port).in_task("meta { on_executor_loss = \"hold\" }");
        write_job(lab, &web);
        lab.opsctl(&["job", "run", "web.hcl"]).exits(0);
        let (first, version) = (web.run(1), env!("CARGO_PKG_VERSION"));
        let pid = first.main();
        run("doctor: before", &format!("doctor --target-version {version} --save before.json"));
        run("doctor: after", "doctor --baseline before.json");
        run("explain: pid", &format!("explain --pid {pid}"));
        run("explain: port", &format!("explain --port {port}"));
        run("explain: no such process", "explain --pid 4194303");
        run("reap: healthy", &format!("reap --pid {pid} --yes"));
        run("reap: unknown", "reap orphan-00000000 --yes");
        run("reap: nothing", "reap --all --yes");

        signal(&agent.only_run().executor.unwrap(), Signal::Kill);
        let id = lab.diagnosed(&["orphan", "dead-executor"]).id("orphan").to_owned();
        run("doctor: faults", "doctor --save faults.json");
        run("doctor: ignored", "doctor --ignore orphan,dead-executor");
        run("alloc status: faults", "alloc status");
        run("explain: orphan", &format!("explain --pid {pid}"));
        let rest = format!("--pid {pid}");
        for (verb, target) in
            [("adopt", &*id), ("release", &rest), ("reap", &rest), ("drain", "--force")]
        {
            run(&format!("{verb}: dry run"), &format!("{verb} {target} --dry-run"));
            run(&format!("{verb}: unconfirmed"), &format!("{verb} {target}"));
            run(&format!("{verb}: read-only"), &format!("{verb} {target} --yes --read-only"));
            run(verb, &format!("{verb} {target} --yes"));
        }
        run("reap: again", &format!("reap {rest} --yes"));
        run("drain: undo", "drain --undo --yes");

        for line in lab.read("audit.jsonl").lines() {
            let record: serde_json::Value = line.parse().unwrap();
            contract
                .add_json(&format!("audit log: {}", record["event"].as_str().unwrap()), &record);
        }
        contract.check("documents-repair.txt");
    });
}

#[test]
fn the_documents_without_an_agent_keep_their_keys() {
    alone();
    isolated(|lab| {
        let lab = subject(lab);
        let address = format!("unix://{}/absent.sock", lab.dir().display());
        let (lab, mut contract) = (&lab.with("OPSCTL_ADDR", address), Contract::default());
        let job = Task::plain(lab, "web").hcl().replace("count = 1", "count = var.count");
        lab.write("web.hcl", format!("variable \"count\" {{}}\n{job}"));
        lab.write("count.vars", "count = 1");
        for words in [
            "doctor",
            "alloc status",
            "alloc logs web",
            "alloc signal web -s HUP --yes",
            "alloc restart web --yes",
            "alloc stop web --yes",
            "job run web.hcl --var count=1",
            "job status",
            "job stop web --yes",
            "job validate --offline web.hcl",
            "job validate --offline web.hcl -var count=1",
            "job validate --offline web.hcl -var-file count.vars",
            "fleet doctor --yes",
            "fleet doctor --from absent",
            "drain --yes",
            "reap --all --yes",
            "doctor --from absent.json",
            "doctor --no-such-flag",
            "generate man pages",
        ] {
            contract.run(words, lab, words);
        }
        for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
            let words = format!("generate completions {shell}");
            contract.run(&words, lab, &words);
        }
        for (name, value, words) in [
            ("NOMAD_VAR_count", "1", "job validate --offline web.hcl"),
            ("OPSCTL_READ_ONLY", "1", "job stop web --yes"),
            ("OPSCTL_ADDR", "ftp://", "job status"),
            ("OPSCTL_REQUEST_TIMEOUT", "soon", "job status"),
            ("NOMAD_SKIP_VERIFY", "perhaps", "job status"),
        ] {
            contract.run(&format!("{name}={value} {words}"), &lab.with(name, value), words);
        }
        contract.check("documents-offline.txt");
    });
}

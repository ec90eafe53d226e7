//! Job files mean the same to opsctl as to Nomad.

use std::fs;
use std::path::{Path, PathBuf};

use opsctl::jobspec::{self, Inputs, Portable, Source};
use opsctl::model::job::Job;

use crate::support::{Finished, Lab, Nomad, with_nomad};

pub(super) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// Makes the lab this process's folder too, with the one file that the language fixture reads.
fn enter(lab: &Lab) -> PathBuf {
    std::env::set_current_dir(lab.dir()).unwrap();
    lab.write("motd.txt", fs::read(fixture("job-language/motd.txt")).unwrap())
}

fn as_opsctl_reads(source: &Source, inputs: &Inputs) -> Job {
    let loaded = jobspec::load(source, inputs, "default").unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(loaded.warnings, [], "{}", source.name);
    loaded.job
}

fn as_nomad_reads(lab: &Lab, arguments: &[&str]) -> Job {
    let mut command = lab.command(Nomad::program());
    let output = Finished::of(command.args(["job", "run", "-output"]).args(arguments)).exits(0);
    let json = Source::from_bytes("output", output.stdout.as_bytes()).unwrap();
    as_opsctl_reads(&json, &Inputs::default())
}

#[test]
fn every_example_reads_as_nomad_reads_it() {
    with_nomad(|lab| {
        enter(lab);
        let examples = fs::read_dir(fixture("jobs")).unwrap().map(|entry| entry.unwrap().path());
        for path in examples.chain([fixture("job-language/language.nomad.hcl")]) {
            let is_json = path.extension().is_some_and(|extension| extension == "json");
            let arguments = [&format!("-json={is_json}"), path.to_str().unwrap()];
            let ours = as_opsctl_reads(&Source::read(&path).unwrap(), &Inputs::default());
            assert_eq!(ours, as_nomad_reads(lab, &arguments), "{}", path.display());
        }
    });
}

#[test]
fn variables_apply_as_in_nomad_and_travel_with_a_portable_job() {
    with_nomad(|lab| {
        let motd = enter(lab);
        let path = fixture("job-language/language.nomad.hcl");
        let values = lab.write("values.hcl", "count = 2\nwords = [\"x\", \"$${z}\"]\n");
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let inputs = Inputs {
            environment: [("count", "9"), ("debug", "true")].map(owned).into(),
            files: vec![Source::read(&values).unwrap()],
            flags: [("zones", "[\"z\", \"c\"]")].map(owned).into(),
        };
        let source = Source::read(&path).unwrap();
        let ours = as_opsctl_reads(&source, &inputs);
        assert_eq!(ours.groups[0].count, 3);

        let with_variables = lab.with("NOMAD_VAR_count", 9).with("NOMAD_VAR_debug", true);
        let arguments =
            ["-var-file=values.hcl", "-var=zones=[\"z\", \"c\"]", path.to_str().unwrap()];
        assert_eq!(ours, as_nomad_reads(&with_variables, &arguments));

        // Here Nomad has neither the variables nor the files that the job reads.
        let Portable::Hcl { text, variables } =
            jobspec::make_portable(&source, &inputs).unwrap().job
        else {
            panic!("HCL became JSON");
        };
        assert_eq!(text.lines().count(), fs::read_to_string(&path).unwrap().lines().count());
        fs::remove_file(motd).unwrap();
        lab.write("portable.hcl", text);
        lab.write("portable.vars", variables);
        assert_eq!(ours, as_nomad_reads(lab, &["-var-file=portable.vars", "portable.hcl"]));
    });
}

//! What the packages are made of.

use crate::support::{Finished, isolated};

#[test]
fn every_public_command_has_a_man_page() {
    isolated(|lab| {
        lab.opsctl(&["generate", "man", "man1"]).exits(0);
        assert!(lab.read("man1/opsctl-doctor.1").contains(r"\-\-target\-version"));
        assert!(lab.read("man1/opsctl-fleet-doctor.1").contains(r"\-\-address"));
        assert!(!lab.dir().join("man1/opsctl-executor.1").exists());
        lab.opsctl(&["generate", "man", "man1/opsctl.1"]).exits(7).says("cannot write");
    });
}

#[test]
fn bash_completes_a_flag_of_a_subcommand() {
    isolated(|lab| {
        lab.write("script", lab.opsctl(&["generate", "completions", "bash"]).exits(0).stdout);
        let press_tab = ". ./script; COMP_WORDS=(opsctl fleet doctor --data); COMP_CWORD=3
                         _opsctl opsctl --data doctor; echo ${COMPREPLY[@]}";
        let offered = Finished::of(lab.command("bash").args(["-c", press_tab])).exits(0);
        assert_eq!(offered.stdout, "--datacenter\n");
    });
}

#[test]
fn the_rpm_installs_what_the_deb_does() {
    let (manifest, spec) =
        (include_str!("../Cargo.toml"), include_str!("../packaging/opsctl.spec"));
    let assets =
        manifest.split_once("\nassets = [\n").unwrap().1.lines().take_while(|it| *it != "]");
    let sources: Vec<_> = assets.map(|line| line.split('"').nth(1).unwrap()).collect();
    assert!(sources.contains(&"target/release/opsctl"));
    for source in sources {
        let source = source.replace("target/release", "%{release_dir}").replace("/**/*.md", " ");
        assert!(spec.replace('"', "").contains(&source), "{source}");
    }
}

//! The decisions that need an agent or a release that the end-to-end tests do not have.

use super::program::{FileKind, PluginProgram};
use super::site::check_agent;
use super::{DriverPaths, DriverSite};
use crate::diagnose::{Options, Report, diagnose};
use crate::driver::Census;
use crate::model::{
    Agent, AgentKind, DriverName, Locality, Observation, Platform, PluginSetup, Snapshot,
};

fn report(version: &str, change: impl FnOnce(&mut Observation)) -> Report {
    let agent = Agent { version: version.into(), ..Agent::default() };
    let mut latest = Observation { agent: Some(agent), ..Observation::default() };
    change(&mut latest);
    diagnose(Snapshot { earlier: None, latest }, &Options::default())
}

fn raw_exec(kind: FileKind, key: &str) -> DriverSite {
    let block = [("enabled".into(), "true".into()), (key.into(), "1".into())].into();
    let setup = PluginSetup { blocks: [("raw_exec".into(), block)].into(), ..Default::default() };
    DriverSite {
        name: DriverName::RawExec,
        paths: DriverPaths::default(),
        program: PluginProgram { path: "/plugins/raw_exec".into(), kind, version: None },
        next_start: Ok(setup),
        other_plugin_dir: None,
        health: None,
        data_dir: "/data".into(),
        data_dir_fault: None,
        census: Ok(Census::default()),
        is_disabled: false,
        is_plugin_outdated: false,
    }
}

#[test]
fn an_install_is_refused_on_an_old_nomad_and_for_a_setting_that_would_stop_it() {
    let plan =
        |version, key| raw_exec(FileKind::Absent, key).plan_install(&report(version, |_| {}));
    assert!(plan("1.5.17", "no_cgroups").unwrap_err().problem.message.contains("1.6 or later"));
    assert!(plan("1.6.0", "no_cgroups").is_ok());
    assert!(plan("2.0.0", "brand_new").unwrap_err().problem.message.contains("brand_new"));
}

#[test]
fn the_built_in_driver_is_left_no_setting_that_its_release_rejects() {
    let plan =
        |version, key| raw_exec(FileKind::Current, key).plan_uninstall(&report(version, |_| {}));
    for (key, knows, rejects) in
        [("no_cgroups", "1.6.3", "1.11.3"), ("denied_envvars", "1.11.3", "1.6.3")]
    {
        assert_eq!(plan(knows, key).unwrap().follows.len(), 1);
        assert!(plan(rejects, key).unwrap_err().problem.message.contains(key));
    }
    assert!(plan("1.9.7", "denied_envvars").unwrap().follows[1].contains("denied_envvars"));
}

#[test]
fn windows_the_embedded_agent_and_a_remote_agent_are_refused() {
    let message = |change: fn(&mut Observation)| {
        check_agent(&report("1.11.3", change)).unwrap_err().problem.message
    };
    assert!(message(|it| it.host.platform = Platform::Windows).contains("Linux only"));
    if crate::os::PLATFORM.is_linux() {
        assert!(message(|it| it.locality = Locality::Remote).contains("not a Nomad client on"));
        let embedded = |it: &mut Observation| it.agent.as_mut().unwrap().kind = AgentKind::Embedded;
        assert!(message(embedded).contains("embedded agent"));
    }
}

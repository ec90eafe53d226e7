//! Podman's driver.

use opsctl::model::Signal;

use super::{Host, Service, assert_about, assert_serves};
use crate::health::assert_says;
use crate::support::{is_alive, signal, with_engine};

#[test]
#[ignore = "takes long"]
fn podmans_containers_are_diagnosed_and_reaped() {
    with_engine("podman", |lab| {
        let host = Host::start(lab);
        let lab = &host.lab;
        let [web, bridged, mute, paused] = host.run([
            Service::new("web").published_on(8080),
            Service::new("bridged").bridged_on(8081),
            Service::new("mute"),
            Service::new("paused"),
        ]);
        assert_serves(&web, 8080);
        host.engine.cli(&[
            "run",
            "-d",
            "--name=copy",
            "--volumes-from",
            &web.id,
            "busybox:lab",
            "sleep",
            "inf",
        ]);
        let copy = host.container("copy", "").unwrap();
        lab.opsctl(&["doctor", "--save", "seen.json"]).exits(0).says("0 incidents in 4 runs");
        lab.opsctl(&["doctor", "--from", "seen.json"]).exits(0).says("0 incidents in 4 runs");
        lab.opsctl(&["explain", "--port", "8080"]).exits(0).says("is the main process");

        signal(&mute.shim(), Signal::Kill);
        host.engine.cli(&["pause", &paused.id]);
        let [log, frozen] = lab.found(&[], [("log-broken", "mute"), ("frozen", "paused")]);
        assert_says(&frozen, "critical", "podman unpause");
        host.engine.cli(&["unpause", &paused.id]);
        lab.follow(&log).exits(0);
        host.assert_logs_grow(&host.running("mute", &[&mute]), "mute");

        host.kill_engine();
        lab.found(&[], [("engine-down", "")]);
        host.engine.start(&[]);
        lab.diagnosed(&[]);

        host.without_agent(|data| std::fs::remove_file(data.join("client/state.db")).unwrap());
        let [unmanaged] = lab.found(&[], [("unmanaged", "web")]);
        assert_about(&unmanaged, &web);
        lab.follow(&unmanaged).exits(0);
        assert_eq!(host.file(&web, "ended"), "TERM\n");
        lab.opsctl(&["drain", "--force", "--reap", "--yes"]).exits(0);
        assert!([&web, &bridged, &paused].iter().all(|it| !host.has(it) && !is_alive(&it.main)));
        assert!(is_alive(&copy.main));
    });
}

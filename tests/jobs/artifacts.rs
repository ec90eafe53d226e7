//! Downloads, from a server on loopback.

use std::future::IntoFuture;
use std::io::{Cursor, Write};
use std::net::TcpListener;

use axum::extract::Path;
use axum::http::StatusCode;
use sha2::{Digest, Sha256};

use super::{job_file, opsctl};
use crate::agent::harness::Agent;
use crate::support::{Finished, Lab, isolated};

/// Serves the files of the lab, and gives its URL.
pub(super) fn serve(lab: &Lab) -> String {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), lab.dir().to_owned());
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let file = async move |Path(name): Path<String>| {
        std::fs::read(folder.join(name)).map_err(|_| StatusCode::NOT_FOUND)
    };
    let routes = axum::Router::new().route("/{name}", axum::routing::get(file));
    let server = async {
        axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes)
            .into_future()
            .await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(server));
    url
}

pub(super) fn shell(lab: &Lab, script: &str) {
    Finished::of(lab.command("sh").args(["-ec", script])).exits(0);
}

pub(super) fn zip(lab: &Lab, name: &str, entry: &str) {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(entry, zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"zipped\n").unwrap();
    lab.write(name, zip.finish().unwrap().into_inner());
}

#[test]
fn an_artifact_that_is_wrong_or_leads_out_of_the_folder_fails_its_task() {
    isolated(|lab| {
        let (agent, url) = (Agent::start(lab), serve(lab));
        lab.write("plain", "text");
        zip(lab, "up.zip", "../../../../../escaped");
        shell(
            lab,
            "tar czPf up.tgz --transform s,plain,../../../../../escaped, plain
             ln -s $PWD out; tar cf link.tar out; tar rf link.tar --transform s,plain,out/escaped, plain
             head -c 40 up.tgz >cut.tgz",
        );
        let wrong_sum = format!("plain?checksum=sha256:{}", hex::encode(Sha256::digest("other")));
        for (source, reason) in [
            ("none", "404"),
            (&wrong_sum, "checksum"),
            ("up.zip", "escaped"),
            ("up.tgz", "escaped"),
            ("link.tar", "link"),
            ("cut.tgz", "cut.tgz"),
        ] {
            let artifact = format!("artifact {{ source = \"{url}/{source}\" }}");
            let group = "reschedule { attempts = 0 }";
            lab.write("bad.hcl", job_file("bad", "batch", "touch $HOME/ran", group, &artifact));
            opsctl(&agent.lab, "job run bad.hcl --wait").exits(7).says(reason);
        }
        assert!(!lab.dir().join("ran").exists() && !lab.dir().join("escaped").exists());
    });
}

//! On a stand-in for servers with more nodes than one machine can run.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use serde_json::json;

use super::servers::{NODES, Servers};
use super::{assert_reason, statuses};
use crate::support::isolated;

#[test]
fn a_thousand_nodes_are_gathered_over_few_connections() {
    isolated(|lab| {
        let (servers, address) = Servers::start();
        let lab = lab.with("NOMAD_ADDR", address);
        let start = Instant::now();
        let finished = lab.opsctl(&["fleet", "doctor", "--json", "--yes"]);
        let most_open = servers.most_open.load(SeqCst);
        println!("{NODES} nodes in {:?}, over at most {most_open} connections", start.elapsed());
        let found = finished.exits(2).json();
        let statuses = statuses(&found);
        let healthy = statuses.as_object().unwrap().values().filter(|status| *status == "healthy");
        assert_eq!((healthy.count(), &found["nodes"][0]["name"]), (NODES - 3, &json!("n777")));
        assert_reason(&found, "n0", "down");
        assert_reason(&found, "n1", "did not place");
        assert_eq!(found["findings"].as_array().unwrap().len(), 1);
        assert_eq!(found["findings"][0]["summary"], "j0.g has 998 instances for a count of 900");
        assert_eq!(servers.logs.load(SeqCst), NODES - 2);
        assert!(most_open < 100, "Nomad would have refused {most_open} connections");
        assert!(servers.job.lock().unwrap().is_null());

        let start = Instant::now();
        let finished = lab.opsctl(&["fleet", "doctor", "--json", "--published"]);
        let most_open = servers.most_open.load(SeqCst);
        println!("published: in {:?}, over at most {most_open} connections", start.elapsed());
        let published = finished.exits(2).json();
        assert_eq!(
            (super::statuses(&published), &published["findings"]),
            (statuses, &found["findings"])
        );
        assert_reason(&published, "n1", "6m0");
        assert!(most_open < 100 && servers.logs.load(SeqCst) == NODES - 2);
    });
}

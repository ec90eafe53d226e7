//! The embedded agent's routes, with the keys of their answers, and its metrics.

use serde_json::{Value, json};

use super::contract::Contract;
use super::record::subject;
use crate::agent::harness::{Agent, service};
use crate::support::{isolated, wait_until};

const READS: &str = "agent/self agent/health regions client/stats jobs job/:job job/:job/summary \
    job/:job/allocations job/:job/evaluations job/:job/deployment evaluation/:evaluation \
    evaluation/:evaluation/allocations deployment/:deployment deployment/allocations/:deployment \
    allocations allocations?namespace=* allocation/:alloc client/allocation/:alloc/stats \
    client/allocation/:alloc/checks client/fs/logs/:alloc?task=t&type=stdout&origin=end&offset=3 \
    client/fs/logs/:alloc?task=t&type=stdout&plain=true nodes node/:node node/:node/allocations \
    opsctl/runs jobs?index=1&wait=1s job/absent allocation/absent absent";

#[test]
fn every_released_route_answers_with_its_keys() {
    isolated(|lab| {
        let agent = Agent::start(&subject(lab));
        let job = service("web", "trap '' HUP; echo up; exec sleep 100000");
        let evaluation = agent.call("PUT", "jobs", json!({"Job": job}));
        let run = agent.only_run();
        wait_until("the log", || agent.stdout(run.alloc_id.as_str()) == "up\n");
        wait_until("the agent to say so", || agent.statuses("web") == ["running"]);
        let id = |value: &Value| value["ID"].as_str().unwrap().to_owned();
        let names = [
            (":job", "web".to_owned()),
            (":node", agent.node_id()),
            (":run", run.id.to_string()),
            (":alloc", run.alloc_id.to_string()),
            (":evaluation", evaluation["EvalID"].as_str().unwrap().to_owned()),
            (":deployment", id(&agent.get("job/web/deployment"))),
        ];
        let mut contract = Contract::default();
        let mut call = |method: &str, route: &str, body: &Value| {
            let path =
                names.iter().fold(route.to_owned(), |path, (name, id)| path.replace(name, id));
            let (status, answer) = agent.try_call(method, &path, body).unwrap();
            let case = format!("{method} /v1/{route}");
            contract.add(&case, format!("status {status}"));
            match answer.parse() {
                Ok(document) => contract.add_json(&case, &document),
                Err(_) if route == "metrics" => contract.add_metrics(&case, &answer),
                Err(_) => contract.add(&case, "text"),
            }
        };
        for route in READS.split(' ').chain(["metrics"]) {
            call("GET", route, &Value::Null);
        }
        call("POST", "opsctl/runs/:run/release", &Value::Null);
        call("POST", "opsctl/runs/:run/adopt", &json!({"replace": false}));
        for (route, body) in [
            ("jobs", json!({"Job": job})),
            ("job/:job", json!({"Job": job})),
            ("validate/job", json!({"Job": job})),
            ("client/allocation/:alloc/signal", json!({"Task": "t", "Signal": "SIGHUP"})),
            ("node/:node/eligibility", json!({"Eligibility": "eligible"})),
            ("node/:node/drain", json!({"DrainSpec": null, "MarkEligible": true})),
            ("system/gc", Value::Null),
        ] {
            call("PUT", route, &body);
            call("POST", route, &body);
        }
        // Each of these ends the run, so the two methods get a job each.
        for (method, name) in [("PUT", "first"), ("POST", "second")] {
            for (route, body) in [
                ("client/allocation/:alloc/restart", json!({"TaskName": "t"})),
                ("allocation/:alloc/stop", Value::Null),
            ] {
                let name = format!("{name}-{}", route.rsplit('/').next().unwrap());
                agent.run(&service(&name, "exec sleep 100000"));
                wait_until("the job to run", || agent.statuses(&name) == ["running"]);
                let path = route.replace(":alloc", &id(&agent.allocations(&name)[0]));
                contract
                    .add_json(&format!("{method} /v1/{route}"), &agent.call(method, &path, body));
            }
        }
        for route in ["job/web", "job/web?purge=true"] {
            contract.add_json(
                &format!("DELETE /v1/{route}"),
                &agent.call("DELETE", route, Value::Null),
            );
        }
        contract.check("api.txt");
    });
}

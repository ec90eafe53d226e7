//! One round: a sound node, its faults, and the way back. It holds opsctl to these rules:
//!
//! 1. `doctor` does not exit 0 on an unsound node, nor 2 on a sound one.
//! 2. A `next` that changes something makes its finding go away for good. Any other `next` works.
//! 3. No `next` costs a process of a run that no fault has touched.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::faults::{Damage, Fault};
use super::judge::{Faultless, Judge, Process, Role, Run, Verdict};
use super::node::{Agent, Node, within};
use super::operator::{self, Finding, Output, Promise};
use super::plan::Plan;
use super::watch::Watch;
use super::{artifacts, series};
use crate::support::Lab;

/// In seconds: how long a node may take to come to a verdict, and a finding to go away.
const PATIENCE: u64 = 90;
const CURE_TIME: u64 = 20;
/// More cures of one kind for one task than its instances and the faults can explain.
const TOO_MANY_CURES: usize = 5;
/// By then a fault that has shown no effect is taken to have none.
const CALM: Duration = Duration::from_secs(1);

struct Round {
    // First, so that it is dropped first and thaws what is frozen.
    damage: Damage,
    node: Node,
    judge: Judge,
    watch: Option<Watch>,
    began: Instant,
    followed: BTreeSet<String>,
    /// The subject of each finding whose cure was followed.
    cured: Vec<String>,
    tally: BTreeMap<String, u64>,
    report: Value,
}

/// The rule that was broken, and how.
struct Breach(&'static str, String);

/// Prints what happens, and last of all a line for `series`.
pub fn play(agent: Agent, lab: &Lab) {
    let plan = Plan::draw(agent, series::seed());
    let lab = env::var_os(series::PROGRAM).map_or(lab.clone(), |program| lab.with_program(program));
    artifacts::serve();
    let mut round = Round {
        began: Instant::now(),
        damage: Damage::default(),
        node: Node::start(agent, &lab, plan.has_option),
        judge: Judge::default(),
        watch: None,
        followed: BTreeSet::new(),
        cured: Vec::new(),
        tally: BTreeMap::new(),
        report: Value::Null,
    };
    round.watch = Watch::start(&round.node.lab);
    let played = round.run(&plan);
    let breach = round.judge_watch().and(played).err().map(|Breach(rule, how)| {
        round.say(format!("BREACH: {rule}: {how}"));
        round.keep_evidence();
        rule
    });
    println!("{}{}", series::RESULT, json!({ "breach": breach, "tally": round.tally }));
}

impl Round {
    fn run(&mut self, plan: &Plan) -> Result<(), Breach> {
        for job in &plan.jobs {
            self.say(format!("job: {job:?}"));
            self.node.submit(job).unwrap();
        }
        self.wait_for(|judge, _| !judge.calm_for().is_zero())?;
        self.look()?;
        for fault in &plan.faults {
            let result = fault.apply(&mut self.node, &mut self.damage);
            self.count(if result.is_ok() { "faults and events" } else { "faults that missed" });
            self.say(format!("fault: {fault:?}: {result:?}"));
            if fault.interrupts_the_agent() {
                self.judge.forget();
            }
            self.sample();
        }
        loop {
            let findings = self.examine()?;
            if self.follow(&findings)? {
                continue;
            }
            let Some(chore) = self.damage.do_a_chore(&mut self.node) else { return Ok(()) };
            self.say(format!("a person {chore}"));
            self.judge.forget();
        }
    }

    fn judge_watch(&mut self) -> Result<(), Breach> {
        let Some(watch) = &self.watch else { return Ok(()) };
        println!("{}", self.node.lab.read("watch.log"));
        let repairs = watch
            .judge(&self.node.lab)
            .map_err(|it| Breach("the watch ends a healthy process", it))?;
        (0..repairs).for_each(|_| self.count("repairs by the watch"));
        Ok(())
    }

    /// The judge's verdict now.
    fn sample(&mut self) -> Verdict {
        if self.watch.as_ref().is_some_and(|watch| watch.has_repaired_again(&self.node.lab)) {
            self.judge.forget();
        }
        let (time, verdict) = (jiff::Timestamp::now(), self.judge.verdict(&self.node));
        self.watch.iter().for_each(|watch| watch.note(&self.judge, time));
        verdict
    }

    /// Looks as soon as there is a verdict. If the node is still in a normal wait, such as a restart
    /// delay, looks again when that is over.
    fn examine(&mut self) -> Result<Vec<Finding>, Breach> {
        let is_settled = |judge: &Judge, verdict: &Verdict| {
            matches!(verdict, Verdict::Unsound(_)) || judge.calm_for() > CALM
        };
        loop {
            let verdict = self.look()?;
            if is_settled(&self.judge, &verdict) {
                return Ok(Finding::all_in(&self.report));
            }
            self.wait_for(is_settled)?;
        }
    }

    /// Runs `doctor` until the judge's verdict has held from before it began to after it ended.
    fn look(&mut self) -> Result<Verdict, Breach> {
        for _ in 0..20 {
            let mut verdict = self.wait_for(|_, verdict| *verdict != Verdict::Changing)?;
            let lab = self.node.lab.clone();
            let mut sample = || verdict = verdict.clone().and(self.sample());
            let arguments = operator::doctor_arguments();
            let output = operator::opsctl(&lab, &arguments, &mut sample);
            sample();
            let exit = self.read_report(output)?;
            let ids: Vec<_> = Finding::all_in(&self.report).into_iter().map(|it| it.id).collect();
            self.say(format!("look: {verdict:?}; doctor exits {exit} with {ids:?}"));
            self.count(&match verdict {
                Verdict::Sound => format!("looks at a sound node, exit {exit}"),
                Verdict::Unsound(_) => format!("looks at an unsound node, exit {exit}"),
                Verdict::Changing => "looks not counted, as the node changed".to_owned(),
            });
            match (&verdict, exit) {
                (Verdict::Changing, _) => {}
                (Verdict::Unsound(reasons), 0) => {
                    return Err(Breach(
                        "an unsound node is called healthy",
                        format!("{reasons:#?}"),
                    ));
                }
                (Verdict::Sound, 2) => {
                    return Err(Breach("a sound node is called critical", format!("{ids:?}")));
                }
                _ => return Ok(verdict),
            }
        }
        Err(self.no_verdict())
    }

    fn read_report(&mut self, Output { exit, stdout, stderr }: Output) -> Result<i32, Breach> {
        self.report = serde_json::from_str(&stdout).unwrap_or_default();
        let exit = exit.filter(|exit| *exit <= 3 && !self.report.is_null());
        exit.ok_or(Breach("doctor fails", stdout + &stderr))
    }

    /// Follows the findings up to the first that promises a cure. Returns whether there was one.
    fn follow(&mut self, findings: &[Finding]) -> Result<bool, Breach> {
        for finding in findings.iter().filter(|it| !it.is_information && !it.next.is_empty()) {
            if !self.followed.insert(finding.id.clone()) {
                continue;
            }
            match finding.promise() {
                None => return Err(Breach("an unknown command", finding.next.join(" "))),
                Some(Promise::Advice) => self.take_advice(finding)?,
                Some(Promise::Cure) => return self.cure(finding).map(|()| true),
            }
        }
        Ok(false)
    }

    fn take_advice(&mut self, finding: &Finding) -> Result<(), Breach> {
        self.count("advice followed");
        let output = self.command(finding, &[]);
        // 1 and 2 report findings, and 3 says that the agent or the servers are out of reach.
        let is_incomplete = self.report["complete"] != true;
        // The agent may have mended the fault since the report.
        let pid = finding.next.last().and_then(|word| word.parse().ok());
        let has_ended = pid.is_some_and(|pid| Process::read(pid).is_none());
        match output.exit {
            Some(0..=2) => Ok(()),
            Some(64) if has_ended => Ok(()),
            Some(3) if is_incomplete => Ok(()),
            _ => Err(Breach("advice does not work", finding.id.clone())),
        }
    }

    fn cure(&mut self, finding: &Finding) -> Result<(), Breach> {
        // Nomad restarts a task whose deletion it has missed, and the finding says what to do then.
        if finding.id.starts_with("unwanted-") && self.cured.contains(&finding.subject) {
            self.count("agents restarted on advice");
            let result = Fault::RestartAgent.apply(&mut self.node, &mut self.damage);
            self.say(format!("a person restarts the agent: {result:?}"));
            self.judge.forget();
            return Ok(());
        }
        self.count("cures followed");
        self.cured.push(finding.subject.clone());
        if self.cured.iter().filter(|it| **it == finding.subject).count() == TOO_MANY_CURES {
            return Err(Breach("a cure only renews its finding", finding.subject.clone()));
        }
        let mut healthy = self.judge.faultless_runs().to_vec();
        healthy.retain(|it| !self.damage.touched.contains(&it.run.id));

        let before = self.report.clone();
        if self.command(finding, &["--yes"]).exit.is_none() {
            return Err(Breach("a cure hangs", finding.id.clone()));
        }
        let is_cured = within(CURE_TIME, || {
            let output = operator::opsctl(&self.node.lab, &operator::doctor_arguments(), || ());
            self.read_report(output).is_ok()
                && Finding::all_in(&self.report).iter().all(|it| it.id != finding.id)
        });
        self.judge.forget();
        self.sample();
        for Faultless { run, has_ailing_sibling } in &healthy {
            // An allocation ends as a whole, so a broken task takes the others with it.
            let fell_with_its_group = *has_ailing_sibling && !self.judge.is_live(&run.allocation);
            if let Some(lost) = lost_process(run).filter(|_| !fell_with_its_group) {
                self.report = before;
                let how = format!("{} ended {lost:?} of {}", finding.id, run.job);
                return Err(Breach("a cure costs a healthy process", how));
            }
        }
        if is_cured { Ok(()) } else { Err(Breach("a cure does not cure", finding.id.clone())) }
    }

    fn command(&mut self, finding: &Finding, flags: &[&str]) -> Output {
        let mut words = finding.next.clone();
        words.extend(flags.iter().map(ToString::to_string));
        let output = operator::opsctl(&self.node.lab, &words, || ());
        self.say(format!("{}: `opsctl {}` exits {:?}", finding.id, words.join(" "), output.exit));
        for line in output.stdout.lines().take(30).chain(output.stderr.lines()) {
            println!("          | {line}");
        }
        output
    }

    fn wait_for(&mut self, holds: impl Fn(&Judge, &Verdict) -> bool) -> Result<Verdict, Breach> {
        let mut verdict = Verdict::Changing;
        let came = within(PATIENCE, || {
            verdict = self.sample();
            holds(&self.judge, &verdict)
        });
        if came { Ok(verdict) } else { Err(self.no_verdict()) }
    }

    fn no_verdict(&self) -> Breach {
        Breach("the judge reaches no verdict", format!("{:#?}", self.judge.doubts()))
    }

    /// Prints the last report and the end of the agent's log, and saves a snapshot for `--from`.
    fn keep_evidence(&self) {
        println!("{:#}", self.report);
        let log = self.node.lab.read("Agent.log");
        let lines: Vec<_> = log.lines().collect();
        println!("{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        let snapshot = series::evidence(self.node.kind, series::seed()).with_extension("json");
        let mut arguments = operator::doctor_arguments();
        arguments.push(format!("--save={}", snapshot.display()));
        operator::opsctl(&self.node.lab, &arguments, || ());
    }

    fn count(&mut self, what: &str) {
        *self.tally.entry(what.to_owned()).or_default() += 1;
    }

    fn say(&self, line: String) {
        println!("{:7.1}s {line}", self.began.elapsed().as_secs_f64());
    }
}

fn lost_process(run: &Run) -> Option<&Process> {
    let should_last = |it: &&Process| !matches!(it.role, Role::Task { is_relay: true, .. });
    let mut processes = run.processes.iter().chain(&run.executor).filter(should_last);
    processes.find(|process| Process::read(process.pid).is_none())
}

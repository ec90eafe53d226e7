use super::{Action, Adopt, Name, Plan, ProcessTarget, Reap, Refusal, RefusalKind, Selection};
use crate::model::{Allocation, Node, TaskState, Unlisted};
use crate::stage::{ALLOC, Stage};

/// `shop/web` has the orphan 101, which the run of 201 has replaced.
fn replaced() -> Stage {
    let mut stage = Stage::new();
    stage.0.node = Some(Node { eligible: true, ..Node::default() });
    stage.run(100);
    stage.kill(100);
    stage.run(200);
    stage
}

/// Adds an allocation whose task is starting again, with an orphan if a PID is given.
fn add(stage: &mut Stage, [namespace, job, task]: [&str; 3], orphan: Option<u32>) {
    let id = ALLOC.replacen('a', &stage.0.listed().len().to_string(), 1);
    let mut allocation = Allocation {
        id: id.as_str().into(),
        namespace: namespace.into(),
        job: job.into(),
        ..stage.allocation().clone()
    };
    (allocation.tasks[0].name, allocation.tasks[0].state) = (task.into(), TaskState::Pending);
    stage.0.allocations.as_mut().unwrap().push(allocation);
    if let Some(pid) = orphan {
        stage.process(pid, 1, pid - 1).cgroups = vec![format!("/nomad/{id}.{task}")];
    }
}

fn name(text: &str) -> Name {
    let (text, namespace) = text.split_once('@').unwrap_or((text, "*"));
    Name::new(text, Some(namespace.to_owned())).unwrap()
}

fn reap(stage: &Stage, text: &str, limit: usize) -> Result<Plan, Refusal> {
    Action::Reap(Reap::of(Selection::Named { name: name(text), limit })).plan(&stage.report())
}

fn adopt(stage: &Stage, text: &str, replace: bool) -> Result<Plan, Refusal> {
    let target = ProcessTarget::Name(name(text));
    Action::Adopt(Adopt { target, replace, command: Vec::new() }).plan(&stage.report())
}

fn pids(planned: Result<Plan, Refusal>) -> Result<Vec<u32>, RefusalKind> {
    let mut pids: Vec<_> =
        planned.map_err(|it| it.kind)?.processes.iter().map(|it| it.pid.0).collect();
    pids.sort_unstable();
    Ok(pids)
}

fn reaped(stage: &Stage, text: &str) -> Result<Vec<u32>, RefusalKind> {
    pids(reap(stage, text, Selection::DEFAULT_LIMIT))
}

#[test]
fn a_word_like_an_id_or_a_flag_is_no_name() {
    let ids = replaced().report().findings.into_iter().map(|it| it.id.0);
    for word in ids.chain(["dead-executor-00000000", "", "--all"].map(str::to_owned)) {
        assert!(Name::new(&word, None).is_none(), "{word}");
    }
    for word in ["orphan", "orphan-cleaner", "down-2", "web-4f2a9c1e", "down-4f2a9c1e/web"] {
        assert!(Name::new(word, None).is_some(), "{word}");
    }
}

#[test]
fn a_name_takes_only_its_own_strays_and_is_never_a_prefix() {
    let mut stage = replaced();
    add(&mut stage, ["default", "shop", "cache"], Some(301));
    add(&mut stage, ["default", "shop-2", "mail"], Some(401));
    assert_eq!(reaped(&stage, "shop"), Ok(vec![101, 301]));
    assert_eq!(reaped(&stage, "shop/cache"), Ok(vec![301]));
    assert_eq!(reaped(&stage, "web"), Ok(vec![101]));
    for word in ["sho", "shop/mail", "shop/", "/web", "101"] {
        assert_eq!(reaped(&stage, word), Err(RefusalKind::Unknown(word.into())));
    }
    assert_eq!(pids(reap(&stage, "shop", 1)), Err(RefusalKind::Forbidden));
    let command = reap(&stage, "mail", 1).unwrap().command;
    assert_eq!(command, ["opsctl", "reap", "mail", "--namespace=default", "--max-victims=1"]);
}

#[test]
fn a_name_leaves_what_all_leaves() {
    let mut stage = replaced();
    stage.member(300, 1, 300);
    assert_eq!(reaped(&stage, "shop"), Ok(vec![101]));
    [200, 201, 300].into_iter().for_each(|pid| stage.kill(pid));
    let plan = reap(&stage, "shop", 10).unwrap();
    assert!(plan.is_empty() && plan.left_alone[0].contains("the only copy"), "{plan:?}");
}

#[test]
fn a_name_of_several_jobs_takes_nothing_even_if_only_one_has_a_stray() {
    for (other, word, exact) in [
        (["staging", "shop", "web"], "shop", "shop@default"),
        (["default", "blog", "web"], "web", "shop/web"),
        (["default", "blog", "shop"], "shop", "shop/web"),
    ] {
        let mut stage = replaced();
        add(&mut stage, other, None);
        let Refusal { kind, problem } = reap(&stage, word, 10).unwrap_err();
        assert_eq!((kind, problem.message.lines().count()), (RefusalKind::Ambiguous, 3));
        assert_eq!(reaped(&stage, exact), Ok(vec![101]));
        assert_eq!(reaped(&stage, &format!("{}/{}@{}", other[1], other[2], other[0])), Ok(vec![]));
    }
}

#[test]
fn the_launches_of_a_job_are_one_job() {
    let mut stage = replaced();
    add(&mut stage, ["default", "backup/periodic-1", "dump"], Some(301));
    add(&mut stage, ["default", "backup/periodic-2", "dump"], Some(401));
    assert_eq!(reaped(&stage, "backup"), Ok(vec![301, 401]));
    assert_eq!(reaped(&stage, "dump"), Ok(vec![301, 401]));
    assert_eq!(reaped(&stage, "backup/periodic-2"), Ok(vec![401]));
}

#[test]
fn a_stray_of_an_unknown_job_is_listed_and_left() {
    let mut stage = replaced();
    add(&mut stage, ["default", "blog", "web"], Some(301));
    let gone = stage.0.allocations.as_mut().unwrap().pop().unwrap().id;
    stage.0.unlisted.insert(gone.clone(), Unlisted::Gone);
    assert!(reap(&stage, "web", 10).unwrap().left_alone.concat().contains("its job is not known"));
    assert_eq!(reaped(&stage, "web"), Ok(vec![101]));

    stage.0.unlisted.insert(gone, Unlisted::Unknown("refused".into()));
    assert_eq!(reaped(&stage, "blog"), Err(RefusalKind::Blind));
}

#[test]
fn adopt_takes_a_name_of_exactly_one_orphan() {
    let mut stage = replaced();
    add(&mut stage, ["default", "shop", "cache"], Some(301));
    add(&mut stage, ["default", "blog", "web"], None);
    let Refusal { kind, problem } = adopt(&stage, "shop", false).unwrap_err();
    assert_eq!((kind, problem.message.matches("orphan-").count()), (RefusalKind::Ambiguous, 2));
    assert_eq!(pids(adopt(&stage, "blog", false)), Err(RefusalKind::Unknown("blog".into())));
    assert_eq!(pids(adopt(&stage, "web", true)), Err(RefusalKind::Ambiguous));

    let plan = adopt(&stage, "web", false).unwrap();
    assert!(plan.findings.iter().any(|id| id.0 == plan.command[2]), "{plan:?}");
    assert_eq!(pids(Ok(plan)), Ok(vec![101]));
}

use std::collections::HashSet;

use super::*;
use crate::model::Signal::{Int, Kill, Term, Xcpu};

const TIMEOUT: u64 = 5000;
const STOP: StopPolicy = StopPolicy { signal: Int, timeout: Duration::from_millis(TIMEOUT) };

fn id(pid: u32) -> Identity {
    Identity { pid: Pid(pid), ..Identity::default() }
}

/// It catches SIGINT and SIGTERM.
fn server(pid: u32, parent: u32) -> Member {
    Member { identity: id(pid), parent: Pid(parent), fatal: vec![Xcpu], ..Member::default() }
}

fn command(pid: u32, parent: u32) -> Member {
    Member { is_foreground: true, ..server(pid, parent) }
}

fn shell(pid: u32, parent: u32) -> Member {
    Member { wrapper: Some(Wrapper::Shell), fatal: vec![Term, Xcpu], ..command(pid, parent) }
}

fn shell_with_trap(pid: u32, parent: u32) -> Member {
    Member { fatal: vec![Xcpu], ..shell(pid, parent) }
}

fn deaf(pid: u32, parent: u32) -> Member {
    Member { ignored: vec![Int, Term], ..server(pid, parent) }
}

/// Scans every 100 ms until the tree is gone, and returns (milliseconds, pid, signal) for all that
/// was asked or killed. `exits` says when a process ends by itself.
fn signals(
    mut termination: Termination,
    mut tree: Vec<Member>,
    exits: &[(u64, u32)],
) -> Vec<(u64, u32, Signal)> {
    let (mut sent, mut frozen, mut now) = (Vec::new(), HashSet::new(), 0);
    loop {
        tree.retain(|it| !exits.iter().any(|&(at, pid)| at <= now && it.identity == id(pid)));
        let Some(step) = termination.step(&tree, Duration::from_millis(now)) else { return sent };
        assert!(now <= 4 * TIMEOUT && step.kill.iter().all(|it| frozen.contains(it)));
        frozen.extend(step.freeze);
        sent.extend(step.ask.iter().map(|(it, signal)| (now, it.pid.0, *signal)));
        sent.extend(step.kill.iter().map(|it| (now, it.pid.0, Kill)));
        tree.retain(|it| !step.kill.contains(&it.identity));
        now += if step.pause.is_zero() { 0 } else { 100 };
    }
}

fn ended(tree: Vec<Member>, exits: &[(u64, u32)]) -> Vec<(u64, u32, Signal)> {
    signals(Termination::new(STOP, Some(&id(10))), tree, exits)
}

#[test]
fn a_server_stops_its_own_children_and_daemons() {
    for top in [server(10, 1), shell_with_trap(10, 1)] {
        let tree = vec![top, server(11, 10), command(12, 10), server(13, 1)];
        let exits = [(2000, 12), (3000, 13), (4800, 11), (4900, 10)];
        assert_eq!(ended(tree, &exits), [(0, 10, Int)]);
    }
}

#[test]
fn what_a_process_leaves_behind_gets_a_whole_timeout() {
    let sent = ended(vec![server(10, 1), server(11, 10)], &[(3000, 10)]);
    assert_eq!(sent, [(0, 10, Int), (3000, 11, Int), (8000, 11, Kill)]);
}

#[test]
fn nested_shells_pass_the_turn_to_their_foreground_command_alone() {
    let tree = vec![shell(10, 1), shell(11, 10), command(12, 11), server(13, 12), server(14, 10)];
    let sent = ended(tree, &[(900, 13), (1000, 12), (1000, 11), (1000, 10), (1100, 14)]);
    assert_eq!(sent, [(0, 10, Int), (500, 11, Int), (500, 12, Int), (1000, 14, Int)]);
}

#[test]
fn a_wrapper_that_never_reacts_is_kept_while_its_server_shuts_down() {
    for top in [server(10, 1), shell_with_trap(10, 1)] {
        let tree = vec![top, command(11, 10), server(12, 11)];
        let sent = ended(tree, &[(9000, 12), (9000, 11), (9100, 10)]);
        assert_eq!(sent, [(0, 10, Int), (5000, 11, Int)]);
    }
}

#[test]
fn a_wrapper_that_would_kill_its_child_is_signalled_after_it() {
    for wrapper in [Wrapper::SwitchUser, Wrapper::Python] {
        let tree = vec![Member { wrapper: Some(wrapper), ..shell(10, 1) }, server(11, 10)];
        assert_eq!(ended(tree, &[(3000, 11), (3100, 10)]), [(0, 11, Int), (3000, 10, Int)]);
    }
}

#[test]
fn a_process_that_ignores_sigint_gets_sigterm_unless_that_would_just_kill_the_main_process() {
    let job = |pid, parent| Member { ignored: vec![Int], fatal: vec![Term], ..server(pid, parent) };
    let sent = ended(vec![job(10, 1), job(11, 10)], &[(100, 11)]);
    assert_eq!(sent, [(0, 10, Int), (0, 11, Term), (5000, 10, Kill)]);
    let main = Member { ignored: vec![Int], ..server(10, 1) };
    assert_eq!(ended(vec![main, job(11, 10)], &[(100, 10), (100, 11)]), [(0, 10, Term)]);
}

#[test]
fn a_logger_outlives_the_server_that_writes_to_it() {
    let writer = Member { outputs: vec!["pipe".into()], ..server(11, 1) };
    let logger = Member { input: Some("pipe".into()), ..server(12, 1) };
    let sent = ended(vec![writer.clone(), logger.clone()], &[(2000, 11), (2100, 12)]);
    assert_eq!(sent, [(0, 11, Int), (2000, 12, Int)]);

    let pipeline = [writer, logger].map(|it| Member { parent: Pid(10), is_foreground: true, ..it });
    let tree = [&[shell_with_trap(10, 1)], &pipeline[..]].concat();
    let sent = ended(tree, &[(7000, 11), (7100, 12), (7200, 10)]);
    assert_eq!(sent, [(0, 10, Int), (5000, 11, Int), (7000, 12, Int)]);
}

#[test]
fn any_depth_takes_bounded_time_and_everybody_is_asked_before_being_killed() {
    let chain = |make: fn(u32, u32) -> Member| (10..1010).map(|it| make(it, it - 1)).collect();
    let times = |sent: &[(u64, u32, Signal)], killing: bool| -> HashMap<u32, u64> {
        sent.iter().filter(|it| (it.2 == Kill) == killing).map(|it| (it.1, it.0)).collect()
    };
    let kinds: [(fn(_, _) -> _, _); 3] = [(deaf, 5000), (server, 15_000), (shell, 15_000)];
    for (make, longest) in kinds {
        let sent = ended(chain(make), &[]);
        let (asked, killed) = (times(&sent, false), times(&sent, true));
        assert_eq!((sent.len(), killed.len()), (2000, 1000));
        assert!(killed.iter().all(|(pid, at)| (asked[pid] + TIMEOUT..=longest).contains(at)));
    }
    let hurried = Termination::new(STOP, None).with_overtime(Duration::from_secs(4));
    assert_eq!(signals(hurried, chain(server), &[]).last().unwrap().0, 9000);
}

#[test]
fn a_loop_of_parents_is_ended() {
    let sent = signals(Termination::new(STOP, None), vec![deaf(10, 11), deaf(11, 10)], &[]);
    assert_eq!(sent.iter().map(|it| it.0).collect::<Vec<_>>(), [0, 0, 5000, 5000]);
}

#[test]
fn a_forking_tree_is_frozen_until_a_scan_finds_nobody_new() {
    let (mut termination, now) = (Termination::forced(), Duration::ZERO);
    let frozen = Member { is_stopped: true, ..server(10, 1) };
    assert_eq!(termination.step(&[server(10, 1)], now).unwrap().freeze, [id(10)]);
    let grown = [frozen, server(11, 10)];
    assert_eq!(
        termination.step(&grown, now),
        Some(Step { freeze: vec![id(11)], ..Step::default() })
    );
    assert_eq!(termination.step(&grown, now).unwrap().kill, [id(10), id(11)]);
    assert_eq!(termination.killed().count(), 2);
}

#[test]
fn a_stopped_worker_is_resumed_for_its_server_to_stop_it() {
    let tree = [server(10, 1), Member { is_stopped: true, ..server(11, 10) }];
    let step = Termination::new(STOP, None).step(&tree, Duration::ZERO).unwrap();
    assert_eq!((step.ask, step.resume), (vec![(id(10), Int)], vec![id(11)]));
}

#[test]
fn only_two_empty_scans_in_a_row_end_it() {
    let mut termination = Termination::new(STOP, None);
    let scans: [&[Member]; 4] = [&[], &[server(10, 1)], &[], &[]];
    let is_done = scans.map(|members| termination.step(members, Duration::ZERO).is_none());
    assert_eq!(is_done, [false, false, false, true]);
}

#[test]
fn forwarding_reaches_the_server_in_time_and_is_not_repeated() {
    let tree = vec![shell_with_trap(10, 1), command(11, 10), server(12, 11)];
    let exits = [(19_000, 10), (19_000, 11), (19_000, 12)];
    let sent = signals(Termination::forwarding(STOP, Some(STOP.timeout)), tree.clone(), &exits);
    assert_eq!(sent, [(0, 10, Int), (2500, 11, Int)]);
    assert_eq!(signals(Termination::forwarding(STOP, None), tree.clone(), &exits), [(0, 10, Int)]);

    let mut forwarding = Termination::forwarding(STOP, Some(STOP.timeout));
    forwarding.step(&tree[1..], Duration::ZERO);
    let rest = Termination::new(STOP, None).following(&forwarding);
    assert_eq!(signals(rest, tree[1..].to_vec(), &[(900, 11), (900, 12)]), []);
}

#[test]
fn python_is_left_to_stop_a_child_that_is_no_server() {
    let python = Member { wrapper: Some(Wrapper::Python), ..shell(10, 1) };
    let worker = Member { ignored: vec![Int], fatal: vec![Term], ..server(11, 10) };
    let step = Member { fatal: vec![Int, Term], ..server(11, 10) };
    for child in [worker, step, shell(11, 10)] {
        assert_eq!(ended(vec![python.clone(), child], &[(900, 11), (1000, 10)]), [(0, 10, Int)]);
    }
}

#[test]
fn a_worker_that_ignores_the_signal_may_wait_for_its_server_to_stop_it() {
    let tree = vec![server(10, 1), server(11, 10), deaf(12, 10)];
    let sent = ended(tree, &[(5100, 11), (7000, 12), (7100, 10)]);
    assert_eq!(sent, [(0, 10, Int), (5000, 11, Int), (5000, 12, Term)]);
}

#[test]
fn a_process_that_exits_before_sigkill_is_not_listed_as_killed() {
    let mut termination = Termination::new(StopPolicy { timeout: Duration::ZERO, ..STOP }, None);
    assert_eq!(termination.step(&[server(10, 1)], Duration::ZERO).unwrap().freeze, [id(10)]);
    termination.step(&[], Duration::ZERO);
    assert_eq!(termination.killed().count(), 0);
}

#[test]
fn processes_that_feed_each_other_do_not_wait_for_each_other() {
    let link = |pid, from: &str, to: &str| Member {
        input: Some(from.into()),
        outputs: vec![to.into()],
        ..server(pid, 1)
    };
    let sent = ended(vec![link(11, "a", "b"), link(12, "b", "a")], &[(100, 11), (100, 12)]);
    assert_eq!(sent, [(0, 11, Int), (0, 12, Int)]);
    let ring = vec![link(11, "a", "b"), link(12, "b", "c"), link(13, "c", "a")];
    assert_eq!(ended(ring, &[(5100, 11), (5100, 12), (5100, 13)])[0], (5000, 11, Int));
}

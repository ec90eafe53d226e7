use crossterm::event::{Event as Input, MouseButton, MouseEventKind};
use opsctl::diagnose::{Options, diagnose};
use opsctl::model::{Pid, Problem, Ticks};
use opsctl::remedy::{Ending, Measure, Outcome, Progress};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::Rig;
use crate::ui::Theme;
use crate::ui::app::{Effect, Event, List, Mode};
use crate::ui::outline::Key;

#[test]
fn a_node_under_suspicion_is_not_called_healthy() {
    let mut rig = Rig::healthy(80, 24);
    rig.shows("HEALTHY").node.kill(100);
    rig.wait(1);
    rig.shows("CHECKING").lacks("agree").wait(1);
    rig.shows("CRITICAL");
}

#[test]
fn choosing_either_side_reveals_the_other() {
    let mut rig = Rig::healthy(80, 24);
    rig.press("-⇥+G");
    assert_eq!(rig.selected(), Some("pid 402 (shop)"));
    let run = rig.app.scene.report.analysis.attribution.run_of(Pid(402)).unwrap().id.clone();
    rig.shows(&format!("run {run}"));
    assert_eq!(rig.app.pane(List::Allocations).cursor, Some(Key::Run(run)));

    rig.press("-").click("mailer");
    assert_eq!(rig.selected(), Some("job mailer"));
    assert_eq!(rig.app.pane(List::Processes).cursor, Some(Key::Process(Pid(201), Ticks(201))));
    rig.shows("mailer serve");
}

#[test]
fn a_folded_parent_shows_the_worst_within_it() {
    let mut rig = Rig::troubled(80, 24);
    let screen = rig.press("⇥g-").screen();
    let line = |job: &str| screen.lines().find(|it| it.contains(&format!("▸ {job}"))).unwrap();
    assert!(
        line("ledger").contains("✗ orphan") && line("mailer").contains("✗ duplicate"),
        "{screen}"
    );
    assert!(line("shop").contains("● 2 running"), "{screen}");
}

#[test]
fn a_selection_that_ends_never_passes_to_another_process() {
    let mut rig = Rig::troubled(120, 40);
    rig.press("⇥⇥");
    assert_eq!(rig.selected(), Some("pid 201 (mailer)"));
    rig.node.kill(201);
    rig.node.kill(202);
    // Its PID goes to a child of the other orphan, which could be reaped.
    rig.node.process(201, 101, 100, &["heir"]).identity.started = Ticks(9000);
    rig.wait(1);
    rig.shows("○ ended mailer").shows("heir").press("r").shows("what is selected has ended");
    rig.wait(5);
    rig.lacks("○ ended").press("r→⏎⎋");
    assert_eq!((rig.selected(), rig.applied()), (None, vec![]));
}

#[test]
fn the_selection_stays_on_its_process_when_the_order_changes() {
    let mut rig = Rig::healthy(120, 40);
    rig.press("⇥jj");
    let place = |rig: &Rig| (rig.selected().map(str::to_owned), rig.app.pane(List::Processes).at);
    assert_eq!(place(&rig), (Some("pid 101 (ledger)".into()), Some(2)));
    rig.node.get(302).memory_bytes = 1 << 40;
    rig.wait(1);
    rig.press("ss").shows("by memory");
    assert_eq!(place(&rig), (Some("pid 101 (ledger)".into()), Some(11)));
    assert_eq!(rig.press("gj").selected(), Some("pid 300 (nomad)"));
}

#[test]
fn only_a_deliberate_choice_accepts_a_plan() {
    let mut rig = Rig::troubled(80, 24);
    rig.press("r⏎").press("ry⏎").press("rl⏎").press("r→⎋");
    rig.event(Event::Input(Input::Paste("r\t\r".into())));
    assert!(rig.applied().is_empty());
    rig.press("r→⏎⎋nr").click("Reap ]");
    assert_eq!(rig.applied(), [[201, 202], [101, 102]]);
}

#[test]
fn a_plan_that_has_not_been_shown_cannot_be_accepted() {
    let mut rig = Rig::troubled(20, 5);
    assert!(rig.press("r→⏎").shows("opsctl needs").applied().is_empty());
}

#[test]
fn the_healthy_half_of_a_duplicate_is_neither_marked_nor_offered() {
    let mut rig = Rig::troubled(120, 40);
    rig.press("⇥⇥/pid 501⏎");
    assert_eq!(rig.selected(), Some("pid 501 (mailer)"));
    assert_eq!(rig.app.selected().unwrap().alert.severity, None);
    rig.lacks("r reap").press("r").shows("no stray here");
}

#[test]
fn read_only_offers_nothing_and_plans_nothing() {
    let mut rig = Rig::troubled(200, 40);
    rig.shows("r reap").shows("D drain").app.mode = Mode::ReadOnly;
    for key in ["r", "a", "R", "S", "D", "U"] {
        rig.press(key).shows("opsctl is read-only").lacks("r reap").lacks("D drain");
        assert!(rig.app.dialog.is_none());
    }
}

#[test]
fn a_hidden_action_that_fails_comes_back_and_holds_off_quitting() {
    let mut rig = Rig::troubled(80, 24);
    rig.press("r→⏎").event(Event::Progress(1, waiting(3)));
    rig.event(Event::Progress(1, waiting(2)));
    rig.shows("waiting; deadline in 2s")
        .lacks("waiting; deadline in 3s")
        .press("⎋q")
        .shows("q again");
    assert!(!rig.effects.iter().any(|effect| matches!(effect, Effect::Quit)));
    let problem = Some(Problem::new("pid 201 survived", "run as root"));
    rig.event(Event::Applied(
        1,
        Outcome { ending: Ending::Survived, problem, ..Outcome::default() },
    ));
    rig.shows("pid 201 survived").shows("run as root").lacks("Done");
}

#[test]
fn a_filter_keeps_the_way_to_what_it_finds_and_hides_no_finding() {
    let mut rig = Rig::troubled(120, 40);
    rig.press("/20400⏎").shows("app[1]").shows("executor of shop").lacks("app[0]").lacks("worker");
    rig.shows("runs twice").press("⎋").shows("app[0]");
    rig.press("/sshd⏎").shows("nothing matches").press("H").shows("── sshd");
}

#[test]
fn a_paused_screen_keeps_still_but_plans_by_the_newest_look() {
    let mut rig = Rig::troubled(80, 24);
    let paused = rig.press("p").shows("PAUSED").screen();
    rig.node.kill(201);
    rig.node.kill(202);
    rig.wait(1);
    assert_eq!(rig.screen(), paused);
    rig.press("r").shows("Cannot reap").press("⎋p").shows("1 incident");
}

#[test]
fn without_the_agent_no_finding_is_said_to_have_cleared() {
    let mut rig = Rig::troubled(120, 40);
    rig.node.kill(101);
    rig.node.kill(102);
    rig.lose_the_agent();
    rig.press("5⏎").shows("lost the agent").lacks("cleared").wait(1);
    rig.shows("answers again").shows("has cleared");
}

#[test]
fn a_written_snapshot_replays_to_the_findings_on_the_screen() {
    let mut rig = Rig::troubled(80, 24);
    rig.node.get(300).holdings.as_mut().unwrap().sockets.pop();
    rig.wait(9);
    let Some(Effect::Save(scene)) = rig.shows("unmanaged").press("w").effects.pop() else {
        panic!()
    };
    assert_eq!(diagnose(scene.snapshot(), &Options::default()).findings, scene.report.findings);
}

#[test]
fn wide_characters_and_escapes_stay_within_their_cells() {
    let mut rig = Rig::healthy(120, 40);
    rig.node.get(101).command = vec!["\x1b[2J\u{202e}\n".to_owned() + &"日本語".repeat(40)];
    rig.wait(1);
    rig.shows(r"\u{1b}[2J\u{202e}\n日");
    assert!((6..24).all(|row| rig.buffer[(119, row)].symbol() == "│"), "{}", rig.screen());
}

#[test]
fn the_plainest_theme_has_a_stand_in_for_every_symbol() {
    for keys in ["", "r", "r→⏎", "?", "4", "5", "D1", "⇥⇥⏎", "⇥g-"] {
        let mut rig = Rig::troubled(160, 44);
        rig.press(keys).event(Event::Tick);
        let questions = rig.screen().matches('?').count();
        rig.theme = Theme { colour: false, unicode: false };
        rig.event(Event::Tick);
        assert!(
            rig.screen().is_ascii() && rig.screen().matches('?').count() == questions,
            "{keys}"
        );
        assert!(rig.buffer.content.iter().all(|it| [it.fg, it.bg] == [Color::Reset; 2]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_input_at_any_size_panics_or_accepts_a_plan_unasked(
        steps in prop::collection::vec(("[jkgGhl nNz1-7e/sHprRaSDUKLJxycCW?⏎⎋+-]{1,4}", 0..150u16, 0..36u16, 0..8), 8),
    ) {
        let mut rig = Rig::troubled(40, 12);
        for (keys, width, height, happening) in steps {
            rig.buffer.resize(Rect::new(0, 0, width, height));
            match happening {
                0 => rig.lose_the_agent(),
                1 => rig.mouse(MouseEventKind::ScrollDown, width / 2, height / 2),
                2 if rig.app.dialog.is_none() => {
                    rig.mouse(MouseEventKind::Down(MouseButton::Left), width / 3, height / 2);
                }
                3 => rig.node.kill(rig.node.0.processes.last().unwrap().pid().0),
                _ => rig.wait(1),
            }
            prop_assert!(rig.press(&keys).applied().is_empty());
        }
    }
}

#[test]
fn the_release_of_a_key_is_no_second_press() {
    use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

    // Windows reports both, and a release that counted would confirm what its press had asked.
    let mut rig = Rig::troubled(100, 30);
    let before = rig.buffer.clone();
    for key in ['j', 'r', 'y', 'q'].map(KeyCode::Char) {
        let release = KeyEvent::new_with_kind(key, KeyModifiers::NONE, KeyEventKind::Release);
        rig.event(Event::Input(Input::Key(release)));
    }
    assert!(rig.buffer == before && rig.effects.is_empty());
}

fn waiting(seconds: u64) -> Progress {
    let measure = Some(Measure::DeadlineIn(std::time::Duration::from_secs(seconds)));
    Progress { step: "waiting".to_owned(), measure }
}

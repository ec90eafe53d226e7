//! The main screens, whole. After a change, `cargo insta review` shows what differs.

use insta::assert_snapshot;

use super::Rig;
use crate::ui::Theme;

#[test]
fn healthy() {
    assert_snapshot!(Rig::healthy(80, 24).screen());
}

#[test]
fn troubled() {
    assert_snapshot!(Rig::troubled(80, 24).screen());
}

#[test]
fn troubled_and_large() {
    assert_snapshot!(Rig::troubled(250, 70).press("H3").screen());
}

#[test]
fn plan() {
    assert_snapshot!(Rig::troubled(80, 24).press("r").screen());
}

#[test]
fn help() {
    assert_snapshot!(Rig::healthy(80, 24).press("?").screen());
}

#[test]
fn process_in_detail() {
    assert_snapshot!(Rig::troubled(80, 24).press("⇥⇥⏎").screen());
}

#[test]
fn timeline() {
    assert_snapshot!(Rig::troubled(80, 24).press("5⏎").screen());
}

#[test]
fn stale() {
    let mut rig = Rig::healthy(80, 24);
    rig.lose_the_agent();
    assert_snapshot!(rig.screen());
}

#[test]
fn ascii() {
    let mut rig = Rig::troubled(80, 24);
    rig.theme = Theme { colour: false, unicode: false };
    assert_snapshot!(rig.press("n").screen());
}

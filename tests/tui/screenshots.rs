//! Regenerates `screenshots/` from the real demo: `cargo test screenshots -- --ignored`

use super::svg::{self, DARK, LIGHT, Palette};
use super::terminal::{ENTER, ESCAPE, Terminal};
use crate::support::isolated;

fn shoot(screen: &mut Terminal, name: &str, palette: &Palette) {
    let path = format!("{}/screenshots/{name}.svg", env!("CARGO_MANIFEST_DIR"));
    std::fs::write(path, svg::render(screen.screen(), palette, "opsctl demo")).unwrap();
}

fn resize(screen: &mut Terminal, columns: u16, rows: u16) -> &mut Terminal {
    screen.resize(columns, rows).until("the new size", |it| {
        let text = it.text();
        text.lines().last().unwrap().contains("q quit")
            && text.lines().next().unwrap().contains("ago")
    })
}

#[test]
#[ignore = "it rewrites screenshots/"]
fn screenshots() {
    isolated(|lab| {
        // Paths on the screen are then as a user would see them.
        let command = lab.with("TMPDIR", "/tmp").opsctl_command(&["demo"]);
        let screen = &mut Terminal::start(&command, 160, 45);
        screen.shows("2 incidents").press(ESCAPE);
        screen.until("a full log", |it| it.text().matches("] sent ").count() >= 12);
        shoot(screen, "tui", &DARK);
        shoot(resize(screen, 80, 24), "small", &DARK);

        resize(screen, 120, 36).press("r").shows("▶ Cancel");
        shoot(screen, "reap", &DARK);
        screen.confirm().shows("1 incident").press("na").confirm().shows("HEALTHY");
        screen.loses("○ ended").loses("○ cleared");
        resize(screen, 160, 45).press("5").click("web[0]").shows("allocation storefront");
        shoot(screen, "light", &LIGHT);
        assert_eq!(screen.press(ENTER).press("q").ends(), 0);
    });
}

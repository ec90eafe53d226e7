//! The whole screen, fed with made-up observations and keys.

mod behaviour;
mod daily;
mod screens;
#[path = "../../tests/tui/staged.rs"]
mod staged;

use std::time::Instant;

use crossterm::event::{
    Event as Input, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use opsctl::diagnose::Options;
use opsctl::model::{Locality, Observation, Problem};
use opsctl::os::HostLoad;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use self::staged::Staged;
use super::app::{App, Effect, Event, Mode};
use super::scene::{SceneBuilder, Scope};
use super::{Theme, draw};

struct Rig {
    node: Staged,
    scene_builder: SceneBuilder,
    app: App,
    theme: Theme,
    buffer: Buffer,
    effects: Vec<Effect>,
    now: Instant,
}

impl Rig {
    /// Three jobs, whose executors are pids 100, 200, and 300 and 400.
    fn healthy(width: u16, height: u16) -> Self {
        let mut node = Staged::new();
        for (job, index, count, executor) in
            [("ledger", 0, 1, 100), ("mailer", 0, 1, 200), ("shop", 0, 2, 300), ("shop", 1, 2, 400)]
        {
            let allocation = node.allocation(job, index, count);
            node.run(&allocation, executor, &format!("/opt/{job}"), 1);
        }
        node.process(50, 1, 50, &["/usr/sbin/sshd"]);
        let mut rig = Self {
            node,
            scene_builder: SceneBuilder::new(Scope::Agent, Options::default()),
            app: App::new(Mode::Live, jiff::tz::TimeZone::UTC, None),
            theme: Theme { colour: true, unicode: true },
            buffer: Buffer::empty(Rect::new(0, 0, width, height)),
            effects: Vec::new(),
            now: Instant::now(),
        };
        rig.wait(2);
        rig
    }

    /// Two executors have died, and mailer has been started again.
    fn troubled(width: u16, height: u16) -> Self {
        let mut rig = Self::healthy(width, height);
        let mailer = rig.node.0.listed()[1].id.clone();
        rig.node.kill(100);
        rig.node.kill(200);
        rig.node.run(&mailer, 500, "/opt/mailer", 1);
        rig.wait(5);
        rig
    }

    fn event(&mut self, event: Event) {
        self.effects.extend(self.app.update(event, self.now));
        self.buffer.reset();
        draw::screen(&mut self.app, self.theme, &mut self.buffer);
    }

    fn see(&mut self, observation: Observation) {
        let load =
            HostLoad { cpu: Some(12.0), memory: Some((3 << 30, 16 << 30)), average: Some(0.5) };
        let scene = self.scene_builder.observe(observation, Some(load));
        self.event(Event::Scene(scene));
    }

    fn wait(&mut self, refreshes: usize) {
        for _ in 0..refreshes {
            let observation = self.node.observe();
            self.see(observation);
        }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '⏎' => KeyCode::Enter,
                '⎋' => KeyCode::Esc,
                '⇥' => KeyCode::Tab,
                '→' => KeyCode::Right,
                letter => KeyCode::Char(letter),
            };
            self.event(Event::Input(Input::Key(code.into())));
        }
        self
    }

    fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) {
        let modifiers = KeyModifiers::NONE;
        self.event(Event::Input(Input::Mouse(MouseEvent { kind, column, row, modifiers })));
    }

    fn click(&mut self, text: &str) {
        let screen = self.screen();
        let mut lines = (0..).zip(screen.lines());
        let (row, column) =
            lines.find_map(|(row, it)| Some((row, it[..it.find(text)?].width()))).unwrap();
        self.mouse(MouseEventKind::Down(MouseButton::Left), column as u16, row);
    }

    fn screen(&self) -> String {
        let line = |row: Rect| {
            let cells = row.positions().map(|at| self.buffer[at].symbol());
            cells.collect::<String>().trim_end().to_owned() + "\n"
        };
        self.buffer.area.rows().map(line).collect()
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().contains(text), "no {text:?} in\n{}", self.screen());
        self
    }

    #[track_caller]
    fn lacks(&mut self, text: &str) -> &mut Self {
        assert!(!self.screen().contains(text), "{text:?} in\n{}", self.screen());
        self
    }

    fn selected(&self) -> Option<&str> {
        self.app.selected().map(|row| &*row.title)
    }

    /// The PIDs of each plan that has been accepted.
    fn applied(&self) -> Vec<Vec<u32>> {
        let pids = |effect: &Effect| match effect {
            Effect::Apply(_, plan) => Some(plan.processes.iter().map(|it| it.pid.0).collect()),
            _ => None,
        };
        self.effects.iter().filter_map(pids).collect()
    }

    fn lose_the_agent(&mut self) {
        let (observation, error) =
            (self.node.observe(), Some(Problem::new("it is down", "start it")));
        let locality = Locality::Unproven;
        self.see(Observation {
            agent: None,
            node: None,
            allocations: None,
            locality,
            error,
            ..observation
        });
    }
}

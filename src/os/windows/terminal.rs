//! What a full-screen program needs to know about its console.

use std::io;

use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};

use crate::os::Interruption;

/// The events that would otherwise end the program before it has restored the console.
pub struct Interruptions(CtrlC, CtrlBreak, CtrlClose);

impl Interruptions {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?))
    }

    pub async fn next(&mut self) -> Interruption {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
            _ = self.2.recv() => {}
        }
        Interruption::Leave
    }
}

/// Windows has no job control, so this returns at once.
pub fn suspend() {}

/// Always `true`: a console accepts Unicode text, whatever its code page.
pub fn terminal_takes_utf8() -> bool {
    true
}

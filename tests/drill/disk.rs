//! A small file system for the agent's data, and a runaway writer that fills it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::Finished;

/// The mount ends with the round's mount namespace.
pub fn mount(folder: &Path) {
    fs::create_dir(folder).unwrap();
    let options = "size=256m,nr_inodes=4096,mode=755";
    Finished::of(Command::new("mount").args(["-t", "tmpfs", "-o", options, "drill"]).arg(folder))
        .exits(0);
}

#[derive(Clone, Copy, Debug)]
pub enum Resource {
    Blocks,
    Inodes,
}

/// Takes whatever becomes free, until it is stopped.
pub struct Filler {
    folder: PathBuf,
    running: Sender<()>,
    writer: JoinHandle<()>,
}

impl Filler {
    /// Returns once the disk is full.
    pub fn start(disk: &Path, resource: Resource) -> Self {
        let folder = disk.join("filler");
        fs::create_dir(&folder).unwrap();
        let mut fill = fill_with(folder.clone(), resource);
        fill();
        let (running, stopped) = mpsc::channel();
        let writer = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout)
            {
                fill();
            }
        });
        Self { folder, running, writer }
    }

    pub fn free_the_disk(self) {
        drop(self.running);
        self.writer.join().unwrap();
        fs::remove_dir_all(self.folder).unwrap();
    }
}

fn fill_with(folder: PathBuf, resource: Resource) -> impl FnMut() {
    let mut large = File::create(folder.join("large")).unwrap();
    let zeros = vec![0; 1 << 20];
    let mut files = 0;
    move || match resource {
        Resource::Blocks => while large.write_all(&zeros).is_ok() {},
        Resource::Inodes => {
            while File::create(folder.join(files.to_string())).is_ok() {
                files += 1;
            }
        }
    }
}

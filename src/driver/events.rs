//! Task events, which wait until Nomad listens.

use std::sync::Arc;

use futures_util::{Stream, stream};
use tokio::sync::{Mutex, mpsc};

use super::proto::{TaskEvent, Time};
use crate::model::TaskRef;

/// Further events are dropped while this many wait.
const BACKLOG: usize = 4096;

#[derive(Clone)]
pub(super) struct Events {
    sender: mpsc::Sender<TaskEvent>,
    receiver: Arc<Mutex<mpsc::Receiver<TaskEvent>>>,
}

impl Events {
    pub(super) fn new() -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self { sender, receiver: Arc::new(Mutex::new(receiver)) }
    }

    pub(super) fn send(&self, task: &TaskRef, message: String) {
        let (alloc_id, task, time) = (task.alloc.to_string(), task.name.clone(), Some(Time::now()));
        let _ =
            self.sender.try_send(TaskEvent { id: String::new(), alloc_id, task, time, message });
    }

    pub(super) fn stream(&self) -> impl Stream<Item = TaskEvent> + use<> {
        stream::unfold(self.receiver.clone(), |receiver| async {
            let event = receiver.lock().await.recv().await?;
            Some((event, receiver))
        })
    }
}

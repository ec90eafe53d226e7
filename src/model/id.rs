//! Identifiers, each a type of its own so that one cannot be passed for another.
//!
//! Stored format: each is written as a plain string.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

text_id! {
    /// An allocation's UUID.
    AllocId
}
text_id! {
    /// A node's UUID.
    NodeId
}
text_id! {
    /// A container's 64 hex digits.
    ContainerId
}
text_id! {
    /// Eight hex digits that name one start of a task.
    RunId
}
text_id! {
    /// A finding's code and a digest of what it is about, such as `orphan-4f2a9c1e`.
    FindingId
}

impl AllocId {
    /// The first eight characters, as Nomad shows them.
    pub fn short(&self) -> &str {
        self.0.get(..8).unwrap_or(&self.0)
    }
}

impl ContainerId {
    /// The first twelve characters, as Docker shows them.
    pub fn short(&self) -> &str {
        self.0.get(..12).unwrap_or(&self.0)
    }
}

impl NodeId {
    /// The first eight characters, as Nomad shows them.
    pub fn short(&self) -> &str {
        self.0.get(..8).unwrap_or(&self.0)
    }
}

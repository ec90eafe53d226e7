//! The messages on the WebSocket of `alloc exec`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// From the caller. One without any field is a heartbeat.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Input {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Chunk>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tty_size: Option<TerminalSize>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<Chunk>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<Chunk>,
    pub exited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Ending>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Chunk {
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub data: Vec<u8>,
    pub close: bool,
}

impl Chunk {
    /// No bytes mean that the stream has ended.
    pub fn of(data: Vec<u8>) -> Self {
        Self { close: data.is_empty(), data }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TerminalSize {
    pub height: u16,
    pub width: u16,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub exit_code: i32,
}

fn encode<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(bytes))
}

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
    STANDARD.decode(text).map_err(serde::de::Error::custom)
}

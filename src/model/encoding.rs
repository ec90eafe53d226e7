//! Decodes a file that an editor or a shell has saved.

/// Decodes UTF-8, or UTF-16 with a byte-order mark as PowerShell writes it, and drops the mark.
///
/// The error holds the text before the first bad byte. A NUL counts as one.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    // A tool that adds a mark may not notice that the file has one.
    let text = text.trim_start_matches('\u{feff}');
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(bad) => Err(text[..bad].to_owned()),
        None => Ok(text.to_owned()),
    }
}

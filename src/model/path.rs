//! Paths of either system, as text. A snapshot from one is diagnosed on the other.

use std::borrow::Cow;

/// Whether it begins with a drive or a backslash.
pub fn is_windows(path: &str) -> bool {
    matches!(path.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..] | [b'\\', ..])
}

/// With `/` between its names. On Linux a backslash is part of a name, and stays.
pub(crate) fn with_slashes(path: &str) -> Cow<'_, str> {
    match is_windows(path) {
        true => path.strip_prefix(r"\\?\").unwrap_or(path).replace('\\', "/").into(),
        false => path.into(),
    }
}

/// Equal for two spellings of one folder.
pub(crate) fn folder_key(path: &str) -> String {
    let plain = with_slashes(path);
    let plain = plain.trim_end_matches('/');
    if is_windows(path) { plain.to_lowercase() } else { plain.to_owned() }
}

/// The path that an open file had, without the suffix that `/proc` gives a deleted one.
pub(crate) fn undeleted(link: &str) -> &str {
    link.strip_suffix(" (deleted)").unwrap_or(link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_windows_has_several_spellings() {
        for spelling in
            [r"C:\Program Files\Nomad\", "c:/program files/nomad", r"\\?\C:\PROGRAM FILES/Nomad"]
        {
            assert_eq!(folder_key(spelling), "c:/program files/nomad");
        }
        assert_eq!(folder_key(r"/Srv/a\b/"), r"/Srv/a\b");
    }
}

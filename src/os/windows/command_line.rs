//! Converts between a list of arguments and the one string that Windows passes to a program.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::UI::Shell::CommandLineToArgvW;

use super::raw::{text_at, wide};

const QUOTE: u16 = b'"' as u16;
const BACKSLASH: u16 = b'\\' as u16;

/// Builds a command line that a program will split into exactly these arguments.
pub(super) fn join(program: &Path, arguments: &[OsString]) -> OsString {
    // Plain quotes suffice: no path contains a quote, and the first word has no escapes.
    let mut line = quoted(program.as_os_str());
    for argument in arguments {
        line.push(" ");
        line.push(escaped(argument));
    }
    line
}

fn quoted(text: &OsStr) -> OsString {
    ["\"".as_ref(), text, "\"".as_ref()].into_iter().collect()
}

/// Quotes an argument if it needs it. Backslashes are doubled only before a quote.
fn escaped(argument: &OsStr) -> OsString {
    let is_special = |byte: &u8| b" \t\n\x0b\"".contains(byte);
    if !argument.is_empty() && !argument.as_encoded_bytes().iter().any(is_special) {
        return argument.to_owned();
    }
    let (mut units, mut backslashes) = (Vec::new(), 0);
    for unit in argument.encode_wide() {
        if unit == QUOTE {
            units.extend(std::iter::repeat_n(BACKSLASH, backslashes + 1));
        }
        backslashes = if unit == BACKSLASH { backslashes + 1 } else { 0 };
        units.push(unit);
    }
    units.extend(std::iter::repeat_n(BACKSLASH, backslashes));
    quoted(&OsString::from_wide(&units))
}

pub(super) fn is_batch_file(program: &Path) -> bool {
    let is = |extension| program.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension));
    is("bat") || is("cmd")
}

/// The command line with which `cmd.exe` runs a batch file. No escape works inside its quotes, so
/// an argument that `cmd.exe` would read as its own syntax there is refused.
pub(super) fn for_batch_file(script: &Path, arguments: &[OsString]) -> io::Result<OsString> {
    let mut line = OsString::new();
    for word in std::iter::once(script.as_os_str()).chain(arguments.iter().map(OsString::as_os_str))
    {
        let bytes = word.as_encoded_bytes();
        if bytes.iter().any(|byte| b"\"%\r\n".contains(byte)) {
            let why = format!(
                "a batch file cannot be given {word:?}: cmd.exe would act on its quote, percent \
                 sign or line break. Pass it in a variable"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./:\\".contains(byte);
        let is_bare = !line.is_empty() && !bytes.is_empty() && bytes.iter().all(is_plain);
        line.push(if line.is_empty() { "" } else { " " });
        line.push(if is_bare { word.to_owned() } else { quoted(word) });
    }
    Ok(["cmd.exe /d /v:off /s /c ".into(), quoted(&line)].into_iter().collect())
}

/// Splits a command line as most programs do.
pub(super) fn split(line: &str) -> io::Result<Vec<String>> {
    // Given an empty line, Windows would return the path of the calling program.
    let line = line.split('\0').next().unwrap_or_default();
    if line.is_empty() {
        return Ok(Vec::new());
    }
    let mut count = 0;
    // SAFETY: the line is terminated. The answer is `count` terminated strings in one allocation.
    unsafe {
        let list = CommandLineToArgvW(wide(line)?.as_ptr(), &mut count);
        if list.is_null() {
            return Err(io::Error::last_os_error());
        }
        let word = |&start: &*mut u16| text_at(start);
        let words = std::slice::from_raw_parts(list, count as usize).iter().map(word).collect();
        LocalFree(list.cast());
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_argument_comes_through_as_it_was() {
        let letters = ["", "a", " ", "\t", "\"", "\\", "é"];
        let longer = |words: Vec<String>, _| -> Vec<String> {
            words.iter().flat_map(|word| letters.map(|letter| format!("{word}{letter}"))).collect()
        };
        for argument in (0..4).fold(vec![String::new()], longer) {
            let line = join(r"C:\a b\c.exe".as_ref(), &[argument.clone().into(), "end".into()]);
            assert_eq!(split(line.to_str().unwrap()).unwrap(), [r"C:\a b\c.exe", &argument, "end"]);
        }
    }

    #[test]
    fn a_batch_files_arguments_stay_text() {
        let line =
            |word: &str| for_batch_file(r"C:\a b\c.cmd".as_ref(), &["-v".into(), word.into()]);
        assert_eq!(
            line("x & y").unwrap(),
            r#"cmd.exe /d /v:off /s /c ""C:\a b\c.cmd" -v "x & y"""#
        );
        for word in ["\" & calc", "%PATH%", "a\nb"] {
            assert!(line(word).is_err(), "{word}");
        }
    }
}

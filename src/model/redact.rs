//! Hiding what looks like a secret in a command line or a log.

use std::sync::LazyLock;

use regex_lite::Regex;

const MASK: &str = "[redacted]";
const SECRET_WORDS: [&str; 9] =
    ["token", "secret", "pass", "pwd", "credential", "apikey", "api-key", "api_key", "auth"];

/// Masks the values of secret-looking options and variables, passwords in URLs, and JWTs. It looks
/// inside arguments too, because `sh -c` takes a whole script as one.
pub fn redact(command: &mut [String]) {
    let mut value_follows = false;
    for argument in command {
        if std::mem::take(&mut value_follows) && !argument.starts_with('-') {
            *argument = MASK.to_owned();
            continue;
        }
        let mut safe = String::with_capacity(argument.len());
        for piece in argument.split_inclusive(char::is_whitespace) {
            let word = piece.trim_end();
            if !word.is_empty() {
                let is_value = value_follows && !word.starts_with('-');
                value_follows = announces_secret(word);
                safe +=
                    &if is_value && !value_follows { MASK.to_owned() } else { redact_word(word) };
            }
            safe += &piece[word.len()..];
        }
        *argument = safe;
    }
}

/// As [`redact`], for free text. It also masks private keys, values in JSON or in configuration
/// files, and tokens with a well-known prefix.
pub fn redact_text(text: &str) -> String {
    // Each pattern keeps its first group.
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let name = format!(r"(?:{}|_key\b)[\w.-]*", SECRET_WORDS.join("|"));
        let patterns = [
            r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
            // The end of a log can begin within a key.
            r"(?s)\A().*-----END [A-Z ]*PRIVATE KEY-----",
            &format!(
                r#"(?i)({name}\\?["']?[ \t]*(?:=>|[:=])[ \t]*(?:(?:Bearer|Basic) )?)(?:\\?"[^"\n]*"|'[^'\n]*'|\S+)"#
            ),
            r"(?i)(password[ \t]+)'[^'\n]*'",
            r"()\b(?:AKIA|ASIA|hv[sbr]\.|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk_live_)[\w-]{16,}",
        ];
        patterns.into_iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
    });
    let mask =
        |text: String, it: &Regex| it.replace_all(&text, format!("${{1}}{MASK}")).into_owned();
    let mut text = [PATTERNS.iter().fold(text.to_owned(), mask)];
    redact(&mut text);
    text.concat()
}

fn names_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)) || name.ends_with("_key")
}

/// `--password`, `X-Token:`, `Bearer`
fn announces_secret(word: &str) -> bool {
    let is_name = (word.starts_with('-') && !word.contains('=')) || word.ends_with(':');
    (is_name && names_secret(word)) || ["Bearer", "Basic"].contains(&word)
}

fn redact_word(word: &str) -> String {
    if word.contains("eyJ") && word.matches('.').count() >= 2 {
        return MASK.to_owned();
    }
    let mut start = 0;
    for (at, _) in word.match_indices('=') {
        if names_secret(&word[start..at]) {
            return format!("{}={MASK}", redact_password(&word[..at]));
        }
        start = at;
    }
    redact_password(word)
}

fn redact_password(word: &str) -> String {
    let masked = word.split_once("://").and_then(|(scheme, rest)| {
        let (credentials, host) = rest.rsplit_once('@')?;
        Some(format!("{scheme}://{}:{MASK}@{host}", credentials.split_once(':')?.0))
    });
    masked.unwrap_or_else(|| word.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(command: &[&str]) -> String {
        let mut command: Vec<_> = command.iter().map(|&word| word.to_owned()).collect();
        redact(&mut command);
        command.join("|").replace(MASK, "#")
    }

    #[test]
    fn secrets_are_masked_wherever_they_stand() {
        assert_eq!(redacted(&["db", "--password", "a b", "-token=c"]), "db|--password|#|-token=#");
        assert_eq!(redacted(&["-c", "AWS_KEY=a  run --secret b"]), "-c|AWS_KEY=#  run --secret #");
        assert_eq!(redacted(&["--db=pg://me:pw@host/x"]), "--db=pg://me:#@host/x");
        assert_eq!(redacted(&["-H", "Authorization: Bearer abc"]), "-H|Authorization: Bearer #");
        assert_eq!(redacted(&["http://h/?a=1&token=2", "eyJa.b.c"]), "http://h/?a=1&token=#|#");
    }

    #[test]
    fn secrets_are_masked_in_logs() {
        let lines = [
            r#"{"user":"a","password":"hunter2 hunter2"}"#,
            r#"msg="{\"apiKey\": \"hunter2\"}""#,
            "db_password = hunter2",
            "Authorization: Bearer hunter2",
            "ALTER ROLE a PASSWORD 'hunter2'",
            "dial redis://:hunter2@host",
            "key AKIAhunter2hunter2hunter2 was refused",
            "-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----",
        ];
        for line in lines {
            let safe = redact_text(&format!("before\n{line}\nafter"));
            assert!(
                !safe.contains("hunter2")
                    && safe.starts_with("before\n")
                    && safe.ends_with("\nafter"),
                "{safe}"
            );
        }
    }

    #[test]
    fn a_key_whose_first_line_was_cut_off_is_masked() {
        let safe = redact_text("hunter2\n-----END PRIVATE KEY-----\nafter");
        assert_eq!(safe, format!("{MASK}\nafter"));
    }

    #[test]
    fn the_rest_stays() {
        let plain = ["nginx: worker", "--no-auth", "--port=80", "http://host:80/", "a\n b"];
        assert_eq!(redacted(&plain), plain.join("|"));
    }
}

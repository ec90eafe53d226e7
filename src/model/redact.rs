//! Hiding what looks like a secret in a command line.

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
    fn the_rest_stays() {
        let plain = ["nginx: worker", "--no-auth", "--port=80", "http://host:80/", "a\n b"];
        assert_eq!(redacted(&plain), plain.join("|"));
    }
}

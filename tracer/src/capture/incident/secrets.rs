//! Masking what looks like a secret in a command line or an environment.

const MASK: &str = "********";

/// A name with one of these anywhere in it holds a secret.
const TELLING: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "authorization",
    "connectionstring",
];
/// So does a name with one of these as a whole word: `HF_TOKEN`, but not `TOKENIZERS_PARALLELISM`.
const TELLING_WORDS: [&str; 12] = [
    "token",
    "key",
    "keys",
    "pass",
    "pw",
    "auth",
    "cookie",
    "dsn",
    "signature",
    "sig",
    "pat",
    "webhook",
];
/// How the keys of well-known services begin.
const KEY_PREFIXES: [&str; 14] = [
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "hf_",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Secrets {
    #[default]
    Masked,
    Shown,
}

fn names_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = || name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let joined: String = words().collect();
    // `PWD` alone is the working folder.
    TELLING.iter().any(|part| joined.contains(part))
        || words().any(|word| TELLING_WORDS.contains(&word))
        || joined.ends_with("token")
        || words().skip(1).any(|word| word == "pwd")
}

/// Masks the secrets inside a value: a known form of key, a URL's password, `name=value` pairs.
fn mask_inside(value: &str) -> String {
    if value.contains("PRIVATE KEY-----") {
        return MASK.into();
    }
    let mut masked = String::new();
    let mut follows_name = false;
    for part in value.split_inclusive([' ', '&', '?', ';', ',', '\n']) {
        let word = part.trim_end_matches([' ', '&', '?', ';', ',', '\n']);
        masked += &if follows_name && !word.is_empty() && !word.starts_with('-') {
            MASK.into()
        } else {
            mask_word(word)
        };
        masked += &part[word.len()..];
        follows_name = announces_secret(word);
    }
    masked
}

/// Whether the next word is a secret, as after `--password` or `Bearer`.
fn announces_secret(word: &str) -> bool {
    let is_name = (word.starts_with('-') && !word.contains('=')) || word.ends_with(':');
    (is_name && names_secret(word)) || word == "Bearer" || word == "Basic"
}

fn mask_word(word: &str) -> String {
    if let Some((name, value)) = word.split_once('=').filter(|(name, _)| !name.contains("://")) {
        let value =
            if names_secret(name) && !value.is_empty() { MASK.into() } else { mask_word(value) };
        return format!("{name}={value}");
    }
    if let Some((scheme, rest)) = word.split_once("://")
        && let Some((login, place)) = rest.rsplit_once('@')
    {
        let user = login.split_once(':').map_or(String::new(), |(user, _)| format!("{user}:"));
        return format!("{scheme}://{user}{MASK}@{place}");
    }
    let is_key = word.len() >= 20
        && KEY_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && !word.contains('/');
    if is_key { MASK.into() } else { word.into() }
}

pub fn mask_arguments(arguments: Vec<String>, secrets: Secrets) -> Vec<String> {
    if secrets == Secrets::Shown {
        return arguments;
    }
    let previous = std::iter::once(None).chain(arguments.iter().map(Some));
    let mask = |(argument, previous): (&String, Option<&String>)| match argument.split_once('=') {
        _ if previous.is_some_and(|flag| announces_secret(flag)) && !argument.starts_with("--") => {
            MASK.into()
        }
        Some((name, _)) if !name.contains([' ', '/']) && names_secret(name) => {
            format!("{name}={MASK}")
        }
        _ => mask_inside(argument),
    };
    arguments.iter().zip(previous).map(mask).collect()
}

pub fn mask_environment(
    mut environment: Vec<(String, String)>,
    secrets: Secrets,
) -> Vec<(String, String)> {
    for (name, value) in environment.iter_mut().filter(|_| secrets == Secrets::Masked) {
        *value = if names_secret(name) { MASK.into() } else { mask_inside(value) };
    }
    environment
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(line: &[&str]) -> String {
        mask_arguments(line.iter().map(|&word| word.into()).collect(), Secrets::Masked)
            .join(" ")
            .replace(MASK, "*")
    }

    #[test]
    fn secret_arguments_are_masked_and_others_kept() {
        assert_eq!(
            arguments(&["serve", "--api-key", "a b", "--db-password=c d", "--max-tokens", "9"]),
            "serve --api-key * --db-password=* --max-tokens 9"
        );
        assert_eq!(
            arguments(&["postgres://ann:s3@cret@db/x", "https://h/p?a=1&token=z"]),
            "postgres://ann:*@db/x https://h/p?a=1&token=*"
        );
        assert_eq!(
            arguments(&["sh", "-c", "run --token t -H Authorization: Bearer u"]),
            "sh -c run --token * -H Authorization: * *"
        );
        assert_eq!(arguments(&["-Dsql.pwd=x", "ghp_0123456789abcdefghij"]), "-Dsql.pwd=* *");
    }

    #[test]
    fn a_variable_is_masked_by_its_name_or_its_value() {
        let masked = |name: &str, value: &str| {
            mask_environment(vec![(name.into(), value.into())], Secrets::Masked)[0].1 != value
        };
        assert!(
            masked("HF_TOKEN", "x")
                && masked("AWS_SECRET_ACCESS_KEY", "x")
                && masked("PGPASSWORD", "x")
                && masked("URL", "redis://:x@h")
        );
        assert!(
            !masked("TOKENIZERS_PARALLELISM", "false")
                && !masked("PWD", "/srv")
                && !masked("PATH", "/bin:/usr/bin")
        );
    }
}

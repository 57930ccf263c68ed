//! One setting of a process: an option, a variable, or a line of a config.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::SystemTime;

/// It has no `Debug`, since a value may be a secret.
#[derive(Clone, Default)]
pub struct Setting {
    /// Empty for a bare argument.
    pub name: String,
    pub values: Vec<String>,
    /// The INI section, or the parent key in YAML or JSON.
    pub section: String,
    /// The value is one word of an expression, and so only a hint.
    pub is_computed: bool,
    /// `None` for an argument or a variable.
    pub config: Option<Rc<Config>>,
}

pub struct Config {
    pub path: PathBuf,
    pub changed: SystemTime,
}

impl Setting {
    /// `--SSL_Cert` and `ssl-cert:` get the same name. A single letter keeps its case.
    pub fn new<T: Into<String>>(name: &str, values: impl IntoIterator<Item = T>) -> Self {
        let name = name.trim_start_matches(['-', '!']).trim_end_matches(':').replace('_', "-");
        let name = if name.len() > 1 { name.to_lowercase() } else { name };
        Self { name, values: values.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn value(&self) -> &str {
        self.values.first().map_or("", String::as_str)
    }

    pub fn has(&self, value: &str) -> bool {
        self.values.iter().any(|it| it.eq_ignore_ascii_case(value))
    }

    pub fn mentions(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.contains(word))
    }
}

/// Parses a command line. We cannot know which options take a value, so each takes the next word.
pub fn of_arguments<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Vec<Setting> {
    let (mut settings, mut option) = (Vec::new(), "");
    for argument in arguments {
        let before = std::mem::take(&mut option);
        let pair = |text: &'a str| text.split_once('=').filter(|(name, _)| !name.contains('/'));
        match pair(argument) {
            Some((name, value)) if name.starts_with('-') => {
                settings.push(Setting::new(name, [value]));
            }
            None if argument.starts_with('-') && argument.get(2..3) == Some("/") => {
                settings.push(Setting::new(&argument[..2], [&argument[2..]]));
            }
            None if argument.starts_with('-') => {
                option = argument;
                settings.push(Setting::new::<&str>(option, []));
            }
            _ if before.is_empty() => settings.push(Setting::new("", [argument])),
            _ => settings.last_mut().into_iter().for_each(|it| it.values.push(argument.to_owned())),
        }
        // As in `-c ssl_cert_file=FILE`, or `LISTEN:443,cert=FILE,key=FILE`.
        if !argument.starts_with('-') {
            let pairs = argument.split(',').filter_map(pair);
            settings.extend(pairs.map(|(name, value)| Setting::new(name, [value])));
        }
    }
    settings
}

/// Variables such as `JAVA_TOOL_OPTIONS` hold options.
pub fn of_environment(environment: &[(String, String)]) -> Vec<Setting> {
    let settings = environment.iter().flat_map(|(name, value)| match value.starts_with('-') {
        true => of_arguments(value.split_whitespace()),
        false => vec![Setting::new(name, [value])],
    });
    // OpenSSL's trust store, despite the names.
    settings.filter(|it| !["ssl-cert-file", "ssl-cert-dir"].contains(&&*it.name)).collect()
}

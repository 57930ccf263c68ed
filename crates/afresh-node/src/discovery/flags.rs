//! The flags of a command line.

/// Names and values in order. A name has no dashes in front.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags(Vec<(String, String)>);

impl Flags {
    /// Reads `--name=value`, `--name value` and `--name`, with one dash or two.
    pub fn push_words(&mut self, words: &[String]) {
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix('-') else { continue };
            let flag = flag.trim_start_matches('-');
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                (flag, words.next_if(|next| !next.starts_with('-')).map_or("true", String::as_str))
            });
            self.push(name, value);
        }
    }

    /// etcd has a variable for each flag.
    pub fn push_etcd_variable(&mut self, name: &str, value: &str) {
        if let Some(name) = name.strip_prefix("ETCD_") {
            self.push(&name.to_ascii_lowercase(), value);
        }
    }

    pub fn push(&mut self, name: &str, value: &str) {
        self.0.push((name.replace('_', "-"), value.to_owned()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Every value of a flag that may be repeated.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.iter().filter(move |(known, _)| *known == name).map(|(_, value)| value)
    }

    /// The flag's last value. `None` if that value is empty.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.all(name).last().filter(|value| !value.is_empty())
    }

    pub fn is_true(&self, name: &str) -> bool {
        matches!(self.value(name), Some("true" | "True" | "TRUE" | "t" | "T" | "1"))
    }

    /// Whether a comma-separated list holds `item`.
    pub fn lists(&self, name: &str, item: &str) -> bool {
        self.all(name).flat_map(|list| list.split(',')).any(|listed| listed.trim() == item)
    }
}

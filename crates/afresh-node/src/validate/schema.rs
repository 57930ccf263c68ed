//! The fields of each kind of config, by release. `fields.yaml` is made from the real programs.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use afresh_kube::yaml;
use serde_json::Value;

use crate::knowledge::Release;

pub struct Table {
    pub releases: RangeInclusive<Release>,
    /// Each is named `APIVERSION KIND`.
    pub documents: Vec<Member>,
}

pub struct Member {
    pub name: String,
    pub releases: RangeInclusive<Release>,
    pub shape: Shape,
}

#[derive(strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Shape {
    Any,
    Base64,
    Bool,
    Duration,
    Int32,
    Int64,
    Number,
    String,
    Time,
    #[strum(disabled)]
    List(Box<Shape>),
    #[strum(disabled)]
    Map(Box<Shape>),
    #[strum(disabled)]
    Object(Vec<Member>),
}

pub static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = yaml::parse(SOURCE.as_bytes()).unwrap_or_default();
    let releases = table.as_object_mut().and_then(|table| table.remove("releases"));
    let releases = releases.and_then(|releases| range(yaml::text(&releases)));
    let releases = releases.unwrap_or(Release(0, 0)..=Release(0, 0));
    Table { documents: members(&table, &releases), releases }
});

/// Whether any config has a field of this name. If so, the word is safe to quote.
pub fn is_a_field(word: &str) -> bool {
    SOURCE.split([' ', '\n', '[', ':']).any(|known| known == word)
}

fn members(object: &Value, parent: &RangeInclusive<Release>) -> Vec<Member> {
    let member = |(key, value): (&String, &Value)| {
        let own = key.rsplit_once(' ').and_then(|(name, last)| Some((name, range(last)?)));
        let (name, releases) = own.unwrap_or((key, parent.clone()));
        Member { name: name.to_owned(), shape: shape(value, &releases), releases }
    };
    object.as_object().into_iter().flatten().map(member).collect()
}

fn shape(value: &Value, releases: &RangeInclusive<Release>) -> Shape {
    match value {
        Value::String(name) => name.parse().unwrap_or(Shape::Any),
        Value::Array(_) => Shape::List(shape(&value[0], releases).into()),
        _ if value.get("*").is_some() => Shape::Map(shape(&value["*"], releases).into()),
        _ => Shape::Object(members(value, releases)),
    }
}

fn range(text: &str) -> Option<RangeInclusive<Release>> {
    let (first, last) = text.split_once('-')?;
    Some(Release::parse(first)?..=Release::parse(last)?)
}

const SOURCE: &str = include_str!("fields.yaml");

//! Verifies a reload by a counter or a timestamp of the target's successful reloads.

use std::cell::RefCell;
use std::fmt::Display;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use afresh_rules::InstanceId;
use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Response};

use super::{Answer, Question, Verify};
use crate::failure::Failure;
use crate::net::{self, Trust, Url, prometheus};
use crate::process::Instance;

pub struct MetricProbe {
    page: Box<dyn Page>,
    series: Series,
    timeout: Duration,
    last: RefCell<Option<Reload>>,
}

/// Where to fetch the metrics. `Display` names the page in messages.
#[async_trait(?Send)]
pub trait Page: Display {
    async fn fetch(
        &self,
        process: Option<&Instance>,
        limit: Duration,
    ) -> Result<Response<Bytes>, Failure>;
}

#[async_trait(?Send)]
impl Page for Url {
    async fn fetch(
        &self,
        _: Option<&Instance>,
        limit: Duration,
    ) -> Result<Response<Bytes>, Failure> {
        // As with `--ready`, trust any certificate: it may be the one that is being replaced.
        net::request(Method::GET, self, Trust::Any, limit).await
    }
}

/// `NAME`, or `NAME{label="value",...}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Series {
    name: String,
    labels: Vec<(String, String)>,
    /// The series only appears with the first reload, so its absence does not mean a wrong name.
    starts_absent: bool,
}

struct Reload {
    process: Option<InstanceId>,
    before: Result<Option<f64>, String>,
}

impl MetricProbe {
    pub fn new(page: impl Page + 'static, series: Series, timeout: Duration) -> Self {
        Self { page: Box::new(page), series, timeout, last: RefCell::default() }
    }

    /// `None` if the page has no such series, as is usual for a counter that is still zero.
    async fn read(&self, process: Option<&Instance>) -> Result<Option<f64>, String> {
        let url = &self.page;
        let response = url.fetch(process, self.timeout).await;
        let response = response.map_err(|failure| failure.to_string())?;
        ensure!(response.status().is_success(), "{url} answered {}", response.status());
        self.series
            .value(&String::from_utf8_lossy(response.body()))
            .map_err(|it| format!("{url} {it}"))
    }
}

#[async_trait(?Send)]
impl Verify for MetricProbe {
    fn describe(&self) -> String {
        format!("see {} at {} go up after a reload", self.series.name, self.page)
    }

    fn needs_reload(&self) -> bool {
        true
    }

    async fn before_reload(&self, process: Option<&Instance>) {
        let before = self.read(process).await;
        // A timestamp in whole seconds would not change if we reloaded within the same second.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        if before == Ok(Some(now.as_secs() as f64)) {
            tokio::time::sleep(Duration::from_secs(now.as_secs() + 1) - now).await;
        }
        self.last.replace(Some(Reload { process: process.map(|it| it.id().clone()), before }));
    }

    async fn verify(&self, Question { process, .. }: &Question) -> Answer {
        let (url, name, now) = (&self.page, &self.series.name, self.read(process.as_ref()).await);
        let last = self.last.borrow();
        let last =
            last.as_ref().filter(|it| it.process.as_ref() == process.as_ref().map(Instance::id));
        match (last.map(|last| &last.before), now) {
            (_, Err(reason)) => Answer::Unknown(reason),
            (None, Ok(None)) if self.series.starts_absent => Answer::Idle,
            (Some(Ok(None)), Ok(None)) if self.series.starts_absent => {
                Answer::NotReloaded(format!("{url} has no {name} since the reload"))
            }
            (_, Ok(None)) => {
                Answer::Unknown(format!("{url} has no {name}; check its name and labels"))
            }
            (None, _) => Answer::Idle,
            (Some(Err(reason)), _) => Answer::Unknown(format!("before the reload, {reason}")),
            (Some(Ok(before)), Ok(Some(now))) => match now - before.unwrap_or(0.0) {
                0.0 => {
                    Answer::NotReloaded(format!("{name} at {url} has not moved since the reload"))
                }
                0.0.. => Answer::Reloaded,
                _ => Answer::Unknown(format!("{name} at {url} went down, as after a restart")),
            },
        }
    }
}

impl Series {
    pub fn new(name: &str, labels: &[(&str, &str)], starts_absent: bool) -> Self {
        let labels = labels.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
        Self { name: name.to_owned(), labels: labels.collect(), starts_absent }
    }

    /// The error continues a sentence about the page.
    fn value(&self, page: &str) -> Result<Option<f64>, String> {
        let name = &self.name;
        let is_wanted = |labels: &str| {
            prometheus::labels(labels)
                .is_some_and(|it| self.labels.iter().all(|own| it.contains(own)))
        };
        let mut values = prometheus::samples(page, name).filter(|(labels, _)| is_wanted(labels));
        let value = values.next().map(|(_, value)| value);
        ensure!(
            values.next().is_none(),
            "has several series of {name}; pick one, as in #{name}{{result=\"success\"}}"
        );
        let is_gauge = || page.lines().any(|line| line == format!("# TYPE {name} gauge"));
        ensure!(
            !(value == Some(1.0) && is_gauge()),
            "has {name} as a gauge of 1, which a good reload would not move; name a counter or a timestamp"
        );
        Ok(value)
    }
}

impl FromStr for Series {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, labels) = text.split_at(text.find('{').unwrap_or(text.len()));
        let is_name = !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | ':'));
        let labels = prometheus::labels(labels).filter(|_| is_name);
        let remedy =
            "after the #, give a metric's name, with labels if need be: NAME{result=\"ok\"}";
        Ok(Self { name: name.to_owned(), labels: labels.ok_or(remedy)?, starts_absent: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_series_is_picked_by_its_whole_name_and_its_labels() {
        let page = "# TYPE up gauge\nup 1\nloads_total_x 9\nwhen 1.7e+09 1700000000123\n\
                    loads_total{path=\"a} \\\"b\",result=\"ok\"} 3\r\nloads_total{result=\"no\"} 5\n";
        let value = |text: &str| text.parse::<Series>().unwrap().value(page);
        assert_eq!(value("when"), Ok(Some(1.7e9)));
        assert_eq!(value("loads_total{result=\"ok\"}"), Ok(Some(3.0)));
        assert_eq!(value("loads_total{ path = \"a} \\\"b\", }"), Ok(Some(3.0)));
        assert_eq!(value("loads"), Ok(None));
        assert!(value("loads_total").unwrap_err().contains("several series"));
        assert!(value("up").unwrap_err().contains("gauge of 1"));
        for text in ["", "a b", "a{", "a{b}", "a{b=c}", "a{b=\"c}", "a{b=\"c\"}d"] {
            assert!(text.parse::<Series>().is_err(), "{text}");
        }
    }
}

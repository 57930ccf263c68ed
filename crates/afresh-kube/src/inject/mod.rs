//! Adds afresh to a pod template. It does no I/O, so the webhook and `afresh inject` agree.
//!
//! `request` reads the annotations, `arguments` builds the command line, and `edit` changes the
//! template. `advice` produces warnings that do not prevent injection.

mod advice;
mod arguments;
mod edit;
pub mod manifests;
mod request;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::advice::on_annotations as misplaced_annotations;
use self::arguments::Arguments;
use self::request::Request;
use crate::annotations::{self, RELOAD};
use crate::workloads::{containers, owner, template_pointer};
use crate::yaml::{items, text};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Injection")]
pub struct Settings {
    /// The image of afresh, from which each pod copies the binary
    #[arg(long, value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub image: Option<String>,

    /// The `resources` of the added containers, as JSON [default: those kinds that the program declares]
    #[arg(long, value_name = "JSON", value_parser = resources)]
    pub resources: Option<Value>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub is_changed: bool,
    /// Each warning includes a remedy.
    pub warnings: Vec<String>,
    /// The Lease that the pod's service account has to be able to use.
    pub lease: Option<String>,
}

/// Injects into a pod, or into the template of any workload that asks for it. If that cannot work,
/// the object stays as it is.
pub fn inject(object: &mut Value, settings: &Settings) -> Outcome {
    let mut outcome = Outcome { warnings: advice::on_annotations(object), ..Outcome::default() };
    let kind = text(&object["kind"]);
    let workload = if kind == "Pod" { owner(object).1 } else { text(&object["metadata"]["name"]) };
    let pointer = template_pointer(kind);
    let Some(template) = object.pointer(pointer).filter(|it| awaits_afresh(it)) else {
        return outcome;
    };
    match plan(template, workload) {
        Ok((request, arguments)) => {
            outcome.warnings.extend(advice::on_request(object, template, &request, &arguments));
            if let Some(template) = object.pointer_mut(pointer) {
                edit::apply(template, &request, &arguments, settings);
            }
            (outcome.is_changed, outcome.lease) = (true, arguments.lease);
        }
        Err(reason) => outcome.warnings.push(format!("afresh is not added: {reason}")),
    }
    outcome
}

/// The status port. Every template or pod with afresh has it, whether injected or added by hand.
pub fn status_port(template: &Value) -> Option<&Value> {
    let mut ports = containers(&template["spec"]).flat_map(|container| items(&container["ports"]));
    ports.find(|port| port["name"] == PORT_NAME)
}

/// Whether the template asks for afresh and does not have it yet.
fn awaits_afresh(template: &Value) -> bool {
    annotations::get(template, RELOAD).is_some() && status_port(template).is_none()
}

/// Why a template that asks for afresh cannot have it.
pub fn refusal(template: &Value) -> Option<String> {
    awaits_afresh(template).then(|| plan(template, "any").err())?
}

/// The container whose volumes afresh follows, or will once a webhook has added it.
pub fn followed_container(template: &Value, has_webhook: bool) -> Option<String> {
    annotations::get(template, RELOAD)?;
    match status_port(template) {
        Some(_) => annotations::get(template, annotations::CONTAINER).map(str::to_owned),
        None if has_webhook => plan(template, "any").ok().map(|(request, _)| request.name),
        None => None,
    }
}

fn plan(template: &Value, workload: &str) -> Result<(Request, Arguments), String> {
    let request = Request::read(template)?;
    let arguments = Arguments::new(template, &request, workload)?;
    edit::check_conflicts(template, &request)?;
    Ok((request, arguments))
}

fn resources(json: &str) -> Result<Value, String> {
    let is_section = |(key, value): (&String, &Value)| {
        matches!(&**key, "requests" | "limits") && value.is_object()
    };
    let value = serde_json::from_str::<Value>(json).ok();
    value.filter(|it| it.as_object().is_some_and(|it| it.iter().all(is_section))).ok_or_else(|| {
        r#"give requests, limits or both, such as {"requests":{"memory":"32Mi"}}"#.to_owned()
    })
}

/// The name of the status port, and of the sidecar.
pub const PORT_NAME: &str = "afresh";
pub const SIDECAR: &str = "afresh";

// Where things are in the containers.
const HOME: &str = "/afresh";
const BINARY: &str = "/afresh/afresh";
const STATE: &str = "/afresh/state";
const STAGE: &str = "/afresh/stage";
const SOURCES: &str = "/afresh/source";

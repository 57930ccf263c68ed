//! The admission config, and the configs of the plugins that it names.

use afresh_engine::dns_name;
use strum::VariantNames;

use super::decode::Decoder::{Lenient, Strict};
use super::decode::{Validator, resembles, type_of};
use super::field::{Checked, Field, unique};
use crate::discovery::Flags;
use crate::knowledge::Plugin;

pub fn check(validator: &mut Validator, config: &Field, flags: &Flags) -> Checked {
    let (version, kind) = type_of(config)?;
    // Before AdmissionConfiguration, the file was the config of one of two plugins.
    let is_legacy = LEGACY_KEYS.iter().any(|key| config.value.get(key).is_some());
    if is_legacy && (kind != "AdmissionConfiguration" || version.is_empty()) {
        let plugin = Plugin::ImagePolicyWebhook;
        return if plugin.is_on(flags) { check_plugin(validator, config, plugin) } else { Ok(()) };
    }
    let decoder = validator.strict_from(32, Lenient);
    validator.typed(
        config,
        &[("apiserver.", "AdmissionConfiguration")],
        decoder,
        |validator, config| {
            let mut seen = Vec::new();
            for entry in config.get("plugins").items() {
                // The first entry of a plugin counts, and only if the plugin is on.
                let name = entry.get("name");
                let Ok(plugin) = name.text().parse::<Plugin>() else {
                    let meant = resembles(name.text(), Plugin::VARIANTS.iter().copied(), 2);
                    let warning = meant.map(|it| {
                        format!(
                            "{name} is not a known plugin, so it has no effect; did you mean {it}?"
                        )
                    });
                    warning.into_iter().for_each(|warning| validator.warn(warning));
                    continue;
                };
                if !seen.contains(&plugin) && plugin.is_on(flags) {
                    let inline = entry.get("configuration");
                    if NEED_A_CONFIG.contains(&plugin) && !entry.get("path").is_set() {
                        inline.required()?;
                    }
                    inline.if_set(|it| check_plugin(validator, it, plugin))?;
                }
                seen.push(plugin);
            }
            match NEED_A_CONFIG
                .into_iter()
                .find(|plugin| plugin.is_on(flags) && !seen.contains(plugin))
            {
                Some(plugin) => {
                    bail!("plugins has no entry for {}, which is on and needs one", plugin.as_ref())
                }
                None => Ok(()),
            }
        },
    )
}

pub fn check_plugin(validator: &mut Validator, config: &Field, plugin: Plugin) -> Checked {
    match plugin {
        Plugin::PodSecurity => {
            let types = &[("pod-security.", "PodSecurityConfiguration")];
            validator.typed(config, types, Strict, |_, it| pod_security(it))
        }
        Plugin::EventRateLimit => {
            let types = &[("eventratelimit.", "Configuration")];
            validator.typed(config, types, Lenient, |_, it| event_rate_limit(it))
        }
        Plugin::ResourceQuota => {
            let types = &[("", "ResourceQuotaConfiguration"), ("resourcequota.", "Configuration")];
            validator.typed(config, types, validator.strict_from(32, Lenient), |_, config| {
                let mut limited = config.get("limitedResources").items();
                limited.try_for_each(|it| it.get("resource").required().map(drop))
            })
        }
        Plugin::PodTolerationRestriction => {
            let types = &[("podtolerationrestriction.", "Configuration")];
            validator.typed(config, types, Lenient, |_, config| {
                let lists = ["default", "whitelist"].map(|list| config.get(list).items());
                lists.into_iter().flatten().try_for_each(|it| toleration(&it))
            })
        }
        Plugin::MutatingAdmissionWebhook | Plugin::ValidatingAdmissionWebhook => {
            let types = &[("", "WebhookAdmissionConfiguration"), ("", "WebhookAdmission")];
            validator
                .typed(config, types, Lenient, |_, it| it.get("kubeConfigFile").absolute_path())
        }
        Plugin::ImagePolicyWebhook => validator.in_known_releases(image_policy(config)),
        Plugin::PodNodeSelector
        | Plugin::MutatingAdmissionPolicy
        | Plugin::ValidatingAdmissionPolicy => Ok(()),
    }
}

fn pod_security(config: &Field) -> Checked {
    for mode in ["enforce", "audit", "warn"] {
        let level = config.get(&format!("defaults.{mode}"));
        level.if_set(|it| it.one_of(&["privileged", "baseline", "restricted"]))?;
        let version = config.get(&format!("defaults.{mode}-version"));
        let minor = version.text().strip_prefix("v1.");
        let is_number = |it: &str| it.parse::<u64>().is_ok_and(|number| number.to_string() == it);
        if !matches!(version.text(), "" | "latest") && !minor.is_some_and(is_number) {
            bail!("{version} must be latest, or a version such as v1.32");
        }
    }
    for list in ["usernames", "namespaces", "runtimeClasses"] {
        let exempt = config.get("exemptions").get(list);
        for name in exempt.items() {
            let text = name.required()?.text();
            let fits = match list {
                "namespaces" => dns_name::is_valid(text) && !text.contains('.'),
                "runtimeClasses" => dns_name::is_valid(text),
                _ => true,
            };
            ensure!(fits, "{name} must be a name of lower-case letters, digits and dashes");
        }
        unique(exempt.items())?;
    }
    Ok(())
}

fn event_rate_limit(config: &Field) -> Checked {
    for limit in config.get("limits").required()?.items() {
        let kind = limit.get("type").one_of(&["Server", "Namespace", "User", "SourceAndObject"])?;
        limit.get("qps").within(1..=i32::MAX)?;
        limit.get("burst").within(1..=i32::MAX)?;
        if kind != "Server" {
            limit.get("cacheSize").within(0..=i32::MAX)?;
        }
    }
    Ok(())
}

fn toleration(toleration: &Field) -> Checked {
    let [key, operator, value, effect] =
        ["key", "operator", "value", "effect"].map(|name| toleration.get(name));
    operator.if_set(|it| it.one_of(&["Equal", "Exists"]))?;
    effect.if_set(|it| it.one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]))?;
    if operator.text() != "Exists" {
        key.required()?;
    } else if value.is_set() {
        bail!("{value} cannot go with the operator Exists");
    }
    toleration.get("tolerationSeconds").if_set(|_| effect.one_of(&["NoExecute"]))
}

/// This config has no `apiVersion` or `kind`, and its field names are case-insensitive.
fn image_policy(config: &Field) -> Checked {
    fn get<'a>(object: &Field<'a>, name: &str) -> Field<'a> {
        let mut keys = object.value.as_object().into_iter().flat_map(|it| it.keys());
        object.get(keys.find(|key| key.eq_ignore_ascii_case(name)).map_or(name, String::as_str))
    }
    let policy = get(config, "imagePolicy");
    get(&policy, "kubeConfigFile").required()?;
    for (name, most) in [("allowTTL", 1800), ("denyTTL", 1800), ("retryBackoff", 300_000)] {
        let limit = get(&policy, name);
        ensure!(!limit.value.is_string(), "{limit} must be a number, with no unit");
        limit.within(-1..=most)?;
    }
    let allow = get(&policy, "defaultAllow");
    ensure!(allow.value.is_boolean() || allow.value.is_null(), "{allow} must be true or false");
    Ok(())
}

const NEED_A_CONFIG: [Plugin; 2] = [Plugin::EventRateLimit, Plugin::ImagePolicyWebhook];
const LEGACY_KEYS: [&str; 2] = ["imagePolicy", "podNodeSelectorPluginConfig"];

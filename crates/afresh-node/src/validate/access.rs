//! The authentication and authorization configs, and the token file. CEL is not compiled.

use afresh_engine::dns_name;

use super::decode::Decoder::Strict;
use super::decode::Validator;
use super::field::{Checked, Field, unique};
use super::pem;

pub fn check_authentication(validator: &mut Validator, config: &Field) -> Checked {
    validator.typed(config, &[("", "AuthenticationConfiguration")], Strict, |_, config| {
        let (jwt, anonymous) = (config.get("jwt"), config.get("anonymous"));
        jwt.items().try_for_each(|it| authenticator(&it))?;
        unique(jwt.items().map(|it| it.get("issuer.url")))?;
        if anonymous.get("conditions").is_set() && anonymous.get("enabled").value != true {
            bail!("{anonymous} has conditions, and so needs enabled: true");
        }
        Ok(())
    })
}

fn authenticator(jwt: &Field) -> Checked {
    let issuer = jwt.get("issuer");
    https_url(&issuer.get("url"))?;
    issuer.get("discoveryURL").if_set(https_url)?;
    let (audiences, policy) = (issuer.get("audiences"), issuer.get("audienceMatchPolicy"));
    if audiences.required()?.items().count() > 1 || policy.is_set() {
        policy.one_of(&["MatchAny"])?;
    }
    unique(audiences.items())?;
    issuer.get("egressSelectorType").if_set(|it| it.one_of(&["controlplane", "cluster"]))?;
    issuer.get("certificateAuthority").if_set(|it| {
        pem::check_authorities(it.text().as_bytes()).map_err(|cause| format!("{it}: {cause}"))
    })?;

    let sources = |it: &Field| ["claim", "expression"].map(|name| it.get(name).is_set());
    let mapping = |name| jwt.get("claimMappings").get(name);
    for it in jwt.get("claimValidationRules").items().chain([mapping("username")]) {
        ensure!(sources(&it) != [false; 2], "{it} needs a claim or an expression");
    }
    let mappings = ["username", "groups", "uid"].map(mapping);
    for it in jwt.get("claimValidationRules").items().chain(mappings.clone()) {
        ensure!(sources(&it) != [true; 2], "{it} has a claim and an expression; keep one");
    }
    for it in &mappings[..2] {
        let (has_claim, prefix) = (it.get("claim").is_set(), it.get("prefix"));
        ensure!(!has_claim || prefix.value.is_string(), "{prefix} is missing; for none, give \"\"");
    }
    for extra in mapping("extra").items() {
        let key = extra.get("key");
        let is_path = key.text().split_once('/').is_some_and(|it| dns_name::is_valid(it.0));
        if !is_path || key.text().contains(char::is_uppercase) {
            bail!("{key} must be a domain and a path in lower case, such as example.org/team");
        }
        extra.get("valueExpression").required()?;
    }
    jwt.get("userValidationRules")
        .items()
        .try_for_each(|it| it.get("expression").required().map(drop))
}

fn https_url(url: &Field) -> Checked {
    let scheme = url.text().split_once(':').unwrap_or_default().0;
    ensure!(scheme.eq_ignore_ascii_case("https"), "{url} must start with https://");
    Ok(())
}

pub fn check_authorization(validator: &mut Validator, config: &Field) -> Checked {
    validator.typed(config, &[("", "AuthorizationConfiguration")], Strict, |_, config| {
        let authorizers = config.get("authorizers");
        for authorizer in authorizers.items() {
            let types = ["Node", "RBAC", "Webhook", "ABAC", "AlwaysAllow", "AlwaysDeny"];
            let (name, hook) = (authorizer.get("name"), authorizer.get("webhook"));
            match authorizer.get("type").one_of(&types)? {
                "Webhook" => webhook(hook.required()?)?,
                _ if hook.is_set() => bail!("{hook} goes only with the type Webhook"),
                other => _ = name.one_of(&[&other.to_lowercase()])?,
            }
            ensure!(dns_name::is_valid(name.text()), "{name} must be a DNS name, in lower case");
        }
        unique(authorizers.items().map(|it| it.get("name")))?;
        unique(authorizers.items().map(|it| it.get("type")).filter(|it| it.text() != "Webhook"))
    })?;
    config.get("authorizers").required().map(drop)
}

fn webhook(hook: &Field) -> Checked {
    let timeout = hook.get("timeout");
    let is_in_range = timeout.seconds() > 0.0 && timeout.seconds() <= 30.0;
    ensure!(is_in_range, "{timeout} must be given, and at most 30s");
    hook.get("subjectAccessReviewVersion").one_of(&["v1", "v1beta1"])?;
    let version = hook.get("matchConditionSubjectAccessReviewVersion");
    if version.is_set() || hook.get("matchConditions").is_set() {
        version.one_of(&["v1"])?;
    }
    hook.get("failurePolicy").one_of(&["NoOpinion", "Deny"])?;
    match hook.get("connectionInfo.type").one_of(&["KubeConfigFile", "InClusterConfig"])? {
        "KubeConfigFile" => hook.get("connectionInfo.kubeConfigFile").absolute_path(),
        _ => Ok(()),
    }
}

/// `--token-auth-file`, up to the first quoted field that spans lines.
pub fn check_token_table(bytes: &[u8]) -> Checked {
    let table = String::from_utf8_lossy(bytes);
    let mut unquoted = table.lines().take_while(|line| line.matches('"').count() % 2 == 0);
    match unquoted.position(|line| !line.is_empty() && line.split(',').count() < 3) {
        Some(n) => Err(format!("line {} needs three columns: token, user name and user ID", n + 1)),
        None => Ok(()),
    }
}

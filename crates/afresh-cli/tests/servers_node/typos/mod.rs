//! A good config, and each of its one-letter typos, gets the same verdict from afresh as from the
//! real program. `KUBE_LAB_BIN` chooses the release.
//!
//! A seeded sample of the typos is tried, and all of them with `AFRESH_LONG_TESTS=1`.

use afresh_testkit::pki::Ca;
use base64::Engine;

use crate::bench::Bench;
use crate::toy_node::API;

/// In a sample, a word is a key or a plain value. Quoted text and paths get no typos. `ETC` is the
/// bench's directory, and `GROUP` the newest version that the release has of this kind.
struct Sample {
    program: &'static str,
    flags: &'static str,
    text: &'static str,
    /// The releases from which it has the next version: `v1alpha1`, `v1beta1`, `v1`.
    promoted: [u32; 2],
}

macro_rules! samples {
    ($($name:ident: $program:expr, $flags:expr, $promoted:expr;)*) => {$(
        #[test]
        #[ignore = "needs kube-apiserver and kube-scheduler"]
        fn $name() {
            let text = include_str!(concat!(stringify!($name), ".yaml"));
            compare(&Sample { program: $program, flags: $flags, text, promoted: $promoted });
        }
    )*};
}

samples! {
    admission: API, ADMISSION, [0, 0];
    audit: API, "--audit-policy-file=FILE", [0, 0];
    authentication: API, "--authentication-config=FILE", [30, 34];
    authorization: API, "--authorization-config=FILE", [30, 32];
    egress: API, "--egress-selector-config-file=FILE", [0, 0];
    encryption: API, "--encryption-provider-config=FILE", [0, 0];
    kubeconfig: API, "--authentication-token-webhook-config-file=FILE", [0, 0];
    scheduler: "kube-scheduler", "--config=FILE", [0, 0];
    tracing: API, "--tracing-config-file=FILE", [0, 34];
}

const ADMISSION: &str = "--admission-control-config-file=FILE \
    --enable-admission-plugins=EventRateLimit,PodTolerationRestriction,PodNodeSelector,ImagePolicyWebhook";

fn compare(sample: &Sample) {
    let bench = Bench::new();
    let (ca, mut random) = (Ca::new("ca"), fastrand::Rng::with_seed(bench.minor.into()));
    let encode = |text: &str| base64::engine::general_purpose::STANDARD.encode(text);
    let (pair, stage) =
        (ca.issue(), sample.promoted.iter().filter(|it| **it <= bench.minor).count());
    let version = ["v1alpha1", "v1beta1", "v1"][stage];
    let template = sample.text.replace("GROUP", &format!("apiserver.config.k8s.io/{version}"));
    let verdicts = |text: &str| {
        let text = (text.replace("ETC", bench.node.path("etc").to_str().unwrap()))
            .replace("CA_DATA", &encode(&ca.pem))
            .replace("CERT_DATA", &encode(&pair.cert))
            .replace("KEY_DATA", &encode(&pair.key))
            .replace("SECRET", &encode(&"k".repeat(32)));
        bench.verdicts(sample.program, sample.flags, text.as_bytes())
    };
    let (ours, theirs) = verdicts(&template);
    assert!(ours.0 && theirs.0, "the good one\nafresh: {}\nprogram: {}", ours.1, theirs.1);

    let mut typos = typos(&template, &mut random);
    random.shuffle(&mut typos);
    if std::env::var_os("AFRESH_LONG_TESTS").is_none() {
        typos.truncate(8);
    }
    let (mut disagreements, mut refused) = (Vec::new(), 0);
    for (line, text) in &typos {
        let (ours, theirs) = verdicts(text);
        refused += usize::from(!theirs.0);
        if ours.0 != theirs.0 {
            disagreements.push(format!("{line}\n  afresh: {ours:?}\n  program: {theirs:?}"));
        }
    }
    eprintln!("1.{}: {} typos, of which the program refuses {refused}", bench.minor, typos.len());
    assert!(disagreements.is_empty(), "1.{}:\n{}", bench.minor, disagreements.join("\n"));
}

/// One for each word, and one more for each version that a type could have: the line, and the whole.
fn typos(text: &str, random: &mut fastrand::Rng) -> Vec<(String, String)> {
    let (lines, mut typos) = (Vec::from_iter(text.lines()), Vec::new());
    for (number, line) in lines.iter().enumerate() {
        let mut with = |line: String| {
            let whole = [&lines[..number], &[&line], &lines[number + 1..]].concat().join("\n");
            typos.push((format!("line {}: {}", number + 1, line.trim()), whole));
        };
        let plain = line.split(['"', '#']).next().unwrap();
        for word in
            plain.split([' ', ':', ',', '[', ']', '{', '}']).filter(|it| !it.contains("ETC"))
        {
            let start = word.as_ptr() as usize - line.as_ptr() as usize;
            let letters =
                Vec::from_iter(word.match_indices(char::is_lowercase).map(|it| start + it.0));
            let Some(at) = random.choice(letters) else { continue };
            let (before, letter, after) = (&line[..at], &line[at..=at], &line[at + 1..]);
            let wrong = [
                "",
                &letter.repeat(2),
                &letter.to_uppercase(),
                if letter == "x" { "z" } else { "x" },
            ]
            .map(str::to_owned);
            with(format!("{before}{}{after}", random.choice(wrong).unwrap()));
        }
        if let Some((group, _)) = plain.rsplit_once('/').filter(|_| plain.contains("apiVersion:")) {
            for version in ["v1alpha1", "v1beta1", "v1beta3", "v1"] {
                with(format!("{group}/{version}"));
            }
        }
    }
    typos
}

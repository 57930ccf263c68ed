//! Keeps the manual in step with the product.

use std::fs;
use std::path::{Path, PathBuf};

use afresh_testkit::lab::repository;
use afresh_testkit::process::stdout_of;
use afresh_testkit::{docs, wait_until};

use crate::puppet::PUPPET;
use crate::scene::Scene;

#[test]
fn every_link_leads_somewhere() {
    let top = ["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md"].map(|it| repository().join(it));
    for page in files_under("docs", "md").into_iter().chain(top) {
        for link in read(&page).split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", page.display());
            let is_there = || read(&target).lines().any(|line| anchor_of(line) == anchor);
            assert!(anchor.is_empty() || is_there(), "{}: {link}", page.display());
        }
    }
}

#[test]
fn a_test_runs_the_commands_of_every_guide() {
    let tests = files_under("crates/afresh-cli/tests", "rs");
    let tests = String::from_iter(tests.iter().map(|path| read(path))).replace([' ', '\n'], "");
    for guide in files_under("docs/guides", "md") {
        let name = guide.file_name().unwrap().to_str().unwrap();
        for (heading, language, _) in docs::blocks(&read(&guide)) {
            let call = format!("\"guides/{name}\",{heading:?}").replace(' ', "");
            assert!(language != "sh" || tests.contains(&call), "no test runs {name}: {heading}");
        }
    }
}

#[test]
fn the_commands_of_the_readme_are_those_of_the_guides() {
    let guides = String::from_iter(files_under("docs/guides", "md").iter().map(|it| read(it)));
    let readme = read(&repository().join("README.md"));
    let blocks = docs::blocks(&readme).into_iter().filter(|(_, language, _)| *language == "sh");
    for line in String::from_iter(blocks.map(|(.., block)| block)).lines() {
        let command = line.split('#').next().unwrap().trim();
        assert!(command.starts_with("cargo ") || guides.contains(command), "{command}");
    }
}

#[test]
fn every_message_of_the_troubleshooting_page_is_in_the_source() {
    let mut source = String::new();
    for path in files_under("crates", "rs").iter().filter(|it| it.iter().any(|it| it == "src")) {
        // A backslash continues a string on the next line.
        for line in read(path).lines().map(str::trim_start) {
            source += line.strip_suffix('\\').unwrap_or(line);
        }
    }
    let page = docs::page("troubleshooting.md");
    let cells = page.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let messages = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert!(messages.len() > 20, "{messages:?}");
    for message in messages {
        assert!(source.contains(message), "afresh never says {message:?}");
    }
}

#[test]
fn the_orders_of_the_guide_are_carried_out() {
    let scene = Scene::new();
    scene.write("afresh.toml", "[[rule]]\nname = 'nginx'\nfile = 'tls'\nexec = 'sh hook'\n");
    let _afresh = scene.start("afresh watch --config afresh.toml --state-dir state");
    let commands = &docs::commands("guides/operate.md", "## Give it orders")[0];
    let output =
        stdout_of(scene.shell(&format!("set -e; {commands}")).env("AFRESH_STATE_DIR", "state"));
    assert_eq!(scene.story(), "hook");
    for event in ["paused by an operator", "resumed by an operator", "asked for a reload"] {
        assert!(output.contains(event), "{output}");
    }
}

#[test]
fn the_window_of_the_guide_is_understood() {
    let scene = Scene::new();
    let command = docs::commands("guides/operate.md", "## Restart only at night")[0]
        .replace("/etc/app", "tls")
        .replace("-- app", "--dry-run -- sh app");
    let (code, plan) = scene.finish(&command);
    assert!(code == Some(0) && plan.contains("restarts wait for Mon-Fri 02:00-04:00"), "{plan}");
}

#[test]
fn the_check_of_the_guide_tells_an_old_certificate() {
    let scene = Scene::new();
    let command = docs::commands("guides/operate.md", "## Check from cron or Nagios")[0]
        .replace("/etc/tls", "tls")
        .replace(":443", ":$PORT");
    let _server = scene.spawn(&format!("{PUPPET} server tls $PORT reloads"));
    wait_until("the server", || scene.serves(&scene.first));
    assert_eq!(scene.finish(&command).0, Some(0));
    scene.rotate();
    let (code, line) = scene.finish(&command);
    assert!(code == Some(2) && line.contains("CRITICAL"), "{line}");
}

/// As GitHub makes it of a heading.
fn anchor_of(line: &str) -> String {
    let title = line.strip_prefix('#').unwrap_or_default().trim_start_matches(['#', ' ']);
    title.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
}

fn files_under(directory: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(repository().join(directory)).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            files.extend(files_under(entry.path(), extension));
        } else if entry.path().extension().is_some_and(|it| it == extension) {
            files.push(entry.path());
        }
    }
    files
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

//! Examples from the pages under `docs/`, so that tests run what readers copy.

use std::fs;

use crate::lab::repository;

/// The text of a page.
#[track_caller]
pub fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

/// The first block of `language` after the line `heading`, such as `## nginx`.
#[track_caller]
pub fn code_block(name: &str, heading: &str, language: &str) -> String {
    code_blocks(name, heading, language).swap_remove(0)
}

/// The shell blocks of a section, without `sudo`. A test that needs root has it already.
#[track_caller]
pub fn commands(name: &str, heading: &str) -> Vec<String> {
    code_blocks(name, heading, "sh").iter().map(|block| block.replace("sudo ", "")).collect()
}

/// Each fenced block of a page: the heading above it, its language and its text.
pub fn blocks(page: &str) -> Vec<(&str, &str, String)> {
    let (mut lines, mut heading, mut blocks) = (page.lines(), "", Vec::new());
    while let Some(line) = lines.next() {
        if let Some(language) = line.strip_prefix("```") {
            let block = lines.by_ref().take_while(|line| *line != "```");
            blocks.push((heading, language, block.flat_map(|line| [line, "\n"]).collect()));
        } else if line.starts_with('#') {
            heading = line;
        }
    }
    blocks
}

#[track_caller]
fn code_blocks(name: &str, heading: &str, language: &str) -> Vec<String> {
    let text = page(name);
    let wanted = blocks(&text).into_iter().filter(|it| (it.0, it.1) == (heading, language));
    let wanted = Vec::from_iter(wanted.map(|(.., block)| block));
    assert!(!wanted.is_empty(), "docs/{name} has no {language} block under {heading:?}");
    wanted
}

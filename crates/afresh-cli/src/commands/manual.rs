//! Shell completions and the man page, from the definition of the command line.

use std::io::{self, Write};
use std::process::ExitCode;

use afresh_engine::failure::Failure;
use afresh_engine::report::text::print;
use clap_complete::Shell;
use clap_mangen::Man;

pub fn completions(shell: Shell, mut definition: clap::Command) -> Result<ExitCode, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "afresh", &mut script);
    print(script).map(|()| ExitCode::SUCCESS)
}

/// One page, with a section for each command.
pub fn man(definition: clap::Command) -> Result<ExitCode, Failure> {
    let mut definition = definition.disable_help_subcommand(true);
    definition.build();
    let mut page = Vec::new();
    let top = Man::new(definition.clone());
    let rendered = top
        .render_title(&mut page)
        .and_then(|()| top.render_name_section(&mut page))
        .and_then(|()| top.render_synopsis_section(&mut page))
        .and_then(|()| top.render_description_section(&mut page))
        .and_then(|()| sections(&definition, &mut page));
    rendered.map_err(|error| failure!("cannot make the page: {error}"))?;
    print(page).map(|()| ExitCode::SUCCESS)
}

fn sections(parent: &clap::Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        writeln!(page, ".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase())?;
        let (man, mut body) = (Man::new(command.clone()), Vec::new());
        man.render_description_section(&mut body)?;
        man.render_options_section(&mut body)?;
        page.extend(String::from_utf8_lossy(&body).replace("\n.SH ", "\n.SS ").bytes());
        sections(command, page)?;
    }
    Ok(())
}

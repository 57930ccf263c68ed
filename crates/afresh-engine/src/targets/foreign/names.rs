//! The names that a process goes by.

/// What `/proc` says of a process.
pub struct NameSources<'a> {
    /// The name of the file that was executed, cut to 15 bytes, unless the program changed it.
    pub comm: &'a str,
    /// Where the `exe` link leads. Another user's cannot be read.
    pub exe: Option<&'a str>,
}

impl NameSources<'_> {
    /// The executable, the link through which it was started, and the script that it runs.
    ///
    /// `arguments` is called only if needed, since reading them can block on the process's memory.
    pub fn names(&self, arguments: impl FnOnce() -> Vec<String>) -> Vec<String> {
        let program = self.program();
        let mut names = Vec::from_iter(self.exe.map(|_| program.to_owned()));
        let maybe_cut = self.comm.len() >= COMM_LIMIT;
        if maybe_cut || interpreter(program).is_some() {
            let arguments = arguments();
            let invoked = arguments.first().map_or("", |first| title(first));
            // A multi-call binary, like busybox, is named by how it was invoked.
            let language = interpreter(invoked)
                .or_else(|| interpreter(program).filter(|_| program != "busybox"));
            names.extend(language.and_then(|it| script(it, &arguments)).map(str::to_owned));
            names.push(invoked.to_owned());
            // The kernel names a script's process after it, whatever the interpreter is.
            let leading = arguments.iter().take(3).map(|argument| base_name(argument));
            let mut whole = leading.filter(|name| maybe_cut && name.starts_with(self.comm));
            names.extend(whole.next().map(str::to_owned));
        }
        if !names.iter().any(|name| maybe_cut && name.starts_with(self.comm)) {
            names.push(self.comm.to_owned());
        }
        names.retain(|name| !name.is_empty());
        names.sort();
        names.dedup();
        names
    }

    pub fn is_shell(&self) -> bool {
        interpreter(self.program()).is_some_and(|it| it.programs == SHELLS)
    }

    fn program(&self) -> &str {
        // The kernel marks the link of a binary that an upgrade has replaced.
        self.exe.map_or(self.comm, |exe| base_name(exe.strip_suffix(" (deleted)").unwrap_or(exe)))
    }
}

/// The program in a first argument, which may have become a title: `gunicorn: master [app]`.
fn title(first: &str) -> &str {
    base_name(first.split_once(": ").map_or(first, |(program, _)| program))
}

fn interpreter(program: &str) -> Option<&'static Interpreter> {
    let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    INTERPRETERS.iter().find(|it| it.programs.contains(&unversioned))
}

fn script<'a>(interpreter: &Interpreter, arguments: &'a [String]) -> Option<&'a str> {
    let mut rest = arguments.iter().skip(1).map(String::as_str);
    while let Some(argument) = rest.next() {
        let Some(option) = argument.strip_prefix('-') else { return Some(base_name(argument)) };
        if !option.starts_with('-') && option.ends_with(interpreter.inline) {
            return None;
        }
        if interpreter.with_value.contains(&argument) {
            rest.next();
        }
    }
    None
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

struct Interpreter {
    programs: &'static [&'static str],
    /// Short options after which comes program text, and no script.
    inline: &'static [char],
    /// Options whose value is the next argument.
    with_value: &'static [&'static str],
}

const INTERPRETERS: [Interpreter; 5] = [
    Interpreter { programs: SHELLS, inline: &['c'], with_value: &["-o", "-eo", "-euo", "-O"] },
    Interpreter { programs: &["python", "pypy"], inline: &['c'], with_value: &["-W", "-X"] },
    Interpreter { programs: &["perl", "ruby", "lua"], inline: &['e'], with_value: &["-I", "-r"] },
    Interpreter {
        programs: &["node", "nodejs", "php"],
        inline: &['e'],
        with_value: &["-r", "--require", "--import", "-c", "-d"],
    },
    Interpreter { programs: &["java"], inline: &[], with_value: &["-cp", "-classpath", "-p"] },
];
const SHELLS: &[&str] = &["sh", "ash", "bash", "dash", "ksh", "zsh", "busybox"];
const COMM_LIMIT: usize = 15;

#[cfg(test)]
mod tests {
    use super::*;

    fn names(comm: &str, exe: Option<&str>, arguments: &[&str]) -> String {
        NameSources { comm, exe }
            .names(|| arguments.iter().map(|&it| it.to_owned()).collect())
            .join(" ")
    }

    #[test]
    fn a_binary_goes_by_its_file_and_the_link_that_started_it() {
        assert_eq!(names("nginx", Some("/usr/sbin/nginx (deleted)"), &[]), "nginx");
        assert_eq!(names("nginx", None, &["nginx: master process"]), "nginx");
        assert_eq!(
            names("redis-server", Some("/usr/bin/redis-check-rdb"), &[]),
            "redis-check-rdb redis-server"
        );
    }

    #[test]
    fn a_name_that_the_kernel_cut_is_completed() {
        let whole = "kube-controller-manager";
        assert_eq!(names("kube-controller", None, &["/bin/kube-controller-manager", "-v"]), whole);
        assert_eq!(names("kube-controller", Some("/kube-controller-manager"), &[]), whole);
        assert_eq!(
            names("a-very-long-scr", Some("/bin/tclsh"), &["tclsh", "/a-very-long-script"]),
            "a-very-long-script tclsh"
        );
    }

    #[test]
    fn an_interpreter_goes_by_its_script_too() {
        let python = Some("/usr/bin/python3.11");
        for (arguments, expected) in [
            (
                &["python3", "-u", "-W", "error", "/srv/app.py", "x"][..],
                "app.py python3 python3.11",
            ),
            (&["python3", "-m", "uvicorn", "app"], "python3 python3.11 uvicorn"),
            (&["gunicorn: master [app]"], "gunicorn python3 python3.11"),
        ] {
            assert_eq!(names("python3", python, arguments), expected);
        }
        assert_eq!(names("sh", Some("/bin/busybox"), &["sh", "/run.sh"]), "busybox run.sh sh");
        assert_eq!(names("java", None, &["java", "-Xmx1g", "-jar", "/app.jar"]), "app.jar java");
    }

    #[test]
    fn a_mere_argument_is_no_name() {
        assert_eq!(names("less", Some("/bin/less"), &["less", "nginx"]), "less");
        assert_eq!(names("tini", None, &["tini", "--", "nginx"]), "tini");
        assert_eq!(names("sh", Some("/bin/dash"), &["sh", "-ec", "nginx"]), "dash sh");
        assert_eq!(names("tail", Some("/bin/busybox"), &["tail", "nginx"]), "busybox tail");
    }
}

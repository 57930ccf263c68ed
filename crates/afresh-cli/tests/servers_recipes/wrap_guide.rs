//! The commands of `docs/guides/wrap.md`, with nginx and Gunicorn.

use afresh_testkit::process::http_get;
use afresh_testkit::{docs, wait_until};

use crate::machine::isolation::isolated;
use crate::machine::{Machine, programs};

#[test]
#[ignore = "needs root, unshare, openssl and nginx"]
fn nginx_is_reloaded_with_a_preset_and_with_flags() {
    isolated(|| {
        for (command, read_from) in [
            (docs::commands("guides/wrap.md", "## A server that afresh knows"), "/etc/tls"),
            (docs::commands("guides/wrap.md", "## Another server that reloads"), "/run/tls"),
        ] {
            let machine = Machine::new();
            let first = machine.renew();
            let [cert, key] = ["crt", "key"].map(|it| format!("{read_from}/tls.{it}"));
            programs::configure_nginx(&machine, &programs::nginx_site(&cert, &key));
            // nginx would take this machine's own config.
            let own = "nginx -e stderr -c /etc/nginx/nginx.conf";
            let command = command[0].replace("nginx -t", &format!("{own} -t"));
            let _afresh = machine.afresh(&command.replace("-- nginx", &format!("-- {own}")));
            machine.wait_for_proof(None, &first);
            let status = machine.wait_for_proof(None, &machine.renew());
            assert_eq!(status["last_action"]["action"], "reload");
        }
    });
}

#[test]
#[ignore = "needs root, unshare and gunicorn"]
fn gunicorn_is_restarted_and_outlives_a_bad_config() {
    for command in [
        docs::commands("guides/wrap.md", "## A program that must restart"),
        docs::commands("guides/wrap.md", "## Restart with no refused connection"),
    ] {
        let machine = Machine::new();
        let configure = |word: &str| {
            let config = format!("bind = '127.0.0.1:PORT'\nraw_env = ['WORD={word}']\n");
            machine.write("/etc/app/gunicorn.conf.py", &config);
        };
        programs::configure_gunicorn(&machine, "unused");
        configure("first");
        let _afresh = machine.afresh(&without_pacing(&command[0]));
        wait_for_word(&machine, "first");
        configure("second");
        wait_for_word(&machine, "second");
        configure("'");
        machine.wait_for_rollback();
        wait_for_word(&machine, "second");
    }
}

#[test]
#[ignore = "needs gunicorn"]
fn gunicorn_gets_changed_variables() {
    let machine = Machine::new();
    let set = |word| {
        let variables = format!("WORD={word}\nGUNICORN_CMD_ARGS='-b 127.0.0.1:PORT'\n");
        machine.write("/etc/app/.env", &variables);
    };
    programs::configure_gunicorn(&machine, "unused");
    set("first");
    let _afresh = machine.afresh(&docs::commands("guides/wrap.md", "## Pass changed variables")[0]);
    wait_for_word(&machine, "first");
    set("second");
    wait_for_word(&machine, "second");
}

fn without_pacing(command: &str) -> String {
    command.replacen("afresh run", "afresh run --min-interval 0s", 1)
}

#[track_caller]
fn wait_for_word(machine: &Machine, word: &str) {
    wait_until(word, || http_get(machine.port, "/").as_deref() == Some(word));
}

//! Real servers under load lose no request to a rotation.

use afresh_testkit::process::{Running, Signal};

use crate::scene::Scene;

#[test]
#[ignore = "needs nginx and wrk"]
fn nginx_serves_each_of_20_certificates_by_signal() {
    let scene = Scene::new();
    scene.write("nginx.conf", NGINX.replace("PORT", &scene.port.to_string()));
    let afresh = scene.spawn(
        r#"afresh run $PAIR --min-interval 200ms --signal HUP --verify tls://127.0.0.1:$PORT \
           --validate "nginx -t -e stderr -p $PWD -c nginx.conf" \
           -- nginx -e stderr -p "$PWD" -c nginx.conf"#,
    );
    scene.wait_for_state("current");
    rotate_under_load(&scene, afresh);
}

#[test]
#[ignore = "needs gunicorn and wrk"]
fn gunicorn_serves_each_of_20_certificates_by_restart() {
    restart_gunicorn("");
}

#[test]
#[ignore = "needs gunicorn and wrk"]
fn gunicorn_serves_each_of_20_certificates_by_overlap() {
    restart_gunicorn("--overlap --ready notify --min-healthy 500ms");
}

fn restart_gunicorn(flags: &str) {
    let scene = Scene::new();
    scene.write("hello.py", WSGI);
    // gunicorn opens the files for every connection. With a copy, only a restart changes them.
    scene.write(
        "server",
        r#"echo start >> journal; cat tls/tls.crt tls/tls.key > "$$.pem"
           exec gunicorn --log-level warning --certfile "$$.pem" hello:app"#,
    );
    let afresh = scene.spawn(&format!(
        "afresh run $PAIR $QUICK --listen 127.0.0.1:$PORT --verify tls://127.0.0.1:$PORT {flags} \
         -- sh server"
    ));
    scene.wait_for_state("current");
    rotate_under_load(&scene, afresh);
    assert_eq!(scene.entries("start").len(), 21);
}

fn rotate_under_load(scene: &Scene, mut afresh: Running) {
    let mut wrk = scene
        .spawn("wrk -t1 -c16 -d1h --timeout 1m -H 'Connection: close' https://127.0.0.1:$PORT/");
    for _ in 0..20 {
        scene.wait_until_served(&scene.rotate());
        scene.wait_for_state("current");
    }
    wrk.signal(Signal::INT);
    assert!(wrk.wait().success());
    let report = wrk.output();
    println!("{report}");
    let total = report.lines().find(|line| line.contains(" requests in ")).unwrap();
    assert!(total.split_whitespace().next().unwrap().parse::<u32>().unwrap() >= 20);
    assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"));

    afresh.signal(Signal::TERM);
    assert_eq!(afresh.wait().code(), Some(0));
}

pub const NGINX: &str = "
daemon off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {
        listen 127.0.0.1:PORT ssl;
        ssl_certificate tls/tls.crt;
        ssl_certificate_key tls/tls.key;
        return 200;
    }
}
";

const WSGI: &str = r#"
def app(environ, respond):
    respond("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"#;

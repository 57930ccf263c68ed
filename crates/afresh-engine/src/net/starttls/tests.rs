use std::net::Ipv4Addr;

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;

use super::StartTls::{Imap, Ldap, Mysql, Pop3, Postgres, Smtp};
use super::*;

#[test]
fn every_protocol_gets_to_the_handshake() {
    for (protocol, replies) in WILLING {
        assert_eq!(negotiate(protocol, replies).0, Ok(()), "{protocol}");
        assert_eq!(protocol.to_string().parse(), Ok(protocol));
    }
}

#[test]
fn a_refusal_is_quoted() {
    for (protocol, replies, words) in REFUSING {
        let error = negotiate(protocol, replies).0.unwrap_err();
        assert_eq!(error, format!("it refused to start TLS: \"{words}\""));
    }
}

#[test]
fn another_protocol_is_named_or_quoted() {
    for protocol in StartTls::ALL {
        let error = |replies| negotiate(protocol, replies).0.unwrap_err();
        assert!(error(b"SSH-2.0-\x1b[2J\r\n").ends_with(r#"and said "SSH-2.0-\x1b[2J""#));
        assert!(error(b"\x15\x03\x03\x00\x02\x02\x0a").contains("speaks TLS at once"));
        assert!(error(b"").contains("closed the connection"));
        for (other, replies) in WILLING {
            if other != protocol && ![Postgres, Ldap].contains(&other) {
                assert_eq!(error(replies), other.suggestion());
            }
        }
    }
    assert_eq!(recognise::by_greeting(b"220 (vsFTPd 3.0.3)\r\n"), None);
    assert_eq!(recognise::by_greeting(b"554 SMTP synchronization error\r\n"), Some(Smtp));
}

#[test]
fn an_endless_reply_is_cut_off() {
    for (protocol, start) in [(Smtp, "220 "), (Imap, "* OK\r\n* "), (Pop3, "+OK")] {
        let mut stream = tokio::io::join(start.as_bytes().chain(tokio::io::repeat(b'a')), vec![]);
        let outcome = protocol.negotiate(Wire::new(&mut stream), Ipv4Addr::LOCALHOST.into());
        assert!(outcome.now_or_never().unwrap().unwrap_err().to_string().len() < 300);
    }
}

#[test]
fn mysql_is_left_by_a_whole_login() {
    let sent = |replies: &[u8]| {
        let mut stream = tokio::io::join(replies, Vec::new());
        Mysql.send_quit(Wire::new(&mut stream)).now_or_never().unwrap();
        stream.into_inner().1
    };
    let login = sent(b"\x03\0\0\x03\xff\x15\x04");
    assert!(login.ends_with(b"afresh_probe\0\0mysql_native_password\0"));
    assert_eq!(sent(b"\x01\0\0\x03\0"), [&login[..], b"\x01\0\0\0\x01"].concat());
    assert_eq!(sent(b"\x03\0\0\x03\xfea\0"), [&login[..], b"\0\0\0\x04"].concat());
    let (_, without_tls, _) = REFUSING[2];
    assert!(negotiate(Mysql, without_tls).1.ends_with(&login[36..]));
}

#[test]
fn damaged_replies_give_a_short_printable_error_or_none() {
    let refusing = REFUSING.map(|(protocol, replies, _)| (protocol, replies));
    let samples = [&WILLING[..], &refusing[..]].concat();
    for seed in 0..50_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (protocol, sample) = samples[random.usize(..samples.len())];
        let mut replies = sample.to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=replies.len());
            match random.u8(..4) {
                0 => replies.truncate(at),
                1 => replies.insert(at, random.u8(..)),
                2 if at < replies.len() => replies[at] = random.u8(..),
                _ => drop(replies.drain(at..replies.len().min(at + 1))),
            }
        }
        let (outcome, sent) = negotiate(protocol, &replies);
        let error = outcome.err().unwrap_or_default();
        assert!(error.len() < 800 && sent.len() < 100, "seed {seed}");
        assert!(error.bytes().all(|byte| matches!(byte, b' '..=b'~')), "seed {seed}: {error:?}");
        let mut stream = tokio::io::join(&replies[..], Vec::new());
        assert!(protocol.send_quit(Wire::new(&mut stream)).now_or_never().is_some());
    }
}

/// The outcome, and what was sent.
fn negotiate(protocol: StartTls, replies: &[u8]) -> (Result<(), String>, Vec<u8>) {
    let mut stream = tokio::io::join(replies, Vec::new());
    let outcome = protocol.negotiate(Wire::new(&mut stream), Ipv4Addr::LOCALHOST.into());
    (outcome.now_or_never().unwrap().map_err(|error| error.to_string()), stream.into_inner().1)
}

const WILLING: [(StartTls, &[u8]); 7] = [
    (Postgres, b"S"),
    (Mysql, b"\x14\0\0\0\x0a8.4\0\x01\0\0\0nonce678\0\xff\xff"),
    (Smtp, b"220-wait\r\n220 mail\r\n250-mail\r\n250 STARTTLS\r\n220\r\n"),
    (Imap, b"* OK ready\r\n* CAPABILITY IMAP4rev1\r\na ok begin\r\n"),
    (Pop3, b"+OK ready\r\n+OK\r\n"),
    (Ldap, b"\x30\x0c\x02\x01\x01\x78\x07\x0a\x01\x00\x04\x00\x04\x00"),
    (Ldap, b"\x30\x84\0\0\0\x10\x02\x01\x01\x78\x84\0\0\0\x07\x0a\x01\x00\x04\x00\x04\x00"),
];

const REFUSING: [(StartTls, &[u8], &str); 10] = [
    (Postgres, b"N", "ssl is off"),
    (Postgres, b"Ecould not fork\n\0", "could not fork"),
    (Mysql, b"\x14\0\0\0\x0a8.4\0\x01\0\0\0nonce678\0\xff\xf7", "it has no certificate loaded"),
    (Mysql, b"\x0a\0\0\0\xff\x69\x04blocked", "blocked"),
    (Smtp, b"421 busy\r\n", "421 busy"),
    (Smtp, b"220 mail\r\n250 mail\r\n454 4.7.0 no TLS\r\n", "454 4.7.0 no TLS"),
    (Imap, b"* BYE full\r\n", "* BYE full"),
    (Imap, b"* OK\r\na BAD no TLS\r\n", "a BAD no TLS"),
    (Pop3, b"+OK\r\n-ERR no TLS\r\n", "-ERR no TLS"),
    (Ldap, b"\x30\x0e\x02\x01\x01\x78\x09\x0a\x01\x02\x04\x00\x04\x02no", "no (result 2)"),
];

//! Pid files, and what other people's processes can put in `/proc`: their names and arguments.

#![no_main]

use afresh_engine::targets::foreign;
use afresh_engine::targets::foreign::table::Entry;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // kill(2) takes any other number for a group, or for every process.
    assert!(foreign::pid_file::parse(bytes).is_none_or(|pid| pid.cast_signed() > 0));

    let text = String::from_utf8_lossy(bytes);
    Entry::parse(7, &text, || None, String::new);

    let mut parts = text.splitn(3, '\0');
    let (comm, exe, cmdline) = (parts.next().unwrap(), parts.next(), parts.next().unwrap_or(""));
    let stat = format!("7 ({comm}) S 4 5 6 0 -1 64 0 0 0 0 0 0 0 0 20 0 1 0 22 0 0\n");
    let (entry, names) =
        Entry::parse(7, &stat, || exe.map(Into::into), || cmdline.to_owned()).unwrap();
    // No name may pass for other fields.
    assert_eq!((entry.parent, entry.group, entry.session, entry.start_ticks), (4, 5, 6, 22));
    assert!(names.iter().all(|name| !name.is_empty() && text.contains(name)));
});

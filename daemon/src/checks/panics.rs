//! No input is known to cause a panic, so this causes one itself, in a child process.

use std::process::Command;

use headgate_connectors::net::block_on;

#[test]
fn a_panic_in_a_task_ends_the_process() {
    if std::env::var_os("IS_CHILD").is_some() {
        headgate_runtime::exit_on_panic();
        // Left to itself, the runtime would catch this and carry on.
        return block_on(async { Ok(tokio::spawn(async { panic!("on purpose") }).await.is_err()) }).map(drop).unwrap();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["a_panic_in_a_task", "--nocapture"]).env("IS_CHILD", "1").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("on purpose"));
}

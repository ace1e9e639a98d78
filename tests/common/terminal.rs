//! A terminal, in a tmux server of the test's own.

use super::*;

pub struct Terminal<'a> {
    sandbox: &'a Sandbox,
}

impl<'a> Terminal<'a> {
    /// The command's status is printed when it ends, and the terminal stays.
    pub fn running(sandbox: &'a Sandbox, command: &str) -> Self {
        sandbox.write(
            "command",
            &format!("sh -c 'echo $$ >pid; exec {command}'; echo status $?; sleep 300"),
        );
        Self::leading(sandbox, "sh command")
    }

    /// The command is the leader of the terminal's session, which ends with it.
    pub fn leading(sandbox: &'a Sandbox, command: &str) -> Self {
        let terminal = Self { sandbox };
        terminal.tmux(&format!("new -d -x 80 -y 24 -- {command}"));
        terminal
    }

    pub fn tmux(&self, arguments: &str) -> String {
        self.sandbox.run(&format!(
            "LC_ALL=C.UTF-8 tmux -u -f /dev/null -S tmux.sock {arguments}"
        ))
    }

    pub fn screen(&self) -> String {
        self.tmux("capture-pane -p")
    }

    pub fn await_text(&self, words: &str) {
        eventually(&format!("the screen shows {words:?}"), || {
            self.screen().contains(words)
        });
    }

    /// Sends each group of keys, and waits for the words that go with it.
    pub fn follow(&self, steps: &[(&str, &str)]) {
        for (keys, words) in steps {
            self.tmux(&format!("send-keys {keys}"));
            self.await_text(words);
        }
    }

    pub fn assert_restored(&self) {
        self.await_text("status ");
        assert_eq!(
            self.tmux("display -p '#{alternate_on} #{cursor_flag} #{mouse_any_flag}'"),
            "0 1 0\n"
        );
        assert!(
            self.sandbox
                .run(&format!(
                    "stty -aF {}",
                    self.tmux("display -p '#{pane_tty}'")
                ))
                .contains(" icanon")
        );
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "{}",
                self.sandbox
                    .attempt("tmux -S tmux.sock capture-pane -p")
                    .stdout
            );
        }
        self.sandbox.attempt("tmux -S tmux.sock kill-server");
    }
}

//! A real terminal, in tmux.

use super::{Folder, SHAPER, eventually, run};

/// A terminal of 80 by 24 that runs a shell script, and goes with its test.
pub struct Terminal(Folder);

impl Terminal {
    pub fn open(script: &str) -> Self {
        let terminal = Self(Folder::new());
        let script = terminal.0.write(
            "script",
            format!("shaper() {{ {SHAPER} \"$@\"; }}\n{script}\necho finished; sleep 100"),
        );
        terminal.tmux(&format!("-u new-session -d -x 80 -y 24 sh {script}"));
        terminal
    }

    pub fn tmux(&self, arguments: &str) -> String {
        run(&format!("tmux -f /dev/null -S {} {arguments}", self.0.path("socket"))).out
    }

    /// Presses keys, and waits for a screen with all of `words`.
    pub fn after(&self, keys: &str, words: &[&str]) -> String {
        self.tmux(&format!("send-keys {keys}"));
        let mut screen = String::new();
        eventually(&format!("the screen says {words:?}"), || {
            screen = self.tmux("capture-pane -p");
            words.iter().all(|word| screen.contains(word))
        });
        println!("{screen}");
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux("kill-server");
    }
}

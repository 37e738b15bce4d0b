//! The screen of `top` in a real flood, with its colours, for the README.

use shaper::internals::Flow;

use crate::support::terminal::Terminal;
use crate::support::*;

pub fn run() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 100pps --total-rate 5kpps");
    let terminal = Terminal::open("shaper top lab0");
    terminal.tmux("resize-window -x 110 -y 26");
    let flood = Flow { pps: 60e3, length: 1200, ..Flow::forged(20.0..45.0) };
    let flows = [
        Flow::clients(CLIENTS, 50, 20.0, 0.0..45.0),
        Flow::steady(OFFENDER, 900.0, 0.0..45.0),
        flood,
    ];
    std::thread::scope(|scope| {
        scope.spawn(|| lab.wire.run(&[&flows]).unwrap());
        sleep(43.0);
        print!("{}", terminal.tmux("capture-pane -e -p"));
    });
}

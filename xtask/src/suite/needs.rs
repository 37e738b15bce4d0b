//! What a test says that it needs, as in `#[ignore = "needs root, iproute2, a steady clock"]`.

use std::{env, fmt};

use crate::setup;

/// How much else may run beside a test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Company {
    #[default]
    Any,
    /// `a steady clock`: it counts frames against real time, and so gets the CPU first.
    Timed,
    /// `the machine to itself`: it is timed, and fills the CPUs or sets the date.
    Alone,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// `a test machine`: one of our virtual ones, for its modules, its cards or its clock.
    TestMachine,
    /// `Linux 6.6`, or later.
    Linux(Vec<u32>),
    /// `$NAME`.
    Variable(String),
    /// Any other word is a program on the path.
    Program(String),
}

#[derive(Debug, Default)]
pub struct Needs {
    pub company: Company,
    others: Vec<Need>,
}

fn version(text: &str) -> Vec<u32> {
    text.split(|it: char| !it.is_ascii_digit()).map_while(|part| part.parse().ok()).collect()
}

impl Needs {
    pub fn parse(list: &str) -> Self {
        let mut needs = Self::default();
        for word in list.split(", ") {
            match word {
                "" | "root" => {}
                "a steady clock" => needs.company = Company::Timed,
                "the machine to itself" => needs.company = Company::Alone,
                "a test machine" => needs.others.push(Need::TestMachine),
                "iproute2" => needs.others.extend(["ip", "tc"].map(|it| Need::Program(it.into()))),
                _ => {
                    needs.others.push(match (word.strip_prefix("Linux "), word.strip_prefix('$')) {
                        (Some(least), _) => Need::Linux(version(least)),
                        (_, Some(name)) => Need::Variable(name.into()),
                        _ => Need::Program(word.into()),
                    })
                }
            }
        }
        needs
    }

    /// The first that this machine lacks.
    pub fn missing(&self) -> Option<&Need> {
        self.others.iter().find(|need| !need.is_met())
    }
}

impl Need {
    pub fn is_program(&self) -> bool {
        matches!(self, Self::Program(_))
    }

    fn is_met(&self) -> bool {
        match self {
            Self::TestMachine => env::var_os("SHAPER_TEST_MACHINE").is_some(),
            Self::Linux(least) => {
                version(&rustix::system::uname().release().to_string_lossy()) >= *least
            }
            Self::Variable(name) => env::var_os(name).is_some(),
            Self::Program(name) => {
                setup::find(&env::var("PATH").unwrap_or_default(), name).is_some()
            }
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TestMachine => write!(f, "a virtual machine"),
            Self::Linux(least) => {
                write!(f, "Linux {}", Vec::from_iter(least.iter().map(u32::to_string)).join("."))
            }
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::Program(name) => write!(f, "the program {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_need_that_is_not_met_is_named() {
        let missing = |list| Needs::parse(list).missing().map(Need::to_string);
        assert_eq!(missing("root, sh, Linux 2.6, $PATH, a steady clock"), None);
        assert_eq!(
            missing("sh, no-such-program, Linux 99.10").unwrap(),
            "the program no-such-program"
        );
        assert_eq!(missing("Linux 99.10").unwrap(), "Linux 99.10");
        assert_eq!(Needs::parse("root, a steady clock").company, Company::Timed);
    }
}

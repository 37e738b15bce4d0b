//! What a reader of input has to say of a spelling that it has accepted.

/// Each once, and no more than a person would read.
#[derive(Clone, Debug, Default)]
pub struct Notes(Vec<String>);

impl Notes {
    const MOST: usize = 10;

    pub fn say(&self) {
        self.0.iter().for_each(|note| log::info!("{note}"));
    }
}

impl Extend<String> for Notes {
    fn extend<I: IntoIterator<Item = String>>(&mut self, notes: I) {
        for note in notes {
            if self.0.len() < Self::MOST && !self.0.contains(&note) {
                self.0.push(note);
            }
        }
    }
}

impl FromIterator<String> for Notes {
    fn from_iter<I: IntoIterator<Item = String>>(all: I) -> Self {
        let mut notes = Self::default();
        notes.extend(all);
        notes
    }
}

impl IntoIterator for Notes {
    type Item = String;
    type IntoIter = std::vec::IntoIter<String>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

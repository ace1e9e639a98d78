//! The changes that rules advise.

/// One remedy for a pattern. A rule may have several, and names one with each occurrence.
#[derive(Debug, PartialEq)]
pub struct Fix {
    pub name: &'static str,
    pub advice: &'static str,
    pub condition: Option<&'static str>,
}

impl Fix {
    pub const fn new(name: &'static str, advice: &'static str) -> Self {
        Self {
            name,
            advice,
            condition: None,
        }
    }

    /// As `==`, but at once for the same constant.
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self == other
    }

    /// For a fix that rests on something that no trace shows.
    pub const fn only_if(self, condition: &'static str) -> Self {
        Self {
            condition: Some(condition),
            ..self
        }
    }
}

/// Use a compound call. The advice depends on what was measured on this host.
pub const COMPOUND: Fix = Fix::new("compound", "");

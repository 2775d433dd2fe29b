//! What a row of a changelog does to the result.

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub enum RowKind {
    /// An event that is no part of a changelog.
    #[default]
    Plain,
    Insert,
    /// Retracts a row that the next row replaces.
    Before,
    After,
    Delete,
}

impl RowKind {
    /// In the order of their stored codes.
    pub(super) const ALL: [RowKind; 5] =
        [RowKind::Plain, RowKind::Insert, RowKind::Before, RowKind::After, RowKind::Delete];

    #[inline]
    pub fn retracts(self) -> bool {
        matches!(self, RowKind::Before | RowKind::Delete)
    }

    /// The kind that has this [`RowKind::label`].
    pub fn named(label: &str) -> Result<RowKind, String> {
        let kind = RowKind::ALL.into_iter().find(|kind| kind.label() == Some(label));
        kind.ok_or_else(|| format!("a row's kind is +I, -U, +U or -D, not {:?}", super::json::excerpt(label)))
    }

    /// The value of `@op`.
    #[inline]
    pub fn label(self) -> Option<&'static str> {
        [None, Some("+I"), Some("-U"), Some("+U"), Some("-D")][self as usize]
    }
}

/// What a row stands for. The last three read as `{}`, and let a message sink write back what was read.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
pub enum Form {
    Object,
    /// Bytes with no fields, from the `bytes` codec.
    Opaque,
    Tombstone,
    Empty,
    Null,
}

//! Puts one row together from the entries of its columns, as a JSON object.

use super::column::Column;
use super::schema::{Member, Node, Shape};
use headgate_data::event::json;

/// Each method gives `None` if the columns contradict each other.
pub(super) struct Assembler<'a> {
    pub columns: &'a mut [Column],
    pub out: &'a mut Vec<u8>,
    /// Once `out` is longer than this, the row is too large. The rest of its entries are then only passed over.
    pub limit: usize,
    /// A column whose value in this row is not one of its type.
    pub bad_column: Option<usize>,
}

impl Assembler<'_> {
    /// The fields of the object in the member `extra` become fields of the row.
    pub fn row(&mut self, members: &[Member], extra: Option<usize>) -> Option<()> {
        self.out.push(b'{');
        let first = self.out.len();
        for (index, member) in members.iter().enumerate() {
            let start = self.out.len();
            if start > first {
                self.out.push(b',');
            }
            let key_start = self.out.len();
            self.out.extend_from_slice(&member.key);
            self.node(&member.node)?;
            if extra == Some(index) && self.out.len() <= self.limit {
                let value_start = key_start + member.key.len();
                match &self.out[value_start..] {
                    [b'{', inside @ .., b'}'] if !inside.trim_ascii().is_empty() => {
                        self.out.pop();
                        self.out.drain(key_start..=value_start);
                    }
                    b"null" => self.out.truncate(start),
                    _ => {}
                }
            }
        }
        self.out.push(b'}');
        Some(())
    }

    #[inline]
    fn node(&mut self, node: &Node) -> Option<()> {
        let column = &mut self.columns[node.columns.start];
        let definition = column.definition()?;
        if definition < node.definition {
            return self.placeholder(node, b"null");
        }
        match &node.shape {
            Shape::Value if self.out.len() > self.limit => column.skip(),
            Shape::Value => {
                if column.write(self.out).is_none() {
                    self.bad_column = Some(node.columns.start);
                    self.out.extend_from_slice(b"null");
                }
                Some(())
            }
            Shape::Struct(members) => self.object(members),
            Shape::List(..) if definition == node.definition => self.placeholder(node, b"[]"),
            Shape::Map(..) if definition == node.definition => self.placeholder(node, b"{}"),
            Shape::List(repetition, item) => self.repeat(node, *repetition, *b"[]", &|this| this.node(item)),
            Shape::Map(repetition, key, value) => {
                self.repeat(node, *repetition, *b"{}", &|this| this.pair(key, value.as_deref()))
            }
        }
    }

    /// A null or an empty list has one entry in each column under it.
    fn placeholder(&mut self, node: &Node, text: &[u8]) -> Option<()> {
        self.out.extend_from_slice(text);
        self.columns[node.columns.clone()].iter_mut().try_for_each(Column::skip)
    }

    fn object(&mut self, members: &[Member]) -> Option<()> {
        for (index, member) in members.iter().enumerate() {
            self.out.push(if index == 0 { b'{' } else { b',' });
            self.out.extend_from_slice(&member.key);
            self.node(&member.node)?;
        }
        self.out.push(b'}');
        Some(())
    }

    fn repeat(
        &mut self,
        node: &Node,
        repetition: i16,
        [open, close]: [u8; 2],
        item: &dyn Fn(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.out.push(open);
        loop {
            let start = self.out.len();
            item(self)?;
            let is_last = self.columns[node.columns.start].repetition() != repetition;
            self.out.push(if is_last { close } else { b',' });
            if start > self.limit {
                self.out.truncate(start);
            }
            if is_last {
                return Some(());
            }
        }
    }

    /// A key that is not a string becomes its JSON text.
    fn pair(&mut self, key: &Node, value: Option<&Node>) -> Option<()> {
        let start = self.out.len();
        self.node(key)?;
        if self.out.get(start) != Some(&b'"') {
            let text = self.out.split_off(start);
            json::write_string(self.out, &String::from_utf8_lossy(&text));
        }
        self.out.push(b':');
        match value {
            Some(value) => self.node(value)?,
            None => self.out.extend_from_slice(b"null"),
        }
        Some(())
    }
}

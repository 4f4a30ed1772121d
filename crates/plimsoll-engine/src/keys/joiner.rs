//! Makes one encoded value of several: a string of strings, or a list.

use super::PRESENT;

const END_OF_LIST: [u8; 4] = [0; 4];

/// Until it is given something, it writes nothing.
pub(crate) struct Joiner<'a> {
    /// A list has none.
    separator: Option<&'a str>,
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Joiner<'a> {
    pub fn string(separator: &'a str, out: &'a mut Vec<u8>) -> Self {
        Self { separator: Some(separator), start: out.len(), out }
    }

    pub fn list(out: &'a mut Vec<u8>) -> Self {
        Self { separator: None, start: out.len(), out }
    }

    pub fn push(&mut self, value: &[u8]) {
        let Some(separator) = self.separator else { return self.push_element(&[value]) };
        if self.out.len() == self.start {
            return self.out.extend_from_slice(value);
        }
        self.out.truncate(self.out.len() - 2);
        separator.bytes().for_each(|byte| self.out.extend(&[byte, 0xFF][..1 + usize::from(byte == 0)]));
        self.out.extend_from_slice(&value[1..]);
    }

    /// A map is a list of these.
    pub fn push_entry(&mut self, key: &[u8], value: &[u8]) {
        self.push_element(&[&[PRESENT], key, value]);
    }

    /// Makes an empty list, if there is none yet.
    pub fn push_nothing(&mut self) {
        if self.out.len() == self.start {
            self.out.push(PRESENT);
            self.out.extend(END_OF_LIST);
        }
    }

    fn push_element(&mut self, pieces: &[&[u8]]) {
        self.push_nothing();
        self.out.truncate(self.out.len() - END_OF_LIST.len());
        self.out.extend((pieces.iter().map(|piece| piece.len()).sum::<usize>() as u32).to_be_bytes());
        pieces.iter().for_each(|piece| self.out.extend_from_slice(piece));
        self.out.extend(END_OF_LIST);
    }
}

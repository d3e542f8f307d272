//! Several strings in one allocation.

/// Where one string is in a [`Text`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Text(Box<str>);

#[derive(Default)]
pub(super) struct TextBuilder(String);

impl Text {
    #[inline]
    pub fn get(&self, span: Span) -> &str {
        &self.0[span.start as usize..span.end as usize]
    }
}

impl TextBuilder {
    /// The spans of `text` stay valid.
    pub fn continuing(text: &Text) -> Self {
        Self(text.0.to_string())
    }

    pub fn push(&mut self, text: &str) -> Span {
        let start = self.end();
        self.0.push_str(text);
        Span { start, end: self.end() }
    }

    pub fn finish(self) -> Text {
        // A copy, since shrinking in place would leave a sliver of the heap behind each pod.
        Text(self.0.as_str().into())
    }

    fn end(&self) -> u32 {
        u32::try_from(self.0.len()).expect("a watch takes no object near 4 GiB")
    }
}

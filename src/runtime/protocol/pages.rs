use super::fault::Fault;

/// Five million objects at the usual page size, and more than a token's five minutes allow.
const MAX_PAGES: u32 = 10_000;

/// A server fills every page but the last, though one that filters may fall short now and then.
const MAX_THIN_PAGES: u32 = 100;

/// Tells a long list from one whose continue tokens never end.
#[derive(Default)]
pub(crate) struct PageCount {
    pages: u32,
    thin_pages: u32,
    items_in_page: u32,
}

impl PageCount {
    pub fn note_item(&mut self) {
        self.items_in_page = self.items_in_page.saturating_add(1);
    }

    /// Call it at the end of each page but the last. `size` is what was asked for.
    pub fn note_page(&mut self, size: Option<u32>) -> Result<(), Fault> {
        let items = std::mem::take(&mut self.items_in_page);
        self.pages += 1;
        if items == 0 || items < size.unwrap_or(0) / 10 {
            self.thin_pages += 1;
        }
        if self.pages > MAX_PAGES || self.thin_pages > MAX_THIN_PAGES {
            return Err(Fault::EndlessList);
        }
        Ok(())
    }
}

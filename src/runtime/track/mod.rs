//! Whether the caches show everything that an owner has written.

#[cfg(test)]
mod tests;
pub(super) mod tracker;
pub(super) mod writes;

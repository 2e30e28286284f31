//! The choice of an adapter.

use anyhow::{Context, Result, ensure};

/// As in vkiln, a number from here up, such as 4090, is part of a name and not an index.
const MAX_ADAPTERS: usize = 100;

/// The class of an adapter, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A card with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A virtual or unknown device.
    Other,
    /// A driver that runs on the CPU.
    Software,
}

/// An adapter, with the handle by which its API knows it.
pub struct Adapter<H> {
    /// The name that the driver reports.
    pub name: String,
    /// Its class.
    pub kind: Kind,
    /// The API's handle.
    pub handle: H,
}

/// Picks the adapter that `VKILN_DEVICE` names, or else the best one.
pub fn choose<H>(adapters: Vec<Adapter<H>>) -> Result<Adapter<H>> {
    let wanted = std::env::var_os("VKILN_DEVICE").unwrap_or_default();
    find(adapters, wanted.to_string_lossy().trim())
}

fn find<H>(mut adapters: Vec<Adapter<H>>, wanted: &str) -> Result<Adapter<H>> {
    ensure!(!adapters.is_empty(), "no Vulkan adapter: install your GPU's driver, or lavapipe");
    adapters.sort_by_key(|adapter| adapter.kind);
    let listed: Vec<_> =
        adapters.iter().enumerate().map(|(i, adapter)| format!("{i}: {}", adapter.name)).collect();
    let part = wanted.to_lowercase();
    let mut adapters = adapters.into_iter();
    match wanted.parse() {
        Ok(index) if index < MAX_ADAPTERS => adapters.nth(index),
        // Every name contains the empty string, so no wish gives the best adapter.
        _ => adapters.find(|adapter| adapter.name.to_lowercase().contains(&part)),
    }
    .with_context(|| format!("VKILN_DEVICE={wanted} matches none of {}", listed.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(wanted: &str) -> Option<String> {
        let adapters = [("llvmpipe", Kind::Software), ("Card 4090", Kind::Discrete)]
            .map(|(name, kind)| Adapter { name: name.into(), kind, handle: () });
        find(adapters.into(), wanted).ok().map(|adapter| adapter.name)
    }

    #[test]
    fn picks_by_rank_index_or_name() {
        assert_eq!(pick("").as_deref(), Some("Card 4090"));
        assert_eq!(pick("1").as_deref(), Some("llvmpipe"));
        assert_eq!(pick("LLVM").as_deref(), Some("llvmpipe"));
        assert_eq!(pick("4090").as_deref(), Some("Card 4090"));
        assert_eq!(pick("2"), None);
        assert_eq!(pick("absent"), None);
    }
}

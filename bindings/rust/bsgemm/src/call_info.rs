use crate::{sys, text_of, Options, Result};

/// What a product would run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallInfo {
    /// `family` or `family:variant`.
    pub kernel: String,
    /// The least that a caller's own workspace must hold.
    pub workspace_bytes: usize,
    /// Of the output tile that one work item computes; 0 where that has no meaning.
    pub tile_rows: usize,
    /// Likewise.
    pub tile_cols: usize,
    /// How many steps of loads can be in flight.
    pub stages: usize,
    /// The most parts that one sum is cut into.
    pub splits: usize,
    /// Whether it runs on tensor cores.
    pub tensor_cores: bool,
    /// GPU kernel launches.
    pub launches: usize,
}

impl CallInfo {
    pub(crate) fn from_query(
        options: &Options,
        query: impl FnOnce(&sys::bsgemm_options, &mut sys::bsgemm_call_info) -> sys::bsgemm_status,
    ) -> Result<Self> {
        Self::filled_by(|info| options.pass_to(|raw| query(raw, info)))
    }

    pub(crate) fn filled_by(query: impl FnOnce(&mut sys::bsgemm_call_info) -> Result<()>) -> Result<Self> {
        let mut info = sys::bsgemm_call_info::default();
        query(&mut info)?;
        Ok(Self {
            kernel: text_of(&info.kernel),
            workspace_bytes: info.workspace_bytes,
            tile_rows: info.tile_rows as usize,
            tile_cols: info.tile_cols as usize,
            stages: info.stages as usize,
            splits: info.splits as usize,
            tensor_cores: info.tensor_cores != 0,
            launches: info.launches as usize,
        })
    }
}

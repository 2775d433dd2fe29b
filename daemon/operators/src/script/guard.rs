//! Catches panics in VRL's compiler and library, so that only the script or event that caused one fails.

#[inline]
pub(super) fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    headgate_model::panics::catch(work).map_err(|why| format!("VRL could not cope with this: {why}"))
}

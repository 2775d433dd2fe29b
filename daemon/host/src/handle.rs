//! A native plugin's instance in any role, from `create` to `destroy`.
#![allow(unsafe_code)]

use std::sync::Arc;

use headgate_plugin::abi;

use super::call::Call;
use super::library::Library;
use super::session::Session;

pub(crate) struct Handle {
    pub library: Arc<Library>,
    pub raw: abi::Instance,
    pub session: Session,
}

// SAFETY: the header lets an instance move between threads, and `&mut self` keeps calls apart.
unsafe impl Send for Handle {}

impl Handle {
    pub fn create(library: &Arc<Library>, mut session: Session) -> Result<Handle, String> {
        let create = library.lifetime_hooks().0.ok_or("it lacks the `create` hook")?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the call and `raw` are live until the hook returns.
        Call::new(&mut session).run("create", |call| unsafe { create(call, &mut raw) })?;
        Ok(Handle { library: library.clone(), raw, session })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let (_, Some(destroy)) = self.library.lifetime_hooks() {
            // SAFETY: the instance is this library's, and is not used again.
            self.session.watcher("destroy")(|| unsafe { destroy(self.raw) });
        }
    }
}

//! A Python plugin that stops at a chosen point for as long as the test wants.

use super::{Sandbox, until};

const PLUGIN: &str = "import os, time
from headgate_plugin import Operator

def wait_at(point):
  while os.path.exists(f'FOLDER/pause-{point}'):
    open(f'FOLDER/paused-{point}', 'w').close()
    time.sleep(0.01)

class PausingWhenSaved(dict):
  def items(self):
    wait_at('save')
    return super().items()

wait_at('import')

class Pausing(Operator):
  def open(self):
    wait_at('open')

  def process(self, event, port):
    wait_at('process')
    self.state['last'] = PausingWhenSaved(event)
    yield {**event, 'version': VERSION}
";

impl Sandbox {
    /// Writes `pausing.py`, which adds its `version` to each event.
    pub fn pausing_plugin(&self, version: u32) {
        let folder = self.path("").display().to_string();
        self.save("pausing.py", PLUGIN.replace("FOLDER", &folder).replace("VERSION", &version.to_string()));
    }

    /// `point` is `import`, `open`, `process` or `save` of the plugin, or `sync` of `tests/blackbox/pause_sync.c`.
    pub fn pause_at(&self, point: &str) {
        self.write(&format!("pause-{point}"), "");
    }

    #[track_caller]
    pub fn wait_until_paused_at(&self, point: &str) {
        until(|| self.path(&format!("paused-{point}")).exists());
    }

    pub fn unpause(&self, point: &str) {
        self.remove(&format!("pause-{point}"));
    }
}

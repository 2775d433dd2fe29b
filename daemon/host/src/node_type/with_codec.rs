//! A source or sink whose `codec` is a plugin. A new version of the plugin is a new version of the node.

use std::sync::Arc;

use serde_json::Value;

use super::plugin_type::{PluginNodeType, nest_references};
use headgate_data::codec::BatchFormat;
use headgate_model::node::{
    Code, CompileContext, Context, Inflow, Invalid, NodeShape, NodeType, Outflow, Revision, Runnable,
};
use headgate_model::plan::{Diagnostics, Role};
use headgate_model::vars::Problem;

pub(super) struct WithCodec {
    pub inner: Arc<dyn NodeType>,
    pub codec: PluginNodeType,
    pub role: Role,
}

fn take_codec(options: &mut Value) -> Value {
    options.as_object_mut().and_then(|options| options.shift_remove("codec")).unwrap_or_default()
}

impl NodeType for WithCodec {
    fn title(&self) -> String {
        self.inner.title()
    }

    fn revisions(&self) -> Vec<Revision> {
        [self.inner.revisions(), self.codec.revisions()].concat()
    }

    fn schema(&self) -> Value {
        let (mut schema, mut codec) = (self.inner.schema(), self.codec.schema());
        nest_references(&mut codec, "codec");
        schema["properties"]["codec"] = codec;
        schema
    }

    fn compile(&self, setting: &CompileContext, diagnostics: &mut Diagnostics) -> Option<Code> {
        self.inner.compile(setting, diagnostics)
    }

    fn outflow(&self, inflow: &Inflow) -> Option<Result<Outflow, Problem>> {
        self.inner.outflow(inflow)
    }

    fn shape(&self, options: &Value) -> Result<NodeShape, Invalid> {
        let mut options = options.clone();
        take_codec(&mut options);
        self.inner.shape(&options)
    }

    fn prepare(&self, mut options: Value, context: &Context) -> Result<Runnable, Invalid> {
        let hook = if self.role == Role::Source { "decode" } else { "encode" };
        let format = self.codec.format(&take_codec(&mut options), hook, context.stats);
        let format: Arc<dyn BatchFormat> = Arc::new(format.map_err(|why| Invalid::new("codec", why))?);
        self.inner.prepare(options, &context.with_codec(&format))
    }
}
